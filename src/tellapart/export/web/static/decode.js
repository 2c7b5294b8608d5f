// Turn a file or a camera frame into the model's input, by the rules of `tellapart.imaging`.

import { decodeContainer } from "./containers.js";
import { reduceImage, resizeImage } from "./resize.js";

const DRAFT_HEADROOM = 1.4;
const MIN_CONTRAST = 32;
const MAX_PIXELS = 250e6;
const STRIP_HEIGHT = 256; // Rows read at once. iOS limits a canvas to 16.7 megapixels.
const PREVIEW_SIZE = 1024;
const FULL_16_BIT_RANGE = 65535;
const MAX_12_BIT_HIGH_BYTE = 17;

const canvasContext = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

/** Return the scale denominator that Pillow's JPEG draft mode would choose. */
function chooseDraftFactor({ width, height }, size) {
  const maxFactor = Math.min(width, height) / Math.ceil(size * DRAFT_HEADROOM);
  return [8, 4, 2].find((factor) => factor <= maxFactor) ?? 1;
}

/** Read the RGBA samples of `bitmap`, reduced by `factor`, in horizontal strips. */
function readPixels(bitmap, factor) {
  const width = Math.ceil(bitmap.width / factor);
  const height = Math.ceil(bitmap.height / factor);
  const data = new Uint8ClampedArray(width * height * 4);
  canvasContext.canvas.width = bitmap.width;
  canvasContext.canvas.height = STRIP_HEIGHT;
  canvasContext.globalCompositeOperation = "copy";
  for (let top = 0; top < bitmap.height; top += STRIP_HEIGHT) {
    canvasContext.drawImage(bitmap, 0, -top);
    const rowCount = Math.min(STRIP_HEIGHT, bitmap.height - top);
    const strip = reduceImage(canvasContext.getImageData(0, 0, bitmap.width, rowCount), factor);
    data.set(strip.data, (top / factor) * width * 4);
  }
  return { data, width, height };
}

/** Return the model's background color, shifted by half the range if it hides the foreground. */
function chooseBackground({ data }, { version, background }) {
  if (version === 1) return background;
  let visibleCount = 0;
  let hiddenCount = 0;
  for (let offset = 0; offset < data.length; offset += 4) {
    if (data[offset + 3] === 0) continue;
    const contrast =
      0.299 * Math.abs(data[offset] - background[0]) +
      0.587 * Math.abs(data[offset + 1] - background[1]) +
      0.114 * Math.abs(data[offset + 2] - background[2]);
    if (Math.round(contrast) < MIN_CONTRAST) hiddenCount++;
    else visibleCount++;
  }
  return hiddenCount > visibleCount ? background.map((value) => (value + 128) % 256) : background;
}

/** Alpha-composite `image` on `background`, in place. */
function compositeOnBackground({ data }, background) {
  for (let offset = 0; offset < data.length; offset += 4) {
    const transparency = 1 - data[offset + 3] / 255;
    if (transparency === 0) continue;
    for (let channel = 0; channel < 3; channel++) {
      data[offset + channel] += (background[channel] - data[offset + channel]) * transparency;
    }
  }
}

/** Throw unless the high byte of a 16-bit PNG, which browsers keep, is what the model expects. */
function checkWhiteLevel({ data }, { white_level: whiteLevel }) {
  const exceeds12Bits = (value, index) => index % 4 < 3 && value > MAX_12_BIT_HIGH_BYTE;
  if (whiteLevel ? whiteLevel !== FULL_16_BIT_RANGE : !data.some(exceeds12Bits)) {
    throw new Error("Browsers cannot read this 16-bit image at full depth. Save it with 8 bits.");
  }
}

async function decodeFile(file) {
  if (file.size === 0) throw new Error("The file is empty.");
  const decoded = await decodeContainer(file).catch(() => {
    throw new Error("It is damaged, or in a format that this browser cannot open. Try JPEG or PNG.");
  });
  if (decoded.bitmap.width * decoded.bitmap.height > MAX_PIXELS) {
    decoded.bitmap.close();
    throw new Error(`It has more than ${MAX_PIXELS / 1e6} megapixels.`);
  }
  return decoded;
}

function renderPreview(bitmap, background) {
  const scale = Math.min(PREVIEW_SIZE / Math.max(bitmap.width, bitmap.height), 1);
  const canvas = new OffscreenCanvas(
    Math.ceil(bitmap.width * scale),
    Math.ceil(bitmap.height * scale),
  );
  const context = canvas.getContext("2d");
  context.fillStyle = `rgb(${background})`;
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "medium";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.transferToImageBitmap();
}

/** Return the model's input for an image file, and a smaller ImageBitmap to display. */
export async function preprocessFile(file, { size, resample, decoding }) {
  const { bitmap, isJpeg, is16BitPng } = await decodeFile(file);
  try {
    const image = readPixels(bitmap, isJpeg ? chooseDraftFactor(bitmap, size) : 1);
    if (is16BitPng) checkWhiteLevel(image, decoding);
    const background = isJpeg ? decoding.background : chooseBackground(image, decoding);
    if (!isJpeg) compositeOnBackground(image, background);
    const pixels = resizeImage(image, size, resample);
    return { pixels, preview: renderPreview(bitmap, background) };
  } finally {
    bitmap.close();
  }
}

/** Return the model's input for a camera frame, which is treated like a JPEG. */
export function preprocessFrame(bitmap, { size, resample }) {
  const image = readPixels(bitmap, chooseDraftFactor(bitmap, size));
  bitmap.close();
  return { pixels: resizeImage(image, size, resample) };
}
