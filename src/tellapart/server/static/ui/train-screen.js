// The Train screen: the choice of effort, live progress, and the list of rounds.

import { createElement as h, formatPercent, renderIfChanged } from "../shared/dom.js";
import {
  JobProgress,
  createClassDot,
  createCommand,
  createEmptyState,
  createSvgElement,
  formatCount,
  formatInterval,
  isJobActive,
  postAction,
} from "./components.js";
import { countLabels, store } from "./store.js";

const MIN_CLASS_PHOTO_COUNT = 2;
const RECOMMENDED_CLASS_PHOTO_COUNT = 10;
const MAX_CLASS_BAR_COUNT = 12;
const EFFORTS = {
  fast: ["Fast", "A quick round, to see where you stand."],
  balanced: ["Balanced", "Slower, and usually more accurate."],
  best: ["Best", "The longest training, for a final model."],
  minutes: ["Time limit", "Balanced, fitted to the time that you give."],
};
const ROUND_STATES = {
  running: "Training",
  finished: "Finished",
  stopped: "Stopped",
  failed: "Failed",
};

/** Draw the training loss of each epoch as a line. */
function createLossChart(epochs) {
  const maxLoss = Math.max(...epochs.map((epoch) => epoch.train_loss));
  const points = epochs.map(
    (epoch, index) =>
      `${(100 * index) / (epochs.length - 1)},${29 - (28 * epoch.train_loss) / maxLoss}`,
  );
  const attributes = {
    class: "loss-chart",
    viewBox: "0 0 100 30",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Training loss by epoch",
  };
  return createSvgElement(
    "svg",
    attributes,
    createSvgElement("polygon", { points: `0,30 ${points.join(" ")} 100,30` }),
    createSvgElement("polyline", { points: points.join(" ") }),
  );
}

function createRoundCard(
  { number, state, preset, minutes, labeled_count, unlabeled_count, scores, error, command },
  canResume,
) {
  const metric = scores?.metrics[0];
  const effort = minutes ? `${minutes} min` : EFFORTS[preset][0];
  const resumeRound = () => postAction(`rounds/${number}/resume`);
  return h(
    "article.card.round",
    {},
    h(
      "div.split",
      {},
      h(
        "div",
        {},
        h("h3", {}, `Round ${number} `, h(`span.chip.${state}`, {}, ROUND_STATES[state])),
        h(
          "p.muted",
          {},
          `${effort} · ${labeled_count.toLocaleString("en")} labelled · ${unlabeled_count.toLocaleString("en")} unlabelled`,
        ),
      ),
      metric &&
        h(
          "div.round-score",
          {},
          h("strong", {}, formatPercent(metric.value)),
          h("span.muted", {}, formatInterval(metric)),
        ),
      ["stopped", "failed"].includes(state) &&
        h(
          "button.button",
          { onclick: resumeRound, disabled: !canResume, "data-key": `resume/${number}` },
          "Resume",
        ),
    ),
    error && h("p.notice.error", {}, error),
    createCommand(command),
  );
}

/** Announce at the top of the screen how the last round has ended. */
function createOutcome({ number, state, error }) {
  if (state === "failed") {
    return h(
      "p.notice.error",
      { role: "alert" },
      h("strong", {}, `Round ${number} has failed. `),
      error,
    );
  }
  return (
    state === "finished" &&
    h(
      "div.card.success.split",
      { role: "status" },
      h("strong", {}, `Round ${number} has finished.`),
      h("a.button.primary", { href: "#review" }, "Review it"),
    )
  );
}

