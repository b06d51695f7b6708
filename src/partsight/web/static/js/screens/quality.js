// The Quality screen: a part's capability, its first-article reports, and gauge studies.

import { discardStaleResponses, getJson } from "../api.js";
import { addStylesheet, createElement, setChildren } from "../dom.js";
import { createCapabilityView } from "../quality/capability.js";
import { createInput, createOptions, createSelect, readFields } from "../quality/controls.js";
import { createDocumentsView } from "../quality/documents.js";
import { createGaugeStudyView } from "../quality/gauge_study.js";

const partForm = createElement(
  "form.options",
  { onsubmit: () => false, onchange: handleChange },
  createSelect("Part", "part", {}),
  createSelect("Revision", "revision", {}),
  createInput("Latest parts", "last", { type: "number", min: 1, placeholder: "All" }),
);
const capabilitySection = createElement("section.card");
const documentsSection = createElement("section.card", { hidden: true });
const gaugeSection = createElement("section.card", createGaugeStudyView(() => readFields(partForm)));

// `query` may name a `part`, or an `entry` whose part and inspection are then selected.
export async function onEnter(query, main) {
  if (!main.childElementCount) {
    addStylesheet("quality_screen.css");
    setChildren(main, partForm, capabilitySection, documentsSection, gaugeSection);
  }
  try {
    const entry = query.has("entry") ? await getJson(`history/${encodeURIComponent(query.get("entry"))}`) : null;
    const { parts } = await getJson("stats/parts");
    const requestedPart = entry?.part ?? query.get("part");
    const part = requestedPart ?? (partForm.elements.part.value || parts[0]);
    const names = requestedPart ? [...new Set([...parts, requestedPart])] : parts;
    setChildren(partForm.elements.part, createOptions(names.map((name) => [name, name]))).value = part;
    setChildren(partForm.elements.revision);
    if (part) await refreshPart(readFields(partForm), entry);
    else setChildren(capabilitySection, createElement("p.muted", "Inspect some scans, and their statistics appear here."));
  } catch (error) {
    showError(error);
  }
}

export const createQualityLink = ({ part }) =>
  createElement(
    "a.button",
    { href: `#quality?${new URLSearchParams({ part })}`, onclick: ({ target }) => target.closest("dialog")?.close() },
    "Statistics",
  );

function handleChange({ target }) {
  if (target.name === "part") setChildren(partForm.elements.revision);
  refreshPart(readFields(partForm), null);
}

const refreshPart = discardStaleResponses(
  (query) => Promise.all([getJson("stats", query), getJson("history", { part: query.part, job: "inspect" })]).catch((error) => error),
  (response, query, requestedEntry) => {
    if (response instanceof Error) return showError(response);
    const [statistics, { entries }] = response;
    const revisions = statistics.revisions.map((revision) => [revision, revision]);
    setChildren(partForm.elements.revision, createOptions(revisions)).value = statistics.revision;
    setChildren(capabilitySection, createCapabilityView(statistics, query));
    const listedEntries = requestedEntry ? [requestedEntry, ...entries.filter(({ id }) => id !== requestedEntry.id)] : entries;
    setChildren(documentsSection, createDocumentsView(listedEntries, { part: query.part, revision: query.revision })).hidden = false;
    if (requestedEntry) documentsSection.scrollIntoView();
  },
);

function showError(error) {
  setChildren(capabilitySection, createElement("p.notice.fail", { role: "alert" }, error.message));
  documentsSection.hidden = true;
}
