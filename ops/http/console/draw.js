// Describing a page, and making the document match. A string always becomes a text node, so nothing that a user wrote is
// ever read as markup. Elements are kept where they can be, and with them the focus and the caret.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = ["value", "checked"];

/** @type {WeakMap<Node, Described>} */
const drawn = new WeakMap();

/** @param {string} tag @param {Attributes} attributes @param {...Child} children @returns {Described} */
export const el = (tag, attributes = {}, ...children) => ({ tag, attributes, children: flattened(children) });

/** @param {Child} child @returns {Described["children"]} */
function flattened(child) {
  if (Array.isArray(child)) return child.flatMap(flattened);
  if (typeof child === "number") return [child.toLocaleString()];
  return child ? [child] : [];
}

/**
 * @param {Element} parent
 * @param {Child} content
 * @param {(work: () => unknown) => unknown} run Runs each handler.
 */
export function draw(parent, content, run) {
  const children = flattened(content);
  const spare = Map.groupBy([...parent.childNodes], (node) => identity(drawn.get(node)));
  const nodes = children.map((child) => spare.get(identity(child))?.shift() ?? create(child));
  for (const unused of [...spare.values()].flat()) unused.remove();
  children.forEach((child, place) => {
    const node = nodes[place];
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
    if (typeof child !== "string") update(/** @type {Element} */ (node), child, run);
    else if (node.nodeValue !== child) node.nodeValue = child;
  });
}

/** @param {Described | string | undefined} child */
function identity(child) {
  if (typeof child !== "object") return "text";
  const { key, id, class: kind } = child.attributes;
  return `${child.tag} ${key ?? id ?? kind ?? ""}`;
}

/** @param {Described | string} child */
function create(child) {
  if (typeof child === "string") return document.createTextNode(child);
  return child.tag.startsWith("svg:") ? document.createElementNS(SVG, child.tag.slice(4)) : document.createElement(child.tag);
}

/** @param {Element} node @param {Described} wanted @param {(work: () => unknown) => unknown} run */
function update(node, wanted, run) {
  const before = drawn.get(node), { key: _, created, ...attributes } = wanted.attributes;
  drawn.set(node, wanted);
  for (const name of Object.keys({ ...before?.attributes, ...attributes })) {
    const value = attributes[name];
    if (["key", "created", ...PROPERTIES].includes(name) || value === before?.attributes[name]) continue;
    if (name.startsWith("on")) Reflect.set(node, name, typeof value === "function" ? (/** @type {Event} */ event) => void run(() => value(event)) : null);
    else if (value === false || value == null) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : String(value));
  }
  draw(node, wanted.children, run);
  for (const name of PROPERTIES) { // After the children, as a select's value is one of them.
    if (name in attributes && Reflect.get(node, name) !== attributes[name]) Reflect.set(node, name, attributes[name]);
  }
  if (!before) created?.(node);
}
