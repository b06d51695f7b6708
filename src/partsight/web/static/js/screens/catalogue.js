// The catalogue: a searchable grid of part thumbnails.

import { discardStaleResponses, getJson } from "../api.js";
import { openPartDialog } from "../catalogue/part_dialog.js";
import { refreshRegister } from "../catalogue/register_panel.js";
import { createRevisionList, listRemovedParts } from "../catalogue/revisions.js";
import { enqueueUploads } from "../catalogue/upload_queue.js";
import { createPartTile, openDetailDialog } from "../components.js";
import { createElement, getById, setChildren } from "../dom.js";
import { chooseFiles } from "../files.js";
import { formatCount, formatExtent } from "../formatting.js";
import { refreshStatus, showErrorNotice, stationStatus } from "../status.js";

const PAGE_SIZE = 48; // Fills whole rows of 2, 3, 4, 6 or 8 tiles.
const [search, grid] = [getById("part-search"), getById("parts")];

const loadPage = discardStaleResponses(
  (offset) => getJson("parts", { search: search.value, offset, limit: PAGE_SIZE }),
  ({ total, parts }, offset) => {
    const tiles = parts.map(({ part, extent_mm, revision }) =>
      createPartTile(part, formatExtent(extent_mm), () => openPartDialog(part), revision),
    );
    setChildren(grid, [...grid.children].slice(0, offset), tiles);
    getById("more-parts").hidden = grid.children.length >= total;
    setChildren(getById("part-total"), formatTotal(total));
  },
);

function formatTotal(total) {
  if (search.value.trim()) return total ? `${formatCount(total, "part")} found` : "No part has those words in its name.";
  return `${formatCount(total, "part")}, ${formatCount(stationStatus.registered ?? 0, "registered mark")}. Drop CAD files or a folder here to add more.`;
}

export const onEnter = () =>
  refreshStatus()
    .then(() => Promise.all([loadPage(0), refreshRegister()]))
    .catch(showErrorNotice);
export const handleFiles = (files) => enqueueUploads(files, getById("cad-units").value);

async function showRemovedParts() {
  const removedParts = await listRemovedParts();
  const content = removedParts.length > 0 ? createRevisionList(removedParts, showRemovedParts) : "No part is removed.";
  openDetailDialog("Removed parts", createElement("div.card", content));
}

addEventListener("cataloguechanged", () => getById("catalogue").hidden || onEnter());
getById("removed-parts").onclick = () => showRemovedParts().catch(showErrorNotice);
search.oninput = () => loadPage(0).catch(showErrorNotice);
getById("more-parts").onclick = () => loadPage(grid.children.length).catch(showErrorNotice);
getById("add-cad").onclick = async () =>
  handleFiles(await chooseFiles({ multiple: true, accept: stationStatus.cad_suffixes.join() }));
getById("load-register").onclick = async () => handleFiles(await chooseFiles({ accept: ".csv,.tsv,.txt" }));
