"""A finished run with its held-out predictions, and the search for the images behind them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tellapart.data.dataset import Dataset, ImageRecord
from tellapart.data.loading import read_dataset
from tellapart.data.recorded_spec import iter_recorded_specs
from tellapart.data.training_record import TrainingRecord
from tellapart.errors import RunError, TellapartError
from tellapart.evaluation.prediction_table import HeldOutSplit, read_prediction_table
from tellapart.events import track_progress
from tellapart.inference.predictor import Predictor, open_predictor
from tellapart.runs.directory import read_finished_manifest
from tellapart.runs.manifest import RunManifest
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.files import compute_digest


@dataclass(frozen=True)
class SavedRun:
    """The parts of a run directory that need no PyTorch.

    Attributes:
        held_out: The splits of predictions.csv by name. Runs of formats 1 and 2 have none.
    """

    directory: Path
    manifest: RunManifest
    predictor: Predictor
    training_record: TrainingRecord
    held_out: dict[str, HeldOutSplit]


def open_saved_run(directory: Path) -> SavedRun:
    """Open the finished run in `directory`."""
    if directory.is_file():
        raise RunError(
            f"{directory} is a file, which has no record of its training photos. Give the run's "
            "directory."
        )
    predictor = open_predictor(directory)
    return SavedRun(
        directory,
        read_finished_manifest(directory),
        predictor,
        TrainingRecord.load(directory),
        read_prediction_table(directory, predictor.labels, predictor.decision_rule.task),
    )


def _read_digest(record: ImageRecord) -> str | None:
    try:
        return compute_digest(record.path.read_bytes())
    except OSError:
        return None


def compute_file_digests(records: Sequence[ImageRecord]) -> list[tuple[str, ImageRecord]]:
    """Pair each record with the digest of its file, omitting files that cannot be read."""
    digests = track_progress(map_in_order(_read_digest, records), "Finding photos", len(records))
    return [(digest, record) for digest, record in zip(digests, records, strict=True) if digest]


def find_run_dataset(run: SavedRun) -> Dataset | None:
    """Return the first candidate dataset that has one of the run's training files, if any."""
    for candidate in iter_recorded_specs(run.directory, run.manifest["data"]):
        with suppress(TellapartError):
            dataset = read_dataset(candidate, run.predictor.labels)
            digests = filter(None, map(_read_digest, dataset.train))
            if any(map(run.training_record.match_digest, digests)):
                return dataset
    return None
