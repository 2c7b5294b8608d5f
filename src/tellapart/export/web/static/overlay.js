// Draw the heat map and the crop box on a transparent canvas above the photo.

import { resizeImage } from "./resize.js";

const HEATMAP_SIZE = 96; // The canvas interpolates from this size to its own.
const COOL_COLOR = [230, 30, 90];
const HOT_COLOR = [255, 235, 60];
const BOX_COLOR = "#00e6ff";

// The RGBA color of each heat level. Low levels dim the photo, so heat shows on any color.
const COLOR_MAP = Array.from({ length: 256 }, (_, level) => {
  const heat = level / 255;
  const tint = 0.55 * heat;
  const alpha = 1 - (0.6 + 0.4 * Math.sqrt(heat)) * (1 - tint);
  const color = COOL_COLOR.map((cool, channel) => cool + (HOT_COLOR[channel] - cool) * heat);
  return [...color.map((value) => (value * tint) / alpha), 255 * alpha];
});

/** Colorize `heatmap`, which is `[h, w]`, or `[classes, h, w]` for a multi-label model. */
function renderHeatmap({ data, shape }, classIndex) {
  const [height, width] = shape.slice(-2);
  const start = shape.length === 3 ? classIndex * height * width : 0;
  const grid = new ImageData(width, height);
  for (let cell = 0; cell < height * width; cell++) grid.data[cell * 4] = data[start + cell] * 255;
  const levels = resizeImage(grid, HEATMAP_SIZE, "bicubic");
  const image = new ImageData(HEATMAP_SIZE, HEATMAP_SIZE);
  for (let pixel = 0; pixel < HEATMAP_SIZE ** 2; pixel++) {
    image.data.set(COLOR_MAP[levels[pixel * 3]], pixel * 4);
  }
  const canvas = new OffscreenCanvas(HEATMAP_SIZE, HEATMAP_SIZE);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function drawOverlay(canvas, { heatmap, box }, classIndex) {
  const { width, height } = canvas;
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, width, height);
  if (heatmap) context.drawImage(renderHeatmap(heatmap, classIndex), 0, 0, width, height);
  if (box) {
    const [left, top, right, bottom] = box;
    context.strokeStyle = BOX_COLOR;
    context.lineWidth = Math.max(width, height) / 160;
    context.strokeRect(left * width, top * height, (right - left) * width, (bottom - top) * height);
  }
}
