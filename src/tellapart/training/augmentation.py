"""Random augmentation: sampling its parameters, and applying them with OpenCV.

All geometric changes of an image are one affine warp, and all color changes are one matrix.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import numpy.typing as npt

from tellapart.config.resolved import AugmentConfig
from tellapart.data.preparation import ImageSubset
from tellapart.imaging.decoding import Pixels
from tellapart.training.targets import Targets, has_any_class

Floats = npt.NDArray[np.float64]
Indices = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]

# Hue, saturation, contrast and brightness. These leave a gray image unchanged.
RECOLOR_LIMITS = (0.5, 0.6, 0, 0)
_MAX_LOG_ASPECT_RATIO = 0.2
_NOISY_FRACTION = 0.125
_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_YIQ_TO_RGB = np.linalg.inv(_RGB_TO_YIQ)


class AugmentationParams(NamedTuple):
    """The augmentation of each image of a batch."""

    mixup_lambda: npt.NDArray[np.float32]  # The image's own weight; see `get_mixup_partners`.
    affine_matrices: Floats  # `[N, 2, 3]`, from output to source; both span -0.5 to 0.5.
    color_matrices: Floats  # `[N, 3, 4]`, from RGB to RGB.
    noise_std: Floats  # In gray levels.


class Augmenter(Protocol):
    """Reads source images and applies `AugmentationParams` to them."""

    def read_batches(self, batches: Iterable[Indices]) -> Iterator[Any]:
        """Yield the source images of each batch of sample indices."""

    def augment_batch(
        self, images: Any, params: AugmentationParams, size: int, rng: np.random.Generator
    ) -> Any:
        """Return uint8 `[N, size, size, 3]` images."""


def get_mixup_partners(batch_size: int) -> Indices:
    """Return the index that each image is mixed with: the previous one, as batches are shuffled."""
    return np.roll(np.arange(batch_size), 1)


def _stack_matrices(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
    return np.stack([a, b, c, d], axis=1).reshape(-1, 2, 2)


def _build_rotations(angles: Floats) -> Floats:
    return _stack_matrices(np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles))


def sample_affine_matrices(
    config: AugmentConfig, regions: Floats, may_flip: Mask, rng: np.random.Generator
) -> Floats:
    """Sample a random resized crop, shift, zoom, flip, shear and rotation for each image.

    `regions` is `[N, 4]`: the center, width and height of the part of each image to sample in.
    """
    count = len(regions)

    def sample_symmetric(limit: float, *shape: int) -> Floats:
        return rng.uniform(-limit, limit, (count, *shape))

    area = rng.uniform(config.min_area, 1, (count, 1))
    max_log_aspect = _MAX_LOG_ASPECT_RATIO if config.min_area < 1 else 0
    log_aspect = sample_symmetric(max_log_aspect, 1) * [1, -1]
    extent = np.minimum(np.sqrt(area * np.exp(log_aspect)), 1)
    center = sample_symmetric(0.5, 2) * (1 - extent) + sample_symmetric(config.shift, 2)
    extent = extent * (1 + sample_symmetric(config.zoom, 1))
    enabled_flips = [config.flip_horizontal, config.flip_vertical]
    is_flipped = (rng.random((count, 2)) < 0.5) & enabled_flips & may_flip[:, None]

    shear_factors = np.tan(sample_symmetric(math.radians(config.shear)))
    shear = _stack_matrices(np.ones(count), shear_factors, np.zeros(count), np.ones(count))
    rotation = _build_rotations(sample_symmetric(math.radians(config.rotation)))
    linear = rotation @ shear * np.where(is_flipped, -extent, extent)[:, None, :]

    matrices = np.concatenate([linear, center[:, :, None]], axis=2) * regions[:, 2:, None]
    matrices[:, :, 2] += regions[:, :2]
    return matrices


def sample_color_matrices(limits: Floats, rng: np.random.Generator) -> Floats:
    """Sample color jitter within `[N, 4]` limits of hue, saturation, contrast and brightness."""
    count = len(limits)
    changes = rng.uniform(-limits.T, limits.T)
    saturation, contrast, brightness = 1 + changes[1:, :, None, None]
    yiq_matrices = np.zeros((count, 3, 3))
    yiq_matrices[:, 0, 0] = 1
    yiq_matrices[:, 1:, 1:] = _build_rotations(changes[0] * 2 * math.pi) * saturation
    linear = _YIQ_TO_RGB @ yiq_matrices @ _RGB_TO_YIQ * contrast
    offset = np.broadcast_to(127.5 * (1 - contrast), (count, 3, 1))  # Contrast pivots on mid-gray.
    matrices: Floats = np.concatenate([linear, offset], axis=2) * brightness
    return matrices


def sample_augmentation_params(
    config: AugmentConfig, regions: Floats, targets: Targets, rng: np.random.Generator
) -> AugmentationParams:
    """Sample the augmentation of a batch whose classes are `targets`."""
    count = len(regions)
    mixup_lambda = np.ones(count, np.float32)
    if config.mixup_alpha:
        mixup_lambda = rng.beta(config.mixup_alpha, config.mixup_alpha, count).astype(np.float32)

    def find_images_of(class_indices: tuple[int, ...]) -> Mask:
        """Return which images are of one of these classes, or are mixed with such an image."""
        is_member = has_any_class(targets, class_indices)
        return np.asarray(is_member | (is_member[get_mixup_partners(count)] & (mixup_lambda < 1)))

    jitter_limits = (config.hue, config.saturation, config.contrast, config.brightness)
    color_limits = np.full((count, 4), jitter_limits, float)
    is_recolored = np.arange(count) >= count - round(count * config.recolor_fraction)
    is_recolored &= ~find_images_of(config.color_preserving_classes)
    color_limits[is_recolored] = np.maximum(jitter_limits, RECOLOR_LIMITS)
    may_flip = ~find_images_of(config.unflipped_classes)
    affine_matrices = sample_affine_matrices(config, regions, may_flip, rng)
    color_matrices = sample_color_matrices(color_limits, rng)
    # Noise imitates a camera frame that an app downscales without antialiasing.
    is_noisy = np.arange(count) < round(count * _NOISY_FRACTION)
    noise_std = is_noisy * rng.spawn(1)[0].uniform(0, config.noise, count)
    mixup_lambda = np.maximum(mixup_lambda, 1 - mixup_lambda)
    return AugmentationParams(mixup_lambda, affine_matrices, color_matrices, noise_std)


def _warp_and_recolor(image: Pixels, affine: Floats, color_matrix: Floats, output: Pixels) -> None:
    source_size = len(image)
    size = len(output)
    # OpenCV's coordinates are in pixels, from the center of the first one.
    warp = affine * [source_size / size, source_size / size, source_size]
    warp[:, 2] += (source_size - 1) / 2 - (warp[:, 0] + warp[:, 1]) * (size - 1) / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(image, warp, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    cv2.transform(warped, color_matrix, dst=output)


@cache
def _get_noise_texture(size: int) -> npt.NDArray[np.float32]:
    """Return unit Gaussian noise of twice the image height, to take random windows from."""
    return np.random.default_rng(0).standard_normal((2 * size, size, 3), np.float32)


class OpenCVAugmenter:
    """The `Augmenter` for the CPU."""

    def __init__(self, samples: ImageSubset) -> None:
        self._samples = samples

    def read_batches(self, batches: Iterable[Indices]) -> Iterator[list[Pixels]]:
        return ([self._samples[index] for index in indices] for indices in batches)

    def augment_batch(
        self, images: list[Pixels], params: AugmentationParams, size: int, rng: np.random.Generator
    ) -> Pixels:
        outputs = np.empty((len(images), size, size, 3), np.uint8)
        partners = get_mixup_partners(len(images))
        for index, (image, output) in enumerate(zip(images, outputs, strict=True)):
            weight = float(params.mixup_lambda[index])
            if weight < 1:
                partner = images[partners[index]]
                image = np.asarray(cv2.addWeighted(image, weight, partner, 1 - weight, 0))
            affine = params.affine_matrices[index]
            _warp_and_recolor(image, affine, params.color_matrices[index], output)
            if params.noise_std[index]:
                noise = _get_noise_texture(size)[rng.integers(size) :][:size]
                cv2.addWeighted(output, 1, noise, params.noise_std[index], 0, output, cv2.CV_8U)
        return outputs
