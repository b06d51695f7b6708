// Draws balloon numbers and datum letters over the 3D view, each group on a leader line to its feature.
(() => {
  "use strict";
  const BALLOON_SIZE_PX = 22;
  const LEADER_LENGTHS_PX = [38, 62, 86, 110, 134];
  const LEADER_ANGLES = [0, 0.5, -0.5, 1, -1, 1.6, -1.6, 2.3, -2.3, Math.PI]; // Radians from the direction away from the centre.
  const DEFAULT_COLOUR = "#1c2430";

  const overlaps = (a, b) => 2 * Math.abs(a.x - b.x) < a.width + b.width && 2 * Math.abs(a.y - b.y) < a.height + b.height;

  // Return the nearest box for `group` that is inside the view and overlaps none of `occupiedBoxes`, or else the nearest.
  function findFreeBox(group, { width, height, occupiedBoxes }) {
    const size = { width: (BALLOON_SIZE_PX + 3) * group.balloons.length, height: BALLOON_SIZE_PX + 3 };
    const boxes = LEADER_LENGTHS_PX.flatMap((length) =>
      LEADER_ANGLES.map((offset) => {
        const angle = Math.atan2(group.y, group.x) + offset;
        return { ...size, x: group.x + (length + size.width / 4) * Math.cos(angle), y: group.y + length * Math.sin(angle) };
      }),
    );
    const isInside = (box) => 2 * Math.abs(box.x) + box.width < width && 2 * Math.abs(box.y) + box.height < height;
    return boxes.find((box) => isInside(box) && !occupiedBoxes.some((other) => overlaps(box, other))) ?? boxes[0];
  }

  function appendElement(parent, css, properties = {}) {
    const child = parent.appendChild(Object.assign(document.createElement("div"), properties));
    child.style.cssText = css;
    return child;
  }

  // Each of `groups` is {balloons, x, y, isOccluded}, in pixels right of and above the centre of `layer`.
  // `view` has its `width`, `height`, `colours` by status, and the `occupiedBoxes`, which this extends.
  window.partsight.drawBalloons = (layer, groups, view) => {
    for (const group of groups.toSorted((a, b) => a.isOccluded - b.isOccluded)) {
      if (2 * Math.abs(group.x) > view.width || 2 * Math.abs(group.y) > view.height) continue;
      const box = findFreeBox(group, view);
      view.occupiedBoxes.push(box);
      const [right, down, line] = [box.x - group.x, group.y - box.y, group.isOccluded ? "dashed" : "solid"];
      const origin = appendElement(layer, `position:absolute;left:${50 + (100 * group.x) / view.width}%;top:${50 - (100 * group.y) / view.height}%`);
      const leaderCss = `width:${Math.hypot(right, down)}px;transform-origin:0 0;rotate:${Math.atan2(down, right)}rad`;
      appendElement(origin, `position:absolute;${leaderCss};border-top:1px ${line} ${DEFAULT_COLOUR}`);
      appendElement(origin, `position:absolute;inset:-3px;border:1px solid;border-radius:50%;background:${group.isOccluded ? "white" : DEFAULT_COLOUR}`);
      const row = appendElement(origin, `position:absolute;z-index:1;left:${right}px;top:${down}px;translate:-50% -50%;display:flex`);
      for (const { text, status } of group.balloons) {
        const [colour, isDatum] = [view.colours[status] ?? DEFAULT_COLOUR, status === "datum"];
        const fill = status === "fail" ? `color:white;background:${colour}` : `color:${colour};background:white`;
        const shape = `box-sizing:border-box;min-width:${BALLOON_SIZE_PX}px;padding:0 3px;border:1px ${line} ${colour};border-radius:${isDatum ? 0 : BALLOON_SIZE_PX}px`;
        const font = `font:600 12px/${BALLOON_SIZE_PX - 2}px system-ui,sans-serif;text-align:center`;
        appendElement(row, `${shape};${fill};${font}`, { textContent: text, className: isDatum ? "partsight-datum" : "partsight-balloon" });
      }
    }
  };
})();
