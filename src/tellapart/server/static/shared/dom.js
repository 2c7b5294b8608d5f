// DOM construction. Strings always become text nodes, so labels and file names are never markup.

/** Create an element from "tag.class.class", attributes and children. `onclick` adds a listener. */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  if (classNames.length) element.classList.add(...classNames);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattenChildren(children));
  return element;
}

function flattenChildren(children) {
  return children
    .flat(Infinity)
    .filter((child) => child instanceof Node || typeof child === "string");
}

/** Replace the children of `container`, and move the focus to the new element with the same `data-key`. */
export function replaceChildren(container, ...children) {
  const focusedKey =
    container.contains(document.activeElement) && document.activeElement.dataset.key;
  container.replaceChildren(...flattenChildren(children));
  if (focusedKey) container.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus();
}

const renderedInputs = new WeakMap();

/** Render into `container` only if `inputs` has changed, so that polling never swallows a click. */
export function renderIfChanged(container, inputs, renderChildren) {
  const serialized = JSON.stringify(inputs);
  if (renderedInputs.get(container) === serialized) return;
  renderedInputs.set(container, serialized);
  replaceChildren(container, renderChildren());
}

/** Format a fraction with one decimal, keeping 0.0% and 100.0% for exactly 0 and 1. */
export function formatPercent(fraction) {
  const isExact = fraction === 0 || fraction === 1;
  return `${(100 * (isExact ? fraction : Math.min(Math.max(fraction, 0.001), 0.999))).toFixed(1)}%`;
}

/** Create a button that opens the browser's file chooser and passes the files to `onFiles`. */
export function createFileButton(text, attributes, onFiles, selector = "label.button") {
  const input = createElement("input.visually-hidden", { type: "file", ...attributes });
  input.addEventListener("change", () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) onFiles(files);
  });
  return createElement(selector, {}, text, input);
}

/** Call `onDrop(dataTransfer)` for anything that is dropped or pasted on the page. */
export function listenForFiles(onDrop) {
  // A drag that starts on this page could drop its own image or text back on it.
  addEventListener("dragstart", (event) => event.preventDefault());
  addEventListener("paste", (event) => {
    if (!event.target.matches?.("input:not([type=file])")) onDrop(event.clipboardData);
  });
  for (const eventType of ["dragover", "dragleave", "drop"]) {
    addEventListener(eventType, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", eventType === "dragover");
      if (eventType === "drop") onDrop(event.dataTransfer);
    });
  }
}
