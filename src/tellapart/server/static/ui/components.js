// Small components that several screens use.

import { createElement as h, formatPercent, renderIfChanged } from "../shared/dom.js";
import { sendRequest } from "./api.js";
import { refreshStore, store } from "./store.js";

const TOAST_MILLISECONDS = 5000;
const ICON_PATHS = {
  add: "M12 5v14M5 12h14",
  camera: "M4 8h3l2-3h6l2 3h3v11H4zM15 13a3 3 0 1 1-6 0 3 3 0 0 1 6 0",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  directory: "M3 6h6l2 2.5h10V19H3z",
  download: "M12 4v11M7 10.5l5 5 5-5M5 20h14",
  edit: "M4 20l1-4L16.5 4.5l3 3L8 19z",
  enlarge: "M14 4h6v6M10 20H4v-6M20 4l-6.5 6.5M4 20l6.5-6.5",
  groups:
    "M4 4h7v7H4zM13 13h7v7h-7zM20 7.5a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0M11 16.5a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0",
  keyboard: "M3 6h18v12H3zM7 10h.01M12 10h.01M17 10h.01M8 14.5h8",
  next: "M9 5l7 7-7 7",
  photos: "M4 5h16v14H4zM4 16l5-5 5 5 2-2 4 4M15.5 9h.01",
  previous: "M15 5l-7 7 7 7",
  redo: "M15 5l5 5-5 5M20 10H9a5 5 0 0 0 0 10h3",
  remove: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  suggestion: "M12 3l2.2 6.8L21 12l-6.8 2.2L12 21l-2.2-6.8L3 12l6.8-2.2z",
  tag: "M4 4h8l8.5 8.5-8 8L4 12zM8.5 8.5h.01",
  undo: "M9 5l-5 5 5 5M4 10h11a5 5 0 0 1 0 10h-3",
};
let toastTimer;

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function createIcon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return createSvgElement("svg", attributes, createSvgElement("path", { d: ICON_PATHS[name] }));
}

export function createIconButton(icon, title, onclick, attributes = {}) {
  const defaults = { type: "button", title, "aria-label": title, "data-key": title, onclick };
  return h("button.button.icon-button", { ...defaults, ...attributes }, createIcon(icon));
}

/** Return the class's hue in degrees. Steps of the golden angle keep neighbouring classes apart. */
export function getClassHue(name) {
  return (250 + 137.5 * store.classes.indexOf(name)) % 360;
}

export function createClassDot(name) {
  return h("span.class-dot", { "--hue": getClassHue(name) });
}

export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

export function formatLabels(labels) {
  return labels.join(", ") || "No class";
}

export function formatInterval({ low, high }) {
  return `${formatPercent(low)} to ${formatPercent(high)}`;
}

/** Format a duration coarsely, so that an estimate does not flicker. */
export function formatDuration(seconds) {
  if (seconds < 55) return `${Math.max(5, 5 * Math.ceil(seconds / 5))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export function showToast(message, isError = false) {
  const toast = document.getElementById("toast");
  // A modal dialog covers everything that is outside it.
  ([...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body).append(toast);
  toast.textContent = message;
  toast.classList.toggle("error", isError);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MILLISECONDS * (isError ? 2 : 1));
}

/** Await `promise`, and show its error, if any, as a toast. */
export async function reportErrors(promise) {
  try {
    return await promise;
  } catch (error) {
    showToast(error.message, true);
  }
}

/** Send a POST request that changes the server's status, and refresh the page's copy. */
export async function postAction(path, body = {}) {
  await reportErrors(sendRequest("POST", path, body));
  await refreshStore();
}

/** Open a modal dialog, which is removed when it closes. */
export function openDialog(title, content, className) {
  const heading = h("h2", {}, title);
  const dialog = h(
    "dialog",
    { "aria-label": title, class: className },
    h(
      "header",
      {},
      heading,
      createIconButton("close", "Close", () => dialog.close()),
    ),
    h("div.stack", {}, content),
  );
  dialog.addEventListener("close", () => {
    document.body.append(document.getElementById("toast"));
    dialog.remove();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function createCommand(command) {
  const copyCommand = () =>
    reportErrors(navigator.clipboard.writeText(command).then(() => showToast("Copied.")));
  return h(
    "div.command",
    { role: "group", "aria-label": "Equivalent command" },
    h("code", {}, command),
    h("button.button.small", { onclick: copyCommand, "data-key": command }, "Copy"),
  );
}

export function createEmptyState(icon, title, text, ...actions) {
  return h(
    "div.empty-state",
    {},
    createIcon(icon),
    h("h1", {}, title),
    h("p.muted", {}, text),
    actions,
  );
}

export function isJobActive(job) {
  return job?.state === "running" || job?.state === "cancelling";
}

/** A job's progress bar and cancel button, or the cause of its failure. */
export class JobProgress {
  #progress = h("div.job-progress");
  #controls = h("div");
  #kind;
  #startText;

  /** `startText` is shown until the job reports its first phase. */
  constructor(kind, startText) {
    this.#startText = startText;
    this.#kind = kind;
    this.element = h("div.job", { hidden: true }, this.#progress, this.#controls);
  }

  render(job) {
    const isActive = isJobActive(job);
    this.element.hidden = !isActive && job?.state !== "failed";
    if (this.element.hidden) return;
    renderIfChanged(this.#progress, isActive && job.phase ? job : [job.state, job.error], () => {
      if (!isActive) return h("p.notice.error", { role: "alert" }, job.error);
      const phase = job.phase ?? this.#startText;
      const remaining =
        job.remaining_seconds === null
          ? ""
          : `About ${formatDuration(job.remaining_seconds)} left in this step`;
      return [
        h(
          "div.split",
          {},
          h("span", {}, job.state === "cancelling" ? "Stopping…" : phase),
          h("span.muted", {}, remaining),
        ),
        h("progress", { value: job.fraction, max: 1, "aria-label": phase }),
      ];
    });
    renderIfChanged(
      this.#controls,
      job.state,
      () =>
        isActive &&
        h(
          "button.button.small",
          { onclick: () => postAction(`jobs/${this.#kind}/cancel`), "data-key": "cancel" },
          "Cancel",
        ),
    );
  }
}

/** The choice among finished rounds. It follows the newest until the user picks another. */
export class RoundSelector {
  element = h("div");
  #chosenNumber = null;
  #roundCount = 0;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** Render the choices, and return the selected round, or undefined if none has finished. */
  render() {
    const rounds = store.status.rounds.filter((round) => round.state === "finished");
    if (rounds.length !== this.#roundCount) this.#chosenNumber = null;
    this.#roundCount = rounds.length;
    const selected = rounds.find((round) => round.number === this.#chosenNumber) ?? rounds.at(-1);
    const onchange = (event) => {
      this.#chosenNumber = Number(event.target.value);
      this.#onChange();
    };
    renderIfChanged(this.element, rounds.length, () =>
      h(
        "select",
        { "aria-label": "Round", onchange },
        rounds.map(({ number }) =>
          h("option", { value: number, selected: number === selected.number }, `Round ${number}`),
        ),
      ),
    );
    return selected;
  }
}
