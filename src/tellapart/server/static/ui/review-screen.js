// The Review screen: a round's scores and mistakes, and the audit's findings.

import { createElement as h, formatPercent, renderIfChanged } from "../shared/dom.js";
import { getUrl, sendRequest } from "./api.js";
import {
  JobProgress,
  RoundSelector,
  createCommand,
  createEmptyState,
  formatCount,
  formatInterval,
  isJobActive,
  openDialog,
  postAction,
} from "./components.js";
import { createConfusionMatrix } from "./confusion-matrix.js";
import { PagedList, createPhotoCard } from "./review-cards.js";
import { store } from "./store.js";

/** One GET response, which is requested again whenever its path or version changes. */
class Resource {
  value;
  error;
  #key;
  #onLoad;

  constructor(onLoad) {
    this.#onLoad = onLoad;
  }

  async load(path, version) {
    const key = `${path}/${version}`;
    if (key === this.#key) return;
    this.#key = key;
    this.value = undefined;
    this.error = undefined;
    const outcome = await sendRequest("GET", path).then(
      (value) => ({ value }),
      (error) => ({ error: error.message }),
    );
    if (key !== this.#key) return;
    Object.assign(this, outcome);
    this.#onLoad();
  }

  /** Render `createContent(value)` into `container`, or else the error or a placeholder. */
  renderInto(container, createContent) {
    renderIfChanged(container, [this.#key, this.value === undefined, this.error], () => {
      if (this.error) return h("p.notice.error", {}, this.error);
      return this.value === undefined ? h("p.muted", {}, "Loading…") : createContent(this.value);
    });
  }
}

function createIntervalBar({ value, low, high }) {
  return h("span.interval", {
    "--value": `${100 * value}%`,
    "--low": `${100 * low}%`,
    "--high": `${100 * high}%`,
    "aria-hidden": "true",
  });
}

function createRateCell(rate) {
  return h(
    "td",
    {},
    rate ? [formatPercent(rate.value), h("small.muted", {}, formatInterval(rate))] : "n/a",
  );
}

function createClassTable({ classes }) {
  const sorted = classes.toSorted(
    (first, second) => (first.recall?.value ?? 2) - (second.recall?.value ?? 2),
  );
  const headings = ["Class", "Photos", "Recall", "Precision"];
  return h(
    "div.table-scroll.tall",
    { tabindex: 0, role: "region", "aria-label": "Scores by class" },
    h(
      "table.scores",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          headings.map((text) => h("th", { scope: "col" }, text)),
        ),
      ),
      h(
        "tbody",
        {},
        sorted.map(({ name, image_count, recall, precision }) =>
          h(
            "tr",
            {},
            h("th", { scope: "row" }, name),
            h("td", {}, String(image_count)),
            createRateCell(recall),
            createRateCell(precision),
          ),
        ),
      ),
    ),
  );
}

function createComparison(comparison) {
  if (!comparison)
    return h(
      "p.muted",
      {},
      "This is the first round. Label more photos and train again to compare the two.",
    );
  const { numbers, estimates, best_index, image_count, metric, command } = comparison;
  const verdict =
    best_index === null ? "Too close to call" : `Round ${numbers[best_index]} is better`;
  return [
    h("p.verdict", {}, verdict),
    h(
      "div.comparison",
      {},
      estimates.map((estimate, index) => [
        h("span", {}, `Round ${numbers[index]}`),
        createIntervalBar(estimate),
        h("strong", { title: formatInterval(estimate) }, formatPercent(estimate.value)),
      ]),
    ),
    h(
      "p.muted",
      {},
      `By ${metric} on the ${formatCount(image_count, "photo")} that neither trained on, with a paired test.`,
    ),
    createCommand(command),
  ];
}

function createScores({ number, scores: { split, image_count, metrics } }) {
  const [main, ...others] = metrics;
  if (!main) return h("p.muted", {}, "This round held out no photos, so it has no score.");
  return [
    h("h2", {}, main.name),
    h(
      "p.headline",
      {},
      h("strong", {}, formatPercent(main.value)),
      h("span.muted", {}, ` 95% interval ${formatInterval(main)}`),
    ),
    createIntervalBar(main),
    others.map((metric) =>
      h(
        "p",
        {},
        `${metric.name} ${formatPercent(metric.value)} `,
        h("span.muted", {}, formatInterval(metric)),
      ),
    ),
    h(
      "p.muted",
      {},
      `On ${formatCount(image_count, `${split} photo`)}, each predicted by a model that did not train on it. `,
      h(
        "a",
        { href: getUrl(`api/rounds/${number}/report`), target: "_blank" },
        "Open the full report",
      ),
    ),
  ];
}

