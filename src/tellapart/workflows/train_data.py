"""The data phases of a training: decoding, splitting, and the caches of crops and larger sizes."""

import logging
import random
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tellapart.backends.distributed import DistributedContext
from tellapart.config.resolved import ResolvedConfig
from tellapart.config.schema import TrainConfig
from tellapart.data.dataset import Dataset, ImageRecord
from tellapart.data.image_cache import ImageCache, open_image_cache
from tellapart.data.preparation import ImageSubset, PreparedDataset, prepare_dataset
from tellapart.data.splitting import assign_folds
from tellapart.data.training_record import TrainingRecord
from tellapart.data.unlabeled import NO_GROUP, filter_unlabeled_images
from tellapart.detection.box_provider import BoxProvider
from tellapart.errors import DatasetError
from tellapart.imaging.boxes import Boxes, expand_box
from tellapart.imaging.decoding import (
    DEFAULT_OPTIONS,
    FULL_BOX,
    Box,
    DecodeOptions,
    Resample,
    choose_decode_options,
)
from tellapart.runs.directory import read_finished_manifest
from tellapart.training.augmentation import Indices
from tellapart.training.loop import FitData
from tellapart.training.targets import NO_CLASS, get_primary_classes
from tellapart.utils.files import compute_digest
from tellapart.utils.text import format_count
from tellapart.workflows.train_arguments import TrainArguments

logger = logging.getLogger(__name__)

NO_FOLD = -1


@dataclass(frozen=True)
class TrainingImages:
    """The training and validation images, never the test ones. Cache indices refer to `records`."""

    records: list[ImageRecord]
    decode_options: DecodeOptions

    @classmethod
    def from_dataset(cls, dataset: Dataset, parent_directory: Path | None) -> "TrainingImages":
        """Take the bit depth and background from the images or, failing that, the parent run."""
        records = dataset.train + dataset.val
        options = choose_decode_options([record.path for record in records])
        if parent_directory and options == DEFAULT_OPTIONS:
            options = DecodeOptions.from_dict(read_finished_manifest(parent_directory)["decoding"])
        return cls(records, options)

    def get_records(self, *subsets: ImageSubset) -> list[ImageRecord]:
        return [self.records[index] for subset in subsets for index in subset.cache_indices]

    def open_cache(
        self, size: int, resample: Resample = "bilinear", boxes: Sequence[Box] | None = None
    ) -> ImageCache:
        paths = [record.path for record in self.records]
        return open_image_cache(paths, size, resample, boxes, options=self.decode_options)


@dataclass(frozen=True)
class SplitData:
    """The images of a run, as they are divided among its models."""

    labeled: PreparedDataset
    folds: Indices | None  # Of `labeled.train`, when the run is cross-validated.
    unlabeled: ImageSubset | None

    @property
    def fold_count(self) -> int:
        return 0 if self.folds is None else len(set(self.folds.tolist()) - {NO_FOLD})


def prepare_data(
    arguments: TrainArguments,
    images: TrainingImages,
    settings: TrainConfig,
    distributed: DistributedContext,
    stack: ExitStack,
) -> SplitData:
    """Decode, deduplicate and split the images. Their caches stay open until `stack` closes."""
    with distributed.local_primary_first():
        cache = stack.enter_context(images.open_cache(settings.size, settings.resample))
    parent = arguments.parent_directory
    fold_count = int(settings.folds)
    data = prepare_dataset(
        arguments.dataset,
        cache,
        validation_fraction=0 if fold_count else settings.val_share,
        validation_limit=settings.val_limit,
        seed=settings.seed,
        parent_record=TrainingRecord.load(parent) if parent else None,
    )
    folds = assign_held_out_folds(data, fold_count, settings.seed) if fold_count else None
    unlabeled = None
    if arguments.unlabeled_paths:
        with distributed.local_primary_first():
            data, unlabeled = _prepare_unlabeled(arguments, images, settings, data, stack)
    return SplitData(data, folds, unlabeled)


