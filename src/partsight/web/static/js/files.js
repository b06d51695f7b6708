// File input by chooser or drag and drop.

import { createElement } from "./dom.js";

export const getStem = (file) => file.name.replace(/\.[^.]*$/, "");
export const hasSuffix = (file, suffixes) => suffixes.some((suffix) => file.name.toLowerCase().endsWith(suffix));

// Resolves to the chosen files, or to none if the operator cancels.
export function chooseFiles(attributes) {
  return new Promise((resolve) => {
    const input = createElement("input", { type: "file", ...attributes });
    input.onchange = input.oncancel = () => resolve([...input.files]);
    input.click();
  });
}

// Calls `onFiles` for a drop anywhere on the page. A directory is replaced by the files below it.
export function addDropHandler(onFiles) {
  const highlightDropTarget = (isHighlighted) => document.body.classList.toggle("dropping", isHighlighted);
  document.ondragover = (event) => {
    event.preventDefault();
    highlightDropTarget(event.dataTransfer.types.includes("Files"));
  };
  document.ondragleave = () => highlightDropTarget(false);
  document.ondrop = async (event) => {
    event.preventDefault();
    highlightDropTarget(false);
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const pendingFiles = items.map((item) =>
      item.webkitGetAsEntry()?.isDirectory ? listFilesRecursively(item.webkitGetAsEntry()) : item.getAsFile(),
    );
    const files = (await Promise.all(pendingFiles)).flat();
    if (files.length) onFiles(files);
  };
}

async function listFilesRecursively(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((...callbacks) => entry.file(...callbacks))];
  const [reader, files] = [entry.createReader(), []];
  for (let batch; (batch = await new Promise((...callbacks) => reader.readEntries(...callbacks))).length;) {
    for (const child of batch) files.push(...(await listFilesRecursively(child)));
  }
  return files;
}
