// Adding photos: from a directory on this computer, from uploaded files, and from the camera.

import {
  createElement as h,
  createFileButton,
  renderIfChanged,
  replaceChildren,
} from "../shared/dom.js";
import { sendRequest } from "./api.js";
import { openCameraDialog } from "./camera.js";
import {
  createCommand,
  createIcon,
  createIconButton,
  formatCount,
  openDialog,
  postAction,
  reportErrors,
  showToast,
} from "./components.js";
import { refreshStore, store } from "./store.js";

const CONCURRENT_UPLOAD_COUNT = 4;
let readsLabels = true;
let upload = null; // { completed, total } while files are being sent
let uploadErrors = [];

function formatBytes(byteCount) {
  return byteCount < 2 ** 30 ? `${byteCount / 2 ** 20} MiB` : `${byteCount / 2 ** 30} GiB`;
}

/** Send `entries` of [relative path, file] to the project, then import them with the class `label`. */
async function uploadFiles(entries, label) {
  if (upload || store.status.import?.state === "running")
    return showToast("Wait until the current photos have been added.", true);
  const { max_photo_bytes, max_archive_bytes } = store.status.limits;
  upload = { completed: 0, total: entries.length };
  uploadErrors = [];
  try {
    const { batch } = await sendRequest("POST", "uploads", {});
    const iterator = entries.values();
    const sendRemaining = async () => {
      for (const [path, file] of iterator) {
        const maxBytes = file.type.startsWith("image/") ? max_photo_bytes : max_archive_bytes;
        try {
          if (file.size > maxBytes)
            throw new Error(`The upload is over the limit of ${formatBytes(maxBytes)}.`);
          await sendRequest("PUT", `uploads/${batch}?name=${encodeURIComponent(path)}`, file);
        } catch (error) {
          uploadErrors.push(`${path}: ${error.message}`);
        }
        upload.completed++;
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_UPLOAD_COUNT }, sendRemaining));
    await sendRequest("POST", "imports", { batch, label, read_labels: readsLabels });
  } catch (error) {
    showToast(error.message, true);
  }
  upload = null;
  await refreshStore();
}

/** Return [relative path, file] for every file at or under a dropped FileSystemEntry. */
async function listEntryFiles(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile)
    return [
      [
        entry.fullPath.slice(1),
        await new Promise((resolve, reject) => entry.file(resolve, reject)),
      ],
    ];
  const reader = entry.createReader();
  const files = [];
  for (;;) {
    const children = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!children.length) return files.flat();
    files.push(...(await Promise.all(children.map(listEntryFiles))));
  }
}

const pairWithNames = (files) => files.map((file) => [file.name, file]);

export async function importDroppedFiles(dataTransfer, label) {
  // A DataTransfer is emptied when its event ends, so read it before the first await.
  const files = [...dataTransfer.files];
  const fileSystemEntries = [...dataTransfer.items]
    .map((item) => item.webkitGetAsEntry())
    .filter(Boolean);
  if (!files.length) return showToast("That is not a file. Save the picture, and try again.", true);
  const hasDirectory = fileSystemEntries.some((entry) => entry.isDirectory);
  const entries = hasDirectory
    ? await reportErrors(Promise.all(fileSystemEntries.map(listEntryFiles)))
    : [pairWithNames(files)];
  if (entries) await uploadFiles(entries.flat(), label);
}

function openDirectoryDialog(label) {
  const input = h("input", {
    type: "text",
    autofocus: true,
    spellcheck: "false",
    "aria-label": "Path",
  });
  const list = h("div.option-list.directory-list");
  const summary = h("span.muted");
  const importPath = (path) => {
    dialog.close();
    postAction("imports", { path, label, read_labels: readsLabels });
  };
  const createRow = (icon, text, onclick) =>
    h("button", { type: "button", onclick }, createIcon(icon), h("span.truncate", {}, text));
  const showDirectory = async (path) => {
    const typedPath = input.value;
    const listing = await reportErrors(
      sendRequest("GET", `directories?path=${encodeURIComponent(path)}`),
    );
    if (!listing) return;
    const hadFocus = list.contains(document.activeElement);
    if (input.value === typedPath) input.value = listing.path;
    summary.textContent = `${formatCount(listing.image_count, "photo")} at this level`;
    replaceChildren(
      list,
      listing.parent !== null &&
        createRow("previous", "Up one level", () => showDirectory(listing.parent)),
      listing.children.map(({ name, path, is_directory }) =>
        is_directory
          ? createRow("directory", name, () => showDirectory(path))
          : createRow("download", name, () => importPath(path)),
      ),
    );
    if (hadFocus) list.firstChild?.focus();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    importPath(input.value);
  };
  const dialog = openDialog(
    "Choose a directory",
    h(
      "form.stack",
      { onsubmit },
      input,
      list,
      h("div.split", {}, summary, h("button.button.primary", {}, "Add this directory")),
      h(
        "p.muted",
        {},
        "Its photos, at any depth, stay where they are. You can also pick an archive or a label table.",
      ),
    ),
    "wide",
  );
  showDirectory("");
}

