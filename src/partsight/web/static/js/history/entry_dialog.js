// One history entry: its photo or 3D view, its result, its decisions, its files and its serial's timeline.

import { buildApiUrl, getJson, getStoredView } from "../api.js";
import { planRepeatInspection } from "../check/requests.js";
import { SceneViewport, createBadge, createBanner, createDefinitionList, openDetailDialog } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { summariseEntries } from "../entry_summary.js";
import { formatDateTime, formatFileSize } from "../formatting.js";
import { createIdentityCard, createPhotoOverlay, createReadingCards } from "../identities.js";
import { createInspectionCards, createReportLink } from "../inspections.js";
import { getEntryStatus } from "../outcomes.js";
import { submitRequests } from "../screens/check.js";
import { showErrorNotice } from "../status.js";

const LABEL_BY_EVENT_KIND = { identify: "Identification", inspect: "Inspection", read: "Mark read", serial: "Serial added" };

export const openEntryById = (entryId) => getJson(`history/${encodeURIComponent(entryId)}`).then(openEntryDialog, showErrorNotice);

export function openEntryDialog(initialEntry) {
  let [entry, view, highlightRow] = [initialEntry, {}, null];
  const [banner, sidebar, viewSwitch] = ["div", "div.sidebar", "div.actions"].map((selector) => createElement(selector));
  const viewport = new SceneViewport(createElement("div.viewport"));
  const showPhoto = () => viewport.showContent(createPhotoOverlay([entry], view));
  const showScene = () => viewport.showScene(view.scene, (index) => highlightRow(index));

  function renderEntry() {
    setChildren(banner, createBanner(getEntryStatus(entry), summariseEntries([entry])));
    const inspection = entry.job === "inspect" && createInspectionCards(entry, { onSelect: (index) => viewport.select(index), isStored: true });
    highlightRow = inspection.highlightRow;
    const createCard = () => (entry.job === "read" ? createReadingCards(entry.evidence) : createIdentityCard(entry, { marks: view.marks }));
    const [mainCard, ...otherCards] = inspection ? inspection.cards : [createCard()];
    setChildren(sidebar, viewSwitch, mainCard, createFilesCard(entry), entry.serial && createTimelineCard(entry), otherCards);
  }

  function showView(loadedView) {
    view = loadedView;
    if (view.scene) showScene();
    else if (view.picture) showPhoto();
    else viewport.showContent(null);
    if (view.scene && view.picture) {
      const createButton = (label, onclick) => createElement("button", { onclick }, label);
      setChildren(viewSwitch, createButton("3D deviations", showScene), createButton("Photo", showPhoto));
    }
  }

  function updateEntry({ detail }) {
    if (detail.id !== entry.id) return;
    entry = detail;
    renderEntry();
    if (view.picture && !view.scene) showPhoto();
  }

  renderEntry();
  addEventListener("entrychanged", updateEntry);
  const content = [banner, createElement("div.split", viewport.element, sidebar)];
  openDetailDialog(`${entry.file}, ${formatDateTime(entry.at)}`, content, () => {
    removeEventListener("entrychanged", updateEntry);
    viewport.showContent(null);
  });
  if (entry.files_status === "stored") viewport.loadContent(getStoredView(entry), showView);
}

function createFilesCard(entry) {
  const files = entry.files_status === "stored" ? entry.files : [];
  const createFileItem = ({ index, role, name, size }) =>
    createElement(
      "li",
      createElement("a", { href: buildApiUrl(`history/${entry.id}/files/${index}`), download: "" }, name),
      createElement("small", ` ${role}, ${formatFileSize(size)}`),
    );
  const canInspectAgain = entry.job === "inspect" && !entry.evidence.instance && files.some(({ role }) => role === "scan");
  return createElement(
    "div.card.findings",
    createElement("h3", "Evidence"),
    entry.files_note && createElement("p.notice.neutral", entry.files_note),
    files.length > 0 && createElement("ul.messages", files.map(createFileItem)),
    createDefinitionList({
      Software: entry.version && `partsight ${entry.version}`,
      Repeats: entry.repeat_of && createEntryLink(entry.repeat_of, "an earlier inspection"),
    }),
    createElement(
      "div.actions",
      createReportLink(entry),
      entry.job === "inspect" && entry.evidence.features.length > 0 && createElement("a.button", { href: `#quality?entry=${entry.id}` }, "First article, QIF, DFQ"),
      canInspectAgain && createElement("button", { onclick: () => submitRequests([planRepeatInspection(entry)]) }, "Inspect again"),
    ),
  );
}

function createEntryLink(entryId, text) {
  function onclick(event) {
    event.preventDefault();
    openEntryById(entryId);
  }
  return createElement("a", { href: `#history?${new URLSearchParams({ entry: entryId })}`, onclick }, text);
}

function createTimelineCard({ id, serial }) {
  const list = createElement("ol.timeline");
  const createItem = ({ at, kind, entry_id: entryId, file, outcome, part, operator, reason }) => {
    const isResult = kind === "identify" || kind === "inspect";
    const label = LABEL_BY_EVENT_KIND[kind] ?? kind[0].toUpperCase() + kind.slice(1);
    return createElement(
      `li.${isResult ? outcome : kind}`,
      { "aria-current": String(isResult && entryId === id) },
      createElement("div", entryId === id ? label : createEntryLink(entryId, label), " ", isResult && createBadge(outcome), " ", part),
      createElement("small", [formatDateTime(at), isResult && file, operator].filter(Boolean).join(" · ")),
      reason && createElement("small", reason),
    );
  };
  getJson("timeline", { serial }).then(
    ({ events }) => setChildren(list, events.map(createItem)),
    (error) => list.replaceWith(createElement("p.notice.fail", error.message)),
  );
  return createElement("div.card.findings", createElement("h3", `Timeline of ${serial}`), list);
}
