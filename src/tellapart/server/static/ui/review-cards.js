// Lists of photo cards whose labels can be fixed in place.

import { createElement as h, formatPercent, renderIfChanged } from "../shared/dom.js";
import { createIconButton, formatCount, formatLabels, openDialog } from "./components.js";
import { createLabelBadge, createThumbnail } from "./grid.js";
import { openClassPicker, removeImages, setLabels } from "./label-actions.js";
import { REMOVED, store } from "./store.js";

const PAGE_LENGTH = 12;

export function haveSameLabels(first, second) {
  return (
    Array.isArray(first) &&
    first.length === second.length &&
    first.every((name) => second.includes(name))
  );
}

/** Create the card of one photo. `predicted` and `confidence`, if given, are a model's answer. */
export function createPhotoCard({ id, predicted, confidence }) {
  const image = store.images.get(id);
  if (!image || image.labels === REMOVED) return h("div.photo-card.removed.muted", {}, "Removed");
  const canAccept =
    predicted &&
    !haveSameLabels(image.labels, predicted) &&
    predicted.every((name) => store.classes.includes(name)) &&
    (store.isMultiLabel || predicted.length === 1);
  const enlargePhoto = () =>
    openDialog(image.name, h("div.viewer-image", {}, createThumbnail(id, "preview")), "viewer");
  const acceptPrediction = (event) => {
    event.target.closest(".photo-card").querySelector(".photo").focus(); // The button is about to go.
    setLabels([id], predicted);
  };
  return h(
    "div.photo-card",
    { "data-id": id },
    h(
      "button.photo",
      {
        onclick: enlargePhoto,
        "aria-label": `Enlarge ${image.name}`,
        title: image.name,
        "data-key": `enlarge/${id}`,
      },
      createThumbnail(id),
      h("span.tile-badge", {}, createLabelBadge(id)),
    ),
    predicted &&
      h(
        "p.muted",
        {},
        "Model: ",
        h("strong", {}, formatLabels(predicted)),
        predicted.length > 0 && ` ${formatPercent(confidence)}`,
      ),
    h(
      "div.button-row",
      {},
      canAccept &&
        h(
          "button.button.small",
          { onclick: acceptPrediction, title: "Use the model's label" },
          "Accept",
        ),
      createIconButton("edit", "Change the label", () => openClassPicker([id]), {
        "data-key": `change/${id}`,
      }),
      createIconButton("remove", "Remove from the project", () => removeImages([id]), {
        "data-key": `remove/${id}`,
      }),
    ),
  );
}

/** Shows the first items of a list, and a button for more. `createItem` renders one. */
export class PagedList {
  #visibleCount = PAGE_LENGTH;
  #items = [];
  #createItem;

  constructor(selector, createItem) {
    this.element = h(selector);
    this.#createItem = createItem;
  }

  render(items = this.#items) {
    if (items !== this.#items) this.#visibleCount = PAGE_LENGTH;
    this.#items = items;
    const visibleItems = items.slice(0, this.#visibleCount);
    const hiddenCount = items.length - visibleItems.length;
    const showMore = () => {
      this.#visibleCount += 4 * PAGE_LENGTH;
      this.render();
    };
    renderIfChanged(this.element, [store.revision, visibleItems, hiddenCount], () => [
      visibleItems.map(this.#createItem),
      hiddenCount > 0 &&
        h(
          "button.button.show-more",
          { onclick: showMore, "data-key": "more" },
          `Show more (${formatCount(hiddenCount, "other")})`,
        ),
    ]);
  }
}
