// Renders identification results from their history entries.

import { createBadge, createMessageList, createPartThumbnail } from "./components.js";
import { createElement } from "./dom.js";
import { EVIDENCE_LABELS, formatPercent } from "./formatting.js";
import { buildMarkShapes, createMarkFields, createOverlay, getBoxCorners } from "./marks.js";
import { createDecisionPanel } from "./operator_decision.js";
import { getEntryPart, getEntryStatus } from "./outcomes.js";

const TITLE_BY_STATUS = { ambiguous: "Which part is it?", unknown: "Not recognised", rejected: "Rejected" };

// Returns the photo of `view` with its marks and the objects of `entries`. `view.outline` is of a single object.
export function createPhotoOverlay(entries, view) {
  const objectShapes = entries.map((entry, index) => {
    const status = getEntryStatus(entry);
    const box = view.box ?? entry.evidence.box;
    const label = (entries.length > 1 ? `${index + 1} ` : "") + (getEntryPart(entry) ?? status);
    return box && { corners: view.outline ?? getBoxCorners(box), statusClass: status, label };
  });
  const isWorn = entries.some(({ evidence }) => evidence.by === "worn-mark" && evidence.part);
  return createOverlay(view.size, [...objectShapes.filter(Boolean), ...buildMarkShapes(view, isWorn)], view.picture);
}

// Returns a card per entry, unidentified ones first. With `onScan(entry)`, decided ones get an inspection button.
export function createIdentityCards(entries, { marks = [], unread = [] }, onScan) {
  const cards = entries.map((entry, index) =>
    createIdentityCard(entry, { number: entries.length > 1 && index + 1, marks, onScan, isOpen: !entry.part }),
  );
  const unassignedMarks = marks.filter(({ text }) => !entries.some(({ evidence }) => evidence.payload === text));
  const advice = "No part or mark stands out. Lay the part on a plain surface, fill the image with it, and try again.";
  return [
    cards.filter((_, index) => !entries[index].part),
    cards.filter((_, index) => entries[index].part),
    createReadingCards({ marks: unassignedMarks, unread }),
    entries.length === 0 && createElement("p.card", advice),
  ];
}

export const createReadingCards = ({ marks, unread }) => [
  marks.map((mark) => createElement("div.card", createMarkFields(mark))),
  unread.map(({ reason }) => createElement("p.notice.incomplete", `A symbol was not read: ${reason}.`)),
];

export function createIdentityCard(entry, { number, marks = [], onScan, isOpen } = {}) {
  const [identity, status, part] = [entry.evidence, getEntryStatus(entry), getEntryPart(entry)];
  const title = createElement("h2", number && `${number}. `, part ?? TITLE_BY_STATUS[status]);
  const probabilityText = identity.part && identity.by === "shape" && `, ${formatPercent(identity.candidates[0].probability)}`;
  const evidenceText = entry.operator_decision
    ? `automatic result: ${identity.part ?? identity.status}`
    : [EVIDENCE_LABELS[identity.by], probabilityText];
  const scanLabel = part ? "Inspect a scan of this part" : "Inspect a scan";
  return createElement(
    `article.card.object.${status}`,
    createElement(
      "header",
      part && createPartThumbnail(part),
      createElement("div", title, createElement("p.muted", createBadge(status), " ", evidenceText)),
    ),
    identity.payload !== null &&
      createMarkFields(
        marks.find(({ text }) => text === identity.payload) ?? {
          text: identity.payload,
          fields: identity.serial ? { serial: identity.serial } : {},
        },
      ),
    createMessageList(identity.notes),
    onScan && (part || status === "rejected") && createElement("button", { onclick: () => onScan(entry) }, scanLabel),
    createDecisionPanel(entry, identity, { isOpen }),
  );
}
