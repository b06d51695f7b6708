// The Plan screen: a part's features and characteristics, and a draft of its limits that is saved as a revision.

import { WORKER_REQUEST, getJson, postForm } from "../api.js";
import { createErrorNotice, runExclusively } from "../components.js";
import { addStylesheet, createElement, setChildren, setMessage } from "../dom.js";
import { chooseFiles } from "../files.js";
import { createEntryForm } from "../plan/entry_form.js";
import { createCharacteristic, createRequirementList, describeFeature } from "../plan/plan_lists.js";
import { createNotes, createOptions, saveBlob } from "../quality/controls.js";

const draftsByPart = new Map(); // Unsaved plans, which survive a visit to another screen.
let [editor, visitId] = [null, 0];

addStylesheet("plan.css");
addEventListener("beforeunload", (event) => draftsByPart.size && event.preventDefault());

export const createPlanLink = ({ part }) =>
  createElement("a.button", { href: `#plan?${new URLSearchParams({ part })}`, onclick: ({ target }) => target.closest("dialog")?.close() }, "Tolerances");

export async function onEnter(query, main) {
  const currentVisitId = ++visitId;
  setChildren(main, createElement("div.placeholder", createElement("div.spinner")));
  try {
    const plan = await getJson("parts/plan", { name: query.get("part"), view: true }, WORKER_REQUEST);
    if (currentVisitId === visitId) editor = new PlanEditor(main, plan);
  } catch (error) {
    if (currentVisitId === visitId) setChildren(main, createElement("p.notice.fail", { role: "alert" }, error.message));
  }
}

export function onLeave() {
  visitId += 1;
  editor?.viewer.dispose();
  editor = null;
}

export const handleFiles = ([file]) => editor?.loadFile(file);

// A Blob keeps its line endings in a form, unlike a text field. The station refuses an empty upload.
const createLimitsFile = ({ part }, text) => new File([text || "\n"], `${part.split("/").at(-1)}.toml`);

class PlanEditor {
  #selectedNames = [];

  constructor(main, { scene, ...savedPlan }) {
    this.savedPlan = savedPlan;
    this.plan = draftsByPart.get(savedPlan.part) ?? savedPlan;
    const createButton = (selector, label, onclick) => createElement(selector, { type: "button", onclick }, label);
    const container = createElement("div");
    this.nodes = {
      status: createElement("p.muted", { role: "status" }),
      error: createErrorNotice(),
      notes: createElement("div.notes"),
      save: createButton("button.primary", "Save as a new revision", () => this.runAction(() => this.saveDraft())),
      discard: createButton("button", "Discard changes", () => this.runAction(() => this.reloadPlan())),
      features: createElement("select", { onchange: ({ target }) => this.pickFeature(target.value, true) }),
      multiple: createElement("input", { type: "checkbox" }),
      selection: createElement("div.selection"),
      requirements: createElement("div"),
      text: createElement("textarea", { rows: 14, spellcheck: "false", "aria-label": "Limits file", oninput: () => this.renderStatus() }),
    };
    this.entryForm = createEntryForm((entry) => this.addEntry(entry));
    const { nodes } = this;
    this.fieldset = createElement(
      "fieldset.plan",
      createElement(
        "div.toolbar",
        createElement("div.title", createElement("h2", savedPlan.part), nodes.status),
        createButton("button", "Upload a limits file", async () => this.loadFile((await chooseFiles({}))[0])),
        createButton("button", "Download", () => this.downloadText()),
        nodes.discard,
        nodes.save,
      ),
      nodes.error,
      nodes.notes,
      createElement(
        "div.split",
        createElement("div.viewport", container),
        createElement(
          "div.sidebar",
          createElement(
            "div.card",
            createElement("label", "Feature", nodes.features),
            createElement("label.checkbox", nodes.multiple, "Select several"),
            nodes.selection,
            this.entryForm.form,
          ),
          createElement("div.card", createElement("h3", "Datums and characteristics"), nodes.requirements),
          createElement(
            "details.card",
            createElement("summary", "Edit as text"),
            nodes.text,
            createButton("button", "Apply the text", () => this.applyEdit({})),
          ),
        ),
      ),
    );
    setChildren(main, this.fieldset);
    const onPick = (index) => this.pickFeature(this.plan.markers[index]?.name, false);
    this.viewer = window.partsight.createViewer(container, scene, { onPick });
    this.showPlan(this.plan);
  }

  // A textarea normalises line endings, so its value is compared with the text that it was given.
  get draftText() {
    return this.nodes.text.value === this.shownText ? this.plan.limits : this.nodes.text.value;
  }

