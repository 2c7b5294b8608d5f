// The camera dialog.

import { createElement as h } from "../shared/dom.js";
import { createIcon, openDialog } from "./components.js";

const JPEG_QUALITY = 0.92;

async function captureFrame(video) {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await canvas.convertToBlob({ type: "image/jpeg", quality: JPEG_QUALITY });
  return new File([blob], `camera-${new Date().toISOString().replace(/\D/g, "")}.jpg`, {
    type: blob.type,
  });
}

/** Show the camera, call `onCapture(file)` for each photo taken, and return the dialog. */
export function openCameraDialog(title, onCapture, ...controls) {
  const video = h("video", { autoplay: true, playsinline: true });
  const error = h("p.notice.error", { role: "alert" });
  const onclick = async () => onCapture(await captureFrame(video));
  const captureButton = h(
    "button.button.primary",
    { onclick, disabled: true },
    createIcon("camera"),
    "Take photo",
  );
  const dialog = openDialog(
    title,
    [video, error, h("div.split", {}, captureButton, controls)],
    "wide",
  );
  video.addEventListener("playing", () => {
    captureButton.disabled = false;
    captureButton.focus();
  });
  const constraints = { video: { facingMode: "environment", width: { ideal: 1920 } } };
  navigator.mediaDevices.getUserMedia(constraints).then(
    (stream) => {
      const stopCamera = () => stream.getTracks().forEach((track) => track.stop());
      if (!dialog.open) return stopCamera();
      dialog.addEventListener("close", stopCamera);
      video.srcObject = stream;
    },
    (cause) => {
      video.hidden = true;
      error.textContent = `The camera cannot be opened: ${cause.message}. Check that one is connected, and that this page may use it.`;
    },
  );
  return dialog;
}
