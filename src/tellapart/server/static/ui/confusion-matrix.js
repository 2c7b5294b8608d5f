// The confusion matrix, in which each cell is a button that opens its photos.

import { createElement as h } from "../shared/dom.js";
import { formatCount } from "./components.js";

const MAX_CLASS_COUNT = 20;
// A multi-label photo has no single predicted class, so each class gets these three cells.
const OUTCOMES = {
  Found: (name, { labels, predicted }) => labels.includes(name) && predicted.includes(name),
  Missed: (name, { labels, predicted }) => labels.includes(name) && !predicted.includes(name),
  "Wrongly given": (name, { labels, predicted }) =>
    !labels.includes(name) && predicted.includes(name),
};

/** Return the classes of the most frequent confusions, in their original order. */
function selectConfusedClasses(classNames, predictions) {
  if (classNames.length <= MAX_CLASS_COUNT) return classNames;
  const mistakes = predictions.filter(({ labels, predicted }) => labels[0] !== predicted[0]);
  const pairs = [
    ...Map.groupBy(mistakes, ({ labels, predicted }) =>
      JSON.stringify([labels, predicted]),
    ).values(),
  ];
  const pairNames = pairs
    .sort((first, second) => second.length - first.length)
    .flatMap(([row]) => [row.labels[0], row.predicted[0]]);
  const selected = new Set([...new Set([...pairNames, ...classNames])].slice(0, MAX_CLASS_COUNT));
  return classNames.filter((name) => selected.has(name));
}

/** Create the matrix. `onOpen(title, predictions)` is called with a cell's photos. */
export function createConfusionMatrix(classNames, predictions, isMultiLabel, onOpen) {
  const rowNames = isMultiLabel ? classNames : selectConfusedClasses(classNames, predictions);
  const columnNames = isMultiLabel ? Object.keys(OUTCOMES) : rowNames;
  const createRow = (rowName) => {
    const ownPredictions = predictions.filter(({ labels }) => labels.includes(rowName));
    const cells = columnNames.map((columnName) => {
      const cellPredictions = isMultiLabel
        ? predictions.filter((prediction) => OUTCOMES[columnName](rowName, prediction))
        : ownPredictions.filter(({ predicted }) => predicted[0] === columnName);
      const count = cellPredictions.length;
      if (!count) return h("td");
      const isCorrect = columnName === (isMultiLabel ? "Found" : rowName);
      const title = isMultiLabel
        ? `${rowName}: ${columnName.toLowerCase()}`
        : `Labelled ${rowName}, predicted ${columnName}`;
      return h(
        "td",
        {},
        h(
          isCorrect ? "button.correct" : "button.incorrect",
          {
            "--percent": `${14 + 46 * Math.min(1, count / ownPredictions.length)}%`,
            "aria-label": `${title}: ${formatCount(count, "photo")}`,
            title,
            onclick: () => onOpen(title, cellPredictions),
          },
          String(count),
        ),
      );
    });
    return h(
      "tr",
      {},
      h("th", { scope: "row", title: rowName }, h("span.truncate", {}, rowName)),
      cells,
    );
  };
  const layout = isMultiLabel
    ? "Each class is decided on its own."
    : "Rows are your labels, and columns are the model's answers.";
  const selection =
    rowNames.length < classNames.length
      ? ` These are the ${rowNames.length} most confused classes.`
      : "";
  return [
    h("p.muted", {}, `${layout} Choose a cell to see its photos.${selection}`),
    h(
      "div.table-scroll",
      {},
      h(
        "table.matrix",
        {},
        h(
          "thead",
          {},
          h(
            "tr",
            {},
            h("td"),
            columnNames.map((name) =>
              h("th", { scope: "col", title: name }, h("span.truncate", {}, name)),
            ),
          ),
        ),
        h("tbody", {}, rowNames.map(createRow)),
      ),
    ),
  ];
}
