// Polls the station's status: its availability, its catalogue and its delivery backlog.

import { WORKER_REQUEST, getJson, postForm } from "./api.js";
import { createElement, getById, setChildren } from "./dom.js";
import { formatCount } from "./formatting.js";

const POLL_INTERVAL_MS = { ready: 2000, warming: 1000, offline: 1000, signedout: 5000 };
const POLL_TIMEOUT_MS = 3000; // With the interval, a stalled connection is reported within five seconds.
const LABEL_BY_STATE = { ready: "Ready", warming: "Warming up", offline: "No response", signedout: "Signed out" };
const ERROR_NOTICE_DURATION_MS = 10000;

export const stationStatus = { max_upload_mb: Infinity, scan_suffixes: [], cad_suffixes: [], receivers: [] };
let timer;
let lastError;
let pollError = null;

export async function refreshStatus() {
  try {
    Object.assign(stationStatus, await getJson("status", {}, { timeoutMs: POLL_TIMEOUT_MS }));
    pollError = null;
  } catch (error) {
    pollError = error;
  }
  const state = pollError ? (pollError.status === 401 ? "signedout" : "offline") : stationStatus.ready ? "ready" : "warming";
  setChildren(getById("state"), LABEL_BY_STATE[state]).dataset.state = state;
  showNotices();
  getById("sign-out").hidden = !stationStatus.has_token;
  getById("demo-offer").hidden = stationStatus.parts !== 0;
  getById("samples").hidden = !stationStatus.demo;
  clearTimeout(timer);
  timer = setTimeout(refreshStatus, POLL_INTERVAL_MS[state]);
}

// Shows an `error` that belongs to no component, at the top of the page.
export function showErrorNotice(error) {
  lastError = Object.assign(error, { until: Date.now() + ERROR_NOTICE_DURATION_MS });
  showNotices();
}

export function assertUploadSize(files) {
  if (files.reduce((total, { size }) => total + size, 0) <= stationStatus.max_upload_mb * 1e6) return;
  const names = files.map(({ name }) => name).join(" + ");
  throw new Error(`${names} exceeds the limit of ${stationStatus.max_upload_mb} MB; reduce it, or raise --max-upload.`);
}

export async function uploadFile(path, file, fields) {
  assertUploadSize([file]);
  return postForm(path, { file, ...fields }, WORKER_REQUEST);
}

function showNotices() {
  // The sign-in dialog handles HTTP 401.
  const errors = [pollError, lastError?.until > Date.now() && lastError].filter((error) => error && error.status !== 401);
  const backlogs = stationStatus.receivers
    .filter((backlog) => backlog.trouble)
    .map(
      ({ receiver, waiting, trouble: cause }) =>
        `${receiver} is not accepting results (${cause}). ${formatCount(waiting, "result")} will be sent when it does.`,
    );
  setChildren(
    getById("notices"),
    [...new Set(errors.map(({ message }) => message))].map((text) => createElement("p.notice.fail", text)),
    backlogs.map((text) => createElement("p.notice.incomplete", text)),
  );
}
