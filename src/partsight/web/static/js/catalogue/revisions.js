// Lists a part's revisions, and the removed parts, with buttons that restore them.

import { getJson, postForm } from "../api.js";
import { createBadge, createErrorNotice, runExclusively } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatDateTime, formatExtent } from "../formatting.js";

// Returns the revisions of the part `name`, newest first.
export async function listRevisions(name) {
  const { revisions } = await getJson("parts/revisions", { name });
  return revisions.filter(({ part }) => part === name).reverse();
}

// Returns the last revision of each part that has no current one.
export async function listRemovedParts() {
  const { revisions } = await getJson("parts/revisions");
  const revisionsOfParts = [...Map.groupBy(revisions, ({ part }) => part).values()];
  return revisionsOfParts.filter((group) => !group.some(({ current }) => current)).map((group) => group.at(-1));
}

export function createRevisionList(revisions, onRestored) {
  const [list, errorNotice] = [createElement("fieldset"), createErrorNotice()];

  function createItem({ part, revision, current, extent_mm: extent, added_at: addedAt }) {
    const restore = () =>
      confirm(`Restore revision ${revision} of ${part}? Scans will be measured against it.`) &&
      runExclusively(list, errorNotice, async () => {
        await postForm("parts/restore", { name: part, revision });
        dispatchEvent(new Event("cataloguechanged"));
        await onRestored();
      });
    return createElement(
      "li",
      createElement("div", `${part}, revision ${revision}`, createElement("small.line", `${formatExtent(extent)} · ${formatDateTime(addedAt)}`)),
      current ? createBadge("identified", "current") : createElement("button", { onclick: restore }, "Restore"),
    );
  }

  return setChildren(list, createElement("ul.items", revisions.map(createItem)), errorNotice);
}
