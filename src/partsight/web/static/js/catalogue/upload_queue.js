// Uploads CAD files and registers to the catalogue one at a time. The log is kept until the operator closes it.
// Each change is announced by the window event `cataloguechanged`.

import { getJson } from "../api.js";
import { createBadge, createErrorNotice, createPartThumbnail, runExclusively } from "../components.js";
import { createElement, getById, setChildren } from "../dom.js";
import { getStem, hasSuffix } from "../files.js";
import { formatCount, formatExtent } from "../formatting.js";
import { stationStatus, uploadFile } from "../status.js";

const REGISTER_SUFFIXES = [".csv", ".tsv", ".txt"];
const UNITS_PARAMETER = /`units`|\bunits=/; // How the station's messages name the parameter `units`.
const BREP_SUFFIXES = [".step", ".stp", ".iges", ".igs"];
const MAX_SHOWN_COMPONENTS = 3; // Of an assembly that would be replaced.
const LOG_ORDER = ["needs-confirmation", "failed", "added", "skipped"];
const [panel, progress, log, closeButton] = ["upload-panel", "upload-progress", "upload-log", "upload-close"].map(getById);

// Each is {file, units, preferredFile, phase, item}. The phase is `queued`, `running`, or one of LOG_ORDER.
let uploads = [];

const filterByPhase = (...phases) => uploads.filter(({ phase }) => phases.includes(phase));

export async function enqueueUploads(files, units) {
  const [fileByStem, isRunning] = [selectFileByStem(files), filterByPhase("running").length > 0];
  uploads.push(...files.map((file) => ({ file, units, preferredFile: fileByStem.get(getStem(file)), phase: "queued" })));
  if (isRunning || files.length === 0) return renderPanel();
  for (let upload; (upload = filterByPhase("queued")[0]); ) {
    upload.phase = "running";
    renderPanel();
    await processUpload(upload).catch(({ message }) => {
      const unitsHint = UNITS_PARAMETER.test(message) && " Select the unit under “Units of STL, OBJ, PLY”.";
      finishUpload(upload, "failed", createBadge("fail", "not added"), message, unitsHint);
    });
  }
  dispatchEvent(new Event("cataloguechanged"));
}

function finishUpload(upload, phase, ...content) {
  Object.assign(upload, { phase, item: createElement("li", ...content) });
  renderPanel();
}

function renderPanel() {
  const [[running], pendingCount] = [filterByPhase("running"), filterByPhase("queued", "running").length];
  const [finishedCount, questionCount] = [uploads.length - pendingCount, filterByPhase("needs-confirmation").length];
  const summary = `${filterByPhase("added").length} of ${formatCount(uploads.length, "file")} added`;
  panel.hidden = uploads.length === 0;
  setChildren(
    getById("upload-status"),
    running ? `Adding ${running.file.name}, ${finishedCount + 1} of ${uploads.length}…` : summary,
    questionCount > 0 && `; ${questionCount} to confirm`,
  );
  Object.assign(progress, { max: uploads.length || 1, value: finishedCount, hidden: pendingCount === 0 });
  if (finishedCount === 0) progress.removeAttribute("value");
  setChildren(closeButton, pendingCount > 0 ? "Stop" : "Close");
  setChildren(log, LOG_ORDER.flatMap((phase) => filterByPhase(phase).map(({ item }) => item)));
}

async function processUpload(upload) {
  const { file, units, preferredFile } = upload;
  if (hasSuffix(file, REGISTER_SUFFIXES)) {
    const { added } = await uploadFile("register", file);
    getById("register-panel").open = true;
    return finishUpload(upload, "added", createBadge("identified", "registered"), `${formatCount(added, "new mark")} from ${file.name}`);
  }
  const stem = getStem(file);
  if (hasSuffix(file, stationStatus.cad_suffixes) && preferredFile !== file)
    throw new Error(`Two files, ${preferredFile.name} and ${file.name}, would be the part ${stem}; rename one to add both.`);
  // The name is looked up first, so that a new part's file is sent once.
  const { parts } = await getJson("parts", { search: stem });
  if (parts.some(({ part }) => part === stem || part.startsWith(`${stem}/`))) {
    const { replaced, ...replacement } = await uploadFile("parts/compare", file, { units });
    if (replaced.length > 0) return finishUpload(upload, "needs-confirmation", createReplacementQuestion(upload, replaced, replacement));
  }
  await addCadFile(upload, false);
}

async function addCadFile(upload, replace) {
  const { parts, changed, revisions, extents_mm: extents, notes } = await uploadFile("parts", upload.file, { units: upload.units, replace });
  const label = changed ? (Math.max(...revisions) > 1 ? `revision ${Math.max(...revisions)}` : "added") : "unchanged";
  const text = parts.map((part, index) => `${part}, ${formatExtent(extents[index])}`).join("; ");
  const noteElements = notes.map((note) => createElement("span.muted", ` ${note}`));
  finishUpload(upload, "added", createBadge(changed ? "identified" : "neutral", label), text, noteElements);
}

function createReplacementQuestion(upload, replacedParts, { picture, extent_mm: extent }) {
  const [question, errorNotice] = [createElement("fieldset.replacement.notice.incomplete"), createErrorNotice()];
  const createFigure = (image, title, sides) =>
    createElement("figure", image, createElement("figcaption", createElement("strong", title), createElement("small", formatExtent(sides))));
  const replace = () =>
    runExclusively(question, errorNotice, async () => {
      await addCadFile(upload, true);
      dispatchEvent(new Event("cataloguechanged"));
    });
  const keep = () => finishUpload(upload, "skipped", createBadge("neutral", "not replaced"), upload.file.name);
  return setChildren(
    question,
    replacedParts
      .slice(0, MAX_SHOWN_COMPONENTS)
      .map(({ part, revision, extent_mm }) => createFigure(createPartThumbnail(part, revision), `Current: ${part}, revision ${revision}`, extent_mm)),
    createFigure(createElement("img.thumbnail", { src: picture, alt: "" }), `New: ${upload.file.name}`, extent),
    createElement(
      "div.findings",
      createElement("h3", `Replace ${getStem(upload.file)}${replacedParts.length > 1 ? ` (${replacedParts.length} parts)` : ""}?`),
      createElement("p", "Scans will be measured against the new CAD. The current revision can be restored from the part's dialog."),
      createElement(
        "div.actions",
        createElement("button", { onclick: keep }, "Keep the current one"),
        createElement("button.danger", { onclick: replace }, "Replace"),
      ),
      errorNotice,
    ),
  );
}

closeButton.onclick = () => {
  if (filterByPhase("running").length === 0) uploads = [];
  for (const upload of filterByPhase("queued")) finishUpload(upload, "skipped", createBadge("neutral", "stopped"), upload.file.name);
  renderPanel();
};

// Files with one stem would replace each other. Maps each stem to the file to upload, preferring B-rep formats.
function selectFileByStem(files) {
  const models = files.filter((file) => hasSuffix(file, stationStatus.cad_suffixes));
  const getPriority = (file) => Number(hasSuffix(file, BREP_SUFFIXES));
  return new Map(
    models
      .toReversed()
      .toSorted((a, b) => getPriority(a) - getPriority(b))
      .map((file) => [getStem(file), file]),
  );
}
