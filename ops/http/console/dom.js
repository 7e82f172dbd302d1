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
  let running = false; // A double click acts once.
  const onclick = async () => {
    if (running) return;
    running = true;
    await attempt(action);
    running = false;
  };
  return el("button", { ...attributes, onclick }, label, key && el("kbd", { "aria-hidden": "true" }, key));
}

export function table(headings, rows) {
  const head = el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)));
  const body = rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell))));
  return el("div", { class: "scroll", tabindex: 0 }, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

export const field = (label, control) => el("label", { class: "field" }, label, control);
export const badge = (text, kind = text) => el("span", { class: `badge ${kind}` }, text);
export const words = (text) => el("p", { class: "words" }, text);
export const quiet = (...text) => el("p", { class: "quiet" }, text);
export const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString()} ${count === 1 ? noun : plural}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const time = (iso) => new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const empty = (title, advice) => el("div", { class: "empty" }, el("h2", {}, title), el("p", {}, advice));

export function notify(text, failed = false) {
  fill(document.getElementById("notice"), !failed && text);
  fill(document.getElementById("alert"), failed && text);
}

let slowRequests = 0;

// Says that the server is slow, until the function that it returns is called.
export function waiting() {
  const show = (step) => fill(document.getElementById("waiting"), (slowRequests += step) > 0 && "Still waiting for the server…");
  show(1);
  return () => show(-1);
}

export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    notify(`That didn't work: ${error.message}.`, true);
  }
}

// Resolves to whether the person went ahead. Cancel has the focus, so a stray Enter does nothing.
export function confirmed(title, action, ...content) {
  return new Promise((resolve) => {
    const dialog = el("dialog", { "aria-label": title, onclose: () => { dialog.remove(); resolve(dialog.returnValue === "yes"); } },
      el("h2", {}, title), content,
      el("div", { class: "bar" },
        el("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel"),
        el("button", { type: "button", class: "main", onclick: (event) => event.detail < 2 && dialog.close("yes") }, action)));
    document.body.append(dialog);
    dialog.showModal();
  });
}
