// Renders inspection results.

import { buildApiUrl } from "./api.js";
import { createBalloon, createCallout, formatTypeName } from "./callouts.js";
import { createBadge, createDefinitionList, createMessageList } from "./components.js";
import { createElement, makeButtonAttributes, markCurrent } from "./dom.js";
import { EVIDENCE_LABELS, formatCount, formatPercent } from "./formatting.js";
import { createDecisionPanel } from "./operator_decision.js";
import { getEntryStatus } from "./outcomes.js";

const MAX_EXPANDED_CAUSES = 6; // As many as the 3D view has pins.
const STATUS_SORT_ORDER = ["missing", "fail", "not-seen", "pass"];
const PASS_MESSAGE = "Every feature that a scanner can reach was seen, and is within its limits.";

const formatMillimetres = (value, decimals = 3) => (Number(value.toFixed(decimals)) + 0).toFixed(decimals); // Never -0.000.
const formatOutcome = (outcome) => (outcome === "near-limit" ? "too near the limit" : outcome.replace("-", " "));

export const createReportLink = ({ id }) =>
  createElement("a.button", { href: buildApiUrl(`history/${id}/report`), download: "" }, "Save the report");

// Returns the `cards` of the inspection `entry`, and `highlightRow(index)` for the feature picked in the 3D view.
// `onSelect` receives a feature's index or null, and `onPicked` a part's name. `isStored` is set in History.
export function createInspectionCards(entry, { onSelect, onPicked, isStored }) {
  const result = entry.evidence;
  const { card, highlightRow } = createFeaturesCard(result, onSelect);
  const selectFeature = (name) => onSelect(highlightRow(result.features.findIndex((feature) => feature.name === name), false));
  const findingsCard = createElement(
    `article.card.object.${getEntryStatus(entry)}`,
    createFindings(result, selectFeature),
    !isStored && result.deviation_mm.rms !== null && createElement("div.actions", createReportLink(entry)),
    createDecisionPanel(entry, result.identity, { isOpen: !isStored && result.part === null, onPicked }),
  );
  return { cards: [findingsCard, card], highlightRow };
}

function createFindings(result, selectFeature) {
  const { causes = [], reasons, siblings, verdict } = result;
  const { rms, min, max } = result.deviation_mm;
  const otherReasons = reasons.filter((reason) => !causes.some(({ description }) => reason.includes(description)));
  const siblingWarning =
    siblings.length > 0 && `It was named by its shape alone, and might have been meant to be ${siblings.join(" or ")}.`;
  return [
    causes.length > 0 && createCauseList(causes, selectFeature),
    createMessageList([verdict === "pass" && PASS_MESSAGE, ...otherReasons, ...result.notes, siblingWarning].filter(Boolean)),
    rms !== null &&
      createDefinitionList({
        Part: `${result.part}${result.revision ? `, revision ${result.revision}` : ""}, ${EVIDENCE_LABELS[result.identity?.by] ?? "as told"}`,
        "Set-ups": result.setups?.length > 1 && result.setups.map(({ file }) => file).join(", "),
        Limits: result.limits,
        Seen: `${formatPercent(result.coverage)} of the surface in reach`,
        Points: `${formatMillimetres(min)} to ${formatMillimetres(max)} mm, RMS ${formatMillimetres(rms)}`,
      }),
  ];
}

// `causes` are worst first. Each button shows the cause's first feature in the 3D view.
function createCauseList(causes, selectFeature) {
  const items = causes.map(({ description, features }) =>
    createElement(
      "li",
      createElement(
        "button",
        { onclick: () => selectFeature(features[0]) },
        createElement("span", description, features.length > 1 && createElement("small.line", formatCount(features.length, "feature"))),
      ),
    ),
  );
  const collapsedItems = items.splice(MAX_EXPANDED_CAUSES);
  return createElement(
    "div.causes",
    createElement("h3", causes.length > 1 ? `${causes.length} causes, worst first` : "Cause"),
    createElement("ol", items),
    collapsedItems.length > 0 &&
      createElement(
        "details",
        createElement("summary", formatCount(collapsedItems.length, "more cause")),
        createElement("ol", { start: MAX_EXPANDED_CAUSES + 1 }, collapsedItems),
      ),
  );
}

