// Which photos the Label screen shows. A view is { kind } or { kind: "class", name }.

import { getSuggestion, listImages, store } from "./store.js";

export const VIEWS = {
  queue: {
    icon: "suggestion",
    title: "Label next",
    hint: "These photos will teach the model most. A new set appears when they are labelled, or when you open this view again.",
  },
  groups: {
    icon: "groups",
    title: "Similar groups",
    hint: "Unlabelled photos that look alike. Select a group, deselect any that differ, and label the rest.",
  },
  all: { icon: "photos", title: "All photos", hint: "Select photos, then choose their class." },
  unlabeled: {
    icon: "tag",
    title: "Unlabelled",
    hint: "A dashed label is the model's suggestion. It is not used until you confirm it.",
  },
};

export function isUnlabeled(id) {
  return store.images.get(id)?.labels === null;
}

function buildClassSections(name) {
  const images = listImages();
  const labeledIds = images.filter(({ labels }) => labels?.includes(name)).map(({ id }) => id);
  const suggestedIds = images
    .map(({ id }) => id)
    .filter((id) => getSuggestion(id)?.labels.includes(name));
  suggestedIds.sort(
    (first, second) => store.suggestions.get(second).margin - store.suggestions.get(first).margin,
  );
  return [
    { title: "Labelled", ids: labeledIds },
    { title: "Suggested", ids: suggestedIds },
  ];
}

/** Return the view's sections for the grid. */
export function buildSections({ kind, name }) {
  if (kind === "class") return buildClassSections(name);
  if (kind === "queue") return [{ ids: store.queue.filter(isUnlabeled) }];
  if (kind === "groups") {
    const groups = store.groups.map((ids) => ids.filter(isUnlabeled)).filter((ids) => ids.length);
    return groups.map((ids, index) => ({ title: `Group ${index + 1}`, ids }));
  }
  const ids = listImages().map(({ id }) => id);
  return [{ ids: kind === "unlabeled" ? ids.filter(isUnlabeled) : ids }];
}
