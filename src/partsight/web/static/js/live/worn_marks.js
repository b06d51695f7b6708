// Matches a frame's undecoded symbols against the register, beside the read loop so that it is not slowed.

import { WORKER_REQUEST, postForm, sleep } from "../api.js";
import { getById, setMessage } from "../dom.js";
import { formatTime } from "../formatting.js";
import { countMarks, isCounted } from "./mark_counter.js";

const MATCH_DELAY_MS = 500; // Leaves the station's workers time for inspections.
let isMatching = false;

// Counts each worn mark in the frame `file` whose payload is certain. It does nothing while a match is in progress.
export async function matchWornMarks(file, signal) {
  if (isMatching) return;
  isMatching = true;
  const seenAt = formatTime(Date.now());
  const showNotice = (text) => signal.aborted || setMessage(getById("camera-worn"), text && `Unread mark at ${seenAt}. ${text}`);
  try {
    const { objects } = await postForm("camera/match", { file }, { ...WORKER_REQUEST, signal });
    const newObjects = objects.filter(({ payload }) => payload !== null && !isCounted(payload));
    if (newObjects.length > 0) {
      const hex = newObjects.map((identity) => identity.hex).join();
      const { objects: stored } = await postForm("camera/count", { file, hex, worn: true }, WORKER_REQUEST);
      countMarks(stored.map(({ payload, serial }) => ({ text: payload, fields: { serial } })), stored);
    }
    if (objects.length > 0) showNotice(objects.find(({ payload }) => payload === null)?.notes.join(" "));
  } catch (error) {
    showNotice(error.message);
  }
  await sleep(MATCH_DELAY_MS);
  isMatching = false;
}
