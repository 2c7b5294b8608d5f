// The entry point: navigation between the screens, and the shortcuts that work on all of them.

import { createElement as h, listenForFiles } from "../shared/dom.js";
import { createIconButton, isJobActive, openDialog } from "./components.js";
import { redoLastEdit, undoLastEdit } from "./label-actions.js";
import { LabelScreen } from "./label-screen.js";
import { ReviewScreen } from "./review-screen.js";
import { ShipScreen } from "./ship-screen.js";
import { startPolling, store, subscribe } from "./store.js";
import { TrainScreen } from "./train-screen.js";

const SHORTCUTS = [
  ["Arrows", "Move among the photos; with Shift, select"],
  ["Space", "Select or deselect a photo"],
  ["G", "Select the group"],
  ["[ ]", "Previous or next group"],
  ["Ctrl A", "Select all"],
  ["Esc", "Deselect"],
  ["1 to 9", "Give that class"],
  ["0", "Give no class, with several labels per photo"],
  ["L", "Find or create a class"],
  ["Enter", "Confirm the suggestion"],
  ["E", "Enlarge"],
  ["Backspace", "Clear the label"],
  ["Delete", "Remove from the project"],
  ["Ctrl Z", "Undo; with Shift, redo"],
];

const screens = {
  "#label": new LabelScreen(),
  "#train": new TrainScreen(),
  "#review": new ReviewScreen(),
  "#ship": new ShipScreen(),
};

function getScreenHash() {
  return location.hash in screens ? location.hash : "#label";
}

function renderPage() {
  document.getElementById("connection-error").hidden = store.isConnected;
  if (store.revision < 0) return;
  document.getElementById("project-name").textContent = store.status.name;
  document.title = `${store.status.name}: Tellapart`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === getScreenHash() ? "page" : null;
    link.classList.toggle("busy", link.hash === "#train" && isJobActive(store.status.jobs.train));
  }
  for (const [hash, screen] of Object.entries(screens))
    screen.element.hidden = hash !== getScreenHash();
  screens[getScreenHash()].render();
}

function openShortcutsDialog() {
  const rows = SHORTCUTS.map(([keys, action]) => [
    h("dt", {}, h("kbd", {}, keys)),
    h("dd", {}, action),
  ]);
  openDialog("Keyboard shortcuts", h("dl.shortcuts", {}, rows));
}

addEventListener("keydown", (event) => {
  if (event.target.matches("input[type=text], input[type=number]")) return;
  const key = event.key.toLowerCase();
  const hasModifier = event.ctrlKey || event.metaKey;
  if (hasModifier && key === "z" && !event.shiftKey) undoLastEdit();
  else if (hasModifier && (key === "z" || key === "y")) redoLastEdit();
  else if (key === "?" && !document.querySelector("dialog")) openShortcutsDialog();
  else return;
  event.preventDefault();
});

listenForFiles((dataTransfer) => {
  if (store.revision < 0) return;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (!screens[getScreenHash()].handleDrop) location.hash = "#label";
  screens[getScreenHash()].handleDrop(dataTransfer);
});

for (const screen of Object.values(screens)) {
  screen.element.hidden = true;
  document.querySelector("main").append(screen.element);
}
document
  .getElementById("app-actions")
  .append(createIconButton("keyboard", "Keyboard shortcuts", openShortcutsDialog));
addEventListener("hashchange", renderPage);
subscribe(renderPage);
startPolling();
