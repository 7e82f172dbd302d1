// Building the page. A string always becomes a text node, so nothing that a user wrote is ever read as markup.

export function el(tag, attributes = {}, ...children) {
  const svg = tag.startsWith("svg:");
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export function button(label, action, { key, kind } = {}) {
  const attributes = { type: "button", class: kind, "aria-keyshortcuts": key, "data-key": key };
  return el("button", { ...attributes, onclick: () => attempt(action) }, label, key && el("kbd", {}, key));
}

export function table(headings, rows) {
  const head = el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)));
  const body = rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell))));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

export const badge = (text, kind = text) => el("span", { class: `badge ${kind}` }, text);
export const words = (text) => el("p", { class: "words" }, text);
export const time = (iso) => new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const empty = (title, advice) => el("div", { class: "empty" }, el("h2", {}, title), el("p", {}, advice));

export function notify(text, failed = false) {
  fill(document.getElementById("notice"), text).className = failed ? "failed" : "";
}

export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    notify(`That didn't work: ${error.message}`, true);
  }
}
