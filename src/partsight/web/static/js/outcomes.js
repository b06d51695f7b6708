// The status of a history entry after the operator's decisions. Every banner and badge takes its colour from here.

// Worst first. A group has the status of its worst member, so it is `pass` only if every member is.
const STATUSES = [
  "fail",
  "rejected",
  "pending",
  "error",
  "incomplete",
  "ambiguous",
  "unknown",
  "unread",
  "cancelled",
  "picked",
  "read",
  "identified",
  "pass",
];

export const compareStatuses = (first, second) => STATUSES.indexOf(first) - STATUSES.indexOf(second);
export const getWorstStatus = (statuses) => statuses.toSorted(compareStatuses)[0] ?? "unknown";

// No decision overrides a failure, and a pass holds only for the part that was measured.
export function getEntryStatus({ job, outcome, part, operator_decision: decision, operator_part: pickedPart }) {
  const isConfirmed = job === "inspect" && decision === "picked" && pickedPart === part;
  return outcome === "fail" || isConfirmed ? outcome : (decision ?? outcome);
}

// Returns the part that `entry` stands for, or null if it is undecided or rejected.
export const getEntryPart = (entry) => (entry.operator_decision === "rejected" ? null : (entry.operator_part ?? entry.part));
