// The form that makes the selected features a datum, gives them a tolerance or a size, or ignores them.

import { formatTypeName } from "../callouts.js";
import { createErrorNotice } from "../components.js";
import { createElement, setChildren, setMessage } from "../dom.js";
import { createInput, createOptions, createSelect } from "../quality/controls.js";

const FORM_TYPES = ["flatness", "straightness", "roundness", "cylindricity"];
const ORIENTATION_TYPES = ["perpendicularity", "parallelism", "angularity"];
const LOCATION_TYPES = ["position", "concentricity", "symmetry"];
const RUNOUT_TYPES = ["circular_runout", "total_runout"];
const SIZE_TYPES = ["diameter", "distance", "radius", "chamfer", "angle"];
const TYPES_BY_GROUP = {
  Reference: ["datum"],
  Size: SIZE_TYPES,
  Form: FORM_TYPES,
  Orientation: ORIENTATION_TYPES,
  Location: LOCATION_TYPES,
  Profile: ["surface_profile", "line_profile"],
  Runout: RUNOUT_TYPES,
  Waiver: ["ignore"],
};
const FIT_TYPES = ["diameter", "distance"];
const MODIFIER_TYPES = [...LOCATION_TYPES, ...ORIENTATION_TYPES, "straightness", "flatness"];
const SHAPE_TYPES = [...LOCATION_TYPES, ...ORIENTATION_TYPES, "straightness"];
const DATUM_REQUIRING_TYPES = [...ORIENTATION_TYPES, ...RUNOUT_TYPES, "concentricity", "symmetry"];
const LABELS = {
  type: "Requirement",
  letter: "Datum letter",
  zone: "Zone",
  datums: "Datums",
  modifier: "Modifier",
  shape: "Zone shape",
  lower: "Lower deviation",
  upper: "Upper deviation",
  fit: "Fit",
  envelope: "Envelope",
  number: "Balloon number",
};
// The station's messages name keys of the limits file. The first match that the form shows is the invalid control.
const CONTROL_PATTERNS = [
  ["letter", /datum is/],
  ["datums", /modifier of datum|datums (is|of)|refers to datum|needs a datum|own primary datum/],
  ["modifier", /modifier/],
  ["shape", /shape/],
  ["envelope", /envelope/],
  ["number", /number/],
  ["fit", /ISO 286|capitals|\bfit\b|class/],
  ["upper", /differences from nominal/],
  ["zone", /millimetres/],
];

class ControlError extends Error {
  constructor(controlName, message) {
    super(message);
    this.controlName = controlName;
  }
}

// `onSubmit` receives the entry without its selector, and rejects if the station refuses it.
export function createEntryForm(onSubmit) {
  const typeSelect = createElement(
    "select",
    { name: "type", onchange: showControls },
    Object.entries(TYPES_BY_GROUP).map(([label, types]) =>
      createElement("optgroup", { label }, createOptions(types.map((type) => [type, formatTypeName(type)]))),
    ),
  );
  const [controls, errorNotice] = [createElement("div.controls"), createErrorNotice()];
  const submitButton = createElement("button.primary", "Add");
  const form = createElement(
    "form.entry",
    { onsubmit: submitEntry, autocomplete: "off" },
    createElement("label", LABELS.type, typeSelect),
    controls,
    errorNotice,
    submitButton,
  );

  function showControls() {
    setChildren(controls, createControls(typeSelect.value));
    clearError();
  }

  function clearError() {
    setMessage(errorNotice, null);
    for (const control of form.elements) control.ariaInvalid = null;
  }

  async function submitEntry(event) {
    event.preventDefault();
    clearError();
    try {
      await onSubmit(readEntry(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]))));
    } catch (error) {
      if (!error.controlName && error.status !== 400) return setMessage(errorNotice, error.message);
      const name = error.controlName ?? CONTROL_PATTERNS.find(([key, pattern]) => form.elements[key] && pattern.test(error.message))?.[0] ?? "type";
      setMessage(errorNotice, `${LABELS[name]}: ${error.message}`);
      form.elements[name].ariaInvalid = "true";
      form.elements[name].focus();
    }
  }

  showControls();
  return { form, clearError };
}

