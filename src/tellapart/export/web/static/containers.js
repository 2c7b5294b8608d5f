// Decode image files as Pillow does, where browsers treat a container's metadata differently.

const EXIF_ORIENTATION_TAG = 0x0112;
// The linear part (a, b, c, d) of the canvas transform that makes each EXIF orientation upright.
const ORIENTATION_TRANSFORMS = {
  2: [-1, 0, 0, 1],
  3: [-1, 0, 0, -1],
  4: [1, 0, 0, -1],
  5: [0, 1, 1, 0],
  6: [0, 1, -1, 0],
  7: [0, -1, -1, 0],
  8: [0, -1, 1, 0],
};

const readFourCc = (bytes, offset) => String.fromCharCode(...bytes.subarray(offset, offset + 4));

function hasPngChunk(bytes, type) {
  const view = new DataView(bytes.buffer);
  for (let offset = 8; offset + 8 <= bytes.length; offset += 12 + view.getUint32(offset)) {
    if (readFourCc(bytes, offset + 4) === type) return true;
  }
  return false;
}

/** Return the orientation in the EXIF data that starts at `offset`, or 1 if it has none. */
function readExifOrientation(bytes, offset) {
  const tiffOffset = readFourCc(bytes, offset) === "Exif" ? offset + 6 : offset;
  try {
    const view = new DataView(bytes.buffer, tiffOffset);
    const isLittleEndian = view.getUint16(0) === 0x4949;
    const directoryOffset = view.getUint32(4, isLittleEndian);
    for (let index = 0; index < view.getUint16(directoryOffset, isLittleEndian); index++) {
      const entryOffset = directoryOffset + 2 + 12 * index;
      if (view.getUint16(entryOffset, isLittleEndian) === EXIF_ORIENTATION_TAG) {
        return view.getUint16(entryOffset + 8, isLittleEndian);
      }
    }
  } catch {
    // Damaged EXIF data is ignored, as image viewers ignore it.
  }
  return 1;
}

/** Return a WebP file's orientation, and rename its EXIF chunk so that no browser applies it. */
function extractWebpOrientation(bytes) {
  const view = new DataView(bytes.buffer);
  for (let offset = 12; offset + 8 <= bytes.length; ) {
    if (readFourCc(bytes, offset) === "EXIF") {
      bytes.set(new TextEncoder().encode("JUNK"), offset);
      return readExifOrientation(bytes, offset + 8);
    }
    const chunkLength = view.getUint32(offset + 4, true);
    offset += 8 + chunkLength + (chunkLength % 2);
  }
  return 1;
}

function applyOrientation(bitmap, orientation) {
  const transform = ORIENTATION_TRANSFORMS[orientation];
  if (!transform) return bitmap;
  const { width, height } = bitmap;
  const canvas = new OffscreenCanvas(...(orientation >= 5 ? [height, width] : [width, height]));
  const context = canvas.getContext("2d");
  context.setTransform(...transform, canvas.width / 2, canvas.height / 2);
  context.drawImage(bitmap, -width / 2, -height / 2);
  bitmap.close();
  return canvas.transferToImageBitmap();
}

/** Decode `file` to an upright sRGB `bitmap`, with the flags `isJpeg` and `is16BitPng`. */
export async function decodeContainer(file) {
  const header = new Uint8Array(await file.slice(0, 25).arrayBuffer());
  if (readFourCc(header, 0) === "\x89PNG") {
    // Browsers also apply the gAMA and cHRM chunks, but Pillow applies only an ICC profile.
    const hasProfile = hasPngChunk(new Uint8Array(await file.arrayBuffer()), "iCCP");
    const options = { colorSpaceConversion: hasProfile ? "default" : "none" };
    return { bitmap: await createImageBitmap(file, options), is16BitPng: header[24] === 16 };
  }
  if (readFourCc(header, 8) === "WEBP") {
    const bytes = new Uint8Array(await file.arrayBuffer());
    const orientation = extractWebpOrientation(bytes);
    return { bitmap: applyOrientation(await createImageBitmap(new Blob([bytes])), orientation) };
  }
  const isJpeg = header[0] === 0xff && header[1] === 0xd8;
  return { bitmap: await createImageBitmap(file), isJpeg };
}
