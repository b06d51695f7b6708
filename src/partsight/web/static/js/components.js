// Components that several screens use.

import { buildApiUrl } from "./api.js";
import { createElement, getById, setChildren, setMessage } from "./dom.js";
import { stationStatus } from "./status.js";

// A browser opens six connections to a host, and a thumbnail holds one while it waits for a worker. With two
// at a time, the status requests still get one.
const thumbnailQueues = [Promise.resolve(), Promise.resolve()];
let onDetailDialogClosed = null;

export const createBadge = (status, text = status.replace("-", " ")) => createElement(`span.badge.${status}`, text);
export const createMessageList = (messages) =>
  messages.length > 0 &&
  createElement(
    "ul.messages",
    messages.map((text) => createElement("li", text)),
  );

// `pairs` is {label: value}; empty values are omitted.
export const createDefinitionList = (pairs) =>
  createElement(
    "dl.definitions",
    Object.entries(pairs).map(
      ([label, value]) => (value || value === 0) && [createElement("dt", label), createElement("dd", value)],
    ),
  );

// `details` maps labels to values; empty and zero values are omitted.
export function createBanner(statusClass, { headline, details = {}, message }, fileName) {
  const createPair = (label, value, selector = "div") =>
    Boolean(value) && createElement(selector, createElement("dt", label), createElement("dd", value));
  const items = Object.entries(details).map(([label, value]) => createPair(label, value));
  return createElement(
    `div.banner.${statusClass}`,
    createElement("h1", headline),
    items.some(Boolean) && createElement("dl", items),
    message && createElement("p", message),
    fileName && createElement("dl.file", createPair("File", fileName)),
  );
}

export const createErrorNotice = () => createElement("p.notice.fail", { role: "alert", hidden: true });

// Runs the asynchronous `action` with `fieldset` disabled, so that it runs once. Its error goes to `errorNotice`.
export async function runExclusively(fieldset, errorNotice, action) {
  if (fieldset.disabled) return;
  fieldset.disabled = true;
  setMessage(errorNotice, null);
  try {
    await action();
  } catch (error) {
    setMessage(errorNotice, error.message);
    errorNotice.scrollIntoView({ block: "nearest" });
  }
  fieldset.disabled = false;
}

// Falls back to text, since a registered part need not have CAD. `version` only keys the browser's image cache.
export function createPartThumbnail(name, version = `g${stationStatus.generation}`) {
  const thumbnail = createElement("img.thumbnail", { alt: "" });

  async function loadThumbnail() {
    if (!thumbnail.isConnected) return;
    thumbnail.src = buildApiUrl("parts/picture", { name, version });
    await thumbnail.decode().catch(() => thumbnail.replaceWith(createElement("span.thumbnail", "No CAD")));
  }

  thumbnailQueues.push(thumbnailQueues.shift().then(loadThumbnail));
  return thumbnail;
}

export const createPartTile = (name, detail, onclick, revision) =>
  createElement(
    "button.tile",
    { type: "button", value: name, onclick },
    createPartThumbnail(name, revision),
    createElement("span.name", name),
    createElement("small", detail),
  );

// Opens the shared dialog that shows a part or a history entry, in place of any that it shows.
export function openDetailDialog(title, content, onClosed = null) {
  closeDetailDialog();
  onDetailDialogClosed = onClosed;
  setChildren(getById("detail-dialog-title"), title);
  setChildren(getById("detail-dialog-body"), content);
  getById("detail-dialog").showModal();
}

export function closeDetailDialog() {
  onDetailDialogClosed?.();
  onDetailDialogClosed = null;
  getById("detail-dialog").close();
}

// The event is asynchronous, so the dialog may be open again with other content.
getById("detail-dialog").onclose = ({ target }) => target.open || closeDetailDialog();

// Shows one image or 3D scene at a time in `element`. Browsers limit the number of WebGL contexts, so call
// showContent(null) before discarding it.
export class SceneViewport {
  #viewer = null;
  #contentId = 0;

  constructor(element) {
    this.element = element;
  }

  showContent(content) {
    this.#viewer?.dispose();
    this.#viewer = null;
    this.#contentId += 1;
    setChildren(this.element, content);
  }

  showSpinner() {
    this.showContent(createElement("div.placeholder", createElement("div.spinner")));
  }

  // `onPick` receives the index of the feature that is clicked, or null.
  showScene(scene, onPick) {
    const container = createElement("div");
    container.style.height = "100%";
    this.showContent(createElement("div", container));
    this.#viewer = window.partsight.createViewer(container, scene, { onPick });
  }

  // Shows a spinner, then calls `onLoaded` with the value of `promise`, unless other content was shown meanwhile.
  loadContent(promise, onLoaded) {
    this.showSpinner();
    const contentId = this.#contentId;
    promise.then(
      (value) => contentId === this.#contentId && onLoaded(value),
      (error) => contentId === this.#contentId && this.showContent(createElement("p.placeholder", error.message)),
    );
  }

  // Shows the `scene` of the response that `promise` resolves to.
  loadView(promise, onPick) {
    this.loadContent(promise, ({ scene }) => (scene ? this.showScene(scene, onPick) : this.showContent(null)));
  }

  select(featureIndex) {
    this.#viewer?.select(featureIndex);
  }
}
