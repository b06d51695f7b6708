// The live camera: reads frames continuously, and counts each mark once.

import { postForm, sleep } from "../api.js";
import { createElement, getById, setChildren, setMessage } from "../dom.js";
import { captureFrame, listCameras, openCamera } from "../live/camera.js";
import { countMarks, isCounted } from "../live/mark_counter.js";
import { matchWornMarks } from "../live/worn_marks.js";
import { buildMarkShapes, createOverlay } from "../marks.js";
import * as check from "./check.js";

const FRAME_DELAY_MS = 60; // Leaves the station time for other clients.
const RETRY_DELAY_MS = 1000;
const MAX_OVERLAY_AGE_MS = 1000; // From a frame's capture. After that, another part may be under the outline.
const STALL_WARNING_DELAY_MS = 2000; // Ten times the station's deadline for a frame.
const FRAME_TIMEOUT_MS = 8000;
const [video, errorNotice, cameraSelect] = [getById("video"), getById("camera-error"), getById("cameras")];
let stream = null;
let session = new AbortController(); // Aborted on each stop, which ends the read loop and its requests.
let overlayTimer;

export function onLeave() {
  session.abort();
  setStream(null);
}

function setStream(newStream) {
  for (const track of stream?.getTracks() ?? []) track.stop();
  video.srcObject = stream = newStream;
  clearOverlay();
  setMessage(errorNotice, null);
  setMessage(getById("camera-worn"), null);
  setChildren(getById("camera-switch"), stream ? "Stop the camera" : "Start the camera");
  getById("camera-photo").disabled = !stream;
  getById("camera-hint").hidden = Boolean(stream);
}

async function startCamera() {
  onLeave();
  const { signal } = (session = new AbortController());
  try {
    const newStream = await openCamera(cameraSelect.value);
    if (signal.aborted) return newStream.getTracks().forEach((track) => track.stop());
    setStream(newStream);
    await video.play();
    await populateCameraSelect(newStream.getVideoTracks()[0]);
    while (!signal.aborted) await sleep(await processFrame(signal));
  } catch (error) {
    if (signal.aborted) return;
    cameraSelect.value = "";
    stopWithError(error.message);
  }
}

function stopWithError(reason) {
  onLeave();
  setMessage(errorNotice, reason);
}

async function populateCameraSelect(track) {
  track.onended = () => stopWithError("The camera was disconnected; plug it in and start again.");
  const devices = await listCameras();
  setChildren(
    cameraSelect,
    devices.map(({ deviceId, label }) => createElement("option", { value: deviceId }, label)),
  ).hidden = devices.length < 2;
  cameraSelect.value = track.getSettings().deviceId;
}

// Reads one frame, and returns the delay in ms before the next. A mark is counted only after it is stored.
async function processFrame(signal) {
  const showWarning = (cause) => signal.aborted || setMessage(errorNotice, `Nothing is being counted. ${cause}`);
  const warningTimer = setTimeout(showWarning, STALL_WARNING_DELAY_MS, "The station is slow to respond.");
  try {
    const captureTime = performance.now();
    const file = await captureFrame(video);
    const reading = await postForm("camera/look", { file }, { signal, timeoutMs: FRAME_TIMEOUT_MS });
    showOverlay(reading, captureTime);
    if (reading.may_have_worn_marks) matchWornMarks(file, signal);
    const newMarks = reading.marks.filter((mark) => !isCounted(mark.text));
    if (newMarks.length > 0)
      countMarks(newMarks, (await postForm("camera/count", { file, hex: newMarks.map(({ hex }) => hex).join() })).objects);
    setMessage(errorNotice, null);
    return FRAME_DELAY_MS;
  } catch (error) {
    showWarning(error.message);
    return RETRY_DELAY_MS;
  } finally {
    clearTimeout(warningTimer);
  }
}

function showOverlay(reading, captureTime) {
  clearOverlay();
  const remainingMs = captureTime + MAX_OVERLAY_AGE_MS - performance.now();
  if (remainingMs <= 0) return;
  setChildren(getById("camera-overlay"), createOverlay([video.videoWidth, video.videoHeight], buildMarkShapes(reading)));
  overlayTimer = setTimeout(clearOverlay, remainingMs);
}

function clearOverlay() {
  clearTimeout(overlayTimer);
  setChildren(getById("camera-overlay"));
}

getById("camera-switch").onclick = () => (stream ? onLeave() : startCamera());
cameraSelect.onchange = startCamera;
getById("camera-photo").onclick = async () => check.handleFiles([await captureFrame(video)]);
