// Builds elements. Strings become text nodes, never markup, so no payload or name can inject HTML.

const SVG_TAGS = new Set(["svg", "g", "image", "polygon", "polyline", "path", "line", "rect", "circle", "text", "title"]);
// Control characters, and bidirectional overrides.
const UNPRINTABLE = /[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

export const getById = (id) => document.getElementById(id);

// createElement("button.primary", {onclick}, "Label"). Children that are null, false or "" are omitted.
export function createElement(selector, ...children) {
  const [tagName, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tagName)
    ? document.createElementNS("http://www.w3.org/2000/svg", tagName)
    : document.createElement(tagName);
  node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return setChildren(node, ...children);
}

// Replaces the children of `node`, and returns `node`.
export function setChildren(node, ...children) {
  const nonEmptyChildren = children.flat(Infinity).filter((child) => child || child === 0);
  node.replaceChildren(
    ...nonEmptyChildren.map((child) => (child instanceof Node ? child : escapeControlCharacters(String(child)))),
  );
  return node;
}

// Loads the stylesheet `fileName` of static/css. The Content-Security-Policy blocks inline styles.
export function addStylesheet(fileName) {
  document.head.append(createElement("link", { rel: "stylesheet", href: `static/css/${fileName}` }));
}

// Shows `message` in `node`, or hides `node` if `message` is empty.
export function setMessage(node, message) {
  setChildren(node, message).hidden = !message;
}

// Returns the attributes that make a table row call `action` on click or Enter.
export const makeButtonAttributes = (action) => ({
  tabindex: 0,
  onclick: action,
  onkeydown(event) {
    if (event.key !== "Enter") return;
    event.preventDefault(); // Otherwise the same key press activates the control that `action` focuses.
    action();
  },
});

// Sets aria-current on `current`, and clears it on the other `nodes`.
export function markCurrent(nodes, current) {
  for (const node of nodes) node.setAttribute("aria-current", node === current);
}

function escapeControlCharacters(text) {
  return text.replace(UNPRINTABLE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}