function createControls(type) {
  const createText = (name, placeholder, unit) => createInput(unit ? `${LABELS[name]}, ${unit}` : LABELS[name], name, { placeholder });
  if (type === "ignore") return [];
  if (type === "datum") return [createText("letter", "A")];
  const numberInput = createText("number", "Automatic");
  if (SIZE_TYPES.includes(type)) {
    const [unit, hasFit] = [type === "angle" ? "degrees" : "mm", FIT_TYPES.includes(type)];
    const envelope = createElement("label.checkbox", createElement("input", { type: "checkbox", name: "envelope" }), LABELS.envelope);
    return [createText("lower", "-0.1", unit), createText("upper", "+0.1", unit), hasFit && createText("fit", "or H7"), numberInput, hasFit && envelope];
  }
  return [
    createText("zone", "0.1", "mm"),
    !FORM_TYPES.includes(type) && createText("datums", "A B(M) C"),
    MODIFIER_TYPES.includes(type) && createSelect(LABELS.modifier, "modifier", { "": "None", M: "Maximum material", L: "Least material" }),
    SHAPE_TYPES.includes(type) &&
      createSelect(LABELS.shape, "shape", { "": "Automatic", cylindrical: "Cylindrical", width: "Two planes", spherical: "Spherical" }),
    numberInput,
  ];
}

// Returns the keys of a [[feature]] entry for the form's `fields`, or throws a ControlError.
function readEntry(fields) {
  if (fields.type === "ignore") return { ignore: true };
  if (fields.type === "datum") {
    if (!fields.letter) throw new ControlError("letter", "give a letter, such as A.");
    return { datum: fields.letter.toUpperCase() };
  }
  const table = SIZE_TYPES.includes(fields.type) ? readSize(fields) : readTolerance(fields);
  if (fields.number && !/^[1-9]\d{0,8}$/.test(fields.number)) throw new ControlError("number", "give a whole number from 1.");
  return { [fields.type]: { ...table, number: fields.number ? Number(fields.number) : undefined } };
}

function readSize(fields) {
  const envelope = fields.envelope ? true : undefined;
  if (fields.fit) {
    if (fields.lower || fields.upper) throw new ControlError("fit", "give a fit or deviations, not both.");
    return { limits: fields.fit, envelope };
  }
  const [lower, upper] = [readNumber(fields, "lower"), readNumber(fields, "upper")];
  if (lower >= upper) throw new ControlError("lower", "it must be below the upper deviation; check its sign.");
  return { limits: [lower, upper], envelope };
}

function readTolerance(fields) {
  const zone = readNumber(fields, "zone");
  if (zone < 0 || (zone === 0 && !fields.modifier)) throw new ControlError("zone", "give millimetres above zero.");
  const datums = (fields.datums ?? "").toUpperCase().replace(/\s*-\s*/g, "-").replace(/\s+\(/g, "(").split(/[\s,;|]+/).filter(Boolean);
  if (!datums.length && DATUM_REQUIRING_TYPES.includes(fields.type)) throw new ControlError("datums", "give at least one, such as A.");
  return { zone, datums: datums.length ? datums : undefined, modifier: fields.modifier || undefined, shape: fields.shape || undefined };
}

// Accepts a decimal comma and a typographic minus sign.
function readNumber(fields, name) {
  const text = fields[name].replace(",", ".").replace("\u2212", "-");
  if (!/^[+-]?(\d+\.?\d*|\.\d+)$/.test(text)) throw new ControlError(name, `${text ? `“${fields[name]}” is not` : "give"} a number, such as 0.1.`);
  return Number(text);
}
