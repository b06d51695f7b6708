// Downloads of first-article reports, and of a part's values for other programs.

import { createElement } from "../dom.js";
import { formatDateTime } from "../formatting.js";
import { createActionButton, createErrorNotice, createField, createInput, createOptions, createSelect, downloadFile, readFields } from "./controls.js";

const ENTRY_FORMATS = { pdf: "First article (PDF)", xlsx: "First article (XLSX)", qif: "QIF", dfq: "Q-DAS DFQ", csv: "CSV" };
const BATCH_FORMATS = { qif: "All as QIF", dfq: "All as Q-DAS DFQ", csv: "All as CSV" };

// The header fields stay filled in from part to part.
const headerForm = createElement(
  "form.options",
  { onsubmit: () => false },
  createInput("Drawing", "drawing"),
  createInput("Drawing revision", "drawing_revision", { size: 6 }),
  createInput("Inspector", "inspector"),
  createInput("Instrument", "instrument"),
  createSelect("Units", "units", { mm: "Millimetres", in: "Inches" }),
);

// Returns the section's content for the inspections `entries`. `partQuery` selects all that count.
export function createDocumentsView(entries, partQuery) {
  const errorNotice = createErrorNotice();
  const labels = entries.map(({ id, serial, file, at, outcome }) => [id, `${serial ?? file}, ${formatDateTime(at)}, ${outcome}`]);
  const entrySelect = createElement("select", createOptions(labels));
  const createButtons = (formats, getSelection) =>
    Object.entries(formats).map(([format, label]) =>
      createActionButton(label, errorNotice, () => downloadFile("report", { ...getSelection(), ...readFields(headerForm), format })),
    );
  return [
    createElement("h2", "First article and exchange files"),
    headerForm,
    createElement("div.options", createField("Inspection", entrySelect), createButtons(ENTRY_FORMATS, () => ({ entry: entrySelect.value }))),
    createElement("div.actions", createButtons(BATCH_FORMATS, () => partQuery)),
    errorNotice,
  ];
}
