// The page's copy of the project, and every edit to it, with undo and redo.
//
// An edit states each photo's value before and after. The server applies it only if `before` still
// holds (compare-and-set), so neither an edit nor its undo can overwrite another tab's labels.

import { sendRequest } from "./api.js";

const POLL_INTERVAL_MILLISECONDS = 700;
export const REMOVED = "removed";

export const store = {
  status: null, // the response of /api/status
  isConnected: true,
  revision: -1,
  images: new Map(), // id -> { id, name, labels }; `labels` is null, an array or REMOVED
  membershipVersion: 0, // changes when photos are added or removed
  classes: [],
  isMultiLabel: false,
  suggestions: new Map(), // id -> { labels, margin }; a larger margin is a surer suggestion
  groups: [], // arrays of ids of similar unlabelled photos
  queue: [], // ids of the photos to label next
  suggestionVersion: "",
  undoStack: [],
  redoStack: [],
};

const listeners = [];
let lastOperation = Promise.resolve();
let isLoadingSuggestions = false;

export function subscribe(listener) {
  listeners.push(listener);
}

function notifyListeners() {
  for (const listener of listeners) listener();
}

/** Run `operation` after all earlier ones, so that it reads the state that they left. */
function enqueueOperation(operation) {
  const result = lastOperation.then(operation);
  lastOperation = result.catch(() => {});
  return result;
}

export function listImages() {
  return [...store.images.values()].filter((image) => image.labels !== REMOVED);
}

export function countLabels() {
  const counts = {
    total: 0,
    unlabeled: 0,
    byClass: new Map(store.classes.map((name) => [name, 0])),
  };
  for (const { labels } of listImages()) {
    counts.total++;
    if (labels === null) counts.unlabeled++;
    else for (const name of labels) counts.byClass.set(name, counts.byClass.get(name) + 1);
  }
  return counts;
}

/** Return the model's suggestion for a photo that the user has not labelled, or undefined. */
export function getSuggestion(id) {
  const suggestion = store.images.get(id)?.labels === null ? store.suggestions.get(id) : undefined;
  return suggestion?.labels.every((name) => store.classes.includes(name)) ? suggestion : undefined;
}

async function loadImages() {
  const { revision, ids, names, labels, classes, multi_label } = await sendRequest("GET", "images");
  const oldImages = listImages();
  store.images = new Map(
    ids.map((id, index) => [id, { id, name: names[index], labels: labels[index] }]),
  );
  if (oldImages.length !== ids.length || oldImages.some(({ id }) => !store.images.has(id)))
    store.membershipVersion++;
  Object.assign(store, { revision, classes, isMultiLabel: multi_label });
}

function getExpectedSuggestionVersion() {
  return `${store.revision}/${store.status.feature_revision}`;
}

export function areSuggestionsCurrent() {
  return store.suggestionVersion === getExpectedSuggestionVersion();
}

async function loadSuggestions() {
  if (isLoadingSuggestions) return;
  isLoadingSuggestions = true;
  try {
    while (!areSuggestionsCurrent()) {
      const suggestionVersion = getExpectedSuggestionVersion();
      const { ids, labels, margins, groups, queue } = await sendRequest("GET", "suggestions");
      const entries = ids.map((id, index) => [
        id,
        { labels: labels[index], margin: margins[index] },
      ]);
      Object.assign(store, { suggestions: new Map(entries), groups, queue, suggestionVersion });
      notifyListeners();
    }
  } catch {
    // The next poll retries, and reports a lost connection.
  } finally {
    isLoadingSuggestions = false;
  }
}

async function synchronize() {
  try {
    store.status = await sendRequest("GET", "status");
    if (store.status.revision !== store.revision) await loadImages();
    store.isConnected = true;
    loadSuggestions();
  } catch {
    store.isConnected = false;
  }
  notifyListeners();
}

export function refreshStore() {
  return enqueueOperation(synchronize);
}

export async function startPolling() {
  await refreshStore();
  setTimeout(startPolling, POLL_INTERVAL_MILLISECONDS);
}

async function sendEdit(edit) {
  try {
    const { revision } = await sendRequest("POST", "edits", {
      images: edit.images,
      classes: edit.classes,
    });
    if (revision === store.revision + 1 && edit.images.every(({ id }) => store.images.has(id))) {
      for (const { id, after } of edit.images) store.images.get(id).labels = after;
      if (edit.images.some(({ before, after }) => before === REMOVED || after === REMOVED))
        store.membershipVersion++;
      Object.assign(store, { revision, classes: edit.classes?.after ?? store.classes });
    }
  } finally {
    await synchronize();
  }
}

function invertEdit({ description, images, classes }) {
  return {
    description,
    images: images.map(({ id, before, after }) => ({ id, before: after, after: before })),
    classes: classes && { before: classes.after, after: classes.before },
  };
}

/**
 * Save one undoable edit, and return how many photos it changed.
 *
 * `getLabels(image)` returns the new value for each of `ids`. `getClasses(classes)`, if given,
 * returns the new class list. Both are called when the earlier edits have been saved.
 */
export function applyEdit(description, ids, getLabels, getClasses) {
  return enqueueOperation(async () => {
    const images = ids
      .map((id) => store.images.get(id))
      .filter((image) => image && image.labels !== REMOVED)
      .map((image) => ({ id: image.id, before: image.labels, after: getLabels(image) }))
      .filter(({ before, after }) => JSON.stringify(before) !== JSON.stringify(after));
    const newClasses = getClasses?.(store.classes) ?? store.classes;
    const changesClasses = JSON.stringify(newClasses) !== JSON.stringify(store.classes);
    if (!images.length && !changesClasses) return 0;
    const edit = {
      description,
      images,
      classes: changesClasses ? { before: store.classes, after: newClasses } : null,
    };
    await sendEdit(edit);
    store.undoStack.push(edit);
    store.redoStack.length = 0;
    notifyListeners();
    return images.length;
  });
}

/** Undo the last edit of `source`, and return its description. A conflicting one is dropped. */
function revertEdit(source, destination) {
  return enqueueOperation(async () => {
    if (!source.length) return null;
    const inverse = invertEdit(source.pop());
    await sendEdit(inverse);
    destination.push(inverse);
    notifyListeners();
    return inverse.description;
  });
}

export const undoEdit = () => revertEdit(store.undoStack, store.redoStack);
export const redoEdit = () => revertEdit(store.redoStack, store.undoStack);
