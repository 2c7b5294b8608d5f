// The action bar, the shortcuts and the enlarged view, which all label the grid's selection.

import { createElement as h, renderIfChanged } from "../shared/dom.js";
import { createClassDot, createIcon, createIconButton, openDialog } from "./components.js";
import { createLabelBadge, createThumbnail } from "./grid.js";
import * as actions from "./label-actions.js";
import { getSuggestion, store } from "./store.js";

const SHORTCUT_CLASS_COUNT = 9;

export class LabelControls {
  element = h("div.action-bar", { role: "toolbar", "aria-label": "Label the selected photos" });
  #viewer = null;
  #grid;

  constructor(grid) {
    this.#grid = grid;
    this.#grid.listbox.addEventListener("keydown", (event) => {
      if (this.#grid.handleKey(event) || this.#handleLabelKey(event)) event.preventDefault();
    });
  }

  render() {
    const { ids, selectedIds, cursorIndex } = this.#grid;
    const selectedCount = selectedIds.size;
    const hasSuggestions = [...selectedIds].some(getSuggestion);
    const inputs = [selectedCount, hasSuggestions, store.classes, store.isMultiLabel];
    renderIfChanged(this.element, inputs, () => [
      h(
        "div.selection-count",
        {},
        selectedCount
          ? h("strong", {}, `${selectedCount.toLocaleString("en")} selected`)
          : h("span.muted", {}, "Select photos to label them"),
        selectedCount > 0 &&
          createIconButton("close", "Deselect", () =>
            this.#runAction(() => this.#grid.selectIds([])),
          ),
      ),
      this.#createActionButtons(!selectedCount, hasSuggestions),
    ]);
    if (!this.#viewer) return;
    const id = ids[cursorIndex];
    if (id === undefined) return this.#viewer.dialog.close();
    const suggestion = getSuggestion(id);
    renderIfChanged(this.#viewer.image, id, () => createThumbnail(id, "preview"));
    renderIfChanged(this.#viewer.details, [id, store.revision, suggestion], () => [
      h(
        "div.split",
        {},
        createIconButton("previous", "Previous photo", () => this.#moveViewer(-1)),
        h(
          "div.viewer-caption",
          {},
          h("span.truncate", {}, store.images.get(id).name),
          createLabelBadge(id),
        ),
        createIconButton("next", "Next photo", () => this.#moveViewer(1)),
      ),
      h("div.action-bar", {}, this.#createActionButtons(false, Boolean(suggestion))),
    ]);
  }

  #createActionButtons(disabled, hasSuggestions) {
    const createButton = (selector, key, action, ...children) =>
      h(selector, { disabled, "data-key": key, onclick: () => this.#runAction(action) }, children);
    const createToolButton = (icon, title, action) =>
      createIconButton(icon, title, () => this.#runAction(action), { disabled });
    return [
      h(
        "div.class-buttons",
        {},
        store.classes.length > 0 &&
          h(
            "button.button.primary",
            {
              disabled: !hasSuggestions,
              "data-key": "confirm",
              onclick: () => this.#runAction(() => this.#labelTargets(actions.confirmSuggestions)),
            },
            createIcon("check"),
            "Confirm",
          ),
        store.classes
          .slice(0, SHORTCUT_CLASS_COUNT)
          .map((name, index) =>
            createButton(
              "button.button",
              `class/${name}`,
              () => this.#assignClass(name),
              h("kbd", { "aria-hidden": "true" }, String(index + 1)),
              createClassDot(name),
              h("span.truncate", {}, name),
            ),
          ),
        store.isMultiLabel &&
          createButton(
            "button.button",
            "none",
            () => this.#labelTargets((ids) => actions.setLabels(ids, [])),
            "No class",
          ),
        createButton(
          "button.button",
          "other",
          () => this.openPicker(),
          h("kbd", { "aria-hidden": "true" }, "L"),
          store.classes.length ? "Other…" : "Label…",
        ),
      ),
      h(
        "div.button-row",
        {},
        createToolButton("tag", "Clear the labels", () => this.#labelTargets(actions.clearLabels)),
        createToolButton("remove", "Remove from the project", () =>
          actions.removeImages(this.#grid.getTargetIds()),
        ),
      ),
    ];
  }

  /** Run a button's action with the focus on the photos, where the shortcuts work. */
  #runAction(action) {
    (this.#viewer?.image ?? this.#grid.listbox).focus({ preventScroll: true });
    action();
  }

  #labelTargets(action) {
    action(this.#grid.getTargetIds());
    this.#advanceCursor();
  }

  /** Deselect, and move to the photo after those just labelled. */
  #advanceCursor() {
    const { ids, selectedIds, cursorIndex } = this.#grid;
    const lastIndex = selectedIds.size
      ? ids.findLastIndex((id) => selectedIds.has(id))
      : cursorIndex;
    this.#grid.moveCursor(lastIndex + 1);
    this.#grid.selectIds([]);
  }

  #assignClass(name) {
    actions.assignClass(this.#grid.getTargetIds(), name);
    if (!store.isMultiLabel) this.#advanceCursor();
  }

  openPicker() {
    actions.openClassPicker(
      this.#grid.getTargetIds(),
      () => store.isMultiLabel || this.#advanceCursor(),
    );
  }

  #handleLabelKey({ key, ctrlKey, metaKey, altKey }) {
    if (ctrlKey || metaKey || altKey || !this.#grid.ids.length) return false;
    const className = /^[1-9]$/.test(key) ? store.classes[key - 1] : undefined;
    if (className !== undefined) this.#assignClass(className);
    else if (key === "0" && store.isMultiLabel)
      this.#labelTargets((ids) => actions.setLabels(ids, []));
    else if (key === "Enter") this.#labelTargets(actions.confirmSuggestions);
    else if (key === "Backspace") this.#labelTargets(actions.clearLabels);
    else if (key === "Delete") actions.removeImages(this.#grid.getTargetIds());
    else if (key === "l") this.openPicker();
    else if (key === "e") this.#viewer ? this.#viewer.dialog.close() : this.openViewer();
    else return false;
    return true;
  }

  #moveViewer(step) {
    this.#grid.moveCursor(this.#grid.cursorIndex + step);
    this.render();
  }

  /** Enlarge the photo at the cursor. Actions then apply to that photo alone. */
  openViewer() {
    if (this.#viewer) return;
    const image = h("div.viewer-image", {
      tabindex: 0,
      role: "img",
      "aria-label": "Enlarged photo",
    });
    const details = h("div.stack");
    const dialog = openDialog("Photo", [image, details], "viewer");
    this.#viewer = { dialog, image, details };
    dialog.addEventListener("close", () => (this.#viewer = null));
    dialog.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target.matches("button")) return;
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) this.#moveViewer(step);
      if (step || this.#handleLabelKey(event)) event.preventDefault();
    });
    this.#grid.selectIds([]);
    image.focus();
  }
}
