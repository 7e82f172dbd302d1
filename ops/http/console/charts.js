// Two kinds of plot over time, as SVG.

import { el } from "./draw.js";
import { badge, percent, spacer, time } from "./widgets.js";

const WIDTH = 480, HEIGHT = 130, LEFT = 44, TOP = 10, MOST_DOTS = 100;

/**
 * @typedef {{ time: string, [series: string]: string | number | null }} Point
 * @typedef {{ title: string, points: Point[], series: string[], daily: boolean, top: number, label: (value: number) => string }} Plot
 */

/** @param {Point} point @param {boolean} daily */
const when = (point, daily) => (daily ? new Date(point.time).toLocaleDateString([], { dateStyle: "medium" }) : time(point.time));
/** @param {string} name */
const kind = (name) => name.replace(" ", "-");
/** @param {number[]} values */
const evenAbove = (values) => Math.max(2, 2 * Math.ceil(Math.max(...values) / 2));
/** @param {number} value */
const count = (value) => value.toLocaleString([], { notation: "compact" });
/** @param {Plot} plot */
const stepOf = (plot) => (WIDTH - LEFT) / plot.points.length;
/** @param {Plot} plot @param {number} place */
const xOf = (plot, place) => LEFT + stepOf(plot) * (place + 0.5);
/** @param {Plot} plot @param {number} value */
const yOf = (plot, value) => TOP + HEIGHT * (1 - value / plot.top);
/** @param {Plot} plot @param {Point} point @param {string} name */
const tip = (plot, point, name) => el("svg:title", {}, `${when(point, plot.daily)}: ${name} ${plot.label(Number(point[name]))}`);

/** @param {Plot} plot @param {Child} marks */
function framed(plot, marks) {
  const { title, points, series, daily, top } = plot, below = TOP + HEIGHT + 20;
  const grid = [0, top / 2, top].map((value) => [
    el("svg:line", { x1: LEFT, x2: WIDTH, y1: yOf(plot, value), y2: yOf(plot, value), class: "grid" }),
    el("svg:text", { x: LEFT - 8, y: yOf(plot, value) + 4, "text-anchor": "end" }, plot.label(value))]);
  const ends = [
    el("svg:text", { x: LEFT, y: below }, when(points[0], daily)),
    el("svg:text", { x: WIDTH, y: below, "text-anchor": "end" }, when(points[points.length - 1], daily))];
  return el("figure", { class: "card" },
    el("figcaption", { class: "bar" }, el("h2", {}, title), spacer(), series.map((name) => badge(name, kind(name)))),
    el("svg:svg", { viewBox: `0 0 ${WIDTH} ${below + 6}`, role: "img", "aria-label": title }, grid, ends, marks));
}

/** @param {string} title @param {Point[]} points @param {string[]} series @param {boolean} daily */
export function stackedBars(title, points, series, daily) {
  const top = evenAbove(points.map((point) => series.reduce((sum, name) => sum + Number(point[name]), 0)));
  const plot = { title, points, series, daily, top, label: count }, width = stepOf(plot) * 0.8;
  return framed(plot, points.map((point, place) => {
    let reached = 0;
    return series.map((name) => {
      const value = Number(point[name]);
      reached += value;
      const box = { x: xOf(plot, place) - width / 2, width, y: yOf(plot, reached), height: HEIGHT * value / top };
      return el("svg:rect", { ...box, class: kind(name) }, tip(plot, point, name));
    });
  }));
}

/** @param {string} title @param {Point[]} points @param {string[]} series @param {boolean} daily */
export function lines(title, points, series, daily, areShares = false) {
  const top = areShares ? 1 : evenAbove(points.flatMap((point) => series.map((name) => Number(point[name]))));
  const plot = { title, points, series, daily, top, label: areShares ? percent : count };
  return framed(plot, series.map((name) => {
    const dots = points.flatMap((point, place) => (point[name] == null ? [] : { point, cx: xOf(plot, place), cy: yOf(plot, Number(point[name])) }));
    return [
      el("svg:polyline", { points: dots.map(({ cx, cy }) => `${cx},${cy}`).join(" "), class: name }),
      dots.length <= MOST_DOTS && dots.map(({ point, cx, cy }) => el("svg:circle", { cx, cy, r: 3, class: name }, tip(plot, point, name)))];
  }));
}
