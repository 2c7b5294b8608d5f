// Keep the history in IndexedDB, and format it as CSV.

const STORE_NAME = "predictions";
// Several apps can share an origin, so the name includes this app's directory.
const DATABASE_NAME = `tellapart ${new URL(".", import.meta.url).pathname}`;
// As in `tellapart.utils.csv_io`: text that a spreadsheet would run, or convert to a number or date.
const FORMULA_PATTERN = /^\s*[=+\-@]/;
const CONVERTED_PATTERN = /^(0\d+|\d{12,}|\d+([-/:.eE]\d+)+)$/;

let databasePromise;

function openDatabase() {
  databasePromise ??= new Promise((resolve, reject) => {
    const request = indexedDB.open(DATABASE_NAME);
    request.onupgradeneeded = () => {
      request.result.createObjectStore(STORE_NAME, { autoIncrement: true });
    };
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
  return databasePromise;
}

/** Run one request in a transaction, and return its result once that has committed. */
async function runTransaction(mode, createRequest) {
  const transaction = (await openDatabase()).transaction(STORE_NAME, mode);
  const request = createRequest(transaction.objectStore(STORE_NAME));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export const addRecord = (record) => runTransaction("readwrite", (store) => store.add(record));
export const readRecords = () => runTransaction("readonly", (store) => store.getAll());
export const clearRecords = () => runTransaction("readwrite", (store) => store.clear());

const quoteCell = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
const escapeText = (text) =>
  FORMULA_PATTERN.test(text) || CONVERTED_PATTERN.test(text) ? `'${text}` : text;

/** Format `records` as CSV. For a multi-label model, label and confidence are JSON lists. */
export function formatCsv(records) {
  const rows = records.map(({ time, file, labels, confidences, isUnknown, multiLabel }) => {
    const rounded = confidences.map((confidence) => Number(confidence.toFixed(4)));
    return [
      time.toISOString(),
      escapeText(file),
      multiLabel ? JSON.stringify(labels) : escapeText(labels[0]),
      JSON.stringify(multiLabel ? rounded : rounded[0]),
      String(isUnknown ?? ""),
    ];
  });
  const lines = [["time", "file", "label", "confidence", "unknown"], ...rows];
  const text = lines.map((cells) => `${cells.map(quoteCell).join(",")}\n`).join("");
  return /[^\0-\x7f]/.test(text) ? `\ufeff${text}` : text; // Excel needs the byte-order mark.
}
