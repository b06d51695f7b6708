// A mark's estimated quality grade: its parameters, weak modules and remedy.

import { addStylesheet, createElement } from "./dom.js";

addStylesheet("quality.css");

export const MAX_GRADE = 4;
const MIN_GRADE_B = 2.5;
const MIN_GRADE_C = 1.5; // The usual minimum in customers' specifications.

export const formatParameterName = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const formatPercentage = (fraction) => `${(100 * fraction).toFixed(1)}%`;
export const getGradeClass = (grade) => (grade >= MIN_GRADE_B ? "identified" : grade >= MIN_GRADE_C ? "incomplete" : "fail");

// Returns the section for the JSON `mark`, or null if it was not graded.
export function createGradeSection({ quality, size }) {
  if (!quality) return null;
  const rows = Object.entries(quality.parameters).map(([name, { value, grade }]) =>
    createElement(
      "tr",
      createElement("td", formatParameterName(name)),
      createElement("td", formatPercentage(value)),
      createElement("td", createElement(`span.badge.${getGradeClass(grade)}`, grade.toFixed(1))),
    ),
  );
  return createElement(
    "section.grade",
    createElement("h3", `Estimated grade ${quality.grade.toFixed(1)} (${quality.letter})`),
    createElement("p.muted", `${quality.standard_name}, ${quality.calibrated ? "calibrated" : "uncalibrated"}. Not a verification.`),
    [quality.remedy, ...quality.warnings].map((text) => text && createElement("p.notice.incomplete", text)),
    createElement("table", createElement("tbody", rows)),
    quality.weak_modules.length > 0 && createModuleMap(quality.weak_modules, size),
  );
}

// Returns the upright symbol's outline and finder pattern, with its `weakModules` in colour.
function createModuleMap(weakModules, [rowCount, columnCount]) {
  return createElement(
    "figure",
    createElement(
      "svg.module-map",
      { viewBox: `-1 -1 ${columnCount + 2} ${rowCount + 2}`, role: "img", "aria-label": "Weak modules" },
      createElement("rect.symbol", { width: columnCount, height: rowCount }),
      createElement("path.finder", { d: `M0.5 0V${rowCount - 0.5}H${columnCount}` }),
      weakModules.map(({ row, column, margin }) =>
        createElement(`rect.${margin < 0 ? "wrong" : "weak"}`, { x: column, y: row, width: 1, height: 1 }),
      ),
    ),
    createElement("figcaption.muted", "Weak modules in amber; those of the wrong colour in red."),
  );
}
