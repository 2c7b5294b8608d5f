// A virtualised photo grid in sections: only the rows near the viewport exist in the DOM.

import { createElement as h, renderIfChanged } from "../shared/dom.js";
import { getImageUrl } from "./api.js";
import { createIcon, formatLabels, getClassHue } from "./components.js";
import { getSuggestion, store } from "./store.js";

const GAP_PIXELS = 8;
const HEADER_PIXELS = 52;
const OVERSCAN_PIXELS = 300;
const NARROW_WIDTH_PIXELS = 560;
const MIN_TILE_PIXELS = { narrow: 104, wide: 148 };

/** Create the badge with a photo's labels, or with the model's unconfirmed suggestion. */
export function createLabelBadge(id) {
  const labels = store.images.get(id)?.labels;
  const suggestion = getSuggestion(id);
  if (suggestion) {
    return h(
      "span.badge.suggested",
      { title: "The model's suggestion, not yet confirmed" },
      createIcon("suggestion"),
      h("span.truncate", {}, `${formatLabels(suggestion.labels)}?`),
    );
  }
  return (
    Array.isArray(labels) &&
    h(
      labels.length ? "span.badge" : "span.badge.neutral",
      { "--hue": getClassHue(labels[0]) },
      createIcon("check"),
      h("span.truncate", {}, formatLabels(labels)),
    )
  );
}

export function createThumbnail(id, variant) {
  const onerror = (event) => event.target.replaceWith(h("span.unreadable", {}, "Cannot be read"));
  return h("img", {
    src: getImageUrl(id, variant),
    alt: "",
    decoding: "async",
    draggable: "false",
    onerror,
  });
}

export class PhotoGrid {
  ids = [];
  selectedIds = new Set();
  cursorIndex = 0;
  #anchorIndex = 0;
  #sections = []; // { ids, title, startIndex, top, gridTop }
  #columnCount = 1;
  #rowPixels = 1;
  #tiles = new Map(); // id -> element
  #headers = new Map(); // section -> element
  #headerLayer = h("div");
  #callbacks;

