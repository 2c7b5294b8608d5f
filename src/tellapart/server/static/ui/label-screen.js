// The Label screen: the list of views and classes, and the grid.

import { createElement as h, renderIfChanged } from "../shared/dom.js";
import {
  ImportProgress,
  createAddPhotosPanel,
  importDroppedFiles,
  openAddPhotosDialog,
} from "./add-photos.js";
import {
  JobProgress,
  createClassDot,
  createEmptyState,
  createIcon,
  createIconButton,
  formatCount,
  isJobActive,
  postAction,
} from "./components.js";
import { PhotoGrid } from "./grid.js";
import * as actions from "./label-actions.js";
import { LabelControls } from "./label-controls.js";
import { VIEWS, buildSections, isUnlabeled } from "./label-views.js";
import { areSuggestionsCurrent, countLabels, store } from "./store.js";

export class LabelScreen {
  #view = { kind: "all" };
  #hasUserActed = false;
  #builtVersions = null; // the store's versions when the grid's sections were built
  #grid = new PhotoGrid({
    onSelectionChange: () => this.#controls.render(),
    onOpen: () => this.#controls.openViewer(),
    createHeader: (section) => this.#createSectionHeader(section),
  });
  #controls = new LabelControls(this.#grid);
  #sidebar = h("aside.sidebar", { "aria-label": "Views and classes" });
  #heading = h("div.view-heading");
  #emptyView = h("div.empty-view");
  #welcome = h("div.welcome");
  #importProgress = new ImportProgress();
  #embedProgress = new JobProgress("embed", "Preparing to compare the photos");
  #embedRetry = h(
    "button.button.small",
    { onclick: () => postAction("jobs/embed") },
    "Resume comparing photos",
  );
  #workspace = h(
    "div.workspace",
    {},
    this.#sidebar,
    h(
      "section.grid-pane",
      {},
      this.#heading,
      this.#emptyView,
      this.#grid.element,
      this.#controls.element,
    ),
  );

  element = h(
    "div.label-screen",
    {},
    h(
      "div.banners",
      {},
      this.#importProgress.element,
      this.#embedProgress.element,
      this.#embedRetry,
    ),
    this.#welcome,
    this.#workspace,
  );

  constructor() {
    for (const eventType of ["keydown", "pointerdown", "wheel"]) {
      this.#workspace.addEventListener(eventType, () => (this.#hasUserActed = true), {
        passive: true,
      });
    }
  }

  handleDrop(dataTransfer) {
    importDroppedFiles(dataTransfer, this.#view.name);
  }

  render() {
    const isEmpty = !store.status.image_count;
    const isFirstDisplay = !this.#builtVersions && !this.#hasUserActed;
    this.#welcome.hidden = !isEmpty;
    this.#workspace.hidden = isEmpty;
    this.#importProgress.render();
    const embedJob = store.status.jobs.embed;
    this.#embedProgress.render(embedJob);
    this.#embedRetry.hidden = !["failed", "cancelled"].includes(embedJob?.state);
    if (isEmpty) {
      renderIfChanged(this.#welcome, true, () =>
        createEmptyState(
          "photos",
          "Start with your photos",
          "Add them labelled or not. You label a few, and the model suggests the rest. Nothing leaves this computer.",
          createAddPhotosPanel(),
        ),
      );
      return;
    }
    this.#updateSections();
    renderIfChanged(this.#sidebar, [store.revision, this.#view], () => this.#createSidebar());
    renderIfChanged(
      this.#heading,
      [this.#view, store.undoStack.length, store.redoStack.length],
      () => this.#createHeading(),
    );
    this.#emptyView.hidden = this.#grid.ids.length > 0;
    renderIfChanged(this.#emptyView, this.#describeEmptyView(), () =>
      h("p.muted", {}, this.#describeEmptyView()),
    );
    this.#grid.render();
    this.#controls.render();
    if (isFirstDisplay && !document.querySelector("dialog"))
      this.#grid.listbox.focus({ preventScroll: true });
  }

  /** Rebuild the sections when they are stale, but never move photos while the user labels them. */
  #updateSections() {
    if (this.#view.kind === "class" && !store.classes.includes(this.#view.name))
      this.#setView({ kind: "all" });
    const opensGroups =
      !this.#hasUserActed &&
      this.#view.kind === "all" &&
      store.groups.length > 1 &&
      !store.classes.length;
    if (opensGroups) this.#setView({ kind: "groups" });
    const { kind } = this.#view;
    const built = this.#builtVersions;
    const versions = { membership: store.membershipVersion, suggestions: store.suggestionVersion };
    const hasNewSuggestions =
      built?.suggestions !== versions.suggestions && areSuggestionsCurrent();
    const isFinished =
      hasNewSuggestions &&
      (kind === "queue" || !this.#grid.ids.length) &&
      !this.#grid.ids.some(isUnlabeled);
    if (built && built.membership === versions.membership && !isFinished) return;
    this.#builtVersions = versions;
    this.#grid.setSections(buildSections(this.#view), !built || isFinished);
  }

  #setView(view) {
    this.#view = view;
    this.#builtVersions = null;
  }

  #openView(view) {
    this.#hasUserActed = true;
    this.#setView(view);
    this.render();
    this.#grid.listbox.focus({ preventScroll: true });
  }

  #describeEmptyView() {
    if (this.#grid.ids.length) return "";
    if (this.#view.kind === "class")
      return "No photo has this class yet. Label some in another view, or drop photos here.";
    if (!countLabels().unlabeled)
      return "Every photo has a label. Train a model, or add more photos.";
    const isWaiting = isJobActive(store.status.jobs.embed) || !areSuggestionsCurrent();
    return isWaiting
      ? "This fills in when the photos have been compared."
      : "The remaining photos have not been compared. Label them under Unlabelled.";
  }

  #createSidebar() {
    const counts = countLabels();
    const createItem = (view, marker, title, count) => {
      const isCurrent = view.kind === this.#view.kind && view.name === this.#view.name;
      const attributes = {
        "aria-current": isCurrent && "true",
        "data-key": `${view.kind}/${title}`,
        title,
        onclick: () => this.#openView(view),
      };
      return h(
        "button.sidebar-item",
        attributes,
        marker,
        h("span.truncate", {}, title),
        h("span.count", {}, count?.toLocaleString("en")),
      );
    };
    const viewCounts = { all: counts.total, unlabeled: counts.unlabeled };
    const onchange = async (event) => {
      await postAction("task", { multi_label: event.target.checked });
      event.target.checked = store.isMultiLabel;
    };
    return [
      Object.entries(VIEWS).map(([kind, { icon, title }]) =>
        createItem({ kind }, createIcon(icon), title, viewCounts[kind]),
      ),
      h("h2", {}, "Classes"),
      store.classes.map((name) =>
        createItem({ kind: "class", name }, createClassDot(name), name, counts.byClass.get(name)),
      ),
      h(
        "button.sidebar-item.accent",
        { onclick: actions.openNewClassDialog, "data-key": "new-class" },
        createIcon("add"),
        "New class",
      ),
      h(
        "label.checkbox",
        {},
        h("input", {
          type: "checkbox",
          checked: store.isMultiLabel,
          onchange,
          "data-key": "multi-label",
        }),
        "Several labels per photo",
      ),
    ];
  }

  #createHeading() {
    const { kind, name } = this.#view;
    const { title, hint } = VIEWS[kind] ?? {
      title: name,
      hint: "Its photos, then the model's suggestions, surest first. Photos added here get this class.",
    };
    return [
      h("h1.truncate", {}, title),
      h(
        "div.button-row",
        {},
        kind === "class" &&
          createIconButton("edit", "Rename, merge or delete this class", () =>
            actions.openEditClassDialog(name),
          ),
        createIconButton("undo", "Undo", actions.undoLastEdit, {
          disabled: !store.undoStack.length,
        }),
        createIconButton("redo", "Redo", actions.redoLastEdit, {
          disabled: !store.redoStack.length,
        }),
        h(
          "button.button.primary",
          {
            onclick: () => openAddPhotosDialog(name),
            "data-key": "add",
            "aria-label": "Add photos",
          },
          createIcon("add"),
          h("span.wide-only", {}, "Add photos"),
        ),
      ),
      h("p.muted", {}, hint),
    ];
  }

  #createSectionHeader({ title, ids }) {
    const selectSection = () => {
      this.#grid.listbox.focus({ preventScroll: true });
      this.#grid.selectIds(ids);
    };
    const labelSection = () => {
      selectSection();
      this.#controls.openPicker();
    };
    // The keyboard reaches these as G and L, so that Tab does not walk through every section.
    return [
      h("h2.truncate", {}, title, h("span.muted", {}, ` ${formatCount(ids.length, "photo")}`)),
      h("button.button.small", { onclick: selectSection, tabindex: -1 }, "Select"),
      this.#view.kind === "groups" &&
        h("button.button.small", { onclick: labelSection, tabindex: -1 }, "Label all…"),
    ];
  }
}
