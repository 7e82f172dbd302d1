// What happened lately, in the viewer's time zone.

import { call, query } from "./api.js";
import { lines, stackedBars } from "./charts.js";
import { attempt, counted, el, empty, fill, percent } from "./dom.js";
import { recall, remember } from "./session.js";

const SPANS = [["today", "Today"], ["24", "The last 24 hours"], ["168", "The last 7 days"], ["720", "The last 30 days"]];
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const correctionRate = ({ agreed, overturned }) => (agreed + overturned ? overturned / (agreed + overturned) : null);

function age(since) {
  const minutes = Math.max(0, Math.floor((Date.now() - new Date(since)) / 60_000));
  return minutes < 120 ? `${minutes} min` : minutes < 2880 ? `${Math.floor(minutes / 60)} h` : counted(Math.floor(minutes / 1440), "day");
}

function statusView({ problems, alarms, policies }) {
  const raised = [...problems, ...alarms.map(({ policy, message, advice }) => `${policy}: ${message}. ${advice}`)];
  return [
    raised.map((text) => el("p", { class: "card alarm", role: "alert" }, el("strong", {}, "Alarm "), text)),
    policies.map(({ policy, version, lines }) => el("section", { class: "card" },
      el("h2", {}, `${policy}, version ${version}`),
      el("dl", { class: "lines" }, Object.entries(lines).map(([name, text]) => [el("dt", {}, name), el("dd", {}, text)]))))];
}

export async function overviewPage() {
  const plots = el("div");
  const span = el("select", { "aria-label": "Period", onchange: () => attempt(load) },
    SPANS.map(([value, name]) => el("option", { value, selected: value === recall("span") }, name)));

  async function load() {
    const asked = span.value, daily = Number(asked) > 72;
    remember("span", asked);
    const { periods, total, queue, lag, knowledge } = await call(
      `/v1/overview?${query({ tz: ZONE, ...(asked === "today" ? { today: true } : { hours: asked }) })}`, "GET", undefined, 60_000);
    if (asked !== span.value) return;
    const rate = correctionRate(total);
    const figures = [
      ["Posts flagged", total.flagged, `of ${counted(total.posts, "post")} judged`],
      ["Reviews", total.reviews, `${counted(queue.flagged + queue.escalated, "card waits", "cards wait")} now`],
      ["Disagreements", total.overturned, rate == null ? "with patmd" : `${percent(rate)} of ${total.agreed + total.overturned} compared`],
      ["Oldest card", queue.oldest ? age(queue.oldest) : "none", "audits aside"],
      ["Model calls", total.model_calls, total.posts ? `${(total.model_calls / total.posts).toFixed(1)} for each post` : "for no post"],
      ["Patterns in use", knowledge.patterns - knowledge.held, `${knowledge.held} more held`],
    ];
    const points = periods.map((period) => ({
      time: period.time, flagged: period.flagged, allowed: period.posts - period.flagged, corrected: correctionRate(period),
      agreed: period.agreed, disagreed: period.overturned, "not compared": period.reviews - period.agreed - period.overturned }));
    fill(plots,
      el("dl", { class: "figures" }, figures.map(([name, value, remark]) =>
        el("div", { class: "card" }, el("dt", {}, name), el("dd", {}, value.toLocaleString()), el("dd", { class: "quiet" }, remark)))),
      el("div", { class: "plots" },
        total.posts ? stackedBars("Posts judged", points, ["flagged", "allowed"], daily) : empty("No posts in this period", "Send posts to the topic or the API."),
        total.reviews ? stackedBars("Reviews made", points, ["disagreed", "agreed", "not compared"], daily) : empty("No reviews in this period", "They show here on the day that they are made."),
        rate != null && lines("Corrections, as a share of reviews", points, ["corrected"], daily, true),
        lag.length > 0 && lines("Records waiting in Kafka", lag, ["posts", "reviews"], false)));
  }

  const [status] = await Promise.all([call("/v1/status", "GET", undefined, 60_000), load()]);
  return el("div", {}, el("div", { class: "bar" }, el("h1", {}, "Overview")), statusView(status),
    el("div", { class: "bar" }, el("h2", {}, "Activity"), el("span", { class: "quiet grow" }, `Times are in ${ZONE}`), span), plots);
}
