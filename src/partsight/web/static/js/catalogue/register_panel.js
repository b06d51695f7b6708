// The register of issued marks: its counts by part, look-up of a payload, and removal of a part's marks.

import { discardStaleResponses, getJson, sendDelete } from "../api.js";
import { createBadge } from "../components.js";
import { createElement, getById, setChildren, setMessage } from "../dom.js";
import { formatCount } from "../formatting.js";
import { showErrorNotice } from "../status.js";

const MAX_SHOWN_PARTS = 500; // Bounds the cost of rendering. Parts without CAD are listed first.
const lookupForm = getById("register-lookup");

export const refreshRegister = discardStaleResponses(
  () => getJson("register"),
  ({ total, parts }) => {
    const partsWithoutCad = parts.filter(({ has_cad }) => !has_cad);
    const sortedParts = [...partsWithoutCad, ...parts.filter(({ has_cad }) => has_cad)];
    getById("register-panel").hidden = total === 0;
    setChildren(
      getById("register-summary"),
      `Register: ${formatCount(total, "mark")} for ${formatCount(parts.length, "part")} `,
      partsWithoutCad.length > 0 && createBadge("incomplete", `${partsWithoutCad.length} with no CAD`),
    );
    setChildren(
      getById("register-parts"),
      sortedParts.slice(0, MAX_SHOWN_PARTS).map(createRow),
      parts.length > MAX_SHOWN_PARTS && createElement("li.muted", `and ${formatCount(parts.length - MAX_SHOWN_PARTS, "more part")}`),
    );
    setMessage(getById("register-match"), null);
  },
);

function createRow({ part, count, has_cad: hasCad, similar_names: similarNames }) {
  async function removeMarks() {
    if (!confirm(`Remove ${formatCount(count, "mark")} of ${part} from the register? Load a corrected file to add them again.`)) return;
    await sendDelete("register", { part });
    dispatchEvent(new Event("cataloguechanged"));
  }

  const suggestion = similarNames.length > 0 ? `Did you mean ${similarNames.join(" or ")}?` : "Its scans cannot be inspected.";
  return createElement(
    "li",
    createElement("div", createElement("strong", part), !hasCad && [" ", createBadge("incomplete", "no CAD"), createElement("small", ` ${suggestion}`)]),
    createElement("span.muted", formatCount(count, "mark")),
    createElement("button.danger", { onclick: () => removeMarks().catch(showErrorNotice), "aria-label": `Remove the marks of ${part}` }, "Remove"),
  );
}

const lookUpPayload = discardStaleResponses(
  (payload) => getJson("register/lookup", { payload }),
  ({ payload, part, has_cad: hasCad }) =>
    setMessage(
      getById("register-match"),
      part ? `${payload} is registered as ${part}${hasCad ? "" : ", which has no CAD"}.` : `${payload} is not registered.`,
    ),
);

lookupForm.onsubmit = (event) => {
  event.preventDefault();
  lookUpPayload(lookupForm.elements.payload.value).catch(showErrorNotice);
};
