// Renders outlines over an image, and a mark's parsed fields.

import { createDefinitionList } from "./components.js";
import { createElement } from "./dom.js";
import { MARK_SECTIONS } from "./registry.js";

const LABEL_BY_FIELD = {
  part_numbers: "Part number",
  serial: "Serial",
  lot: "Lot",
  quantity: "Quantity",
  expiry: "Expiry",
  uii: "UII",
};
const FONT_SIZE_DIVISOR = 42; // The image's longer side over the labels' font size.
const MIN_FONT_SIZE_PX = 14; // On screen, if the image is as wide as the window.
const MAX_LABEL_LENGTH = 26; // Keeps a label under half of the image's longer side.

export const getMarkLabel = (mark) => mark.fields.serial ?? mark.text;
export const getBoxCorners = ([x0, y0, x1, y1]) => [
  [x0, y0],
  [x1, y0],
  [x1, y1],
  [x0, y1],
];

// Returns the overlay's shapes for a reading. With `isWorn`, an unread symbol was matched against the register.
export const buildMarkShapes = ({ marks, unread }, isWorn) => [
  ...unread.map(({ corners }) => ({ corners, statusClass: "fail", label: isWorn ? "worn" : "not read", below: true })),
  ...marks.map((mark) => ({ corners: mark.corners, statusClass: "mark", label: getMarkLabel(mark), below: true })),
];

// Returns an SVG of `shapes`, each {corners, statusClass, label, below}, in pixels of a `width` by `height` image.
export function createOverlay([width, height], shapes, imageUrl) {
  const fontSize = Math.max(Math.max(width, height) / FONT_SIZE_DIVISOR, (MIN_FONT_SIZE_PX * width) / innerWidth);
  const groups = shapes.map((shape) =>
    createElement(
      `g.${shape.statusClass}`,
      createElement("polygon", { points: shape.corners.join(" ") }),
      shape.label && createLabel(shape, fontSize, width, height),
    ),
  );
  const image = imageUrl && createElement("image", { href: imageUrl, width, height, preserveAspectRatio: "none" });
  return createElement("svg.overlay", { viewBox: `0 0 ${width} ${height}`, "font-size": fontSize, role: "img" }, image, groups);
}

function createLabel({ corners, label: text, below }, fontSize, width, height) {
  const [xs, ys] = [corners.map(([x]) => x), corners.map(([, y]) => y)];
  // The end is kept, since that is where serials differ.
  const truncatedText = text.length > MAX_LABEL_LENGTH ? `${text.slice(0, MAX_LABEL_LENGTH / 2 - 1)}…${text.slice(-MAX_LABEL_LENGTH / 2)}` : text;
  const x = Math.max(Math.min(...xs, width - 0.6 * fontSize * truncatedText.length), 0);
  const y = below ? Math.max(...ys) + 1.15 * fontSize : Math.min(...ys) - 0.4 * fontSize;
  return createElement("text", { x, y: Math.min(Math.max(y, fontSize), height - 0.3 * fontSize) }, truncatedText);
}

// Lists the normalised fields first, then the others by their identifiers.
export function createMarkFields(mark) {
  const { text, fields = {} } = mark;
  const { format, problems = [], ...rest } = fields;
  const normalisedKeys = Object.keys(LABEL_BY_FIELD).filter((key) => key in rest);
  const values = normalisedKeys.flatMap((key) => rest[key]);
  const others = Object.entries(rest).filter(([key, value]) => !(key in LABEL_BY_FIELD) && !values.includes(value));
  const pairs = [
    ...normalisedKeys.map((key) => [LABEL_BY_FIELD[key], [rest[key]].flat().join(", ")]),
    ...others.map(([key, value]) => [`Field ${key}`, value]),
  ];
  return createElement(
    "div.fields",
    createElement("code", text),
    pairs.length > 0 && createDefinitionList({ ...Object.fromEntries(pairs), Format: format }),
    problems.map((problem) => createElement("p.notice.incomplete", problem)),
    MARK_SECTIONS.map((createSection) => createSection(mark)),
  );
}
