// The Try and ship screen: predictions on new photos, and the exports.

import { createElement as h, formatPercent, renderIfChanged } from "../shared/dom.js";
import { PredictionPanel } from "../shared/prediction-panel.js";
import { getUrl, sendRequest } from "./api.js";
import { openCameraDialog } from "./camera.js";
import {
  JobProgress,
  RoundSelector,
  createCommand,
  createEmptyState,
  createIcon,
  formatCount,
  isJobActive,
  postAction,
  reportErrors,
} from "./components.js";
import { store } from "./store.js";

const FORMAT_DESCRIPTIONS = {
  web: ["Web app", "A site that runs on any phone, offline too. There is no app to write."],
  tflite: ["TFLite", "For Android and iOS apps, with LiteRT or MediaPipe."],
  coreml: ["Core ML", "For iPhone and Mac apps, with Vision."],
  onnx: ["ONNX", "For servers and desktops, with ONNX Runtime."],
};

function describeExport({ size, verified, agreement, images }) {
  const subject = verified ? "It" : "It was not run here. An ONNX model with the same weights";
  const check = `${formatPercent(agreement)} of ${formatCount(images, "photo")}`;
  return `${(size / 1e6).toFixed(1)} MB. ${subject} gives the round's answer on ${check}.`;
}

export class ShipScreen {
  #round;
  #formats;
  #precisions = {}; // the user's choices, by format
  #selector = new RoundSelector(() => this.render());
  #panel = new PredictionPanel(
    () => getUrl(`api/rounds/${this.#round.number}/predict`),
    h(
      "button.button",
      { onclick: () => this.#openCamera() },
      createIcon("camera"),
      "Use the camera",
    ),
  );
  #emptyState = h("div");
  #predictCommand = h("div");
  #exportList = h("div.stack");
  #progress = new JobProgress("export", "Converting the model");
  #content = h(
    "div.stack.spacious",
    {},
    h("div.split", {}, h("h1", {}, "Try & ship"), this.#selector.element),
    h(
      "div.columns.top-aligned",
      {},
      h("section.card", {}, h("h2", {}, "Try it"), this.#panel.element, this.#predictCommand),
      h("section.card", {}, h("h2", {}, "Export"), this.#progress.element, this.#exportList),
    ),
  );

  element = h("div.scroll-screen", {}, h("div.page", {}, this.#emptyState, this.#content));

  handleDrop(dataTransfer) {
    if (this.#round) this.#panel.predictFile(dataTransfer.files[0]);
  }

  render() {
    const round = this.#selector.render();
    if (round?.number !== this.#round?.number) this.#panel.clearResult();
    this.#round = round;
    this.#content.hidden = !round;
    renderIfChanged(
      this.#emptyState,
      !round,
      () =>
        !round &&
        createEmptyState(
          "download",
          "No model to try yet",
          "After a round of training, try the model here and download it.",
          h("a.button.primary", { href: "#train" }, "Go to Train"),
        ),
    );
    if (!round) return;
    if (!this.#formats) this.#loadFormats();
    const { jobs, exports } = store.status;
    this.#progress.render(jobs.export);
    renderIfChanged(this.#predictCommand, round.number, () => createCommand(round.predict_command));
    const inputs = [
      round.number,
      this.#formats,
      this.#precisions,
      exports.length,
      isJobActive(jobs.export),
    ];
    const names = Object.keys({ ...FORMAT_DESCRIPTIONS, ...this.#formats }).filter(
      (name) => name in this.#formats,
    );
    renderIfChanged(this.#exportList, inputs, () =>
      names.map((name) => this.#createExportRow(name)),
    );
  }

  async #loadFormats() {
    this.#formats = {};
    this.#formats = (await reportErrors(sendRequest("GET", "formats"))) ?? {};
    this.render();
  }

  #openCamera() {
    const dialog = openCameraDialog("Try the camera", (file) => {
      dialog.close();
      this.#panel.predictFile(file);
    });
  }

  #createExportRow(format) {
    const { precisions, default_precision } = this.#formats[format];
    const precision = this.#precisions[format] ?? default_precision;
    const [title, description] = FORMAT_DESCRIPTIONS[format] ?? [format, ""];
    const { jobs, exports } = store.status;
    const index = exports.findLastIndex(
      (item) =>
        item.round === this.#round.number && item.format === format && item.precision === precision,
    );
    const exported = exports[index];
    const onchange = (event) => {
      this.#precisions[format] = event.target.value;
      this.render();
    };
    // `aria-disabled` keeps the focus on the button, and then on the link that replaces it.
    const isBusy = isJobActive(jobs.export);
    const startExport = () =>
      isBusy || postAction(`rounds/${this.#round.number}/exports`, { format, precision });
    return h(
      "div.export-row",
      { "data-format": format },
      h("div", {}, h("h3", {}, title), h("p.muted", {}, description)),
      h(
        "div.button-row",
        {},
        h(
          "select",
          { "aria-label": `${title} precision`, onchange, "data-key": `precision/${format}` },
          precisions.map((value) => h("option", { selected: value === precision }, value)),
        ),
        exported
          ? h(
              "a.button.primary",
              { href: getUrl(`api/exports/${index}`), download: true, "data-key": format },
              createIcon("download"),
              "Download",
            )
          : h(
              "button.button",
              { onclick: startExport, "aria-disabled": String(isBusy), "data-key": format },
              "Export",
            ),
      ),
      exported && h("p.muted", {}, describeExport(exported)),
      exported && createCommand(exported.command),
    );
  }
}
