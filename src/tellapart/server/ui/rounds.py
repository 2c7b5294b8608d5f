"""A project's training rounds, and the exports of their models.

Round N is the run directory rounds/round-N. Beside it, round-N.csv is the label table as it was
when the round began, so that it can be resumed and exported after more labelling, and
round-N.json holds its options.
"""

import shutil
import threading
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from tellapart.errors import DatasetError, RunError
from tellapart.evaluation.results import RunScores
from tellapart.inference.predictor import Predictor, open_predictor
from tellapart.runs.directory import (
    METRICS_FILE,
    is_run_directory,
    read_json,
    read_manifest,
    write_json,
)
from tellapart.server.ui.jobs import Job, JobManager, JobState
from tellapart.server.ui.label_table import LabelTableWriter
from tellapart.server.ui.project import CACHE_DIRECTORY, ConflictError, Project, ProjectState
from tellapart.server.ui.review import describe_predictions, describe_scores
from tellapart.tasks import MULTI_LABEL, SINGLE_LABEL, Task
from tellapart.utils.text import format_command

ROUNDS_DIRECTORY = "rounds"
MIN_CLASS_IMAGE_COUNT = 2

Preset = Literal["fast", "balanced", "best"]


@dataclass(frozen=True)
class Round:
    number: int
    preset: Preset
    minutes: float | None
    task: Task
    labeled_count: int
    unlabeled_count: int
    error: str | None = None


def write_snapshot(state: ProjectState, path: Path) -> None:
    """Write the label table to `path`, in a subdirectory of the project.

    Raises:
        DatasetError: If there are too few labels to train on.
    """
    counts = Counter(name for entry in state.entries.values() for name in entry.labels or ())
    if sum(count >= MIN_CLASS_IMAGE_COUNT for count in counts.values()) < 2:
        raise DatasetError(f"Label at least {MIN_CLASS_IMAGE_COUNT} photos of 2 classes first.")
    path.parent.mkdir(exist_ok=True)
    LabelTableWriter(path, file_prefix="../").write(state.entries.values(), state.is_multi_label)


