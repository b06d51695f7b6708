// The dialog that adds a part without CAD, from a scan or from photos of it.

import { postForm, WORKER_REQUEST } from "../api.js";
import { openDetailDialog } from "../components.js";
import { createElement, getById } from "../dom.js";
import { stationStatus } from "../status.js";

export const createTeachButton = () => createElement("button", { onclick: openTeachDialog }, "Teach a part");

function openTeachDialog() {
  const name = createElement("input", { required: true, placeholder: "The part's name", "aria-label": "The part's name" });
  const accept = [...stationStatus.scan_suffixes, "image/*", ".heic"].join();
  const file = createElement("input", { type: "file", required: true, multiple: true, accept, "aria-label": "The scan or photos" });
  const scale = createElement("input", { type: "number", min: 0, step: "any", placeholder: "optional" });
  const units = getById("cad-units").cloneNode(true);
  units.removeAttribute("id");
  const [button, message] = [createElement("button.primary", "Teach"), createElement("p", { role: "status" })];

  async function submitFiles(event) {
    event.preventDefault();
    button.disabled = true;
    message.textContent = "Building the model…";
    try {
      const fields = { name: name.value, file: [...file.files], units: units.value, mm_per_pixel: scale.value };
      const { parts, notes } = await postForm("teach", fields, WORKER_REQUEST);
      message.textContent = [`Added ${parts[0]}.`, ...notes].join(" ");
      dispatchEvent(new Event("cataloguechanged"));
    } catch (error) {
      message.textContent = error.message;
    }
    button.disabled = false;
  }

  const labels = [createElement("label", "Units of a scan ", units), createElement("label", "mm per pixel of photos ", scale)];
  const form = createElement("form.options", { onsubmit: submitFiles }, name, file, ...labels, button);
  const hint = createElement("p.muted", "Choose one scan of the part alone, or a photo of it on each side that it can rest on.");
  openDetailDialog("Teach a part that has no CAD", createElement("div.card", hint, form, message));
}
