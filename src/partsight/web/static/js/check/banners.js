// Renders the Check screen's banners and its list of results from the view of state.js.

import { createBanner, createBadge } from "../components.js";
import { createElement } from "../dom.js";
import { summariseEntries } from "../entry_summary.js";
import { formatCount, formatTime } from "../formatting.js";
import { dispatch, getCheckStatus, isSourceRevoked } from "./state.js";

const MAX_NAMED_FAILURES = 3; // The list of results has them all.
const LABEL_BY_STATUS = {
  fail: "Failed",
  rejected: "Rejected",
  pending: "Pending",
  error: "No result",
  incomplete: "Incomplete",
  ambiguous: "To decide",
  unknown: "Unknown",
  unread: "Not read",
  read: "Read",
  cancelled: "Cancelled",
  picked: "Picked",
  identified: "Identified",
  pass: "Passed",
};

export function createBanners(view) {
  const { batch, pendingChecks, shownCheck, isShowingEarlier } = view;
  if (batch.length === 0) return null;
  const batchBanner = batch.length > 1 ? createBatchBanner(view) : createCheckBanner(batch[0]);
  if (pendingChecks.length > 0) batchBanner.append(createProgress(pendingChecks[0]));
  if (isShowingEarlier) return [pendingChecks.length > 0 && batchBanner, createEarlierBanner(view)];
  return [batchBanner, batch.length > 1 && getCheckStatus(shownCheck) !== "pending" && createCaption(shownCheck)];
}

export function createResultButtons({ batch, earlierChecks, shownCheck }) {
  const createButton = (check, selector) =>
    createElement(
      `${selector}.${getCheckStatus(check)}`,
      { onclick: () => dispatch("select", check), "aria-current": String(check === shownCheck) },
      createElement("strong.name", summariseCheck(check).headline),
      createElement("span.name.muted", check.name),
    );
  return [
    batch.map((check) => createButton(check, "button")),
    earlierChecks.length > 0 && createElement("span.muted", "Earlier"),
    earlierChecks.map((check) => createButton(check, "button.earlier")),
  ];
}

// Returns {headline, details, message}, where `details` maps labels to values.
function summariseCheck(check) {
  switch (check.phase) {
    case "queued":
      return { headline: "Waiting…" };
    case "running":
      return { headline: { inspect: "Inspecting…", identify: "Identifying…", read: "Grading…" }[check.job] };
    case "needs-part":
      return { headline: "Which part is this?", message: "Its photo was rejected, so that part and serial are not used." };
    case "error":
      return { headline: "No result", message: check.message };
    case "cancelled":
      return { headline: "Cancelled", message: "If the station had already started, its result will be in History." };
  }
  const summary = summariseEntries(check.entries);
  if (!isSourceRevoked(check)) return summary;
  const message = "The photo that named this part has since been rejected or changed; inspect it again.";
  return { ...summary, headline: getCheckStatus(check).toUpperCase(), message };
}

const createCheckBanner = (check) => createBanner(getCheckStatus(check), summariseCheck(check), check.name);

function createBatchBanner({ batch, batchStatus }) {
  const checksByStatus = Map.groupBy(batch, getCheckStatus);
  const details = Object.fromEntries([...checksByStatus].map(([status, checks]) => [LABEL_BY_STATUS[status], checks.length]));
  const failedNames = (checksByStatus.get("fail") ?? []).map(({ name, entries }) => entries[0].serial ?? name);
  if (failedNames.length > MAX_NAMED_FAILURES) failedNames.splice(MAX_NAMED_FAILURES, Infinity, "…");
  const finishedCount = batch.length - (checksByStatus.get("pending")?.length ?? 0);
  const headline = {
    pass: "PASS",
    fail: "FAIL",
    rejected: "REJECTED",
    pending: `${finishedCount} of ${batch.length}…`,
    read: formatCount(batch.length, "result"),
    picked: formatCount(batch.length, "result"),
    identified: formatCount(batch.length, "result"),
  }[batchStatus];
  const message = failedNames.length > 0 ? `${checksByStatus.get("fail").length} of ${batch.length} failed: ${failedNames.join(", ")}` : null;
  return createBanner(batchStatus, { headline: headline ?? "INCOMPLETE", details, message });
}

function createProgress({ name, queuePosition }) {
  const activity =
    queuePosition > 0
      ? `${name} is number ${queuePosition} in the station's queue`
      : `${queuePosition === 0 ? "The station is working on" : "Sending"} ${name}`;
  return createElement(
    "div.progress",
    createElement("span.spinner"),
    createElement("span.name", activity),
    createElement("button", { onclick: () => dispatch("cancel") }, "Cancel"),
  );
}

function createEarlierBanner({ shownCheck, batchStatus }) {
  const { headline, ...summary } = summariseCheck(shownCheck);
  const banner = createBanner("earlier", { ...summary, headline: `Earlier: ${headline}` }, shownCheck.name);
  banner.append(
    createElement("span.muted", formatTime(shownCheck.finishedAt ?? Date.now())),
    createElement(
      "button",
      { onclick: () => dispatch("select", null) },
      "Back to the latest",
      batchStatus === "fail" && createBadge("fail"),
    ),
  );
  return banner;
}

// Names the member of a batch that the viewport shows.
function createCaption(check) {
  const { headline, details = {}, message } = summariseCheck(check);
  const photoName = check.subject?.photo?.name;
  return createElement(
    "p.caption",
    createBadge(getCheckStatus(check), headline),
    createElement("strong", check.name, photoName && ` with ${photoName}`),
    Object.entries(details).map(([label, value]) => value && createElement("span", createElement("span.muted", label), " ", value)),
    message && createElement("span", message),
  );
}
