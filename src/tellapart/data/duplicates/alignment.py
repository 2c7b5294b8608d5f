"""Verify that two images are copies: estimate a transform from keypoints, and compare pixels."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tellapart.data.duplicates.descriptors import (
    PATCH_NORM,
    THUMBNAIL_SIZE,
    Complexes,
    Descriptors,
    Floats,
    convert_to_pixels,
    get_blur_matrices,
    sample_bilinear,
)

Mask = npt.NDArray[np.bool_]

_MIN_PATCH_SIMILARITY = 0.75
_MIN_SUPPORT = 2.0  # The inliers' total weight. Two identical patches weigh 1.
_MAX_SCALE = 1.7
_KEYPOINT_BASELINE = 0.05  # A keypoint's own frame weighs as much as two points this far apart.

_BAND_SIGMAS = (0.022, 0.055)
_CONTRAST_FLOOR = 3.0  # In gray levels. Weaker texture is not amplified.
_ITERATION_COUNT = 4
_MIN_OVERLAP = 0.45
_PADDING_TOLERANCE = 6  # In gray levels.
_MAX_PADDING_FRACTION = 0.65

# The points that are compared, as fractions of the image. They leave out the edges, where the
# filters are inexact, and the corners, which a rotation loses.
_MAX_COORDINATE = 0.44
_MAX_RADIUS = 0.48
_AXIS = np.linspace(-0.42, 0.42, 20, dtype=np.float32)
_GRID = (_AXIS + 1j * _AXIS[:, None]).ravel()
_POINTS = _GRID[abs(_GRID) < _MAX_RADIUS]
_AFFINE_BASIS = np.stack([_POINTS.real, _POINTS.imag, np.ones_like(_POINTS.real)])


class _Transforms(NamedTuple):
    """Similarity transforms `z -> factor * z + offset`, with `z` conjugated first if reflected."""

    factor: Complexes
    offset: Complexes
    is_reflected: Mask

    def select(self, mask: Mask) -> "_Transforms":
        return _Transforms(self.factor[mask], self.offset[mask], self.is_reflected[mask])


def compute_aligned_distances(first: Descriptors, second: Descriptors) -> Floats:
    """Return 1 minus the correlation of each pair once aligned, or 1 if it cannot be aligned."""
    transforms, support = _estimate_transforms(first, second)
    distances = np.ones(len(first), np.float32)
    is_supported = support >= _MIN_SUPPORT
    # A plain background looks like a rotation's padding, so such a pair is compared both ways.
    is_padded = is_supported & (_has_equal_corners(first) | _has_equal_corners(second))
    for mask, ignore_padding in ((is_supported, False), (is_padded, True)):
        if mask.any():
            measured = _compare(first[mask], second[mask], transforms.select(mask), ignore_padding)
            distances[mask] = np.minimum(distances[mask], measured)
    return distances


def _estimate_transforms(first: Descriptors, second: Descriptors) -> tuple[_Transforms, Floats]:
    """Return the transform from each of `first` to each of `second`, and its support.

    Every matching pair of keypoints proposes a transform, as in RANSAC. The proposal with the
    most inliers is refitted to them by weighted least squares.
    """
    products = first["patches"].astype(np.float32) @ second["patches"].astype(np.float32).mT
    rows = np.arange(len(first))
    matched = rows[:, None], products.argmax(2)
    similarities = products.max(2) / PATCH_NORM**2
    weights = (similarities - _MIN_PATCH_SIMILARITY).clip(0) / (1 - _MIN_PATCH_SIMILARITY)
    is_reflected = first["is_reflected"] ^ second["is_reflected"][matched]
    source_keypoints = first["keypoints"].astype(np.float32).view(np.complex64)
    source_keypoints[is_reflected] = source_keypoints[is_reflected].conj()
    target_keypoints = second["keypoints"][matched].astype(np.float32).view(np.complex64)
    source, source_frames = np.moveaxis(source_keypoints, 2, 0)
    target, target_frames = np.moveaxis(target_keypoints, 2, 0)
    factors = (target_frames + 1e-6) / (source_frames + 1e-6)  # A missing keypoint is all zero.
    weights *= abs(np.log(abs(factors))) < np.log(_MAX_SCALE)

    # Axis 1 is the proposing match, and axis 2 the match that may agree with it.
    spans = factors[:, :, None] * (source[:, None] - source[:, :, None])
    is_inlier = abs(spans - (target[:, None] - target[:, :, None])) < 0.02 + 0.25 * abs(spans)
    is_inlier &= abs(factors[:, None] - factors[:, :, None]) < 0.4 * abs(factors[:, :, None])
    is_inlier &= is_reflected[:, None] == is_reflected[:, :, None]
    votes = is_inlier * weights[:, None]
    best = (votes.sum(2) + 0.5 * weights).argmax(1)
    weights = votes[rows, best] + 1e-6
    support = weights.sum(1)

    source_center = (weights * source).sum(1) / support
    target_center = (weights * target).sum(1) / support
    source = source - source_center[:, None]
    factor = (weights * (target * source.conj() + _KEYPOINT_BASELINE**2 * factors)).sum(1)
    factor /= (weights * (abs(source) ** 2 + _KEYPOINT_BASELINE**2)).sum(1)
    offset = target_center - factor * source_center
    return _Transforms(factor, offset, is_reflected[rows, best]), support


def _compare(
    first: Descriptors, second: Descriptors, transforms: _Transforms, ignore_padding: bool
) -> Floats:
    """Refine each transform to an affine one by the Lucas-Kanade method, and return distances."""
    rows = np.arange(len(first))[:, None]
    first_widths = _get_widths(first)[:, None]
    scales = abs(transforms.factor).clip(1 / _MAX_SCALE, _MAX_SCALE)
    points = _POINTS.real * first_widths + 1j * _POINTS.imag / first_widths
    template = sample_bilinear(
        _filter_thumbnails(first, (1 / scales).clip(1), ignore_padding),
        rows,
        *convert_to_pixels(points, first_widths, THUMBNAIL_SIZE),
    )
    images = _filter_thumbnails(second, scales.clip(1), ignore_padding)
    gradient_y, gradient_x = np.gradient(images, axis=(1, 2))
    gradients = np.asarray(gradient_x + 1j * gradient_y)
    points = np.where(transforms.is_reflected[:, None], points.conj(), points)
    points = transforms.factor[:, None] * points + transforms.offset[:, None]
    x, y = convert_to_pixels(points, _get_widths(second)[:, None], THUMBNAIL_SIZE)

    for iteration in range(_ITERATION_COUNT + 1):
        mask = _is_comparable(x, y)
        expected, _ = _normalize(template, mask)
        actual, norms = _normalize(sample_bilinear(images, rows, x, y), mask)
        if iteration < _ITERATION_COUNT:
            gradient = (sample_bilinear(gradients, rows, x, y) * (mask / norms))[:, None]
            jacobian = np.hstack([gradient.real * _AFFINE_BASIS, gradient.imag * _AFFINE_BASIS])
            hessian = jacobian @ jacobian.mT + 1e-4 * np.eye(6, dtype=np.float32)
            step = np.linalg.solve(hessian, jacobian @ (expected - actual)[..., None])[..., 0]
            x = x + step[:, :3] @ _AFFINE_BASIS
            y = y + step[:, 3:] @ _AFFINE_BASIS
    distances = 1 - (expected * actual).sum(1)
    return np.where(mask.mean(1) < _MIN_OVERLAP, np.float32(1), distances)


def _get_widths(descriptors: Descriptors) -> Floats:
    return np.asarray(np.sqrt(descriptors["aspect_ratio"], dtype=np.float32))


def _is_comparable(x: Floats, y: Floats) -> Mask:
    """Return whether thumbnail pixel coordinates are away from the edges and the corners."""
    x_squared = ((x + 0.5) / THUMBNAIL_SIZE - 0.5) ** 2
    y_squared = ((y + 0.5) / THUMBNAIL_SIZE - 0.5) ** 2
    is_inside = np.maximum(x_squared, y_squared) < _MAX_COORDINATE**2
    return np.asarray(is_inside & (x_squared + y_squared < _MAX_RADIUS**2))


def _filter_thumbnails(descriptors: Descriptors, scales: Floats, ignore_padding: bool) -> Floats:
    """Band-pass the thumbnails, with filters wider by `scales`, and normalise local contrast.

    Otherwise one high-contrast object that distinct images share, such as a ruler, would decide.
    """
    widths = _get_widths(descriptors)
    vertical, horizontal = (
        np.stack([get_blur_matrices(THUMBNAIL_SIZE, round(n, 2), _BAND_SIGMAS) for n in lengths])
        for lengths in ((1 / widths / scales).tolist(), (widths / scales).tolist())
    )
    thumbnails = descriptors["thumbnail"][:, None].astype(np.float32)
    if ignore_padding:  # Normalised convolution.
        weights = ~_find_padding(descriptors)[:, None] + np.float32(1e-3)
        blurred = vertical @ (thumbnails * weights) @ horizontal.mT
        blurred /= vertical @ weights @ horizontal.mT
    else:
        blurred = vertical @ thumbnails @ horizontal.mT
    band = blurred[:, 0] - blurred[:, 1]
    energy = vertical[:, 1] @ band**2 @ horizontal[:, 1].mT
    return np.asarray(band / np.sqrt(energy + _CONTRAST_FLOOR**2))


def _has_equal_corners(descriptors: Descriptors) -> Mask:
    corners = descriptors["thumbnail"][:, :: THUMBNAIL_SIZE - 1, :: THUMBNAIL_SIZE - 1]
    return np.asarray(np.ptp(corners, axis=(1, 2)) <= _PADDING_TOLERANCE)


def _find_padding(descriptors: Descriptors) -> Mask:
    """Return a mask of the plain corners that a rotation leaves, and of the pixels beside them."""
    thumbnails = descriptors["thumbnail"].astype(np.int16)
    padding = np.zeros(thumbnails.shape, bool)
    for row_step, column_step in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        flipped = thumbnails[:, ::row_step, ::column_step]
        is_plain = abs(flipped - flipped[:, :1, :1]) <= _PADDING_TOLERANCE
        corner = np.logical_and.accumulate(np.logical_and.accumulate(is_plain, 1), 2)
        corner[:, 1:] |= corner[:, :-1]
        corner[:, :, 1:] |= corner[:, :, :-1]
        padding[:, ::row_step, ::column_step] |= corner
    is_padded = _has_equal_corners(descriptors) & (padding.mean((1, 2)) < _MAX_PADDING_FRACTION)
    return np.asarray(padding & is_padded[:, None, None])


def _normalize(values: Floats, mask: Mask) -> tuple[Floats, Floats]:
    """Return the masked rows with zero mean and unit norm, and their former norms."""
    counts = mask.sum(1, keepdims=True, dtype=np.float32).clip(1)
    values = (values - (values * mask).sum(1, keepdims=True) / counts) * mask
    norms = np.linalg.norm(values, axis=1, keepdims=True).clip(1e-3)
    return values / norms, norms
