// The operator's decisions on a history entry: picking a part, rejecting it, adding a serial, and withdrawing those.
// Each change is announced by the window event `entrychanged`, whose `detail` is the entry.

import { discardStaleResponses, getJson, postForm } from "./api.js";
import { createErrorNotice, createPartTile, runExclusively } from "./components.js";
import { createElement, getById, setChildren } from "./dom.js";
import { formatDateTime, formatPercent } from "./formatting.js";
import { getOperatorName } from "./signin.js";

const MAX_SHOWN_CANDIDATES = 5; // One row of tiles.

export const formatDecision = ({ kind, part, serial }) =>
  ({ picked: `picked ${part}`, serial: `added the serial ${serial}` })[kind] ?? kind;

// Returns the decisions on `entry` and the controls for new ones, which are collapsed unless `isOpen`.
export function createDecisionPanel(entry, identity, { isOpen, onPicked } = {}) {
  const [panel, errorNotice] = [createElement("fieldset.decision-panel"), createErrorNotice()];

  const submitChange = (path, fields) =>
    runExclusively(panel, errorNotice, async () => {
      const detail = await postForm(`history/${entry.id}/${path}`, { ...fields, operator: getOperatorName() });
      dispatchEvent(new CustomEvent("entrychanged", { detail }));
      if (fields?.part) onPicked?.(detail.operator_part);
    });

  const rejectButton =
    entry.operator_decision !== "rejected" &&
    createElement("button.danger", { type: "button", onclick: () => submitChange("decision", { reject: true }) }, "Reject");
  const pickPart = (part) => part !== entry.operator_part && submitChange("decision", { part });
  const picker = createPartPicker(identity, pickPart, { pickedPart: entry.operator_part, actions: rejectButton });
  const serialForm = createTextForm({ placeholder: "Serial" }, "Add the serial", (serial) => submitChange("serial", { serial }));
  const summary = entry.part ? "Not right? Pick another part or reject it" : "Pick a part or reject it";
  return setChildren(
    panel,
    entry.decisions.length > 0 &&
      createElement(
        "ol.decisions",
        entry.decisions.map((decision) => createDecisionItem(decision, () => submitChange(`decisions/${decision.id}/withdraw`))),
      ),
    isOpen ? picker : createElement("details", createElement("summary", summary), picker),
    !entry.serial && createElement("details", createElement("summary", "Add a serial"), serialForm),
    errorNotice,
  );
}

// Returns the candidates of `identity` and an input for any other part. Both call `onPick(partName)`.
export function createPartPicker(identity, onPick, { pickedPart, actions }) {
  const tiles = selectCandidates(identity).map(({ part, probability }) =>
    createPartTile(part, formatPercent(probability), () => onPick(part)),
  );
  for (const tile of tiles) tile.ariaPressed = tile.value === pickedPart;
  return createElement(
    "div.decision-form",
    tiles.length > 0 && createElement("div.candidates", tiles),
    createTextForm({ list: "part-names", placeholder: tiles.length > 0 ? "Another part" : "Part name" }, "Pick", onPick, actions),
  );
}

function createTextForm(inputAttributes, buttonLabel, onSubmit, actions) {
  const input = createElement("input", { ...inputAttributes, "aria-label": inputAttributes.placeholder, required: true });
  function onsubmit(event) {
    event.preventDefault();
    if (input.value.trim()) onSubmit(input.value.trim());
  }
  return createElement("form.inline-form", { onsubmit }, input, createElement("button", buttonLabel), actions);
}

function createDecisionItem(decision, onWithdraw) {
  const { kind, operator, at, withdrawn_at: withdrawnAt, withdrawn_by: withdrawnBy } = decision;
  const withdrawal = withdrawnAt && `; withdrawn${withdrawnBy ? ` by ${withdrawnBy}` : ""}, ${formatDateTime(withdrawnAt)}`;
  return createElement(
    `li.notice.${withdrawnAt || kind === "serial" ? "neutral" : kind}`,
    createElement(
      "div",
      createElement(withdrawnAt ? "s" : "span", `${operator ?? "Operator"}: ${formatDecision(decision)}`),
      createElement("small", formatDateTime(at), withdrawal),
    ),
    !withdrawnAt && createElement("button", { type: "button", onclick: onWithdraw }, "Withdraw"),
  );
}

// A mark excludes candidates of probability 0; after a match by shape they are still listed.
function selectCandidates(identity) {
  return (identity?.candidates ?? [])
    .filter(({ probability }) => probability > 0 || identity.by === "shape")
    .slice(0, MAX_SHOWN_CANDIDATES);
}

// All part name inputs share one <datalist>.
const updateSuggestions = discardStaleResponses(
  (search) => getJson("parts", { search, limit: 20 }).catch(() => ({ parts: [] })),
  ({ parts }) =>
    setChildren(
      getById("part-names"),
      parts.map(({ part }) => createElement("option", { value: part })),
    ),
);
for (const type of ["focusin", "input"]) {
  document.addEventListener(type, ({ target }) => target.list?.id === "part-names" && updateSuggestions(target.value));
}
