// The user's edits to labels and classes, and the dialogs that ask for them.

import { createElement as h, replaceChildren } from "../shared/dom.js";
import {
  createClassDot,
  createIcon,
  formatCount,
  openDialog,
  reportErrors,
  showToast,
} from "./components.js";
import {
  REMOVED,
  applyEdit,
  getSuggestion,
  listImages,
  redoEdit,
  store,
  undoEdit,
} from "./store.js";

const MAX_PICKER_OPTIONS = 50;

async function saveEdit(description, ids, getLabels, getClasses) {
  const changedCount = await reportErrors(applyEdit(description, ids, getLabels, getClasses));
  if (changedCount) showToast(`${description}: ${formatCount(changedCount, "photo")}`);
}

const includeClasses = (names) => (classes) => [...new Set([...classes, ...names])];

function normalizeName(text) {
  return text.trim().normalize("NFC");
}

export function setLabels(ids, labels) {
  return saveEdit(
    `Labelled ${labels.join(", ") || "with no class"}`,
    ids,
    () => labels,
    includeClasses(labels),
  );
}

/** Give the photos a class. In a multi-label project, add it, or take it off if they all have it. */
export function assignClass(ids, name) {
  if (!store.isMultiLabel) return setLabels(ids, [name]);
  let isRemoval; // Decided when the edit's turn comes, so that quick key presses see each other.
  const toggleClass = ({ labels }) => {
    isRemoval ??= ids.every((id) => store.images.get(id)?.labels?.includes(name));
    return isRemoval
      ? labels.filter((label) => label !== name)
      : [...new Set([...(labels ?? []), name])];
  };
  return saveEdit(`Changed ${name}`, ids, toggleClass, includeClasses([name]));
}

export function confirmSuggestions(ids) {
  // Read now: the suggestions that the user sees may change before the edit's turn comes.
  const suggestedLabels = new Map(ids.map((id) => [id, getSuggestion(id)?.labels ?? null]));
  return saveEdit("Confirmed", ids, ({ id, labels }) => labels ?? suggestedLabels.get(id));
}

export function clearLabels(ids) {
  return saveEdit("Cleared the labels", ids, () => null);
}

export function removeImages(ids) {
  return saveEdit("Removed from the project, but not from the disk", ids, () => REMOVED);
}

export async function undoLastEdit() {
  const description = await reportErrors(undoEdit());
  if (description) showToast(`Undone: ${description}`);
}

export async function redoLastEdit() {
  const description = await reportErrors(redoEdit());
  if (description) showToast(`Redone: ${description}`);
}

/** Rename a class, merge it into an existing `newName`, or delete it if `newName` is null. */
function replaceClass(name, newName) {
  const replaceName = (names) =>
    [...new Set(names.map((other) => (other === name ? newName : other)))].filter(Boolean);
  const isMerge = store.classes.includes(newName);
  const description =
    newName === null
      ? `Deleted ${name}`
      : `${isMerge ? "Merged" : "Renamed"} ${name} to ${newName}`;
  const ids = listImages()
    .filter(({ labels }) => labels?.includes(name))
    .map(({ id }) => id);
  const getLabels = ({ labels }) =>
    newName === null && !store.isMultiLabel ? null : replaceName(labels);
  const getClasses = (classes) =>
    isMerge ? classes.filter((other) => other !== name) : replaceName(classes);
  return saveEdit(description, ids, getLabels, getClasses);
}

function createNameInput(attributes) {
  return h("input", {
    type: "text",
    autofocus: true,
    autocomplete: "off",
    maxlength: 200,
    "aria-label": "Class name",
    ...attributes,
  });
}

function createForm(onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h("form.stack", { onsubmit }, children);
}

export function openNewClassDialog() {
  const input = createNameInput({ required: true, pattern: ".*\\S.*" });
  const addClass = () => {
    dialog.close();
    saveEdit("Added a class", [], null, includeClasses([normalizeName(input.value)]));
  };
  const dialog = openDialog(
    "New class",
    createForm(addClass, input, h("button.button.primary", {}, "Add class")),
  );
}

export function openEditClassDialog(name) {
  const input = createNameInput({
    required: true,
    pattern: ".*\\S.*",
    value: name,
    list: "class-names",
  });
  const submitButton = h("button.button.primary", {}, "Rename");
  input.addEventListener("input", () => {
    const newName = normalizeName(input.value);
    submitButton.textContent =
      newName !== name && store.classes.includes(newName) ? "Merge" : "Rename";
  });
  const replaceAndClose = (newName) => {
    dialog.close();
    if (newName !== name) replaceClass(name, newName);
  };
  const dialog = openDialog(
    "Edit class",
    createForm(
      () => replaceAndClose(normalizeName(input.value)),
      input,
      h(
        "datalist",
        { id: "class-names" },
        store.classes.map((value) => value !== name && h("option", { value })),
      ),
      h(
        "p.muted",
        {},
        "Type another class's name to merge this one into it. Deleting a class keeps its photos.",
      ),
      h(
        "div.split",
        {},
        submitButton,
        h(
          "button.button.danger",
          { type: "button", onclick: () => replaceAndClose(null) },
          "Delete class",
        ),
      ),
    ),
  );
  input.select();
}

/** Ask for a class by name, creating it if it is new, and give it to `ids`. */
export function openClassPicker(ids, onPicked) {
  const input = createNameInput({ placeholder: "Find a class, or name a new one" });
  const options = h("div.option-list");
  const pickClass = (name) => {
    dialog.close();
    assignClass(ids, name);
    onPicked?.();
  };
  const renderOptions = () => {
    const text = normalizeName(input.value);
    const matches = store.classes.filter((name) => name.toLowerCase().includes(text.toLowerCase()));
    const sorted = matches.toSorted((first, second) => (second === text) - (first === text));
    const createOption = (name, ...children) =>
      h("button", { type: "button", onclick: () => pickClass(name) }, children);
    replaceChildren(
      options,
      sorted
        .slice(0, MAX_PICKER_OPTIONS)
        .map((name) => createOption(name, createClassDot(name), h("span.truncate", {}, name))),
      text !== "" &&
        !matches.includes(text) &&
        createOption(text, createIcon("add"), h("span.truncate", {}, `New class “${text}”`)),
    );
  };
  input.addEventListener("input", renderOptions);
  renderOptions();
  const form = createForm(() => options.firstChild?.click(), input, options);
  form.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const controls = [input, ...options.children];
    controls[controls.indexOf(document.activeElement) + step]?.focus();
  });
  const dialog = openDialog(`Label ${formatCount(ids.length, "photo")}`, form);
}
