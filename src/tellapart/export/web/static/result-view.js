// Display the photo, the prediction and the top classes.

import { cloneTemplate, formatPercent, getElement } from "./dom.js";
import { drawOverlay } from "./overlay.js";

const MIN_RANKING_ROWS = 3;
const OVERLAY_SIZE = 480;

const overlay = getElement("overlay");
const heatmapToggle = getElement("heatmap-toggle");

heatmapToggle.onclick = () => {
  overlay.hidden = !overlay.hidden;
  heatmapToggle.setAttribute("aria-pressed", !overlay.hidden);
};

/** Set the status. `state` is loading, ready, busy, answer, unknown or error. */
export function showStatus(state, headline, detail) {
  getElement("status").dataset.state = state;
  getElement("status-headline").textContent = headline;
  getElement("status-detail").textContent = detail;
  if (state === "answer" || state === "unknown") return;
  getElement("ranking").replaceChildren();
  overlay.getContext("2d").clearRect(0, 0, overlay.width, overlay.height);
  getElement("stage-controls").hidden = true;
}

/** Choose what the stage displays: empty, photo or camera. */
export function setStageMode(mode) {
  document.body.dataset.mode = mode;
  // A screen reader would otherwise announce every frame.
  getElement("status").setAttribute("aria-live", mode === "camera" ? "off" : "polite");
}

export function showPhoto(bitmap) {
  const canvas = getElement("photo");
  canvas.width = bitmap.width;
  canvas.height = bitmap.height;
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  setStageMode("photo");
}

/** Join the predicted labels, or say that a multi-label model predicted none. */
export const formatLabels = (labels) => labels.join(", ") || "No label";

function showAnswer({ predicted, isUnknown }) {
  const labels = formatLabels(predicted.map((entry) => entry.label));
  const percents = predicted.map((entry) => formatPercent(entry.probability)).join(", ");
  if (isUnknown) {
    const closest = predicted.length ? ` Closest: ${labels}.` : "";
    showStatus("unknown", "Unknown", `Unlike the training photos.${closest}`);
  } else {
    const detail = percents ? `Confidence ${percents}` : "No class reaches its threshold.";
    showStatus("answer", labels, detail);
  }
}

function createRankingRow(entry, prediction) {
  const row = cloneTemplate("ranking-row");
  row.querySelector(".label").textContent = entry.label;
  row.querySelector(".percent").textContent = formatPercent(entry.probability);
  row.querySelector(".bar").style.setProperty("--fraction", entry.probability);
  row.classList.toggle("predicted", prediction.predicted.includes(entry) && !prediction.isUnknown);
  return row;
}

/** Show `prediction` over a photo or a video of `width` x `height` pixels. */
export function showPrediction(prediction, { width, height }) {
  showAnswer(prediction);
  const rowCount = Math.max(MIN_RANKING_ROWS, prediction.predicted.length + 1);
  const entries = prediction.ranking.slice(0, rowCount);
  const rows = entries.map((entry) => createRankingRow(entry, prediction));
  getElement("ranking").replaceChildren(...rows);

  const scale = OVERLAY_SIZE / Math.max(width, height);
  overlay.width = Math.ceil(width * scale);
  overlay.height = Math.ceil(height * scale);
  const hasClassHeatmaps = prediction.heatmap?.shape.length === 3;
  const selectClass = ({ index, label }) => {
    drawOverlay(overlay, prediction, index);
    heatmapToggle.textContent = hasClassHeatmaps ? `Heat map: ${label}` : "Heat map";
  };
  selectClass(entries[0]);
  rows.forEach((row, rank) => {
    const button = row.querySelector("button");
    button.disabled = !hasClassHeatmaps;
    button.onclick = () => selectClass(entries[rank]);
  });
  heatmapToggle.hidden = !prediction.heatmap;
  getElement("latency").textContent = `${Math.round(prediction.milliseconds)} ms`;
  getElement("stage-controls").hidden = false;
}
