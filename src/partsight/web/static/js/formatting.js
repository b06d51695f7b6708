// Formats numbers, times and codes.

export const EVIDENCE_LABELS = { mark: "by its mark", "worn-mark": "by its worn mark", shape: "by its shape" };

export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const formatExtent = (sides) =>
  sides.some(Boolean) ? `${sides.map((side) => Number(side.toPrecision(4))).join(" × ")} mm` : "size unknown";
export const formatTime = (time) => new Date(time).toLocaleTimeString();
export const formatDateTime = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" });
export const formatFileSize = (byteCount) => (byteCount < 1e6 ? `${Math.ceil(byteCount / 1e3)} kB` : `${(byteCount / 1e6).toFixed(1)} MB`);

// Returns "2 × bolt, 1 × nut" for ["bolt", "nut", "bolt"].
export const formatTally = (names) =>
  [...Map.groupBy(names.toSorted(), (name) => name)].map(([name, group]) => `${group.length} × ${name}`).join(", ");

// Rounded down, so that nothing looks more certain than it is.
export const formatPercent = (fraction) => (fraction < 0.01 ? "under 1%" : `${Math.floor(100 * fraction + 1e-9)}%`);
