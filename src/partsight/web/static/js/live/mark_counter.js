// The live camera's mark count. It is kept in sessionStorage across reloads.

import { createElement, getById, setChildren } from "../dom.js";
import { formatTally, formatTime } from "../formatting.js";
import { getMarkLabel } from "../marks.js";

const MAX_SHOWN_ROWS = 100; // Bounds the cost of rendering after each new mark.
const rowByPayload = new Map(JSON.parse(sessionStorage.getItem("countedPayloads") ?? "[]"));
let audioContext = null;

export const isCounted = (payload) => rowByPayload.has(payload);

// `objects` are the station's identities for those marks.
export function countMarks(marks, objects) {
  for (const mark of marks) {
    const { part, by } = objects.find(({ payload }) => payload === mark.text) ?? {};
    rowByPayload.set(mark.text, { name: getMarkLabel(mark), text: mark.text, part, isWorn: by === "worn-mark", at: Date.now() });
  }
  renderCounts();
  if (marks.length > 0 && getById("beep").checked) playBeep();
}

function renderCounts() {
  const rows = [...rowByPayload.values()];
  setChildren(getById("mark-count"), rows.length);
  setChildren(getById("mark-count-label"), rows.length === 1 ? "mark" : "marks");
  setChildren(getById("part-counts"), formatTally(rows.map(({ part }) => part).filter(Boolean)));
  setChildren(getById("counted"), rows.slice(-MAX_SHOWN_ROWS).reverse().map(createRow));
}

function createRow({ name, text, part, isWorn, at }) {
  const description = createElement(
    "div",
    createElement("strong", name),
    " ",
    createElement("span.muted", part ?? "no part is known for it", isWorn && ", by its worn mark"),
  );
  return createElement(
    `li.card.${part ? "identified" : "unknown"}`,
    description,
    createElement("small", formatTime(at)),
    text !== name && createElement("code", text),
  );
}

function playBeep() {
  audioContext ??= new AudioContext();
  const oscillator = new OscillatorNode(audioContext, { frequency: 1760 });
  oscillator.connect(new GainNode(audioContext, { gain: 0.15 })).connect(audioContext.destination);
  oscillator.start();
  oscillator.stop(audioContext.currentTime + 0.08);
}

getById("new-count").onclick = () => {
  if (rowByPayload.size > 0 && !confirm(`Start again from zero? The ${rowByPayload.size} counted so far stay in the history.`)) return;
  rowByPayload.clear();
  renderCounts();
};
addEventListener("pagehide", () => sessionStorage.setItem("countedPayloads", JSON.stringify([...rowByPayload])));
renderCounts();
