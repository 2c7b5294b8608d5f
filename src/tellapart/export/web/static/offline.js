// Register the service worker, apply updates, and offer installation.

import { getElement, showNotice } from "./dom.js";

/** Reload when a new export takes over, or ask first if `isBusy()` says that work would be lost. */
export function watchForUpdates(isBusy) {
  if (!navigator.serviceWorker?.controller) return;
  navigator.serviceWorker.oncontrollerchange = () => {
    if (isBusy()) showNotice("A new version is ready.", "Reload", () => location.reload());
    else location.reload();
  };
}

/** Cache the app, and show the badge once that is complete. It needs HTTPS or localhost. */
export async function enableOfflineUse() {
  if (!navigator.serviceWorker) return;
  await navigator.serviceWorker.register("service-worker.js");
  await navigator.serviceWorker.ready;
  getElement("offline-badge").hidden = false;
}

addEventListener("beforeinstallprompt", (event) => {
  event.preventDefault();
  const button = getElement("install");
  button.hidden = false;
  button.onclick = () => {
    button.hidden = true;
    event.prompt();
  };
});
