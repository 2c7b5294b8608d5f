"""The images that an export is calibrated and verified on."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import TypeVar

from tellapart.data.dataset import DataSpec, ImageRecord
from tellapart.data.loading import read_dataset
from tellapart.data.recorded_spec import inherit_options, iter_recorded_specs
from tellapart.data.training_record import ImageQuery, TrainingRecord
from tellapart.errors import ExportError, TellapartError, UnreadableImageError
from tellapart.evaluation.scoring import load_image_query
from tellapart.events import track_progress
from tellapart.imaging.decoding import Pixels
from tellapart.inference.predictor import Predictor, open_predictor
from tellapart.runs.directory import read_finished_manifest
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.files import compute_file_digest

T = TypeVar("T")

_MAX_VALIDATION_IMAGES = 2_000  # unless the run's own validation set is larger
_MIN_UNSEEN_IMAGES = 30  # Fewer may be only the duplicates and conflicts that training left out.


@dataclass(frozen=True)
class ExportDatasets:
    """A run's images in a seeded random order. Test images are used only if there are no others."""

    predictor: Predictor  # the run's model
    training: list[ImageRecord]
    validation: list[ImageRecord]
    run_validation_count: int
    is_held_out: bool  # If false, `validation` holds training images, for lack of others.

    def map_readable_images(
        self, function: Callable[[ImageRecord, Pixels], T], records: Sequence[ImageRecord]
    ) -> Iterator[T]:
        """Call `function` in threads on each record and its pixels, skipping unreadable files."""

        def process_record(record: ImageRecord) -> list[T]:
            try:
                return [function(record, self.predictor.preprocess_image(record.path))]
            except UnreadableImageError:
                return []

        return (result for results in map_in_order(process_record, records) for result in results)

    def load_training_images(self, count: int) -> list[Pixels]:
        """Load up to `count` training images, followed by validation images if too few."""
        return self._load_images(self.training + self.validation, count)

    def load_validation_images(self, count: int) -> list[Pixels]:
        """Load up to `count` validation images."""
        return self._load_images(self.validation, count)

    def _load_images(self, records: Sequence[ImageRecord], count: int) -> list[Pixels]:
        images = list(islice(self.map_readable_images(lambda _, pixels: pixels, records), count))
        if not images:
            raise ExportError("None of the validation photos can be read.")
        return images


def find_export_datasets(run_directory: Path, data: DataSpec | None) -> ExportDatasets:
    """Find the run's images in `data`, or else at the locations that its manifest suggests.

    Images are matched by content, so they may have been moved, renamed or re-encoded.
    """
    data_manifest = read_finished_manifest(run_directory)["data"]
    training_record = TrainingRecord.load(run_directory)
    predictor = open_predictor(run_directory)
    run_validation_count = data_manifest["val_photos"]

    def load_datasets(source: DataSpec) -> ExportDatasets:
        training, validation = _split_by_training_record(source, predictor, training_record)
        # With cross-validation or val_share=0, the model was trained on every image.
        has_unseen_images = len(validation) >= min(len(training), _MIN_UNSEEN_IMAGES)
        is_held_out = run_validation_count > 0 or has_unseen_images
        if not is_held_out:
            validation = training[::-1]  # Calibration takes the first ones.
        validation = validation[: max(run_validation_count, _MAX_VALIDATION_IMAGES)]
        return ExportDatasets(predictor, training, validation, run_validation_count, is_held_out)

    if data:
        datasets = load_datasets(inherit_options(data, data_manifest))
        if not datasets.validation:
            raise ExportError(
                f"{data.sources[0]} has no photo of the model's classes that it was not trained "
                "on, so there is nothing to check the export with."
            )
        return datasets
    for candidate in iter_recorded_specs(run_directory, data_manifest):
        with suppress(TellapartError):
            datasets = load_datasets(candidate)
            if datasets.training and datasets.validation:
                return datasets
    raise ExportError(
        f"Cannot find '{data_manifest['name']}', the photos of {run_directory}, which every export "
        "is checked on. Give their location with --data."
    )


def _split_by_training_record(
    source: DataSpec, predictor: Predictor, training_record: TrainingRecord
) -> tuple[list[ImageRecord], list[ImageRecord]]:
    """Return the records of `source` that the run was trained on, and the others."""
    dataset = read_dataset(source, predictor.labels)
    class_names = set(predictor.labels)
    candidates = dataset.train + dataset.val or dataset.test
    records = [record for record in candidates if class_names.issuperset(record.labels)]
    random.Random(0).shuffle(records)

    def create_query(record: ImageRecord) -> ImageQuery:
        try:
            digest = compute_file_digest(record.path)
            if training_record.match_digest(digest) is None:  # Only then is decoding needed.
                return load_image_query(predictor, record, training_record)[1]
            return ImageQuery(record, digest)
        except (OSError, UnreadableImageError):
            return ImageQuery(record, digest="")

    queries = track_progress(
        map_in_order(create_query, records), "Finding the photos", len(records)
    )
    is_training = training_record.find_training_images(list(queries))
    return list(compress(records, is_training)), list(compress(records, ~is_training))