function openCaptureDialog(label) {
  const files = [];
  const doneButton = h("button.button", { onclick: () => dialog.close() }, "Done");
  const addFile = (file) => {
    files.push(file);
    doneButton.textContent = `Add ${formatCount(files.length, "photo")}`;
  };
  const dialog = openCameraDialog(
    label ? `Take photos of ${label}` : "Take photos",
    addFile,
    doneButton,
  );
  dialog.addEventListener("close", () => files.length && uploadFiles(pairWithNames(files), label));
}

/** Create the three ways to add photos. `label` is their class, and `onChosen` runs when one is used. */
export function createAddPhotosPanel(label, onChosen) {
  const { max_photo_bytes, max_archive_bytes, max_image_count } = store.status.limits;
  const createHandler = (action) => (value) => {
    onChosen?.();
    action(value);
  };
  return h(
    "div.stack",
    {},
    h(
      "div.drop-zone",
      {},
      h("strong", {}, "Drop photos, directories or an archive here"),
      h(
        "div.button-row",
        {},
        h(
          "button.button.primary",
          { onclick: createHandler(() => openDirectoryDialog(label)) },
          createIcon("directory"),
          "Choose a directory",
        ),
        createFileButton(
          [createIcon("photos"), "Choose files"],
          { multiple: true },
          createHandler((files) => uploadFiles(pairWithNames(files), label)),
        ),
        h(
          "button.button",
          { onclick: createHandler(() => openCaptureDialog(label)) },
          createIcon("camera"),
          "Use the camera",
        ),
      ),
      h(
        "p.muted",
        {},
        `Up to ${formatBytes(max_photo_bytes)} a photo, ${formatBytes(max_archive_bytes)} an archive and ${formatCount(max_image_count, "photo")} a project.`,
      ),
    ),
    !label &&
      h(
        "label.checkbox",
        {},
        h("input", {
          type: "checkbox",
          checked: readsLabels,
          onchange: (event) => (readsLabels = event.target.checked),
        }),
        "Read labels from tables, and from directory and file names",
      ),
  );
}

export function openAddPhotosDialog(label) {
  const dialog = openDialog(
    label ? `Add photos of ${label}` : "Add photos",
    createAddPhotosPanel(label, () => dialog.close()),
    "wide",
  );
}

/** The banner with an upload's or an import's progress, and then its summary. */
export class ImportProgress {
  element = h("div");
  #dismissedNumber = Number(sessionStorage.getItem(location.search));

  render() {
    const status = store.status.import;
    const isDismissed = !status || status.number === this.#dismissedNumber;
    this.element.hidden = !upload && isDismissed;
    if (this.element.hidden) return;
    renderIfChanged(this.element, [upload, status], () => {
      if (upload) return this.#createProgress("Copying files into the project", upload);
      return status.state === "running"
        ? this.#createProgress("Adding photos", status)
        : this.#createSummary(status);
    });
  }

  #createProgress(task, { completed, total }) {
    return h(
      "div.job-progress",
      {},
      h(
        "div.split",
        {},
        task,
        h(
          "span.muted",
          {},
          total ? `${completed.toLocaleString("en")} of ${total.toLocaleString("en")}` : "",
        ),
      ),
      h("progress", { value: total ? completed / total : null, max: 1, "aria-label": task }),
    );
  }

  #createSummary({ number, state, message, notices, command }) {
    const dismissSummary = () => {
      this.#dismissedNumber = number;
      sessionStorage.setItem(location.search, number);
      this.render();
    };
    const allNotices = [...uploadErrors, ...notices];
    const details = [
      h(
        "ul",
        {},
        allNotices.map((text) => h("li", {}, text)),
      ),
      command && createCommand(command),
    ];
    const noticeCount = allNotices.length ? ` ${formatCount(allNotices.length, "note")}.` : "";
    return h(
      state === "failed" ? "div.import-summary.notice.error" : "div.import-summary",
      { role: "status" },
      allNotices.length || command
        ? h(
            "details",
            { open: uploadErrors.length > 0 },
            h("summary", {}, message + noticeCount),
            details,
          )
        : h("p", {}, message),
      createIconButton("close", "Dismiss", dismissSummary),
    );
  }
}
