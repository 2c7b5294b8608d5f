// Resize images with the arithmetic of Pillow's `Image.resize`, which the model was trained with.
// A canvas would scale with a filter that depends on the browser.
//
// An image is `{ data, width, height }`, with 8-bit RGBA samples in `data`.

const FRACTION_BITS = 22; // of the fixed-point filter weights
const ROUNDING_OFFSET = 1 << (FRACTION_BITS - 1);

const sinc = (x) => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

// Each kernel is evaluated at a distance from 0 to its radius.
const FILTERS = {
  bilinear: { radius: 1, kernel: (x) => 1 - x },
  // Keys' cubic convolution with a = -0.5.
  bicubic: {
    radius: 2,
    kernel: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4)),
  },
  lanczos: { radius: 3, kernel: (x) => sinc(x) * sinc(x / 3) },
};

/** Return, for each output index, its first input index and its normalized filter weights. */
function computeFilterWindows(inputLength, outputLength, { radius, kernel }) {
  const scale = inputLength / outputLength;
  const filterScale = Math.max(scale, 1); // A wider filter antialiases when downsampling.
  return Array.from({ length: outputLength }, (_, outputIndex) => {
    const center = (outputIndex + 0.5) * scale;
    const start = Math.max(Math.round(center - radius * filterScale), 0);
    const end = Math.min(Math.round(center + radius * filterScale), inputLength);
    const weights = [];
    let total = 0;
    for (let index = start; index < end; index++) {
      const distance = Math.abs(index + 0.5 - center) / filterScale;
      weights.push(distance < radius ? kernel(distance) : 0);
      total += weights.at(-1);
    }
    const quantize = (weight) => Math.round((weight / total) * 2 ** FRACTION_BITS);
    return { start, weights: new Int32Array(weights.map(quantize)) };
  });
}

/** Resample each row to `length` and transpose, so that two calls resize both axes. */
function resampleRowsAndTranspose({ data, width, height }, length, filter, channelCount) {
  const windows = computeFilterWindows(width, length, filter);
  const output = new Uint8ClampedArray(length * height * channelCount);
  for (let row = 0; row < height; row++) {
    for (let column = 0; column < length; column++) {
      const { start, weights } = windows[column];
      let red = ROUNDING_OFFSET;
      let green = ROUNDING_OFFSET;
      let blue = ROUNDING_OFFSET;
      let offset = (row * width + start) * 4;
      for (let tap = 0; tap < weights.length; tap++, offset += 4) {
        const weight = weights[tap];
        red = (red + Math.imul(data[offset], weight)) | 0;
        green = (green + Math.imul(data[offset + 1], weight)) | 0;
        blue = (blue + Math.imul(data[offset + 2], weight)) | 0;
      }
      const outputOffset = (column * height + row) * channelCount;
      output[outputOffset] = red >> FRACTION_BITS;
      output[outputOffset + 1] = green >> FRACTION_BITS;
      output[outputOffset + 2] = blue >> FRACTION_BITS;
    }
  }
  return { data: output, width: height, height: length };
}

/** Stretch `image` to `size` x `size`, and return its RGB samples without alpha. */
export function resizeImage(image, size, resample) {
  const transposed = resampleRowsAndTranspose(image, size, FILTERS[resample], 4);
  const { data } = resampleRowsAndTranspose(transposed, size, FILTERS[resample], 3);
  return new Uint8Array(data.buffer);
}

/** Average each block of `factor` x `factor` pixels of an opaque image (a box filter). */
export function reduceImage(image, factor) {
  if (factor === 1) return image;
  const { data } = image;
  const width = Math.ceil(image.width / factor);
  const height = Math.ceil(image.height / factor);
  const output = new Uint8ClampedArray(width * height * 4);
  for (let row = 0; row < height; row++) {
    const blockHeight = Math.min(factor, image.height - row * factor);
    for (let column = 0; column < width; column++) {
      const blockWidth = Math.min(factor, image.width - column * factor);
      let red = 0;
      let green = 0;
      let blue = 0;
      for (let y = 0; y < blockHeight; y++) {
        let offset = ((row * factor + y) * image.width + column * factor) * 4;
        for (let x = 0; x < blockWidth; x++, offset += 4) {
          red += data[offset];
          green += data[offset + 1];
          blue += data[offset + 2];
        }
      }
      const pixelCount = blockWidth * blockHeight;
      const outputOffset = (row * width + column) * 4;
      output[outputOffset] = red / pixelCount;
      output[outputOffset + 1] = green / pixelCount;
      output[outputOffset + 2] = blue / pixelCount;
      output[outputOffset + 3] = 255;
    }
  }
  return { data: output, width, height };
}
