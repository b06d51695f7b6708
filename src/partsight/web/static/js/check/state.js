// The Check screen's state model. Only `dispatch` changes it, and `deriveView` alone decides what is shown.
//
// A check is one request to the station. Its phase goes from `queued` through `running` to `done`, `error` or
// `cancelled`; in the phase `needs-part` it is not sent until the operator names the part. A batch is every check
// that was submitted before the operator was shown the results of the others. The invariants are:
//   1. The filled banner describes the whole current batch, so it is green only if all of its checks passed.
//   2. While a check is pending, the banner says so, whichever result is selected.
//   3. A result of an earlier batch is labelled as such, and is never green.

import { compareStatuses, getEntryPart, getEntryStatus, getWorstStatus } from "../outcomes.js";

const MAX_EARLIER_CHECKS = 10; // The current batch is kept whole; History has the rest.
const MAX_CACHED_SCENES = 10; // A scene takes up to 5 MB. An evicted one is loaded from the history.
const STATUS_BY_PHASE = {
  queued: "pending",
  running: "pending",
  "needs-part": "ambiguous",
  error: "error",
  cancelled: "cancelled",
};

const state = { checks: [], batchId: 0, isBatchOpen: false, selectedCheck: null };
const changes = new EventTarget();

const isPending = (check) => STATUS_BY_PHASE[check.phase] === "pending";
const isInCurrentBatch = (check) => check.batchId === state.batchId;

const TRANSITIONS = {
  // Each of `requests` is {job, name, files, path, fields, sourceEntry}, or has a `phase` in which it is not sent.
  submit(requests) {
    if (!state.isBatchOpen) state.batchId += 1;
    const earlierChecks = state.checks.filter((check) => !isInCurrentBatch(check)).slice(-MAX_EARLIER_CHECKS);
    const newChecks = requests.map((request) => ({ phase: "queued", entries: [], ...request, batchId: state.batchId }));
    state.checks = [...earlierChecks, ...state.checks.filter(isInCurrentBatch), ...newChecks];
    Object.assign(state, { isBatchOpen: true, selectedCheck: null });
  },
  // Replaces `check`, which measured nothing, within its batch.
  resubmit(check, request) {
    if (!state.checks.includes(check)) return;
    state.isBatchOpen ||= isInCurrentBatch(check);
    state.checks = state.checks.filter((other) => other !== check);
    TRANSITIONS.submit([request]);
  },
  start: (check) => Object.assign(check, { phase: "running", queuePosition: null }),
  setQueuePosition: (check, queuePosition) => Object.assign(check, { queuePosition }),
  complete(check, { view, entryIds, ...result }) {
    finishCheck(check, { phase: "done", view, entries: buildEntries(check.job, result, entryIds) });
    const checksWithScenes = state.checks.filter((other) => other.view?.scene);
    for (const other of checksWithScenes.slice(0, -MAX_CACHED_SCENES)) other.view = null;
  },
  fail: (check, message) => finishCheck(check, { phase: "error", message }),
  cancel() {
    for (const check of state.checks.filter(isPending)) finishCheck(check, { phase: "cancelled" });
  },
  select: (check) => (state.selectedCheck = check),
  updateEntry(changedEntry) {
    for (const entry of state.checks.flatMap((check) => [...check.entries, check.sourceEntry])) {
      if (entry?.id === changedEntry.id) Object.assign(entry, changedEntry);
    }
  },
};

export function dispatch(transitionName, ...args) {
  TRANSITIONS[transitionName](...args);
  changes.dispatchEvent(new Event("change"));
}

export const subscribe = (listener) => changes.addEventListener("change", listener);
export const findQueuedCheck = () => state.checks.find(({ phase }) => phase === "queued");

// Call when the view is on screen. If the batch is complete, the next submission starts a new one.
export function acknowledgeBatch() {
  if (!state.checks.some(isPending)) state.isBatchOpen = false;
}

// Returns whether the photo that named the part of `check` has since been rejected, or given another part.
export const isSourceRevoked = ({ sourceEntry, entries }) =>
  Boolean(sourceEntry && entries[0]?.part) && getEntryPart(sourceEntry) !== entries[0].part;

export function getCheckStatus(check) {
  const status = STATUS_BY_PHASE[check.phase] ?? getWorstStatus(check.entries.map(getEntryStatus));
  return status === "pass" && isSourceRevoked(check) ? "incomplete" : status;
}

// `batch` is worst first, and `earlierChecks` newest first. `shownCheck` fills the viewport and the sidebar.
export function deriveView() {
  const batch = state.checks.filter(isInCurrentBatch);
  const pendingChecks = batch.filter(isPending);
  batch.sort((first, second) => compareStatuses(getCheckStatus(first), getCheckStatus(second)));
  const shownCheck = state.selectedCheck ?? batch[0];
  return {
    batch,
    batchStatus: getWorstStatus(batch.map(getCheckStatus)),
    pendingChecks,
    earlierChecks: state.checks.filter((check) => !isInCurrentBatch(check)).reverse(),
    shownCheck,
    isShowingEarlier: Boolean(shownCheck) && !isInCurrentBatch(shownCheck),
  };
}

// A response that arrives after a cancellation is ignored. A new result takes the screen from an earlier one.
function finishCheck(check, changedFields) {
  if (!isPending(check)) return;
  Object.assign(check, changedFields, { finishedAt: Date.now() });
  if (state.selectedCheck && !isInCurrentBatch(state.selectedCheck)) state.selectedCheck = null;
}

// Returns the history entries `entryIds` as the station stored them for `result`.
function buildEntries(job, result, entryIds) {
  return (job === "identify" ? result.objects : [result]).map((evidence, index) => ({
    id: entryIds[index],
    job,
    file: result.file,
    outcome: evidence.verdict ?? evidence.status ?? (evidence.marks.length > 0 ? "read" : "unread"),
    part: evidence.part,
    serial: evidence.serial,
    evidence,
    decisions: [],
  }));
}

addEventListener("entrychanged", ({ detail: entry }) => dispatch("updateEntry", entry));
