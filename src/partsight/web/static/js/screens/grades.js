// Charts of the stored grades. Measured values drift before the grade falls, so each has its own chart.

import { discardStaleResponses, getJson } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { MAX_GRADE, formatParameterName, formatPercentage, getGradeClass } from "../quality.js";
import { showErrorNotice } from "../status.js";

const REFRESH_INTERVAL_MS = 10_000; // Wear takes hours, so this is ample for a screen that is left open.
const CHART = { width: 440, height: 150, left: 52, right: 10, top: 10, bottom: 24 };
const MIN_VALUE_SPAN = 0.1; // A narrower axis would make noise look like a trend.
const GROWTH_NAMES = ["horizontal_growth", "vertical_growth"];

let refreshTimer = null;
let selectedStandard = null;

const refreshCharts = discardStaleResponses(
  () => getJson("grades"),
  ({ grades }, main) => showGrades(grades, main),
);

export function onEnter(query, main) {
  const refresh = () => refreshCharts(main).catch(showErrorNotice);
  onLeave();
  refreshTimer = setInterval(refresh, REFRESH_INTERVAL_MS);
  refresh();
}

export function onLeave() {
  clearInterval(refreshTimer);
}

// Shows those of `grades` (oldest first) that have the selected standard, since the scales differ.
function showGrades(grades, main) {
  if (!grades.length) {
    setChildren(main, createElement("p.card", "No mark has been graded yet. Run ", createElement("code", "partsight read --grade 15415"), " with this catalogue, or grade a photo on Check."));
    return;
  }
  const standards = [...new Set(grades.map((record) => record.standard_name).reverse())];
  const standard = standards.includes(selectedStandard) ? selectedStandard : standards[0];
  const records = grades.filter((record) => record.standard_name === standard);
  const latest = records.at(-1);
  const onchange = (event) => {
    selectedStandard = event.target.value;
    showGrades(grades, main);
  };
  const options = standards.map((name) => createElement("option", { selected: name === standard }, name));
  const parameterCharts = Object.keys(latest.parameters)
    .filter((name) => !["decode", "print_growth"].includes(name))
    .map((name) => createValueChart(name, records.filter((record) => name in record.parameters), (record) => record.parameters[name]));
  const growthCharts = GROWTH_NAMES.map((name) => createValueChart(name, records, (record) => ({ value: record.measurements[name] })));
  const gradePoints = records.map((record) => ({ record, value: record.grade, grade: record.grade }));
  setChildren(
    main,
    createElement(
      "div.toolbar",
      createElement("h2", `Estimated grades of the last ${records.length === 1 ? "mark" : `${records.length} marks`}`),
      createElement("div.options", createElement("label", "Standard", createElement("select", { onchange }, options))),
    ),
    latest.remedy && createElement("p.notice.incomplete", `Latest mark: ${latest.remedy}`),
    createElement(
      "div.grade-charts",
      createChart("Overall grade", gradePoints, [0, MAX_GRADE], (grade) => grade.toFixed(1)),
      growthCharts,
      parameterCharts,
    ),
  );
}

// Returns the chart of the fraction `name`; `getParameter` gives a record's value and optional grade.
function createValueChart(name, records, getParameter) {
  const points = records.map((record) => ({ record, ...getParameter(record) }));
  const values = points.map((point) => point.value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const span = Math.max(high - low, MIN_VALUE_SPAN);
  const centredStart = (low + high - span) / 2;
  const start = GROWTH_NAMES.includes(name) ? centredStart : Math.max(0, Math.min(centredStart, 1 - span));
  return createChart(formatParameterName(name), points, [start, Math.max(start + span, high)], formatPercentage);
}

// Returns a card with `points` in reading order, on a vertical axis from `low` to `high`.
function createChart(title, points, [low, high], formatValue) {
  const { width, height, left, right, top, bottom } = CHART;
  const getX = (index) => left + ((width - left - right) * (index + 0.5)) / points.length;
  const getY = (value) => top + ((height - top - bottom) * (high - value)) / (high - low);
  const formatTime = ({ record }) => new Date(record.at).toLocaleString();
  return createElement(
    "figure.card",
    createElement("h3", `${title}: ${formatValue(points.at(-1).value)}`),
    createElement(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title} of each mark, oldest first` },
      [low, (low + high) / 2, high].map((tick) => [
        createElement("line", { x1: left, x2: width - right, y1: getY(tick), y2: getY(tick) }),
        createElement("text", { x: left - 6, y: getY(tick) + 4, "text-anchor": "end" }, formatValue(tick)),
      ]),
      createElement("text", { x: left, y: height - 4 }, formatTime(points[0])),
      createElement("text", { x: width - right, y: height - 4, "text-anchor": "end" }, formatTime(points.at(-1))),
      createElement("polyline", { points: points.map(({ value }, index) => `${getX(index)},${getY(value)}`).join(" ") }),
      points.map((point, index) =>
        createElement(
          `circle.${point.grade == null ? "neutral" : getGradeClass(point.grade)}`,
          { cx: getX(index), cy: getY(point.value), r: 3, onclick: () => (location.hash = `history?entry=${point.record.entry_id}`) },
          createElement("title", `${formatValue(point.value)}: ${point.record.text}, ${formatTime(point)}`),
        ),
      ),
    ),
  );
}
