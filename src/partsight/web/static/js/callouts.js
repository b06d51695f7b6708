// Renders callouts and balloon numbers. Each GD&T symbol is inline SVG, since few fonts have them.

import { createElement } from "./dom.js";

export const formatTypeName = (name) => (name === "form" ? "cylindricity" : name.replaceAll("_", " ")); // `form` is in old results.
export const createBalloon = (number) => createElement("span.balloon", { title: "Balloon number" }, number);

// Returns a feature control frame if "|" divides `callout` into compartments.
export function createCallout(callout) {
  const { symbolPaths } = window.partsight;
  const symbolPattern = new RegExp(`([${Object.keys(symbolPaths).join("")}])`);
  const createSymbol = (path) => createElement("svg.symbol", { viewBox: "0 0 16 16" }, createElement("path", { d: path }));
  const createCompartment = (text) =>
    createElement("span", text.split(symbolPattern).map((token, index) => (index % 2 ? createSymbol(symbolPaths[token]) : token)));
  const selector = callout.includes("|") ? "span.control-frame" : "span.dimension";
  return createElement(selector, { role: "img", "aria-label": callout }, callout.split("|").map(createCompartment));
}
