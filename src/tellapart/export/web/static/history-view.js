// Display the history, add predictions to it, and export or clear it.

import { cloneTemplate, formatCount, formatPercent, getElement, showNotice } from "./dom.js";
import { addRecord, clearRecords, formatCsv, readRecords } from "./history-store.js";
import { formatLabels } from "./result-view.js";

const MAX_VISIBLE_ROWS = 30;
const THUMBNAIL_SIZE = 96;
const TIME_FORMAT = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });

let recordCount = 0;

function createRow({ time, file, labels, confidences, isUnknown, thumbnail }) {
  const row = cloneTemplate("history-row");
  row.querySelector("img").src = thumbnail;
  row.querySelector(".label").textContent = isUnknown ? "Unknown" : formatLabels(labels);
  row.querySelector(".source").textContent = `${TIME_FORMAT.format(time)} · ${file || "Camera"}`;
  const hasConfidence = !isUnknown && confidences.length === 1;
  row.querySelector(".percent").textContent = hasConfidence ? formatPercent(confidences[0]) : "";
  return row;
}

/** Insert rows for `records`, which are in chronological order, at the top of the list. */
function prependRows(records) {
  const list = getElement("history-list");
  list.prepend(...records.slice(-MAX_VISIBLE_ROWS).reverse().map(createRow));
  while (list.children.length > MAX_VISIBLE_ROWS) list.lastChild.remove();
  recordCount += records.length;
  getElement("history").hidden = recordCount === 0;
  getElement("history-count").textContent = formatCount(recordCount, "photo");
  getElement("history-overflow").hidden = recordCount <= MAX_VISIBLE_ROWS;
}

/** Return a center crop of `bitmap` as a JPEG data URL, which carries no EXIF data. */
function renderThumbnail(bitmap) {
  const thumbnail = document.createElement("canvas");
  thumbnail.width = THUMBNAIL_SIZE;
  thumbnail.height = THUMBNAIL_SIZE;
  const scale = THUMBNAIL_SIZE / Math.min(bitmap.width, bitmap.height);
  const context = thumbnail.getContext("2d");
  context.imageSmoothingQuality = "medium";
  context.translate(THUMBNAIL_SIZE / 2, THUMBNAIL_SIZE / 2);
  context.scale(scale, scale);
  context.drawImage(bitmap, -bitmap.width / 2, -bitmap.height / 2);
  return thumbnail.toDataURL("image/jpeg", 0.8);
}

function reportStorageError(error) {
  showNotice(`This browser cannot store the history: ${error.message}`);
}

/** Store the prediction for the photo in `bitmap`. `file` is its name, or "" for the camera. */
export function addToHistory({ predicted, isUnknown }, file, bitmap, multiLabel) {
  const record = {
    time: new Date(),
    file,
    labels: predicted.map((entry) => entry.label),
    confidences: predicted.map((entry) => entry.probability),
    isUnknown,
    multiLabel,
    thumbnail: renderThumbnail(bitmap),
  };
  return addRecord(record).then(() => prependRows([record]), reportStorageError);
}

async function downloadCsv(appName) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([formatCsv(await readRecords())], { type: "text/csv" }));
  link.download = `${appName}-history.csv`;
  link.click();
}

async function clearHistory() {
  await clearRecords();
  getElement("history-list").replaceChildren();
  recordCount = 0;
  prependRows([]);
}

export function initializeHistory(appName) {
  getElement("export-history").onclick = () => downloadCsv(appName).catch(reportStorageError);
  getElement("clear-history").onclick = () => getElement("clear-dialog").showModal();
  getElement("cancel-clear").onclick = () => getElement("clear-dialog").close();
  getElement("confirm-clear").onclick = () => {
    getElement("clear-dialog").close();
    clearHistory().catch(reportStorageError);
  };
  return readRecords().then(prependRows, reportStorageError);
}
