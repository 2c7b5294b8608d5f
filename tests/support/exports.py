"""Helpers for the tests of exported models."""

import shutil

import mediapipe
import numpy as np
import onnx
from mediapipe.tasks.python import vision

import tellapart
from tellapart.inference.predictor import open_predictor
from tellapart.runs.directory import MODEL_FILE


def load_test_images(model_path, photos, pattern="test/*/*"):
    """Return the images that match `pattern`, resized for the model."""
    predictor = open_predictor(model_path)
    return [predictor.preprocess_image(path) for path in sorted(photos.glob(pattern))]


def classify_with_mediapipe(path, images):
    """Return, for each image, MediaPipe's categories in order of descending score."""
    with vision.ImageClassifier.create_from_model_path(str(path)) as classifier:
        frames = (mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels) for pixels in images)
        return [classifier.classify(frame).classifications[0].categories for frame in frames]


def get_top_category(prediction, unknown_label="unknown"):
    return unknown_label if prediction.unknown else prediction.label


def create_unfamiliar_images(size=128):
    """Return noise, a black image and a white image."""
    noise = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
    return [noise, *(np.full((size, size, 3), value, np.uint8) for value in (0, 255))]


def copy_run_with_rule(model, rule, directory):
    """Copy a run to `directory`, with `rule` as the decision rule of its model."""
    shutil.copytree(model.path, directory)
    proto = onnx.load(directory / MODEL_FILE)
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    onnx.helper.set_model_props(proto, metadata | rule.to_metadata())
    onnx.save(proto, directory / MODEL_FILE)
    return tellapart.load(directory)
