// Whether it is working, and what happened lately, in the viewer's time zone.

import { call } from "./api.js";
import { lines, stackedBars } from "./charts.js";
import { el } from "./draw.js";
import { policyLink } from "./links.js";
import { recall, remember } from "./session.js";
import { aside, bound, counted, empty, pageHead, percent, select, sentence, spacer, withCommands } from "./widgets.js";

const SPANS = [["today", "Today"], ["24", "The last 24 hours"], ["168", "The last 7 days"], ["720", "The last 30 days"]];
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const COUNTING_MS = 60_000, MOST_HOURLY = 72;

/** @returns {Promise<Page>} */
export async function overviewPage() {
  const choice = { span: recall("span", "today") };

  /** @param {string} span */
  async function activityOf(span) {
    const query = span === "today" ? { tz: ZONE, today: true } : { tz: ZONE, hours: Number(span) };
    return { ...await call("GET /v1/overview", { query, patience: COUNTING_MS }), span };
  }

  async function chosen() {
    remember("span", choice.span);
    const found = await activityOf(choice.span);
    if (found.span === choice.span) activity = found;
  }

  let [status, activity] = await Promise.all([call("GET /v1/status", { patience: COUNTING_MS }), activityOf(choice.span)]);
  const view = () => [
    pageHead("Overview"), statusView(status),
    el("div", { class: "bar" }, el("h2", {}, "Activity"), aside(`Times are in ${ZONE}`), spacer(), select({ "aria-label": "Period", ...bound(choice, "span", chosen) }, SPANS)),
    figuresView(activity), plotsView(activity, Number(activity.span) > MOST_HOURLY)];
  return { view };
}

/** @param {Sent<"Status">} status */
function statusView({ problems, alarms, policies }) {
  const raised = [...problems.map(sentence), ...alarms.map(({ policy, message, advice }) => `${policy}: ${message}. ${advice}`)];
  return [
    raised.map((text) => el("p", { class: "alarm", role: "alert" }, el("strong", {}, "Alarm "), withCommands(text))),
    policies.map(({ policy, version, lines }) => el("section", { class: "card" },
      el("h2", {}, policyLink(policy), " ", aside(`version ${version}`)),
      el("dl", { class: "lines" }, Object.entries(lines).map(([name, text]) => [el("dt", {}, name), el("dd", {}, withCommands(text))]))))];
}

/** @param {Sent<"Activity">} activity */
const correctionRate = ({ agreed, overturned }) => (agreed + overturned ? overturned / (agreed + overturned) : null);

/** @param {string} since */
function age(since) {
  const minutes = Math.max(0, Math.floor((Date.now() - Date.parse(since)) / 60_000));
  return minutes < 120 ? `${minutes} min` : minutes < 2880 ? `${Math.floor(minutes / 60)} h` : counted(Math.floor(minutes / 1440), "day");
}

/** @param {Sent<"Overview">} overview */
function figuresView({ total, queue, knowledge }) {
  const rate = correctionRate(total);
  const figures = [
    ["Posts flagged", total.flagged, `of ${counted(total.posts, "post")} judged`],
    ["Reviews", total.reviews, `${counted(queue.flagged + queue.escalated + queue.audits, "card waits", "cards wait")} now`],
    ["Disagreements", total.overturned, rate == null ? "with patmd" : `${percent(rate)} of ${total.agreed + total.overturned} compared`],
    ["Oldest card", queue.oldest ? age(queue.oldest) : "none", "audits aside"],
    ["Model calls", total.model_calls, total.posts ? `${(total.model_calls / total.posts).toFixed(1)} for each post` : "no post was judged"],
    ["Patterns in use", knowledge.patterns - knowledge.held, knowledge.held ? `${knowledge.held} more held` : "none is held"],
  ];
  return el("dl", { class: "figures" }, figures.map(([name, value, remark]) =>
    el("div", { class: "card" }, el("dt", {}, name), el("dd", {}, value), el("dd", { class: "quiet" }, remark))));
}

/** @param {Sent<"Overview">} overview @param {boolean} daily */
function plotsView({ periods, total, lag }, daily) {
  const points = periods.map((period) => ({
    time: period.time, flagged: period.flagged, allowed: period.posts - period.flagged, corrected: correctionRate(period),
    agreed: period.agreed, disagreed: period.overturned, "not compared": period.reviews - period.agreed - period.overturned }));
  return el("div", { class: "plots" },
    total.posts ? stackedBars("Posts judged", points, ["flagged", "allowed"], daily) : empty("No posts in this period", "Send posts to the topic or the API."),
    total.reviews
      ? stackedBars("Reviews made", points, ["disagreed", "agreed", "not compared"], daily)
      : empty("No reviews in this period", "They show here on the day that they are made."),
    correctionRate(total) != null && lines("Corrections, as a share of reviews", points, ["corrected"], daily, true),
    lag.length > 0 && lines("Records waiting in Kafka", lag, ["posts", "reviews"], false));
}
