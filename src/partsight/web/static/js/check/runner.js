// Sends the queued checks to the station, one at a time, and tracks each one's position in the station's queue.

import { NETWORK_ERROR_MESSAGE, WORKER_REQUEST, getJson, postForm, sleep } from "../api.js";
import { assertUploadSize } from "../status.js";
import { nameControls } from "./options.js";
import { dispatch, findQueuedCheck, subscribe } from "./state.js";

const POLL_INTERVAL_MS = 700;
const POLL_TIMEOUT_MS = 5000;
const MAX_OUTAGE_MS = 30_000; // Outlasts a tablet's change of access point.
let running = null; // {check, controller}

export function startRunner() {
  subscribe(() => {
    if (running?.check.phase === "cancelled") running.controller.abort();
    queueMicrotask(runQueuedChecks); // A listener must not dispatch.
  });
}

async function runQueuedChecks() {
  const check = findQueuedCheck();
  if (running || !check) return;
  const controller = new AbortController();
  // crypto.randomUUID() is missing over plain HTTP.
  const requestId = crypto.getRandomValues(new Uint32Array(4)).join("-");
  running = { check, controller };
  dispatch("start", check);
  pollQueuePosition(check, requestId, controller);
  try {
    assertUploadSize(check.files);
    const options = { ...WORKER_REQUEST, signal: controller.signal, headers: { "Partsight-Request": requestId }, readBody };
    dispatch("complete", check, await postForm(check.path, { ...check.fields, view: true }, options));
  } catch (error) {
    const hint = error.message === NETWORK_ERROR_MESSAGE ? " If the file arrived, its result will be in History." : "";
    dispatch("fail", check, nameControls(error.message) + hint);
  }
  controller.abort();
  running = null;
  runQueuedChecks();
}

const readBody = async (response) => ({ ...(await response.json()), entryIds: response.headers.get("Partsight-Entries")?.split(",") });

// Aborts `controller` once the station has not responded for MAX_OUTAGE_MS.
async function pollQueuePosition(check, requestId, controller) {
  let outageStartTime = null;
  for (await sleep(POLL_INTERVAL_MS); !controller.signal.aborted; await sleep(POLL_INTERVAL_MS)) {
    const startTime = Date.now();
    try {
      const { position } = await getJson("queue", { request: requestId }, { timeoutMs: POLL_TIMEOUT_MS });
      outageStartTime = null;
      if (position !== check.queuePosition) dispatch("setQueuePosition", check, position);
    } catch {
      outageStartTime ??= startTime;
      if (Date.now() - outageStartTime > MAX_OUTAGE_MS) controller.abort();
    }
  }
}