  runAction(action) {
    return runExclusively(this.fieldset, this.nodes.error, action);
  }

  // Shows the plan for `file` after `edit`. The station stores nothing.
  async requestDraft(edit, file = createLimitsFile(this.plan, this.draftText)) {
    const { part, revision } = this.plan;
    const draft = await postForm("parts/plan", { name: part, file, ...edit }, WORKER_REQUEST).catch((error) => {
      throw Object.assign(error, { message: error.message.replace(`${part}.toml: `, "") });
    });
    this.showPlan({ ...draft, revision }); // Keeps the revision that the draft began from, to detect another user's save.
  }

  applyEdit(edit) {
    return this.runAction(() => this.requestDraft(edit));
  }

  loadFile(file) {
    const prefixFileName = (error) => Promise.reject(new Error(`Upload of ${file.name}: ${error.message}`));
    return file && this.runAction(() => this.requestDraft({}, file).catch(prefixFileName));
  }

  async addEntry(entry) {
    const name = this.#selectedNames.length > 1 ? this.#selectedNames : this.#selectedNames[0];
    this.fieldset.disabled = true;
    setMessage(this.nodes.error, null);
    await this.requestDraft({ add: JSON.stringify({ name, ...entry }) }).finally(() => (this.fieldset.disabled = false));
  }

  async saveDraft() {
    const { part: name, revision } = this.plan;
    await postForm("parts/limits", { name, revision, file: createLimitsFile(this.plan, this.draftText) }, WORKER_REQUEST);
    dispatchEvent(new Event("cataloguechanged"));
    await this.reloadPlan();
  }

  async reloadPlan() {
    this.savedPlan = await getJson("parts/plan", { name: this.plan.part, view: true }, WORKER_REQUEST);
    this.showPlan(this.savedPlan);
  }

  downloadText() {
    const file = createLimitsFile(this.plan, this.draftText);
    saveBlob(file, file.name);
  }

  // Selects the feature `name`; with "Select several", toggles it. A missing `name` is a click beside the part.
  pickFeature(name, shouldRotate) {
    const names = this.nodes.multiple.checked ? new Set(this.#selectedNames) : new Set();
    if (name && !names.delete(name)) names.add(name);
    this.selectFeatures([...names], shouldRotate);
  }

  selectFeatures(names, shouldRotate) {
    const { plan, nodes } = this;
    const indices = names.map((name) => plan.features.findIndex((feature) => feature.name === name)).filter((index) => index >= 0);
    this.#selectedNames = indices.map((index) => plan.features[index].name);
    if (shouldRotate && indices.length) this.viewer.select(indices.at(-1));
    this.viewer.setFeatures(plan.markers, indices);
    nodes.features.value = indices.length === 1 && !nodes.multiple.checked ? this.#selectedNames[0] : "";
    const characteristics = plan.characteristics.filter(({ features }) => features.some((name) => this.#selectedNames.includes(name)));
    setChildren(
      nodes.selection,
      indices.length > 0 && createElement("h3", this.#selectedNames.join(", ")),
      characteristics.map((item) => createElement("p", createCharacteristic(item), item.source === "general" && createElement("small", " (general)"))),
    );
    this.entryForm.form.hidden = !indices.length;
    this.entryForm.clearError();
  }

  showPlan(plan) {
    const { nodes } = this;
    this.plan = plan;
    nodes.text.value = plan.limits;
    this.shownText = nodes.text.value;
    setChildren(nodes.features, createOptions([["", "Click a face, or choose here"], ...plan.features.map((item) => [item.name, describeFeature(item)])]));
    setChildren(nodes.notes, createNotes([plan.limits_error, ...plan.notes].filter(Boolean)));
    setChildren(
      nodes.requirements,
      createRequirementList(plan, { onSelect: (names) => this.selectFeatures(names, true), onEdit: (edit) => this.applyEdit(edit) }),
      [`General tolerance: ${plan.general_limits}.`, ...plan.waivers].map((text) => createElement("p.muted", text)),
    );
    this.selectFeatures(this.#selectedNames, false);
    this.renderStatus();
  }

  renderStatus() {
    const { plan, savedPlan, nodes } = this;
    const isModified = this.draftText !== savedPlan.limits;
    if (isModified) draftsByPart.set(plan.part, { ...plan, limits: this.draftText });
    else draftsByPart.delete(plan.part);
    setChildren(nodes.status, `Revision ${plan.revision}${isModified ? ", with unsaved changes" : ""}`);
    nodes.save.disabled = !isModified && !savedPlan.limits_error;
    nodes.discard.disabled = !isModified;
  }
}
