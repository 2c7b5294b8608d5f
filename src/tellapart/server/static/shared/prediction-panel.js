// The panel that sends one photo to a predict route and shows its labels and heat map.

import { createElement as h, createFileButton, formatPercent } from "./dom.js";

export class PredictionPanel {
  #latestRequest = 0;
  #status = h("div.notice", { id: "status" });
  #result = h("div.prediction", { id: "result", hidden: true });
  #getUrl;

  /** `getUrl` returns the route. `cameraButton` replaces the default, which opens a phone's camera app. */
  constructor(getUrl, cameraButton) {
    this.#getUrl = getUrl;
    const predictFirst = (files) => this.predictFile(files[0]);
    const chooserAttributes = { id: "choose", accept: "image/*,.heic,.heif" };
    this.element = h(
      "div.stack",
      {},
      h(
        "div.drop-zone",
        { id: "drop" },
        h(
          "div.button-row",
          {},
          createFileButton(
            "Choose a photo",
            chooserAttributes,
            predictFirst,
            "label.button.primary",
          ),
          cameraButton ??
            createFileButton(
              "Take a photo",
              { accept: "image/*", capture: "environment" },
              predictFirst,
            ),
        ),
        h("p.muted", {}, "Or drop or paste one here. It is not stored."),
      ),
      h("div.stack", { "aria-live": "polite" }, this.#status, this.#result),
    );
  }

  clearResult() {
    this.#latestRequest++;
    this.#result.hidden = true;
    this.#status.textContent = "";
  }

  async predictFile(file) {
    if (!file) {
      // Dragged or pasted text leaves the result, and any request in flight, as they are.
      this.#status.textContent = "That is not a file. Save the picture, and try again.";
      return;
    }
    this.clearResult();
    const request = this.#latestRequest;
    this.#status.textContent = `Looking at ${file.name}…`;
    const prediction = await fetch(`${this.#getUrl()}?explain=true`, { method: "POST", body: file })
      .then((response) => response.json())
      .catch(() => ({ detail: "The server did not answer." }));
    if (request !== this.#latestRequest) return;
    this.#status.textContent = prediction.top ? "" : `${file.name}: ${prediction.detail}`;
    if (prediction.top) this.#showPrediction(prediction, file.name);
  }

  #showPrediction({ label, labels, top, unknown, explanation, explanations }, fileName) {
    const predictedLabels = labels ?? [label];
    const rows = top.map((entry) => {
      const percent = formatPercent(entry.confidence);
      const selector = predictedLabels.includes(entry.label) ? "li.predicted" : "li";
      return h(
        selector,
        { "--percent": percent },
        h("span", {}, entry.label),
        h("span", {}, percent),
      );
    });
    const heatmaps = labels?.length
      ? labels.map((name, index) => [name, explanations[index]])
      : [[label, explanation]];
    this.#result.replaceChildren(
      h(
        "div.stack",
        {},
        h("h2", { id: "file-name" }, fileName),
        h(
          "p.notice",
          { id: "unknown", hidden: !unknown },
          h("strong", {}, "Unknown."),
          " This is unlike the training photos, so these are only guesses.",
        ),
        labels &&
          h("p", { id: "labels" }, "Labels: ", h("strong", {}, labels.join(", ") || "none")),
        h("ol.probabilities", { id: "top" }, rows),
      ),
      ...heatmaps.map(([name, src], index) =>
        h(
          "figure",
          {},
          h("img", {
            id: index ? null : "picture",
            src,
            draggable: "false",
            alt: "The photo, with its heat map",
          }),
          h(
            "figcaption.muted",
            {},
            `The bright area, if the model gives one, is its evidence for ${name}.`,
          ),
        ),
      ),
    );
    this.#result.hidden = false;
  }
}