export class TrainScreen {
  #emptyState = h("div");
  #labelSummary = h("section.card");
  #progress = new JobProgress("train", "Preparing to train");
  #liveDetails = h("div.stack");
  #liveCard = h(
    "section.card",
    {},
    h("h2", {}, "Round in progress"),
    this.#progress.element,
    this.#liveDetails,
    h(
      "p.muted",
      {},
      "You can go on labelling, or close this tab. A cancelled round can be resumed.",
    ),
  );
  #outcome = h("div");
  #rounds = h("section.stack");
  #trainButton = h("button.button.primary.large", {}, "Train a model");
  #form = this.#createForm();
  #content = h(
    "div.stack.spacious",
    {},
    h("h1", {}, "Train"),
    this.#outcome,
    h("div.columns", {}, h("div", {}, this.#form, this.#liveCard), this.#labelSummary),
    this.#rounds,
  );

  element = h("div.scroll-screen", {}, h("div.page", {}, this.#emptyState, this.#content));

  render() {
    const { rounds, jobs, image_count, train_command } = store.status;
    const isEmpty = !image_count && !rounds.length;
    const isTraining = isJobActive(jobs.train);
    this.#content.hidden = isEmpty;
    renderIfChanged(
      this.#emptyState,
      isEmpty,
      () =>
        isEmpty &&
        createEmptyState(
          "photos",
          "Nothing to train on yet",
          "Add photos, and label a few of each class.",
          h("a.button.primary", { href: "#label" }, "Add photos"),
        ),
    );
    const hadFocus = (isTraining ? this.#form : this.#liveCard).contains(document.activeElement);
    this.#form.hidden = isTraining;
    this.#liveCard.hidden = !isTraining;
    this.#progress.render(isTraining ? jobs.train : undefined);
    if (hadFocus) (isTraining ? this.#liveCard.querySelector("button") : this.#trainButton).focus();
    if (isTraining)
      renderIfChanged(this.#liveDetails, [jobs.train.epochs, jobs.train.notices], () =>
        this.#createLiveDetails(jobs.train),
      );
    renderIfChanged(this.#labelSummary, store.revision, () =>
      this.#createLabelSummary(train_command),
    );
    const lastRound = rounds.find((round) => round.is_last_started) ?? null;
    renderIfChanged(this.#outcome, lastRound, () => lastRound && createOutcome(lastRound));
    renderIfChanged(
      this.#rounds,
      [rounds, isTraining],
      () =>
        rounds.length > 0 && [
          h("h2", {}, "Rounds"),
          rounds.toReversed().map((round) => createRoundCard(round, !isTraining)),
        ],
    );
  }

  #createForm() {
    const minutesInput = h("input", {
      type: "number",
      min: 0.1,
      max: 1440,
      step: "any",
      value: 5,
      required: true,
      "aria-label": "Minutes",
    });
    const choices = Object.entries(EFFORTS).map(([value, [title, description]]) =>
      h(
        "label.choice",
        {},
        h("input", { type: "radio", name: "effort", value, checked: value === "fast" }),
        h("span", {}, h("strong", {}, title), h("span.muted", {}, description)),
        value === "minutes" && h("span.minutes", {}, minutesInput, "min"),
      ),
    );
    const onsubmit = (event) => {
      event.preventDefault();
      const effort = form.elements.effort.value;
      postAction(
        "rounds",
        effort === "minutes" ? { minutes: minutesInput.valueAsNumber } : { preset: effort },
      );
    };
    const form = h(
      "form.card",
      { onsubmit },
      h("h2", {}, "New round"),
      h("div.choices", { role: "radiogroup", "aria-label": "Effort" }, choices),
      this.#trainButton,
    );
    minutesInput.addEventListener("input", () => (form.elements.effort.value = "minutes"));
    return form;
  }

  #createLiveDetails({ epochs, notices }) {
    const last = epochs.at(-1);
    const validation =
      last?.val_accuracy == null ? "" : `, validation ${formatPercent(last.val_accuracy)}`;
    return [
      epochs.length > 1 && createLossChart(epochs),
      last &&
        h(
          "p.muted",
          {},
          `Epoch ${last.epoch}: training loss ${last.train_loss.toFixed(2)}${validation}`,
        ),
      notices.length > 0 &&
        h(
          "ul.log",
          { tabindex: 0, "aria-label": "Notices", "data-key": "notices" },
          notices.toReversed().map((text) => h("li", {}, text)),
        ),
    ];
  }

  #createLabelSummary(command) {
    const { total, unlabeled, byClass } = countLabels();
    const classCounts = [...byClass].sort((first, second) => first[1] - second[1]);
    const maxCount = Math.max(1, ...byClass.values());
    const canTrain = classCounts.filter(([, count]) => count >= MIN_CLASS_PHOTO_COUNT).length >= 2;
    const smallCount = classCounts.filter(
      ([, count]) => count < RECOMMENDED_CLASS_PHOTO_COUNT,
    ).length;
    this.#trainButton.disabled = !canTrain;
    this.#trainButton.textContent = canTrain ? "Train a model" : "Label more photos to train";
    const advice = !canTrain
      ? `Label at least ${MIN_CLASS_PHOTO_COUNT} photos of 2 classes first.`
      : smallCount > 0 &&
        `Under ${RECOMMENDED_CLASS_PHOTO_COUNT} photos in ${formatCount(smallCount, "class")}: expect a rough score.`;
    return [
      h("h2", {}, `${formatCount(total - unlabeled, "labelled photo")}`),
      unlabeled > 0 &&
        h(
          "p.muted",
          {},
          `Training also learns from the ${formatCount(unlabeled, "unlabelled photo")}.`,
        ),
      advice && h("p.notice", {}, advice),
      h(
        "div.class-bars",
        {},
        classCounts
          .slice(0, MAX_CLASS_BAR_COUNT)
          .map(([name, count]) => [
            h("span.class-name", {}, createClassDot(name), h("span.truncate", {}, name)),
            h("span.bar", { "--percent": `${(100 * count) / maxCount}%` }),
            h("span.count", {}, count.toLocaleString("en")),
          ]),
      ),
      classCounts.length > MAX_CLASS_BAR_COUNT &&
        h("p.muted", {}, `The ${MAX_CLASS_BAR_COUNT} smallest of ${classCounts.length} classes.`),
      canTrain && createCommand(command),
    ];
  }
}
