// A gauge study from an uploaded table, or from the selected part's tagged inspections.

import { postForm } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { createActionButton, createCells, createErrorNotice, createInput, createNotes, createSelect, createTable, downloadFile, readFields } from "./controls.js";

const METHODS = { anova: "R&R by ANOVA", "average-range": "R&R by average and range", "type-1": "Type 1" };
const STATUS_BY_ACCEPTANCE = { acceptable: "pass", marginal: "incomplete", unacceptable: "fail" };

// Returns the section's content. `getPartQuery` gives the selected part and revision.
export function createGaugeStudyView(getPartQuery) {
  const errorNotice = createErrorNotice();
  const result = createElement("div.detail");
  const numeric = { type: "number", step: "any" };
  const form = createElement(
    "form.options",
    { onsubmit: () => false },
    createInput("Table", "file", { type: "file", accept: ".csv,.tsv,.txt" }),
    createSelect("Method", "method", METHODS),
    createInput("Tolerance width", "tolerance", numeric),
    createInput("Reference (type 1)", "reference", numeric),
    createInput("Serial (tagged)", "serial", { size: 10 }),
    createInput("Balloon (tagged)", "number", { type: "number", min: 1 }),
  );

  async function runStudy(fields) {
    setChildren(result);
    const { view, notes, acceptance } = await postForm("gauge-study", { ...fields, view: true });
    const body = new FormData();
    for (const [name, value] of Object.entries({ ...fields, format: "pdf" })) if (value) body.append(name, value);
    setChildren(
      result,
      createElement(acceptance ? `p.notice.${STATUS_BY_ACCEPTANCE[acceptance]}` : "h3", view.summary),
      createNotes(notes),
      view.tables.map(({ titles, rows }) => createTable(titles, rows.map((cells) => createElement("tr", createCells(cells))))),
      view.chart && createElement("img.chart", { alt: "Charts of the gauge study", src: view.chart }),
      createElement(
        "div.actions",
        createActionButton("Gauge study report (PDF)", errorNotice, () => downloadFile("gauge-study", {}, { method: "POST", body })),
      ),
    );
  }

  function studyTable() {
    const fields = readFields(form);
    if (!fields.file) throw new Error("Choose a CSV table with the columns part, operator, trial and value.");
    return runStudy(fields);
  }

  function studyInspections() {
    const { part, revision } = getPartQuery();
    if (!part) throw new Error("No part has been inspected yet.");
    return runStudy({ ...readFields(form), file: null, part, revision });
  }

  return [
    createElement("h2", "Gauge study"),
    form,
    createElement(
      "div.actions",
      createActionButton("Analyse the table", errorNotice, studyTable),
      createActionButton("Analyse this part's tagged inspections", errorNotice, studyInspections),
    ),
    errorNotice,
    result,
  ];
}