function createFeaturesCard({ features }, onPick) {
  const rows = features.map((feature, index) =>
    createElement(
      "tr",
      makeButtonAttributes(() => onPick(highlightRow(rows[index].ariaCurrent === "true" ? null : index))),
      createElement("td", feature.name),
      createElement("td", createBadge(feature.status, formatOutcome(feature.outcome ?? feature.status))),
      createElement(
        "td",
        feature.measurements.map(createMeasurement),
        feature.status === "pass" && feature.remark && createElement("div.muted", feature.remark),
      ),
    ),
  );

  function highlightRow(index, shouldScroll = true) {
    markCurrent(rows, rows[index]);
    if (shouldScroll) rows[index]?.scrollIntoView({ block: "nearest" });
    return rows[index] ? index : null;
  }

  function createTable(required) {
    const sorted = STATUS_SORT_ORDER.flatMap((status) =>
      rows.filter((_, index) => features[index].status === status && features[index].required === required),
    );
    const head = createElement(
      "thead",
      createElement(
        "tr",
        createElement("th", "Feature"),
        createElement("th", "Status"),
        createElement("th", "Measured, and allowed, in mm"),
      ),
    );
    return createElement("table.features", head, createElement("tbody", sorted));
  }

  const unreachableCount = features.filter(({ required }) => !required).length;
  const summary = createElement("summary", `${formatCount(unreachableCount, "feature")} out of the scanner's reach`);
  return {
    card:
      features.length > 0 &&
      createElement("div.card", createTable(true), unreachableCount > 0 && createElement("details", summary, createTable(false))),
    highlightRow,
  };
}

function createMeasurement(measurement) {
  const { name, min_mm: minimum, max_mm: maximum, status, number, callout } = measurement;
  const isAngle = "nominal_deg" in measurement; // Its values in mm are displacements of its shorter side.
  const [value, lower, upper] = ["measured", "lower", "upper"].map((key) => measurement[`${key}_${isAngle ? "deg" : "mm"}`]);
  const formatValue = (amount, decimals) => (isAngle ? `${amount.toFixed(2)}°` : formatMillimetres(amount, decimals));
  const range = minimum < maximum ? ` (${formatMillimetres(minimum)} to ${formatMillimetres(maximum)})` : "";
  const allowed = lower === null ? `up to ${formatValue(upper)}` : `${formatValue(lower)} to ${formatValue(upper)}`;
  const measured = createElement(
    status === "pass" ? "span" : `span.out-of-tolerance.${status}`,
    formatTypeName(name),
    " ",
    value === null ? "not measured" : formatValue(value, 4) + range,
  );
  const hasCallout = callout && (measurement.source !== "general" || "zone_mm" in measurement);
  const [balloon, details] = [number && createBalloon(number), describeDetails(measurement)];
  return createElement(
    "div.measurement",
    hasCallout && createElement("span.line", balloon, createCallout(callout)),
    createElement("span", !hasCallout && balloon, measured),
    createElement("span.muted", allowed),
    details && createElement("small.line", details),
  );
}

// Returns a position's displacement, any bonus, and why the measurement is undecided.
function describeDetails(measurement) {
  const { dx_mm: dx, dy_mm: dy, dz_mm: dz, zone_mm: zone, bonus_mm: bonus, outcome, reason } = measurement;
  const formatOffset = (value, index) => `d${"XYZ"[index]} ${value < 0 ? "" : "+"}${formatMillimetres(value, 4)}`;
  const details = [
    dx != null && (dz ? [dx, dy, dz] : [dx, dy]).map(formatOffset).join(", "),
    bonus && `zone ${zone} + bonus ${formatMillimetres(bonus, 4)}`,
    outcome === "near-limit" && `±${formatMillimetres(measurement.uncertainty_mm, 4)} mm is too near the limit`,
    reason,
  ];
  return details.filter(Boolean).join("; ");
}
