import { listenForFiles } from "../shared/dom.js";
import { PredictionPanel } from "../shared/prediction-panel.js";

const panel = new PredictionPanel(() => "predict");
document.querySelector("main").append(panel.element);
listenForFiles((dataTransfer) => panel.predictFile(dataTransfer.files[0]));
