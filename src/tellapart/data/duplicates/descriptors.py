"""Compact descriptions of an image's content, from which its copies are recognised.

A descriptor has three parts. Low DCT frequencies find resized and re-encoded copies.
Difference-of-Gaussians (DoG) keypoints, whose patches are normalised for scale, rotation and
reflection, find transformed copies. A grayscale thumbnail verifies what the keypoints propose.

Positions are complex numbers `x + iy` from the centre of the unstretched image, scaled to unit
area, so that any crop, rotation or reflection is a similarity transform.
"""

import functools
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image

from tellapart.imaging.decoding import Pixels

Floats = npt.NDArray[np.float32]
Complexes = npt.NDArray[np.complexfloating[Any, Any]]
Descriptors = npt.NDArray[np.void]  # Of `DESCRIPTOR_DTYPE`.

DESCRIPTOR_VERSION = 1  # Increment this when descriptors or their matching change.
THUMBNAIL_SIZE = 32
KEYPOINT_COUNT = 16
_DCT_SIZE = 10 * 10 + 2 * 4 * 4 + 3 * 2  # Luma, chroma and mean color.
_PATCH_SIZE = 36
DESCRIPTOR_DTYPE = np.dtype(
    [
        ("dct", "<f2", _DCT_SIZE),
        ("aspect_ratio", "<f2"),
        ("thumbnail", "u1", (THUMBNAIL_SIZE, THUMBNAIL_SIZE)),
        ("keypoints", "<f2", (KEYPOINT_COUNT, 4)),  # Position, and scale times orientation.
        ("is_reflected", "?", KEYPOINT_COUNT),
        ("patches", "i1", (KEYPOINT_COUNT, _PATCH_SIZE)),  # All zero where there is no keypoint.
    ]
)
PATCH_NORM = 127

