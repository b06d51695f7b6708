// Shows the screen that the URL fragment names.

import { WORKER_REQUEST, postForm } from "./api.js";
import { closeDetailDialog } from "./components.js";
import { createElement, getById, markCurrent } from "./dom.js";
import { addDropHandler } from "./files.js";
import { CATALOGUE_ACTIONS, SCREENS } from "./registry.js";
import * as check from "./screens/check.js";
import { installSessionControls } from "./signin.js";
import { refreshStatus, showErrorNotice } from "./status.js";

let currentScreen = null;

function installScreen({ name, title }) {
  if (title) document.querySelector("nav").append(createElement("a", { href: `#${name}` }, title));
  if (!getById(name)) getById("detail-dialog").before(createElement("main", { id: name, hidden: true }));
}

function showRequestedScreen() {
  const [requestedName, query] = location.hash.slice(1).split("?");
  const { name, module } = SCREENS.find((screen) => screen.name === requestedName) ?? SCREENS[0];
  currentScreen?.onLeave?.();
  closeDetailDialog();
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== name;
  markCurrent(document.querySelectorAll("nav a"), document.querySelector(`nav a[href="#${name}"]`));
  currentScreen = module;
  currentScreen.onEnter?.(new URLSearchParams(query), getById(name));
}

async function addDemoParts({ target: button }) {
  button.disabled = true;
  await postForm("demo", {}, WORKER_REQUEST).catch(showErrorNotice);
  await refreshStatus();
  button.disabled = false;
  dispatchEvent(new Event("cataloguechanged"));
}

// The second click of a double-click would repeat the action, or land on whatever the first click displayed.
function ignoreRepeatedClick(event) {
  if (event.detail < 2 || !event.target.closest("button, a, summary, tr")) return;
  event.preventDefault();
  event.stopPropagation();
}

SCREENS.forEach(installScreen);
getById("add-cad").after(...CATALOGUE_ACTIONS.map((createControl) => createControl()));
addDropHandler((files) => (currentScreen?.handleFiles ?? check.handleFiles)(files));
document.addEventListener("click", ignoreRepeatedClick, { capture: true });
installSessionControls(() => refreshStatus().then(showRequestedScreen));
getById("add-demo").onclick = addDemoParts;
addEventListener("hashchange", showRequestedScreen);
await refreshStatus();
showRequestedScreen();
