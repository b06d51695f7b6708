// Lists the page's screens, and the sections that other modules add to a mark's card or a part's dialog.

import { createTeachButton } from "./catalogue/teach_dialog.js";
import { createGradeSection } from "./quality.js";
import * as catalogue from "./screens/catalogue.js";
import * as check from "./screens/check.js";
import * as grades from "./screens/grades.js";
import * as history from "./screens/history.js";
import * as live from "./screens/live.js";
import * as plan from "./screens/plan.js";
import * as quality from "./screens/quality.js";

// In navigation order. A screen is shown in the <main> whose id is its `name`, which is created if index.html
// has none. Its module may export onEnter(query, main), onLeave() and handleFiles(files). One without a `title`
// has no navigation link.
export const SCREENS = [
  { name: "check", title: "Check", module: check },
  { name: "live", title: "Live camera", module: live },
  { name: "catalogue", title: "Catalogue", module: catalogue },
  { name: "history", title: "History", module: history },
  { name: "grades", title: "Grades", module: grades },
  { name: "quality", title: "Quality", module: quality },
  { name: "plan", module: plan },
];

// Functions of a mark's JSON. Each returns an element to show below the mark's fields, or null.
export const MARK_SECTIONS = [createGradeSection];

// Functions without arguments. Each returns a control to show in the catalogue's toolbar.
export const CATALOGUE_ACTIONS = [createTeachButton];

// Functions of a part's JSON. Each returns a link or button to show in the part's dialog, or null.
export const PART_ACTIONS = [plan.createPlanLink, quality.createQualityLink];
