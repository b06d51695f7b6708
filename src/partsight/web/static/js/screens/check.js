// The main screen. It submits files to the state model of check/state.js, and renders the model's view.

import { WORKER_REQUEST, getBlob, getJson, getStoredView } from "../api.js";
import { createBanners, createResultButtons } from "../check/banners.js";
import { planInspectionOfEntry, planRequests, planRetry } from "../check/requests.js";
import { startRunner } from "../check/runner.js";
import { acknowledgeBatch, deriveView, dispatch, subscribe } from "../check/state.js";
import { SceneViewport } from "../components.js";
import { createElement, getById, setChildren } from "../dom.js";
import { chooseFiles } from "../files.js";
import { createIdentityCards, createPhotoOverlay, createReadingCards } from "../identities.js";
import { createInspectionCards } from "../inspections.js";
import { createPartPicker } from "../operator_decision.js";
import { getEntryPart } from "../outcomes.js";
import { showErrorNotice, stationStatus } from "../status.js";

const [viewport, sidebar] = [new SceneViewport(getById("viewport")), getById("result")];
let rendered = null; // The check and phase that the viewport and the sidebar show.

export const onEnter = () => render();
export const handleFiles = (files) => submitRequests(planRequests(files));

export function submitRequests(requests) {
  if (requests.length === 0) return;
  dispatch("submit", requests);
  if (getById("check").hidden) location.hash = "check";
}

// The banner is rendered first, so that an error in a later step cannot leave the previous verdict on screen.
function render() {
  const view = deriveView();
  setChildren(getById("banner"), createBanners(view));
  setChildren(getById("recent"), createResultButtons(view));
  if (!getById("check").hidden && !document.hidden) acknowledgeBatch();
  const check = view.shownCheck;
  if (rendered && rendered.check === check && rendered.phase === check?.phase) return;
  rendered = { check, phase: check?.phase };
  setChildren(sidebar).scrollTop = 0;
  renderDetails();
}

function renderDetails() {
  const { check, phase } = rendered;
  if (phase === "queued" || phase === "running") return viewport.showSpinner();
  if (phase !== "done" && phase !== "needs-part") return viewport.showContent(createDropPrompt(check));
  viewport.showContent(null);
  if (phase === "needs-part") return setChildren(sidebar, createPartQuestion(check));
  if (check.job === "inspect") return renderInspection(check);
  const { entries, view } = check;
  if (check.job === "read") {
    setChildren(sidebar, createReadingCards(entries[0].evidence));
    return viewport.loadContent(getStoredView(entries[0]), (storedView) => viewport.showContent(createPhotoOverlay([], storedView)));
  }
  const onScan = (entry) => chooseAndInspectScans(entry, view.picture && entries.length === 1 ? check.files[0] : null);
  setChildren(sidebar, createIdentityCards(entries, view, view.picture && onScan));
  if (view.picture) return viewport.showContent(createPhotoOverlay(entries, view));
  const name = entries[0] && getEntryPart(entries[0]);
  if (name) viewport.loadView(getJson("parts/view", { name }, WORKER_REQUEST));
}

function renderInspection(check) {
  const [entry] = check.entries;

  // The photo is left out, since it did not name this part. A result with measurements is never replaced.
  function onPicked(part) {
    const request = planRetry({ ...check, sourceEntry: null }, { part, serial: entry.serial });
    if (entry.outcome === "incomplete" && entry.evidence.features.length === 0) dispatch("resubmit", check, request);
    else if (part !== entry.part) submitRequests([request]);
  }

  const { cards, highlightRow } = createInspectionCards(entry, { onPicked, onSelect: (index) => viewport.select(index) });
  setChildren(sidebar, cards);
  if (!check.view) viewport.loadView(getStoredView(entry), highlightRow);
  else if (check.view.scene) viewport.showScene(check.view.scene, highlightRow);
}

function createDropPrompt(failedCheck) {
  const hint = "A photo is read and identified. A scan is inspected. Drop both, and the photo names the part.";
  const retry = () => dispatch("resubmit", failedCheck, planRetry(failedCheck));
  return createElement(
    "div.placeholder",
    createElement("img", { src: "static/icon.svg", alt: "" }),
    createElement("h1", "Drop photos or scans here"),
    createElement("p", hint),
    failedCheck && createElement("button", { onclick: retry }, `Try ${failedCheck.name} again`),
  );
}

function createPartQuestion(check) {
  const inspectAs = (part) => dispatch("resubmit", check, planRetry(check, { part }));
  return createElement(
    "article.card.object.ambiguous",
    createElement("h2", `Which part is ${check.name}?`),
    createPartPicker(check.rejectedEntry.evidence, inspectAs, {
      actions: createElement("button", { type: "button", onclick: () => inspectAs(null) }, "Identify it by its shape"),
    }),
  );
}

// Several scans are set-ups of the one object of `entry`.
async function chooseAndInspectScans(entry, photo) {
  const scans = await chooseFiles({ multiple: true, accept: stationStatus.scan_suffixes.join() });
  if (scans.length > 0) submitRequests([planInspectionOfEntry(scans, entry, photo)]);
}

getById("choose-files").onclick = async () => handleFiles(await chooseFiles({ multiple: true }));
getById("take-photo").onclick = async () => handleFiles(await chooseFiles({ accept: "image/*", capture: "environment" }));
for (const button of document.querySelectorAll("[data-sample]")) {
  const name = button.dataset.sample;
  button.onclick = () => getBlob(`demo/${name}`).then((blob) => handleFiles([new File([blob], name)]), showErrorNotice);
}
addEventListener("entrychanged", ({ detail }) => rendered?.check?.entries.some(({ id }) => id === detail.id) && renderDetails());
addEventListener("beforeunload", (event) => deriveView().pendingChecks.length > 0 && event.preventDefault());
document.addEventListener("visibilitychange", render);
subscribe(render);
startRunner();
