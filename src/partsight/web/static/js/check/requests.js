// Turns files, the options and the operator's decisions into the requests of checks.

import { getStem, hasSuffix } from "../files.js";
import { getEntryPart } from "../outcomes.js";
import { getOperatorName } from "../signin.js";
import { stationStatus } from "../status.js";
import { getOption, parseLengthOption } from "./options.js";

const KIND_SUFFIX = /[-_ .](photo|image|scan)$/;

const isScan = (file) => hasSuffix(file, stationStatus.scan_suffixes);
const getPairingKey = (file) => getStem(file).toLowerCase().replace(KIND_SUFFIX, "");

// Returns the requests for `files`. A photo names a scan's part only if they are alone, or alone have that stem.
export function planRequests(files) {
  const [scans, photos] = [files.filter(isScan), files.filter((file) => !isScan(file))];
  const describeUninspectedFile = (file) => ({ job: getOption("grade") && !isScan(file) ? "read" : "identify", files: [file] });
  if (getOption("job") === "identify") return files.map(describeUninspectedFile).map(buildRequest);
  const scanGroups = groupScans(scans);
  const [scansByKey, photosByKey] = [Map.groupBy(scans, getPairingKey), Map.groupBy(photos, getPairingKey)];

  function findPhoto([scan]) {
    if (scanGroups.length === 1 && photos.length === 1) return photos[0];
    const key = getPairingKey(scan);
    return scansByKey.get(key).length === 1 && photosByKey.get(key)?.length === 1 ? photosByKey.get(key)[0] : null;
  }

  const inspections = scanGroups.map((group) => ({ job: "inspect", files: group, subject: { photo: findPhoto(group) } }));
  const pairedPhotos = new Set(inspections.map(({ subject }) => subject.photo));
  const identifications = photos.filter((photo) => !pairedPhotos.has(photo)).map(describeUninspectedFile);
  return [...inspections, ...identifications].map(buildRequest);
}

// Returns the request to inspect `scans` as the object of `entry`. `photo` is given if it shows that object alone.
export function planInspectionOfEntry(scans, entry, photo) {
  const part = getEntryPart(entry);
  if (part === null) return { ...buildRequest({ job: "inspect", files: scans }), phase: "needs-part", rejectedEntry: entry };
  // The station would identify the photo again, and so overrule the operator's decision.
  const subject = { part, serial: entry.serial, photo: entry.operator_decision ? null : photo };
  return buildRequest({ job: "inspect", files: scans, subject, sourceEntry: entry });
}

// Returns the request to inspect the stored scans of `entry` against the part's current revision.
export const planRepeatInspection = (entry) => ({
  job: "inspect",
  name: entry.file,
  files: [],
  path: `history/${entry.id}/inspect`,
  fields: {},
});

// Returns the request of `check` with the current options. `subject` is {part, serial, photo}.
export function planRetry(check, subject = check.subject) {
  const { job, name, files, path, fields, sourceEntry } = check;
  if (files.length === 0) return { job, name, files, path, fields: { ...fields, part: subject?.part ?? fields.part } };
  return job === "read" ? planRequests(files)[0] : buildRequest({ job, files, subject, sourceEntry });
}

function groupScans(scans) {
  return ["merge", "turned-over"].includes(getOption("job")) && scans.length > 0 ? [scans] : scans.map((scan) => [scan]);
}

// An invalid option gives a request in the phase `error`, which replaces the previous result like any other.
function buildRequest({ job, files, subject = {}, sourceEntry }) {
  const request = { job, name: files.map(({ name }) => name).join(" + "), files, path: job, subject, sourceEntry };
  if (job === "read") return { ...request, fields: { file: files, grade: getOption("grade") } };
  try {
    const hasPhoto = subject.photo || !isScan(files[0]);
    const fields = { file: files, units: getOption("units"), mm_per_pixel: hasPhoto ? parseLengthOption("mm_per_pixel") : null };
    if (job === "identify") return { ...request, fields };
    const inspectionFields = {
      part: getOption("part"),
      tolerance: parseLengthOption("tolerance"),
      merge: files.length > 1 || null,
      turned_over: (files.length > 1 && getOption("job") === "turned-over") || null,
      operator: getOperatorName(),
    };
    return { ...request, fields: { ...fields, ...inspectionFields, ...subject } };
  } catch (error) {
    return { ...request, phase: "error", message: error.message, finishedAt: Date.now() };
  }
}
