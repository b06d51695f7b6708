// A part's table of capability indices, with the charts of the selected characteristic and of the failures.

import { buildApiUrl } from "../api.js";
import { createElement, makeButtonAttributes, markCurrent, setChildren } from "../dom.js";
import { formatCount } from "../formatting.js";
import { createActionButton, createCells, createErrorNotice, createNotes, createTable, downloadFile } from "./controls.js";

const INDEX_TITLES = { cp: "Cp", cpk: "Cpk", pp: "Pp", ppk: "Ppk" };
const MIN_CAPABLE_INDEX = 1.33; // The usual requirement.

// Returns the section's content for `statistics`, the response to `query`.
export function createCapabilityView(statistics, query) {
  const { characteristics } = statistics;
  const detail = createElement("div.detail");
  // The browser would otherwise reuse a chart from before the latest inspections.
  const chartQuery = { ...query, requested: Date.now() };
  const createChart = (alt, index) => createElement("img.chart", { alt, src: buildApiUrl("stats/chart", { ...chartQuery, index }) });

  function selectCharacteristic(index) {
    const characteristic = characteristics[index];
    const signals = characteristic.chart?.signals ?? [];
    markCurrent(rows, rows[index]);
    setChildren(
      detail,
      createElement("h3", formatTitle(characteristic)),
      createChart(`Control charts and histogram of ${formatTitle(characteristic)}`, index),
      signals.map(({ description, count }) => createElement("p.muted", `${formatCount(count, "signal")}: ${description}.`)),
      characteristic.notes.map((note) => createElement("p.muted", note)),
    );
  }

  const rows = characteristics.map((characteristic, index) =>
    createElement("tr", makeButtonAttributes(() => selectCharacteristic(index)), createCells(listCells(characteristic))),
  );
  const getUrgency = ({ drift, ppk }) => (drift ? 1e6 : 0) - (ppk ?? 1e3);
  const urgencies = characteristics.map(getUrgency);
  if (rows.length) selectCharacteristic(urgencies.indexOf(Math.max(...urgencies)));

  const errorNotice = createErrorNotice();
  const createDownload = (label, format) =>
    createActionButton(label, errorNotice, () => downloadFile("stats/report", { ...query, format }));
  return [
    createElement("h2", `Capability: ${formatCount(statistics.part_count, "part")}, ${statistics.failed_part_count} failed`),
    createNotes(statistics.notes),
    detail,
    createTable(["Characteristic", "Count", "Failed", "Mean", ...Object.values(INDEX_TITLES), "Stability"], rows),
    statistics.pareto.length > 0 && [createElement("h3", "Failures by characteristic"), createChart("Pareto chart of failures")],
    createElement("div.actions", createDownload("Capability report (PDF)", "pdf"), createDownload("Capability table (CSV)", "csv")),
    errorNotice,
  ];
}

const formatTitle = ({ number, feature, name }) => `${number ? `#${number} ` : ""}${feature} ${name.replaceAll("_", " ")}`;

function listCells(characteristic) {
  const { count, failure_count: failureCount, mean, unit, drift, chart, intervals } = characteristic;
  const indices = Object.keys(INDEX_TITLES).map((name) => {
    const value = characteristic[name];
    if (value === null) return "–";
    return [
      createElement(value < MIN_CAPABLE_INDEX ? "span.badge.fail" : "span", value.toFixed(2)),
      createElement("small", { title: "95% confidence interval" }, intervals[name].map((bound) => bound.toFixed(2)).join(" to ")),
    ];
  });
  const stability = drift
    ? createElement("span.badge.incomplete", formatDrift(drift))
    : chart?.signals.length > 0 && `Run rules ${chart.signals.map(({ rule }) => rule).join(", ")}`;
  return [formatTitle(characteristic), count, failureCount, mean === null ? "–" : `${mean.toFixed(4)} ${unit}`, ...indices, stability];
}

function formatDrift({ parts_to_limit: partCount }) {
  if (partCount === null) return "Drifting";
  return partCount ? `Drifting: limit in about ${formatCount(partCount, "part")}` : "Drifting: at the limit";
}
