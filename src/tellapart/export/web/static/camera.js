// Open the rear camera in a video element, and read its frames.

const CONSTRAINTS = { video: { facingMode: "environment", width: 960, height: 720 } };
const ERROR_MESSAGES = {
  NotAllowedError: "Allow the camera in this site's settings, or choose a photo.",
  NotFoundError: "This device has no camera. Choose a photo instead.",
  NotReadableError: "Another app is using the camera.",
};

/** Start the camera. It stops when the AbortSignal `signal` aborts, even while it is starting. */
export async function startCamera(video, signal) {
  if (!isSecureContext) {
    throw new Error("The live camera needs an HTTPS address. You can still choose a photo.");
  }
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia(CONSTRAINTS);
  } catch (error) {
    throw new Error(ERROR_MESSAGES[error.name] ?? error.message);
  }
  const stopTracks = () => stream.getTracks().forEach((track) => track.stop());
  if (signal.aborted) stopTracks();
  signal.throwIfAborted();
  signal.addEventListener("abort", stopTracks);
  video.srcObject = stream;
  await video.play();
}

/** Return the current frame as an ImageBitmap. Frames are paused while the page is hidden. */
export async function readFrame(video) {
  await new Promise(requestAnimationFrame);
  if (!video.srcObject.active) throw new Error("The camera was disconnected.");
  return createImageBitmap(video);
}
