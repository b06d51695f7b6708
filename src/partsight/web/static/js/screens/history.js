// Every identification and inspection, with the operator's decision beside the automatic result.

import { buildApiUrl, discardStaleResponses, getJson } from "../api.js";
import { createBadge } from "../components.js";
import { createElement, getById, makeButtonAttributes, setChildren, setMessage } from "../dom.js";
import { formatDateTime } from "../formatting.js";
import { openEntryById, openEntryDialog } from "../history/entry_dialog.js";
import { formatDecision } from "../operator_decision.js";
import { getEntryStatus } from "../outcomes.js";

const PAGE_SIZE = 50; // A few screens of rows.
const [filterForm, tableBody] = [getById("history-filters"), getById("entries")];
const rowByEntryId = new Map(); // Newest first.

// The controls' names are the API's parameters, and those of the URL fragment.
export function onEnter(query) {
  for (const control of filterForm.querySelectorAll("[name]")) control.value = query.get(control.name) ?? "";
  loadPage();
  if (query.has("entry")) openEntryById(query.get("entry"));
}

// The dates are days in the browser's time zone.
function readFilters() {
  const { search, part, outcome, since, until } = Object.fromEntries(new FormData(filterForm));
  const toInstant = (date, time) => (date && new Date(`${date}T${time}`).toJSON()) || "";
  return { search: search.trim(), part: part.trim(), outcome, since: toInstant(since, "00:00"), until: toInstant(until, "23:59:59.999") };
}

// A failed request empties the table, so that no row is taken for a match of the new filters.
const loadPage = discardStaleResponses(
  (before) => getJson("history", { ...readFilters(), before, limit: PAGE_SIZE + 1 }).catch((error) => ({ entries: [], error })),
  ({ entries, error }, before) => {
    if (!before) rowByEntryId.clear();
    for (const entry of entries.slice(0, PAGE_SIZE)) rowByEntryId.set(entry.id, createRow(entry));
    setChildren(tableBody, [...rowByEntryId.values()]);
    getById("more-entries").hidden = entries.length <= PAGE_SIZE && !(error && before);
    getById("export").href = buildApiUrl("history.csv", readFilters());
    const emptyMessage = Object.values(readFilters()).some(Boolean)
      ? "No result matches the search and the filters."
      : "Results appear here once a part has been checked.";
    setMessage(getById("no-entries"), error?.message ?? (rowByEntryId.size === 0 && emptyMessage));
  },
);

function createRow(entry) {
  const { operator_decision: kind, operator_part: part, decided_by: operator, outcome } = entry;
  const isOverridden = getEntryStatus(entry) !== outcome;
  return createElement(
    "tr",
    makeButtonAttributes(() => openEntryDialog(entry)),
    createElement("td", formatDateTime(entry.at)),
    createElement("td.name", entry.file, entry.reason && createElement("small.reason", entry.reason)),
    createElement("td", createBadge(isOverridden ? "neutral" : outcome, outcome)),
    createElement("td.name", entry.part),
    createElement("td.name", entry.serial),
    createElement(
      "td.name",
      kind && [createElement(`span.decision.${kind}`, formatDecision({ kind, part })), operator && createElement("small", ` by ${operator}`)],
    ),
  );
}

addEventListener("entrychanged", ({ detail: entry }) => {
  const previousRow = rowByEntryId.get(entry.id);
  if (previousRow) previousRow.replaceWith(rowByEntryId.set(entry.id, createRow(entry)).get(entry.id));
});
filterForm.oninput = () => loadPage();
filterForm.onsubmit = (event) => event.preventDefault();
getById("more-entries").onclick = () => loadPage([...rowByEntryId.keys()].at(-1));
