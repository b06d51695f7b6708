// Lists a plan's datums, characteristics and ignored features.

import { createBalloon, createCallout, formatTypeName } from "../callouts.js";
import { createElement } from "../dom.js";

// `onSelect` receives feature names, and `onEdit` the fields of an edit for the station.
export function createRequirementList(plan, { onSelect, onEdit }) {
  function createItem(content, featureNames, description, edit, verb = "Remove") {
    return createElement(
      "li",
      createElement("button.select", { onclick: () => onSelect(featureNames) }, createElement("span", content), createElement("small", description)),
      createElement("button", { onclick: () => onEdit(edit) }, verb),
    );
  }

  const items = [
    ...plan.datums.map(({ label, features }) =>
      createItem([createElement("span.control-frame", createElement("span", label)), " datum"], features, features.join(", "), { remove_datum: label }),
    ),
    ...plan.characteristics
      .filter(({ source }) => source !== "general")
      .map((item) => {
        const remarks = [item.features.join(", "), item.source === "step" && "from the CAD file", item.unevaluated_reason && `not evaluated: ${item.unevaluated_reason}`];
        const description = remarks.filter(Boolean).join("; ");
        return createItem(createCharacteristic(item), item.features, description, { remove_number: item.number }, item.source === "step" ? "Ignore" : "Remove");
      }),
    ...plan.ignored.map((name) => createItem("ignored", [name], name, { remove_ignore: name })),
  ];
  return items.length ? createElement("ul.requirements", items) : createElement("p.muted", "None: only the general tolerance applies.");
}

export const createCharacteristic = ({ number, callout, type }) => [createBalloon(number), createCallout(callout), " ", formatTypeName(type)];

export function describeFeature({ name, size_mm: size, location_mm: location, faces }) {
  const formatLength = (value) => Number(value.toFixed(3));
  const position = faces.length > 1 ? `on ${faces.slice(0, 3).join(", ")}` : `at ${location.map(formatLength).join(", ")}`;
  return `${name}: ${size === null ? "" : `${formatLength(size)} mm, `}${position}`;
}
