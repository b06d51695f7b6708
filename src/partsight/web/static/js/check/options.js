// Reads the Check screen's options, and names their controls in error messages.

import { getById } from "../dom.js";

const form = getById("options");
const NUMBER = String.raw`(?<number>\d+[.,]?\d*|[.,]\d+)`;
const PATTERN_BY_FIELD = {
  tolerance: new RegExp(String.raw`^(±|\+ ?/? ?[-−])? *${NUMBER} *(?<unit>mm|[µμu]m)?$`, "i"),
  mm_per_pixel: new RegExp(String.raw`^${NUMBER} *(mm( ?(/|per) ?(px|pixel))?)?$`, "i"),
};
// How the station's messages name a parameter: `units`, or tolerance_mm=0.
const PARAMETER = /`(part|tolerance|units|mm_per_pixel)(?:_mm)?`|\b(part|tolerance|units|mm_per_pixel)(?:_mm)?=/g;

const getLabel = (name) => `“${form.elements[name].labels[0].firstChild.textContent.trim()}”`;

export const getOption = (name) => form.elements[name].value.trim();

// Returns the option `name` in mm, or null if it is empty. Throws an Error that names the control if it is invalid.
export function parseLengthOption(name) {
  const text = getOption(name);
  const { number, unit = "mm" } = PATTERN_BY_FIELD[name].exec(text)?.groups ?? {};
  const lengthMm = Number(number?.replace(",", ".")) / (unit.toLowerCase() === "mm" ? 1 : 1000);
  if (!text || lengthMm > 0) return text ? lengthMm : null;
  form.elements[name].ariaInvalid = "true";
  throw new Error(`${getLabel(name)} is “${text}”; enter one number of millimetres above zero, such as 0.2, or clear it.`);
}

// Replaces each parameter name in the station's `message` with the label of its control.
export const nameControls = (message) =>
  message.replace(PARAMETER, (_, quotedName, assignedName) => (quotedName ? getLabel(quotedName) : `${getLabel(assignedName)} = `));

form.onsubmit = (event) => event.preventDefault();
form.oninput = ({ target }) => (target.ariaInvalid = null);
