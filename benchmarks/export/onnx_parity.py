"""Measure how often model.onnx in ONNX Runtime predicts the same label as the PyTorch model.

python -m benchmarks.export.onnx_parity runs/cars DATA/cars/test
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image

from tellapart.imaging.decoding import load_image
from tellapart.models.weights import load_classifier
from tellapart.runs.directory import MODEL_FILE, read_finished_manifest


def measure_agreement(directory, images):
    manifest = read_finished_manifest(directory)
    size = manifest["recipe"]["size"]
    resample = manifest["recipe"]["resample"]
    model = load_classifier(directory, manifest["labels"]).eval()
    session = onnxruntime.InferenceSession(directory / MODEL_FILE)
    matches = []
    for path in images:
        with torch.no_grad():
            expected = model(torch.tensor(load_image(path, size, resample))[None]).argmax()
        pixels = (
            Image.open(path).convert("RGB").resize((size, size), Image.Resampling[resample.upper()])
        )
        probabilities = session.run(None, {"pixels": np.asarray(pixels)[None]})[0]
        matches.append(probabilities.argmax() == expected.item())
    return float(np.mean(matches)), manifest["parameters"], (directory / MODEL_FILE).stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path)
    args = parser.parse_args()
    images = sorted(args.images.rglob("*.jpg"))
    agreement, parameters, size = measure_agreement(args.run, images)
    print(f"Same label on {agreement:.2%} of {len(images):,} images")
    print(f"{parameters:,} parameters, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
