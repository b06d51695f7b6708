// The headline and details of the history entries of one file, after the operator's decisions.

import { EVIDENCE_LABELS, formatCount, formatTally } from "./formatting.js";
import { getEntryPart, getEntryStatus } from "./outcomes.js";

// Returns {headline, details, message}, where `details` maps labels to values.
export function summariseEntries(entries) {
  if (entries.length === 0) return { headline: "Nothing found" };
  if (entries.length === 1) return summariseEntry(entries[0]);
  const parts = entries.map(getEntryPart).filter(Boolean);
  const rejectedCount = entries.filter((entry) => getEntryStatus(entry) === "rejected").length;
  return {
    headline: formatCount(entries.length, "object"),
    details: { Identified: parts.length, "To decide": entries.length - parts.length - rejectedCount, Rejected: rejectedCount },
    message: formatTally(parts),
  };
}

function summariseEntry(entry) {
  const [status, serial] = [getEntryStatus(entry), entry.serial];
  const operator = entry.decided_by ?? "the operator";
  if (status === "rejected") return { headline: "REJECTED", details: { "Rejected by": operator, Serial: serial } };
  if (entry.job === "read") {
    const { marks } = entry.evidence;
    const lowest = marks.map(({ quality }) => quality).filter(Boolean).toSorted((a, b) => a.grade - b.grade)[0];
    const details = { [marks.length > 1 ? "Lowest grade, estimated" : "Grade, estimated"]: lowest && `${lowest.grade.toFixed(1)} (${lowest.letter})` };
    return { headline: marks.length > 0 ? formatCount(marks.length, "mark") : "NOT READ", details };
  }
  if (entry.job === "identify") {
    const part = getEntryPart(entry);
    const method = status === "picked" ? `by ${operator}` : EVIDENCE_LABELS[entry.evidence.by];
    return { headline: part ?? status.toUpperCase(), details: { Serial: serial, Identified: part && method } };
  }
  if (status === "picked") return { headline: "NOT MEASURED", details: { "Picked part": entry.operator_part, Serial: serial } };
  const setupCount = entry.evidence.setups?.length;
  return {
    headline: status.toUpperCase(),
    details: { Part: entry.part ?? "not named", Serial: serial, "Set-ups": setupCount > 1 && setupCount },
  };
}