def assign_held_out_folds(data: PreparedDataset, fold_count: int, seed: int) -> Indices:
    """Return each training image's fold, or NO_FOLD where holding it out would tell nothing.

    That is so for a group that the parent run trained on, and for a class's only group.
    """
    group_ids = data.train_group_ids
    classes = get_primary_classes(data.train.targets)
    is_required = data.train_seen_by_parent.copy()
    for class_index in np.unique(classes[classes != NO_CLASS]):
        is_member = classes == class_index
        is_required[is_member] |= len(np.unique(group_ids[is_member])) == 1
    indices = np.flatnonzero(~np.isin(group_ids, group_ids[is_required]))
    if len(np.unique(group_ids[indices])) < 2:
        raise DatasetError(
            "No photo can be held out to score the model, because no class has two different new "
            "photos, or groups, of its own. Add more photos (20 or more a class is a good start), "
            "or set val_share=0 to train without a score."
        )
    eligible = data.train.select(indices)
    folds = np.full(len(data.train), NO_FOLD)
    folds[indices] = assign_folds(
        eligible.targets, group_ids[indices].tolist(), eligible.image_ids, fold_count, seed
    )
    return folds


def _prepare_unlabeled(
    arguments: TrainArguments,
    images: TrainingImages,
    settings: TrainConfig,
    data: PreparedDataset,
    stack: ExitStack,
) -> tuple[PreparedDataset, ImageSubset | None]:
    """Return `data` with the unlabelled images in its record, and those that are usable."""
    paths = list(arguments.unlabeled_paths)
    if len(paths) > settings.unlabelled_limit:
        logger.info(
            f"Using {settings.unlabelled_limit:,} of the {len(paths):,} unlabelled photos, chosen "
            "at random (unlabelled_limit)."
        )
        paths = random.Random(settings.seed).sample(paths, settings.unlabelled_limit)
    unlabeled = replace(images, records=[ImageRecord(path, ()) for path in paths])
    cache = stack.enter_context(unlabeled.open_cache(settings.size, settings.resample))
    dataset = arguments.dataset
    test = replace(images, records=dataset.test)
    with (
        test.open_cache(settings.size, settings.resample)
        if dataset.test
        else nullcontext() as test_cache
    ):
        usable = filter_unlabeled_images(unlabeled.records, cache, dataset, data, test_cache)
    # A copy of a labelled image adds nothing, and would reach the fold that holds its original out.
    indices = np.compress(usable.group_ids == NO_GROUP, usable.cache_indices).tolist()
    logger.info(f"Learning from {format_count(len(indices), 'unlabelled photo')} as well.")
    if not indices:
        return data, None
    samples = ImageSubset(cache, indices, np.full(len(indices), NO_CLASS))
    fingerprint = compute_digest(" ".join([data.fingerprint, *samples.image_ids]).encode())
    return replace(data, record=usable.record, fingerprint=fingerprint), samples


def detect_boxes(
    provider: BoxProvider, images: TrainingImages, data: FitData, subject: str
) -> Boxes:
    """Return a box for each image of the cache: the whole image if it has none, or is unused."""
    paths = [record.path for record in images.get_records(data.train, data.val)]
    boxes = np.tile(FULL_BOX, (len(images.records), 1))
    detected = [box or FULL_BOX for box in provider.find_boxes(paths, images.decode_options)]
    boxes[[*data.train.cache_indices, *data.val.cache_indices]] = detected
    if (boxes == FULL_BOX).all():
        raise DatasetError(f"No photo has a box for '{subject}'. Try another subject, or auto.")
    return boxes


def open_fit_caches(
    images: TrainingImages,
    data: FitData,
    config: ResolvedConfig,
    boxes: Boxes | None,
    median_image_size: float,
    distributed: DistributedContext,
    stack: ExitStack,
) -> FitData:
    """Return `data` as the classifier trains on it: cropped to `boxes`, and enlarged for parts.

    The caches stay open until `stack` closes.
    """
    image_size = config.model.image_size
    cache_boxes = None

    def open_cache(size: int) -> ImageCache:
        with distributed.local_primary_first():
            return stack.enter_context(images.open_cache(size, config.model.resample, cache_boxes))

    if config.crop and boxes is not None:
        cache_boxes = [FULL_BOX] * len(images.records)
        cache_indices = [*data.train.cache_indices, *data.val.cache_indices]
        for index, box in zip(cache_indices, boxes, strict=True):
            cache_boxes[index] = expand_box(box, config.crop.margin)
        crops = open_cache(image_size)
        data = FitData(data.train.with_cache(crops), data.val.with_cache(crops))
    # A half or a quarter is shown at twice the scale, so it needs twice the resolution.
    source_size = min(2 * max(config.fit.image_sizes), round(median_image_size))
    if config.fit.augment.parts != "none" and source_size > image_size:
        data = FitData(data.train, data.val, data.train.with_cache(open_cache(source_size)))
    return data