class RoundManager:
    """Starts, resumes, describes and exports the rounds of one project."""

    def __init__(self, project: Project, jobs: JobManager) -> None:
        self._project = project
        self._jobs = jobs
        self._directory = project.directory / ROUNDS_DIRECTORY
        self._rounds: dict[int, Round] = {}
        self._scores: dict[int, dict[str, Any]] = {}  # Of the finished rounds.
        self._last_started_number: int | None = None
        self._predictor: tuple[int, Predictor] | None = None
        self._comparisons: dict[tuple[int, int], dict[str, Any]] = {}
        self._comparison_lock = threading.Lock()
        self._predictor_lock = threading.Lock()
        self.exports: list[dict[str, Any]] = []  # Those that have finished since the server began.
        for path in self._directory.glob("round-*.json"):
            try:
                self._load_round(Round(**read_json(path)))
            except TypeError as error:
                raise RunError(f"{path} is damaged ({error}). Delete it.") from error

    def get_run_directory(self, number: int) -> Path:
        return self._directory / f"round-{number}"

    def get_finished_directory(self, number: int) -> Path:
        if number not in self._scores:
            raise RunError(f"Round {number} has not finished.")
        return self.get_run_directory(number)

    def describe_round_predictions(self, number: int) -> dict[str, Any]:
        return describe_predictions(self.get_finished_directory(number), self._rounds[number].task)

    def compare_with_previous(self, number: int) -> dict[str, Any] | None:
        """Compare a round with the last finished one before it, if any. This waits for a job."""
        earlier_numbers = [other for other in list(self._scores) if other < number]
        if not earlier_numbers:
            return None
        numbers = (max(earlier_numbers), number)
        runs = [str(self.get_finished_directory(other)) for other in numbers]
        with self._comparison_lock:
            if numbers not in self._comparisons:
                job = self._jobs.start_job("compare", {"runs": runs}, lambda job, state: None)
                job.wait_for_exit()
                if job.state != "finished":
                    raise RunError(job.error or "The comparison was cancelled.")
                self._comparisons[numbers] = job.result
        details = {"numbers": numbers, "command": format_command("compare", *runs)}
        return self._comparisons[numbers] | details

    def start_round(self, preset: Preset, minutes: float | None) -> int:
        with self._jobs.lock:
            self._jobs.check_idle("train")
            state = self._project.state
            number = max(self._rounds, default=0) + 1
            while self.get_run_directory(number).exists():
                number += 1
            write_snapshot(state, self._get_table_path(number))
            unlabeled_count = sum(entry.labels is None for entry in state.entries.values())
            labeled_count = len(state.entries) - unlabeled_count
            task: Task = MULTI_LABEL if state.is_multi_label else SINGLE_LABEL
            self._start_training(
                Round(number, preset, minutes, task, labeled_count, unlabeled_count)
            )
            return number

    def resume_round(self, number: int) -> None:
        with self._jobs.lock:
            self._jobs.check_idle("train")
            if number not in self._rounds or number in self._scores:
                raise ConflictError(f"Round {number} is not an unfinished round.")
            self._start_training(replace(self._rounds[number], error=None))

    def describe_rounds(self) -> list[dict[str, Any]]:
        is_training = self._jobs.is_active("train")
        descriptions = []
        for number, round_ in sorted(self._rounds.items()):
            if number in self._scores:
                state = "finished"
            elif is_training and number == self._last_started_number:
                state = "running"
            else:
                state = "failed" if round_.error else "stopped"
            descriptions.append(
                asdict(round_)
                | {
                    "state": state,
                    "scores": self._scores.get(number),
                    "is_last_started": number == self._last_started_number,
                    "command": self._format_train_command(round_),
                    "predict_command": format_command(
                        "predict", self.get_run_directory(number), "photo.jpg"
                    ),
                }
            )
        return descriptions

    def open_round_predictor(self, number: int) -> Predictor:
        """Return the model of round `number`. Only the last one that was used stays in memory."""
        with self._predictor_lock:
            if self._predictor is None or self._predictor[0] != number:
                self._predictor = (number, open_predictor(self.get_finished_directory(number)))
            return self._predictor[1]

    def start_export(self, number: int, format: str, precision: str) -> None:
        run_directory = self.get_finished_directory(number)
        table_path = self._get_table_path(number)
        options = {"format": format, "precision": precision}
        command = format_command("export", run_directory, *_format_options(options))

        def register_export(job: Job, state: JobState) -> None:
            if state != "finished":
                return
            path = Path(job.result["path"])
            if path.is_dir():
                zip_stem = self._project.directory / CACHE_DIRECTORY / f"{number}-{path.name}"
                path = Path(shutil.make_archive(str(zip_stem), "zip", path.parent, path.name))
            details = {"round": number, "command": command, "path": str(path)}
            self.exports.append(job.result | options | details)

        arguments = {"run": str(run_directory), "data": str(table_path), **options}
        self._jobs.start_job("export", arguments, register_export)

    def _get_table_path(self, number: int) -> Path:
        return self.get_run_directory(number).with_suffix(".csv")

    def _get_train_options(self, round_: Round) -> dict[str, Any]:
        options = {
            "out": str(self.get_run_directory(round_.number)),
            "preset": round_.preset,
            "minutes": round_.minutes,
            "task": round_.task,
            "unlabelled": round_.unlabeled_count and str(self._get_table_path(round_.number)),
        }
        return {name: value for name, value in options.items() if value}

    def _format_train_command(self, round_: Round) -> str:
        options = _format_options(self._get_train_options(round_))
        return format_command("train", self._get_table_path(round_.number), *options, "--resume")

    def _start_training(self, round_: Round) -> None:
        self._save_round(round_)
        self._last_started_number = round_.number
        data = str(self._get_table_path(round_.number))
        self._jobs.start_job(
            "train",
            {"data": data, "resume": True, **self._get_train_options(round_)},
            on_exit=lambda job, state: self._save_round(replace(round_, error=job.error)),
        )

    def _save_round(self, round_: Round) -> None:
        write_json(self.get_run_directory(round_.number).with_suffix(".json"), asdict(round_))
        self._load_round(round_)

    def _load_round(self, round_: Round) -> None:
        directory = self.get_run_directory(round_.number)
        try:
            if is_run_directory(directory) and read_manifest(directory)["finished"]:
                scores = RunScores.from_dict(read_json(directory / METRICS_FILE))
                self._scores[round_.number] = describe_scores(scores)
        except (RunError, OSError) as error:
            round_ = replace(round_, error=str(error))
        self._rounds[round_.number] = round_


def _format_options(options: dict[str, Any]) -> list[object]:
    return [word for name, value in options.items() for word in (f"--{name}", value)]
