"""Measure accuracy in MediaPipe's ImageClassifier, which downsamples without antialiasing.

    python -m benchmarks.export.camera_frames DATA/cars/test MODEL.tflite

Each image is classified at its original size, and upscaled to a camera frame with Gaussian noise.
"""

import argparse
from pathlib import Path

import mediapipe
import numpy as np
from mediapipe.tasks.python import vision
from PIL import Image

import tellapart
from benchmarks.common import harness

FRAME_SIZE = 1920  # pixels along the longer side


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--noise", type=int, nargs="+", default=[4, 12], help="in grey levels")
    args = parser.parse_args()
    image_paths = sorted(args.images.glob("*/*.jpg"))
    model = tellapart.load(args.model)
    unit_noise = np.random.default_rng(0).normal(size=(FRAME_SIZE, FRAME_SIZE, 3))
    rows = []
    with vision.ImageClassifier.create_from_model_path(str(args.model)) as classifier:
        for noise in [None, *args.noise]:
            correct = []
            noise_pixels = np.rint(unit_noise * (noise or 0)).astype(np.int16)
            for path in image_paths:
                image = Image.open(path).convert("RGB")
                frame = np.asarray(image)
                if noise is not None:
                    width, height = (
                        round(length * FRAME_SIZE / max(image.size)) for length in image.size
                    )
                    frame = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
                    frame = (frame + noise_pixels[:height, :width]).clip(0, 255).astype(np.uint8)
                result = classifier.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, frame))
                mediapipe_label = result.classifications[0].categories[0].category_name
                correct.append(
                    np.equal([model.predict(frame)[0].label, mediapipe_label], path.parent.name)
                )
            name = "original" if noise is None else f"{FRAME_SIZE} pixels, noise {noise}"
            rows.append([name, *(f"{accuracy:.1%}" for accuracy in np.mean(correct, axis=0))])
    harness.print_table(["Frames", "`tellapart predict`", "MediaPipe"], rows)


if __name__ == "__main__":
    main()