_GRID_SIZE = 64
_MAX_ASPECT_RATIO = 16
_LUMA_CHROMA = np.array([[0.3, 0.59, 0.11], [0.5, -0.5, 0], [0.25, 0.25, -0.5]], np.float32)
_DCT_BASIS = np.cos(np.pi * np.outer(np.arange(10), np.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE)
_DCT_BASIS = (_DCT_BASIS / _GRID_SIZE).astype(np.float32)
# The lowest frequencies are much the strongest, and the least specific to one image.
_DCT_WEIGHTS = np.sqrt(np.hypot(*np.mgrid[:10, :10])).astype(np.float32)
_MEAN_COLOR_WEIGHT = 0.4  # The mean color dominates the descriptor only of a nearly flat image.

_SCALE_STEP = 2 ** (1 / 3)
_SIGMAS = 0.0145 * _SCALE_STEP ** np.arange(8)
_MIN_RESPONSE = 0.3  # In gray levels. Weaker extrema are quantization noise.
_CENTER_SIGMA = 0.22
_RING_RADII = np.array([1.2, 2.4, 3.6, 4.8], np.float32)  # In units of the keypoint's scale.
_ANGLE_COUNT = 16
_HARMONICS = np.arange(5)
_ANGLES = 2 * np.pi * np.arange(_ANGLE_COUNT) / _ANGLE_COUNT
_RING_OFFSETS = (_RING_RADII[:, None] * np.exp(1j * _ANGLES)).astype(np.complex64)
_FOURIER_BASIS = np.exp(-1j * np.outer(_ANGLES, _HARMONICS)).astype(np.complex64)
# Neighbouring rings are correlated, so most of each ring's predecessor is subtracted from it.
_RADIAL_WHITENING = (np.eye(4) - 0.7 * np.eye(4, k=-1)).astype(np.float32)
_HARMONIC_WEIGHTS = np.array([0.5, 0.7, 1, 1.4, 1.8], np.float32)


def compute_descriptor(pixels: Pixels, aspect_ratio: float) -> Descriptors:
    """Describe square `pixels` that were stretched from an image of width/height `aspect_ratio`."""
    grid = Image.fromarray(pixels).resize((_GRID_SIZE, _GRID_SIZE), Image.Resampling.BILINEAR)
    channels = _LUMA_CHROMA @ np.asarray(grid, np.float32).reshape(-1, 3).T
    channels = channels.reshape(3, _GRID_SIZE, _GRID_SIZE)
    descriptor = np.zeros((), DESCRIPTOR_DTYPE)
    descriptor["dct"] = _compute_dct(channels)
    aspect_ratio = min(max(aspect_ratio, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO)
    descriptor["aspect_ratio"] = aspect_ratio
    descriptor["thumbnail"] = np.asarray(grid.convert("L").reduce(_GRID_SIZE // THUMBNAIL_SIZE))

    width = aspect_ratio**0.5
    vertical = get_blur_matrices(_GRID_SIZE, round(1 / width, 2), tuple(_SIGMAS))
    horizontal = get_blur_matrices(_GRID_SIZE, round(width, 2), tuple(_SIGMAS))
    scale_space = vertical @ channels[0] @ horizontal.transpose(0, 2, 1)
    positions, levels = _detect_keypoints(scale_space, width)
    frames, is_reflected, patches = _describe_keypoints(scale_space, width, positions, levels)
    count = len(positions)
    keypoints = (positions.real, positions.imag, frames.real, frames.imag)
    descriptor["keypoints"][:count] = np.transpose(keypoints)
    descriptor["is_reflected"][:count] = is_reflected
    descriptor["patches"][:count] = np.rint(patches * PATCH_NORM)
    return descriptor


def get_dct_vectors(descriptors: Descriptors) -> Floats:
    """Return the DCT parts as unit vectors, which their float16 storage has rounded."""
    vectors = descriptors["dct"].astype(np.float32)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


@functools.lru_cache(maxsize=256)
def get_blur_matrices(size: int, length: float, sigmas: tuple[float, ...]) -> Floats:
    """Return Gaussian filters `[sigmas, size, size]` for `size` pixels that span `length`."""
    offsets = np.subtract.outer(np.arange(size), np.arange(size)) * length / size
    weights = np.exp(-0.5 * (offsets / np.reshape(sigmas, (-1, 1, 1))) ** 2)
    weights[weights < 1e-6] = 0  # Subnormal floats would slow every product.
    return np.asarray(weights / weights.sum(2, keepdims=True), np.float32)


def sample_bilinear(
    images: npt.NDArray[Any], indices: npt.NDArray[np.intp], x: Floats, y: Floats
) -> npt.NDArray[Any]:
    """Interpolate square `images[indices]` at pixel coordinates, which are clamped to the edge."""
    size = images.shape[-1]
    x = x.clip(0, size - 1.001)
    y = y.clip(0, size - 1.001)
    left = np.floor(x)
    top = np.floor(y)
    x -= left
    y -= top
    offsets = indices * size * size + (top * size + left).astype(np.intp)
    values = images.reshape(-1)
    upper = values.take(offsets) * (1 - x) + values[1:].take(offsets) * x
    lower = values[size:].take(offsets) * (1 - x) + values[size + 1 :].take(offsets) * x
    return np.asarray(upper + (lower - upper) * y)


def convert_to_pixels(positions: Complexes, width: Any, size: int) -> tuple[Floats, Floats]:
    """Return the pixel coordinates in a `size` square of `positions` in an image of `width`."""
    center = (size - 1) / 2
    return positions.real * (size / width) + center, positions.imag * (size * width) + center


def _compute_dct(channels: Floats) -> Floats:
    """Return a unit vector that changes little with size, compression or a slight shift."""
    coefficients = _DCT_BASIS @ channels @ _DCT_BASIS.T
    mean_color = _MEAN_COLOR_WEIGHT * np.sin(coefficients[:, 0, :1] / 60 + [0, np.pi / 2])
    coefficients *= _DCT_WEIGHTS
    parts = (coefficients[0], coefficients[1:, :4, :4], mean_color)
    vector = np.concatenate(parts, axis=None)
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


def _detect_keypoints(scale_space: Floats, width: float) -> tuple[Complexes, Floats]:
    """Return the positions and fractional levels of the strongest DoG extrema near the centre."""
    responses = np.abs(scale_space[1:] - scale_space[:-1]).reshape(-1)
    strides = np.array([_GRID_SIZE**2, _GRID_SIZE, 1])
    maxima = responses
    for stride in strides:  # A separable 3 x 3 x 3 maximum filter.
        pair_maxima = np.maximum(maxima[:-stride], maxima[stride:])
        maxima = np.maximum(pair_maxima[:-stride], pair_maxima[stride:])
    margin = strides.sum()
    peaks = margin + np.flatnonzero(responses[margin:-margin] >= maxima.clip(_MIN_RESPONSE))
    # The vertex of a parabola through each peak and its neighbours, along each axis.
    before = responses[peaks - strides[:, None]]
    after = responses[peaks + strides[:, None]]
    shifts = (after - before) / (4 * responses[peaks] - 2 * (before + after) + 1e-6)
    levels, rows, columns = np.unravel_index(peaks, scale_space.shape) + shifts
    x = (columns + 0.5) / _GRID_SIZE - 0.5
    y = (rows + 0.5) / _GRID_SIZE - 0.5
    # A crop or a rotation keeps the centre, and changes what lies near the edges.
    strengths = responses[peaks] * np.exp(-0.5 * (x**2 + y**2) / _CENTER_SIGMA**2)
    best = np.argsort(-strengths)[:KEYPOINT_COUNT]
    positions = x[best] * width + 1j * y[best] / width
    return positions.astype(np.complex64), levels[best].astype(np.float32)


def _describe_keypoints(
    scale_space: Floats, width: float, positions: Complexes, levels: Floats
) -> tuple[Complexes, npt.NDArray[np.bool_], Floats]:
    """Return each keypoint's frame, whether it is reflected, and its patch as a unit vector.

    A patch is the circular harmonics of concentric rings. The first harmonic sets its
    orientation, and the sign of the second decides whether it is reflected.
    """
    scales = float(_SIGMAS[0]) * _SCALE_STEP**levels
    points = positions[:, None, None] + scales[:, None, None] * _RING_OFFSETS
    level_indices = np.rint(levels).astype(np.intp)[:, None, None]
    rings = sample_bilinear(
        scale_space, level_indices, *convert_to_pixels(points, width, _GRID_SIZE)
    )
    harmonics = (rings - rings.mean((1, 2), keepdims=True)) @ _FOURIER_BASIS
    angles = -np.angle(harmonics[:, :, 1].sum(1))
    harmonics *= (np.exp(1j * angles[:, None] * _HARMONICS) * _HARMONIC_WEIGHTS)[:, None]
    is_reflected = harmonics[:, :, 2].imag.sum(1) < 0
    harmonics[is_reflected] = harmonics[is_reflected].conj()
    harmonics = _RADIAL_WHITENING @ harmonics
    patches = np.concatenate([harmonics.real, harmonics.imag[:, :, 1:]], axis=2)
    patches = patches.reshape(len(positions), _PATCH_SIZE)
    patches /= np.linalg.norm(patches, axis=1, keepdims=True) + 1e-6
    return scales * np.exp(1j * angles), is_reflected, patches