export class ReviewScreen {
  #selector = new RoundSelector(() => this.render());
  #predictions = new Resource(() => this.render());
  #comparison = new Resource(() => this.render());
  #findings = new Resource(() => this.render());
  #emptyState = h("div");
  #scores = h("section.card");
  #comparisonContent = h("div.stack");
  #matrix = h("div.stack");
  #classTable = h("div");
  #mistakeSummary = h("div");
  #mistakes = new PagedList("div.photo-cards", createPhotoCard);
  #auditSummary = h("div.stack");
  #auditProgress = new JobProgress("audit", "Preparing the check");
  #auditButton = h("button.button", { onclick: () => postAction("audit") }, "Check all labels");
  #suspects = new PagedList("div.photo-cards", createPhotoCard);
  #duplicates = new PagedList("div.stack", (ids, index) =>
    h(
      "div.stack",
      {},
      h("h3", {}, `Duplicate set ${index + 1}`),
      h(
        "div.photo-cards",
        {},
        ids.map((id) => createPhotoCard({ id })),
      ),
    ),
  );
  #cellPhotos = null;
  #content = h(
    "div.stack.spacious",
    {},
    h("div.split", {}, h("h1", {}, "Review"), this.#selector.element),
    h(
      "div.columns",
      {},
      this.#scores,
      h("section.card", {}, h("h2", {}, "Against the last round"), this.#comparisonContent),
    ),
    h(
      "div.columns",
      {},
      h("section.card", {}, h("h2", {}, "Confusion matrix"), this.#matrix),
      h("section.card", {}, h("h2", {}, "Classes, weakest first"), this.#classTable),
    ),
    h(
      "section.card",
      { id: "mistakes" },
      h("h2", {}, "Suspected wrong labels"),
      this.#mistakeSummary,
      this.#mistakes.element,
    ),
    h(
      "section.card",
      { id: "audit" },
      h("div.split", {}, h("h2", {}, "Duplicates and a full check"), this.#auditButton),
      this.#auditProgress.element,
      this.#auditSummary,
      this.#suspects.element,
      this.#duplicates.element,
    ),
  );

  element = h("div.scroll-screen", {}, h("div.page", {}, this.#emptyState, this.#content));

  render() {
    const round = this.#selector.render();
    this.#content.hidden = !round;
    renderIfChanged(
      this.#emptyState,
      !round,
      () =>
        !round &&
        createEmptyState(
          "check",
          "No model to review yet",
          "After a round of training, its scores and its mistakes appear here.",
          h("a.button.primary", { href: "#train" }, "Go to Train"),
        ),
    );
    if (!round) return;
    const auditJob = store.status.jobs.audit;
    this.#predictions.load(`rounds/${round.number}/predictions`);
    this.#comparison.load(`rounds/${round.number}/comparison`);
    this.#findings.load("audit", auditJob?.state === "finished" && auditJob.process_id);

    renderIfChanged(this.#scores, round.number, () => createScores(round));
    this.#comparison.renderInto(this.#comparisonContent, createComparison);
    this.#predictions.renderInto(this.#classTable, createClassTable);
    this.#predictions.renderInto(this.#matrix, ({ classes, predictions }) =>
      createConfusionMatrix(
        classes.map(({ name }) => name),
        predictions,
        round.task === "multi-label",
        (...cell) => this.#openCell(...cell),
      ),
    );
    this.#predictions.renderInto(this.#mistakeSummary, ({ mistakes }) =>
      h(
        "p.muted",
        {},
        mistakes.length
          ? `The model disagrees with you on ${formatCount(mistakes.length, "held-out photo")}, surest first. Either of you may be wrong, so look before you accept.`
          : "The model agrees with every held-out label.",
      ),
    );
    this.#mistakes.render(this.#predictions.value?.mistakes ?? []);
    this.#cellPhotos?.render();

    this.#auditButton.disabled = isJobActive(auditJob);
    this.#auditProgress.render(auditJob);
    this.#findings.renderInto(this.#auditSummary, (findings) =>
      findings
        ? [
            h(
              "p",
              {},
              `${formatCount(findings.suspects.length, "label")} to check, of ${findings.image_count.toLocaleString("en")} judged. ` +
                `${formatCount(findings.duplicates.length, "set")} of near duplicates.`,
            ),
            createCommand(findings.command),
          ]
        : h(
            "p.muted",
            {},
            "Finds near duplicates among the labelled photos, and judges every label. It trains a few quick models to do so.",
          ),
    );
    this.#suspects.render(this.#findings.value?.suspects ?? []);
    this.#duplicates.render(this.#findings.value?.duplicates ?? []);
  }

  #openCell(title, predictions) {
    this.#cellPhotos = new PagedList("div.photo-cards", createPhotoCard);
    this.#cellPhotos.render(predictions);
    openDialog(title, this.#cellPhotos.element, "viewer").addEventListener(
      "close",
      () => (this.#cellPhotos = null),
    );
  }
}
