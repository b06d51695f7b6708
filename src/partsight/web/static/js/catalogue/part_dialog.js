// One part of the catalogue, in 3D and coloured by geon.

import { WORKER_REQUEST, getJson, sendDelete } from "../api.js";
import { SceneViewport, closeDetailDialog, createDefinitionList, createErrorNotice, openDetailDialog } from "../components.js";
import { createElement, markCurrent, setChildren, setMessage } from "../dom.js";
import { formatDateTime, formatExtent } from "../formatting.js";
import { PART_ACTIONS } from "../registry.js";
import { createRevisionList, listRevisions } from "./revisions.js";

export function openPartDialog(name) {
  const [viewport, sidebar] = [new SceneViewport(createElement("div.viewport")), createElement("div.sidebar")];
  openDetailDialog(name, createElement("div.split", viewport.element, sidebar), () => viewport.showContent(null));
  viewport.loadContent(Promise.all([getJson("parts/view", { name }, WORKER_REQUEST), listRevisions(name)]), showPart);

  function showPart([part, revisions]) {
    const geonButtons = part.scene.features.map((geon, index) => createGeonButton(geon, () => toggleGeon(index)));
    const revisionList = createRevisionList(revisions, () => openPartDialog(name));
    setChildren(
      sidebar,
      createDetailsCard(part),
      revisions.length > 1 && createElement("div.card", createElement("h3", "Revisions"), revisionList),
      createElement("div.card", createElement("h3", "Geons"), createElement("div.geons", geonButtons)),
    );
    viewport.showScene(part.scene, (index) => markCurrent(geonButtons, geonButtons[index]));

    function toggleGeon(index) {
      const selectedIndex = geonButtons[index].ariaCurrent === "true" ? null : index;
      markCurrent(geonButtons, geonButtons[selectedIndex]);
      viewport.select(selectedIndex);
    }
  }
}

function createGeonButton({ name, colour }, onclick) {
  const swatch = createElement("span.swatch");
  swatch.style.background = colour;
  return createElement("button", { onclick }, swatch, name);
}

function createDetailsCard(part) {
  const { part: name, extent_mm, revision, added_at } = part;
  const errorNotice = createErrorNotice();

  async function removePart() {
    if (!confirm(`Remove ${name} from the catalogue? Its results stay in the history.`)) return;
    try {
      await sendDelete("parts", { name });
    } catch (error) {
      return setMessage(errorNotice, error.message);
    }
    closeDetailDialog();
    dispatchEvent(new Event("cataloguechanged"));
  }

  const history = createElement("a.button", { href: `#history?${new URLSearchParams({ part: name })}` }, "Its history");
  return createElement(
    "div.card.findings",
    createDefinitionList({ Size: formatExtent(extent_mm), Revision: revision, Added: formatDateTime(added_at) }),
    createElement("div.actions", history, PART_ACTIONS.map((createAction) => createAction(part)), createElement("button.danger", { onclick: removePart }, "Remove")),
    errorNotice,
  );
}