  /** `callbacks` has `onSelectionChange()`, `onOpen()` and `createHeader(section)`. */
  constructor(callbacks) {
    this.#callbacks = callbacks;
    this.listbox = h("div.grid-tiles", {
      role: "listbox",
      tabindex: 0,
      "aria-label": "Photos",
      "aria-multiselectable": "true",
    });
    this.element = h(
      "div.grid",
      { onscroll: () => this.render() },
      h("div.grid-content", {}, this.listbox, this.#headerLayer),
    );
    new ResizeObserver(() => this.#computeLayout()).observe(this.element);
  }

  /** Show `sections`, each with `ids` and perhaps a `title`, keeping the cursor's photo if it remains. */
  setSections(sections, shouldReset) {
    const cursorId = this.ids[this.cursorIndex];
    this.#sections = sections.filter((section) => section.ids.length);
    this.ids = this.#sections.flatMap((section) => section.ids);
    const keptIds = shouldReset ? [] : this.ids.filter((id) => this.selectedIds.has(id));
    this.selectedIds = new Set(keptIds);
    const keptIndex = this.ids.indexOf(cursorId);
    const nearestIndex = Math.max(0, Math.min(this.cursorIndex, this.ids.length - 1));
    this.cursorIndex = shouldReset ? 0 : keptIndex >= 0 ? keptIndex : nearestIndex;
    this.#anchorIndex = this.cursorIndex;
    if (shouldReset) this.element.scrollTop = 0;
    this.#computeLayout();
  }

  /** Return the photos that an action applies to: the selection, or else the one at the cursor. */
  getTargetIds() {
    return this.selectedIds.size
      ? [...this.selectedIds]
      : this.ids.slice(this.cursorIndex, this.cursorIndex + 1);
  }

  selectIds(ids) {
    this.selectedIds = new Set(ids);
    this.render();
    this.#callbacks.onSelectionChange();
  }

  /** Move the cursor to `index`, and with `extendsSelection` select everything from the anchor to it. */
  moveCursor(index, extendsSelection = false) {
    if (!this.ids.length) return;
    this.cursorIndex = Math.max(0, Math.min(index, this.ids.length - 1));
    if (!extendsSelection) this.#anchorIndex = this.cursorIndex;
    const section = this.#findSection(this.cursorIndex);
    const row = Math.floor((this.cursorIndex - section.startIndex) / this.#columnCount);
    const rowTop = section.gridTop + row * this.#rowPixels;
    const minScrollTop = rowTop + this.#rowPixels + GAP_PIXELS - this.element.clientHeight;
    this.element.scrollTop = Math.min(
      Math.max(this.element.scrollTop, minScrollTop),
      row ? rowTop : section.top,
    );
    if (!extendsSelection) return this.render();
    const [first, last] = [this.#anchorIndex, this.cursorIndex].sort((a, b) => a - b);
    this.selectIds(this.ids.slice(first, last + 1));
  }

  /** Handle a navigation or selection key, and return whether it was one. */
  handleKey({ key, shiftKey, ctrlKey, metaKey }) {
    if (!this.ids.length) return false;
    const section = this.#findSection(this.cursorIndex);
    if (ctrlKey || metaKey) {
      if (key === "a") this.selectIds(this.ids);
      return key === "a";
    }
    const pageRowCount = Math.max(1, Math.floor(this.element.clientHeight / this.#rowPixels));
    const newIndex = {
      ArrowLeft: this.cursorIndex - 1,
      ArrowRight: this.cursorIndex + 1,
      ArrowUp: this.#getIndexInOtherRow(-1),
      ArrowDown: this.#getIndexInOtherRow(1),
      PageUp: this.cursorIndex - pageRowCount * this.#columnCount,
      PageDown: this.cursorIndex + pageRowCount * this.#columnCount,
      Home: 0,
      End: this.ids.length - 1,
      "[": this.#findSection(Math.max(0, this.cursorIndex - 1)).startIndex,
      "]": section.startIndex + section.ids.length,
    }[key];
    if (newIndex !== undefined) this.moveCursor(newIndex, shiftKey);
    else if (key === " ") this.#toggleSelection(this.cursorIndex);
    else if (key === "g") this.selectIds(section.ids);
    else if (key === "Escape") this.selectIds([]);
    else return false;
    return true;
  }

  render() {
    const viewTop = this.element.scrollTop - OVERSCAN_PIXELS;
    const viewBottom = this.element.scrollTop + this.element.clientHeight + OVERSCAN_PIXELS;
    const tiles = new Map();
    const headers = new Map();
    for (const section of this.#sections) {
      if (section.title && section.top >= viewTop && section.top <= viewBottom)
        headers.set(section, this.#renderHeader(section));
      const firstRow = Math.max(0, Math.floor((viewTop - section.gridTop) / this.#rowPixels));
      const endRow = Math.ceil((viewBottom - section.gridTop) / this.#rowPixels);
      const endOffset = Math.min(section.ids.length, endRow * this.#columnCount);
      for (let offset = firstRow * this.#columnCount; offset < endOffset; offset++) {
        tiles.set(section.ids[offset], this.#renderTile(section, offset));
      }
    }
    for (const [id, tile] of this.#tiles) if (!tiles.has(id)) this.#discardTile(tile);
    for (const [section, header] of this.#headers) if (!headers.has(section)) header.remove();
    this.#tiles = tiles;
    this.#headers = headers;
    this.listbox.setAttribute(
      "aria-activedescendant",
      tiles.get(this.ids[this.cursorIndex])?.id ?? "",
    );
  }

  #discardTile(tile) {
    tile.querySelector("img")?.removeAttribute("src"); // cancels a request that is still queued
    tile.remove();
  }

  #computeLayout() {
    const width = this.listbox.clientWidth;
    if (!width) return;
    const minTilePixels = MIN_TILE_PIXELS[width < NARROW_WIDTH_PIXELS ? "narrow" : "wide"];
    this.#columnCount = Math.max(
      1,
      Math.floor((width + GAP_PIXELS) / (minTilePixels + GAP_PIXELS)),
    );
    this.#rowPixels = (width + GAP_PIXELS) / this.#columnCount;
    let top = 0;
    let startIndex = 0;
    for (const section of this.#sections) {
      Object.assign(section, {
        startIndex,
        top,
        gridTop: top + (section.title ? HEADER_PIXELS : GAP_PIXELS),
      });
      top = section.gridTop + Math.ceil(section.ids.length / this.#columnCount) * this.#rowPixels;
      startIndex += section.ids.length;
    }
    this.listbox.style.height = `${top}px`;
    this.listbox.style.setProperty("--tile-size", `${this.#rowPixels - GAP_PIXELS}px`);
    this.render();
  }

  #findSection(index) {
    return this.#sections.findLast((section) => section.startIndex <= index);
  }

  /** Return the index one row down (`step` 1) or up (-1), entering the adjacent section at its edge. */
  #getIndexInOtherRow(step) {
    const { startIndex, ids } = this.#findSection(this.cursorIndex);
    const offset = this.cursorIndex - startIndex;
    const row = Math.floor(offset / this.#columnCount) + step;
    if (row < 0) return startIndex ? startIndex - 1 : this.cursorIndex;
    if (row * this.#columnCount >= ids.length) return startIndex + ids.length;
    return startIndex + Math.min(offset + step * this.#columnCount, ids.length - 1);
  }

  #toggleSelection(index) {
    const id = this.ids[index];
    if (!this.selectedIds.delete(id)) this.selectedIds.add(id);
    this.selectIds(this.selectedIds);
  }

  #renderHeader(section) {
    const header =
      this.#headers.get(section) ??
      this.#headerLayer.appendChild(
        h("div.grid-header", {}, this.#callbacks.createHeader(section)),
      );
    header.style.top = `${section.top}px`;
    return header;
  }

  #createTile(id) {
    const onclick = (event) => {
      this.moveCursor(this.ids.indexOf(id), event.shiftKey);
      if (event.target.closest(".tile-enlarge")) this.#callbacks.onOpen();
      else if (!event.shiftKey) this.#toggleSelection(this.cursorIndex);
    };
    return h(
      "div.tile",
      { id: `photo-${id}`, role: "option", onclick, ondblclick: () => this.#callbacks.onOpen() },
      createThumbnail(id),
      h("span.tile-check", {}, createIcon("check")),
      h("span.tile-enlarge", { title: "Enlarge" }, createIcon("enlarge")),
      h("div.tile-badge"),
    );
  }

  #renderTile(section, offset) {
    const id = section.ids[offset];
    const tile = this.#tiles.get(id) ?? this.listbox.appendChild(this.#createTile(id));
    const left = (offset % this.#columnCount) * this.#rowPixels;
    const top = section.gridTop + Math.floor(offset / this.#columnCount) * this.#rowPixels;
    tile.style.translate = `${left}px ${top}px`;
    tile.classList.toggle("cursor", section.startIndex + offset === this.cursorIndex);
    tile.setAttribute("aria-selected", this.selectedIds.has(id));
    tile.setAttribute("aria-posinset", section.startIndex + offset + 1);
    tile.setAttribute("aria-setsize", this.ids.length);
    const { name, labels } = store.images.get(id);
    const suggested = getSuggestion(id)?.labels;
    renderIfChanged(tile.lastChild, [labels, suggested, getClassHue(labels?.[0])], () => {
      const state = suggested
        ? `suggested ${formatLabels(suggested)}`
        : Array.isArray(labels)
          ? formatLabels(labels)
          : "unlabelled";
      tile.setAttribute("aria-label", `${name}, ${state}`);
      return createLabelBadge(id);
    });
    return tile;
  }
}
