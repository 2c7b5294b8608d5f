// Connect the photo chooser and the camera to the classifier and the views.

import { readFrame, startCamera } from "./camera.js";
import { Classifier } from "./classifier.js";
import { formatCount, getElement, showNotice } from "./dom.js";
import { addToHistory, initializeHistory } from "./history-view.js";
import { enableOfflineUse, watchForUpdates } from "./offline.js";
import { setStageMode, showPhoto, showPrediction, showStatus } from "./result-view.js";

const chooser = getElement("chooser");
const video = getElement("video");

// The camera session or the selection of files in progress. Starting another one aborts it.
let activity = null;

function startActivity() {
  activity?.abort();
  activity = new AbortController();
  return activity.signal;
}

function showReadyStatus(config) {
  setStageMode("empty");
  showStatus("ready", "Ready", `Recognises ${formatCount(config.labels.length, "class", "classes")}.`);
}

async function loadApp() {
  const response = await fetch("config.json");
  if (!response.ok) throw new Error(`The server answered config.json with HTTP ${response.status}.`);
  const config = await response.json();
  document.title = config.name;
  getElement("app-name").textContent = config.name;
  for (const label of config.labels) {
    getElement("class-list").appendChild(document.createElement("li")).textContent = label;
  }
  const progress = getElement("progress");
  const classifier = new Classifier(config, (fraction) => (progress.value = fraction));
  await Promise.all([classifier.ready, initializeHistory(config.name)]);
  progress.hidden = true;
  if (!activity) showReadyStatus(config);
  // Registered only now, so that it finds the large files in the HTTP cache.
  enableOfflineUse().catch((error) => showNotice(`Offline use is unavailable: ${error.message}`));
  return { config, classifier };
}

/** Classify a File or a captured frame, display it unless `signal` aborted, and record it. */
async function classifyPhoto(source, signal) {
  const { config, classifier } = await app;
  const capturedFrame = source instanceof Blob ? null : await createImageBitmap(source);
  const prediction = await classifier.classifyImage(source);
  const preview = capturedFrame ?? prediction.preview;
  if (!signal.aborted) {
    showPhoto(preview);
    showPrediction(prediction, preview);
  }
  const saved = addToHistory(prediction, source.name ?? "", preview, config.multiLabel);
  preview.close();
  await saved;
}

async function classifyFiles(files) {
  const signal = startActivity();
  setStageMode("empty");
  showStatus("busy", "Working…", `Reading ${formatCount(files.length, "photo")}.`);
  if (!(await isLoaded)) return;
  const failedNames = [];
  for (const file of files) {
    try {
      await classifyPhoto(file, signal);
    } catch (error) {
      failedNames.push(file.name);
      if (signal.aborted) continue;
      setStageMode("empty");
      showStatus("error", "Cannot read this photo", `${file.name}: ${error.message}`);
    }
  }
  if (failedNames.length && (files.length > 1 || signal.aborted)) {
    showNotice(`Could not read ${formatCount(failedNames.length, "file")}: ${failedNames.join(", ")}`);
  }
}

async function classifyCameraFrames() {
  const signal = startActivity();
  setStageMode("empty");
  showStatus("busy", "Working…", "Starting the camera.");
  if (!(await isLoaded)) return;
  try {
    const { classifier } = await app;
    await startCamera(video, signal);
    setStageMode("camera");
    while (true) {
      const prediction = await classifier.classifyImage(await readFrame(video));
      signal.throwIfAborted();
      showPrediction(prediction, { width: video.videoWidth, height: video.videoHeight });
    }
  } catch (error) {
    if (signal.aborted) return;
    activity.abort();
    setStageMode("empty");
    showStatus("error", "Cannot use the camera", error.message);
  }
}

async function captureFrame() {
  const frame = await createImageBitmap(video);
  const signal = startActivity();
  showPhoto(frame);
  await classifyPhoto(frame, signal);
}

async function closeCamera() {
  activity.abort();
  activity = null;
  showReadyStatus((await app).config);
}

function classifyChosenFiles() {
  const files = [...chooser.files];
  chooser.value = ""; // Otherwise choosing the same file again fires no event.
  if (files.length) classifyFiles(files);
}

getElement("server-hint").remove();
watchForUpdates(() => activity !== null);
const app = loadApp();
const isLoaded = app.then(
  () => true,
  (error) => {
    getElement("progress").hidden = true;
    getElement("actions").hidden = true;
    showStatus("error", "Cannot load the model", error.message);
    showNotice("Check the connection, and try again.", "Reload", () => location.reload());
    return false;
  },
);

chooser.onchange = classifyChosenFiles;
classifyChosenFiles(); // A file can be chosen before this script runs.
getElement("open-camera").onclick = classifyCameraFrames;
getElement("capture").onclick = captureFrame;
getElement("close-camera").onclick = closeCamera;
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) classifyFiles([...event.dataTransfer.files]);
};
