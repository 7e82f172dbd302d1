// Volume, agreement with moderators, and lag.

import { call } from "./api.js";
import { lines, stackedBars } from "./charts.js";
import { attempt, el, empty, fill } from "./dom.js";

const SPANS = { 24: "The last 24 hours", 168: "The last 7 days", 720: "The last 30 days" };
const ACTIONS = ["allow", "review", "block"];

export async function overviewPage() {
  const plots = el("div");
  const span = el("select", { "aria-label": "Period", onchange: () => attempt(load) },
    Object.entries(SPANS).map(([value, name]) => el("option", { value }, name)));

  async function load() {
    const { periods, lag, knowledge } = await call(`/v1/overview?hours=${span.value}`);
    const total = (...names) => periods.reduce((sum, period) => sum + names.reduce((part, name) => part + period[name], 0), 0);
    const reviewed = total("agreed", "overturned");
    const agreement = periods.map((period) => {
      const count = period.agreed + period.overturned;
      return { time: period.time, agreement: count ? period.agreed / count : null };
    });
    const figures = {
      verdicts: total(...ACTIONS).toLocaleString(),
      "sent to review": total("review").toLocaleString(),
      [`agreement, of ${reviewed} reviewed`]: reviewed ? `${Math.round(100 * total("agreed") / reviewed)}%` : "–",
      "patterns in use": (knowledge.patterns - knowledge.held).toLocaleString(),
      "patterns held": knowledge.held,
    };
    fill(plots,
      el("dl", { class: "figures" }, Object.entries(figures).map(([name, value]) => el("div", { class: "card" }, el("dt", {}, name), el("dd", {}, value)))),
      total(...ACTIONS) ? stackedBars("Verdicts by action", periods, ACTIONS) : empty("No verdicts in this period", "Send posts to the topic, or try one."),
      reviewed ? lines("Agreement with moderators", agreement, ["agreement"], true) : empty("No reviews in this period", "Agreement shows once moderators work the queue."),
      lag.length ? lines("Records waiting in Kafka", lag, ["posts", "reviews"]) : empty("No lag has been measured", "This process hasn't reached Kafka. If you use it, set kafka.brokers."));
  }

  await load();
  return el("div", {}, el("div", { class: "bar" }, el("h1", { class: "grow" }, "Overview"), span), plots);
}
