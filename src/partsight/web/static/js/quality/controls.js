// The form fields, tables and download buttons that the Quality screen's sections share.

import { buildApiUrl, sendRequest } from "../api.js";
import { createElement, setMessage } from "../dom.js";

const FILE_NAME = /filename(?:="|\*=UTF-8'')([^"]+)/;
const BLOB_LIFETIME_MS = 60000; // Long enough for the browser to save it.

export const createField = (label, control) => createElement("label", label, control);
export const createInput = (label, name, attributes = {}) => createField(label, createElement("input", { name, ...attributes }));
export const createErrorNotice = () => createElement("p.notice.fail", { role: "alert", hidden: true });
export const createNotes = (notes) => notes.map((note) => createElement("p.notice.incomplete", note));
export const createOptions = (labelsByValue) =>
  [...labelsByValue].map(([value, label]) => createElement("option", { value }, label));
export const createSelect = (label, name, labelsByValue) =>
  createField(label, createElement("select", { name }, createOptions(Object.entries(labelsByValue))));

export function createTable(titles, rows) {
  const heading = createElement("tr", titles.map((title) => createElement("th", title)));
  return createElement("div.scroll", createElement("table", createElement("thead", heading), createElement("tbody", rows)));
}

export const createCells = (cells) => cells.map((cell) => createElement("td", cell));

// Returns the fields of `form` that have a value.
export const readFields = (form) =>
  Object.fromEntries([...new FormData(form)].filter(([, value]) => (value instanceof File ? value.name : value)));

// Returns a button that is disabled while `action` runs, and shows its error in `errorNotice`.
export function createActionButton(label, errorNotice, action) {
  const onclick = async ({ currentTarget: button }) => {
    button.disabled = true;
    setMessage(errorNotice, "");
    try {
      await action();
    } catch (error) {
      setMessage(errorNotice, error.message);
    } finally {
      button.disabled = false;
    }
  };
  return createElement("button", { type: "button", onclick }, label);
}

// Saves the attachment that the API returns for `path` and `query`.
export async function downloadFile(path, query, requestOptions) {
  const response = await sendRequest(buildApiUrl(path, query), requestOptions);
  const fileName = decodeURIComponent(response.headers.get("Content-Disposition").match(FILE_NAME)[1]);
  saveBlob(await response.blob(), fileName);
}

export function saveBlob(blob, fileName) {
  const url = URL.createObjectURL(blob);
  createElement("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), BLOB_LIFETIME_MS);
}
