"""`Model`, a trained classifier, and `load`."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tellapart.api.data_arguments import Data, parse_data_spec, parse_optional_data_spec
from tellapart.api.inference_model import InferenceModel
from tellapart.data.dataset import DataSpec
from tellapart.errors import ConfigError, TellapartError
from tellapart.evaluation.results import RunScores, Scores
from tellapart.events import EventCallback
from tellapart.export.verification import Exported
from tellapart.inference.predictor import open_predictor
from tellapart.runs.directory import METRICS_FILE, read_finished_manifest, read_json
from tellapart.utils.arguments import (
    PathLike,
    check_booleans,
    check_optional_strings,
    parse_optional_path,
    parse_path,
    parse_rate,
)
from tellapart.utils.extras import require_full_distribution, require_modules
from tellapart.utils.text import format_command, format_portable_path
from tellapart.workflows.evaluate import evaluate_dataset
from tellapart.workflows.outputs import check_text_output, open_text_output

if TYPE_CHECKING:
    from tellapart.models.deployment import DeploymentModel
    from tellapart.workflows.calibrate import Calibrated


def _format_evaluate_command(model_path: Path, spec: DataSpec, report_path: Path) -> str:
    """Return the command that writes the report at `report_path` again."""
    model_argument = format_portable_path(model_path)
    report_argument = format_portable_path(report_path)
    arguments = ["evaluate", model_argument, *spec.to_arguments(), "--report", report_argument]
    # A path that was reduced to its name refers to another file, which must not be replaced.
    if os.path.realpath(report_argument) == os.path.realpath(report_path):
        arguments.append("--overwrite")
    return format_command(*arguments)


class Model(InferenceModel):
    """A trained classifier. Get one from `train` or `load`. Prediction is thread-safe.

    Args:
        path: A run directory, or an .onnx or .tflite file. It is opened on first use.

    Example:
        >>> model = tellapart.load("runs/weeds")
        >>> model.labels[:2], model.task
        (['Black-grass', 'Charlock'], 'single-label')
    """

    @cached_property
    def scores(self) -> RunScores:
        """The `validation` and `test` scores from the end of training."""
        if not self.path.is_dir():
            raise ConfigError(f"{self.path} holds no scores. Load its run folder for those.")
        return RunScores.from_dict(read_json(self.path / METRICS_FILE))

    def to_torch(self) -> "DeploymentModel":
        """Rebuild the model in PyTorch from the run's weights, with its calibration and cropping.

        Returns:
            A new module in eval mode, on the CPU. It maps uint8 RGB `[N, size, size, 3]` to a
            dict of the outputs of model.onnx.

        Example:
            >>> size = model.input_size
            >>> pixels = torch.zeros(1, size, size, 3, dtype=torch.uint8)
            >>> model.to_torch()(pixels)["probabilities"].shape
            torch.Size([1, 12])
        """
        if not self.path.is_dir():
            raise ConfigError(f"{self.path} is a model file. Load its run directory for to_torch.")
        require_full_distribution("to_torch")
        from tellapart.models.weights import load_deployment_model

        return load_deployment_model(self.path)

    def evaluate(
        self,
        data: Data,
        *,
        file_column: str | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        image_root: PathLike | None = None,
        report: PathLike | None = None,
        overwrite: bool = False,
        progress: bool = True,
        on_event: EventCallback | None = None,
        cancel: threading.Event | None = None,
    ) -> Scores:
        """Score the model on labelled images: their test split, or else val, or else all.

        Args:
            data: A directory, a label table or an archive, or a list of them.
            file_column: The heading of a table's column of image files. By default it is inferred.
            label_column: The heading of a table's label column. By default it is inferred.
            group_column: The heading of a column whose equal values stay on one side of a split.
            image_root: The directory that has a table's images. By default it is the table's own.
            report: An .html file to write the report on these photos to.
            overwrite: Replace `report` if it exists. A run's own report is never replaced.
            progress: Show progress on standard error. Notices are shown either way.
            on_event: A function to call with each progress event.
            cancel: An event that, once set, ends the call with `CancelledError`.

        Returns:
            An `Evaluation` or a `MultiLabelEvaluation`. The run's training images are left out.

        Example:
            >>> model.evaluate("more-photos", report="more-photos.html").top1
            0.95
        """
        from tellapart.console import report_to_console

        spec = parse_data_spec(data, file_column, label_column, group_column, image_root)
        report_path = parse_optional_path("report", report)
        check_booleans(overwrite=overwrite, progress=progress)
        if report_path:
            if report_path.suffix.lower() not in (".html", ".htm"):
                raise ConfigError(f"The report cannot be {report_path}. Name a new .html file.")
            check_text_output(report_path, overwrite, self.path)
        run_directory = self._find_run_directory()
        with report_to_console(progress, on_event, cancel):
            result = evaluate_dataset(self._predictor, spec, run_directory)
        if report_path:
            from tellapart.reporting.evaluation_report import render_evaluation_report

            command = _format_evaluate_command(self.path, spec, report_path)
            with open_text_output(report_path, overwrite) as file:
                file.write(render_evaluation_report(self._predictor, result, "labelled", command))
        return result.scores

    def _find_run_directory(self) -> Path | None:
        """Return this model's run: its own path, or the run with equal labels that it lies in."""
        if self.path.is_dir():
            return self.path
        with suppress(TellapartError):  # The parent directory is not a finished run.
            if read_finished_manifest(self.path.parent)["labels"] == self.labels:
                return self.path.parent
        return None

    def calibrate(
        self,
        out: PathLike,
        *,
        min_recall: Mapping[str, float] | None = None,
        unknown_rate: float | None = None,
        data: Data | None = None,
        file_column: str | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        image_root: PathLike | None = None,
        progress: bool = True,
        on_event: EventCallback | None = None,
        cancel: threading.Event | None = None,
    ) -> "Calibrated":
        """Copy this run with a new operating point, chosen on held-out images without training.

        Args:
            out: The new run directory.
            min_recall: The fraction of its images that each of these classes must find.
            unknown_rate: The fraction of ordinary images to flag as unknown.
            data: Labelled images to choose on. By default, the run's validation predictions.
            file_column: The heading of a table's column of image files. By default it is inferred.
            label_column: The heading of a table's label column. By default it is inferred.
            group_column: The heading of a column whose equal values stay on one side of a split.
            image_root: The directory that has a table's images. By default it is the table's own.
            progress: Show progress on standard error.
            on_event: Called with each progress event.
            cancel: Set it to stop with `CancelledError`.

        Example:
            >>> result = model.calibrate("runs/strict", min_recall={"crack": 0.95})
            >>> strict_model = tellapart.load(result)
        """
        require_full_distribution("Calibrating")
        from tellapart.console import report_to_console
        from tellapart.workflows.calibrate import calibrate_run

        output_directory = parse_path("out", out)
        spec = parse_optional_data_spec(data, file_column, label_column, group_column, image_root)
        check_booleans(progress=progress)
        if not isinstance(min_recall, Mapping | None):
            raise ConfigError(f"'min_recall' must be a dict, got {type(min_recall).__name__}.")
        rates = {name: parse_rate("min_recall", rate) for name, rate in (min_recall or {}).items()}
        if unknown_rate is not None:
            unknown_rate = parse_rate("unknown_rate", unknown_rate)
        elif not rates:
            raise ConfigError(
                "calibrate needs 'min_recall' or 'unknown_rate', as in --min-recall crack=0.95."
            )
        with report_to_console(progress, on_event, cancel):
            return calibrate_run(self.path, output_directory, rates, unknown_rate, spec)

    def serve(self, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Serve a page to try the model on, and POST /predict, until interrupted.

        Args:
            host: The address to listen on. "0.0.0.0" lets other devices connect.
            port: The TCP port, or 0 for any free one.

        Example:
            >>> tellapart.load("runs/weeds").serve(port=8080)
        """
        from tellapart.console import report_to_console
        from tellapart.server.main import run_server

        with report_to_console(False):
            run_server(self._predictor, host, port, model_path=self.path)

    def export(
        self,
        format: str | None = None,
        precision: str | None = None,
        output: PathLike | None = None,
        *,
        data: Data | None = None,
        file_column: str | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        image_root: PathLike | None = None,
        all_outputs: bool = False,
        web_runtime: PathLike | None = None,
        overwrite: bool = False,
        progress: bool = True,
        on_event: EventCallback | None = None,
        cancel: threading.Event | None = None,
    ) -> Exported:
        """Write one file for an app, once it has passed a check on the validation photos.

        Args:
            format: "onnx", "tflite", "coreml" or "web"; by default what `output` is named as.
            precision: "float" (the default), "int8-weights" (the default for TFLite) or "int8".
            output: By default model-PRECISION.FORMAT in the run folder.
            data: The run's data, if it has moved: one path, or a list as for `train`.
            file_column: As for `train`, for a table in `data`. By default the run's.
            label_column: Likewise.
            group_column: Likewise.
            image_root: The directory that has the images of a table in `data`.
            all_outputs: Keep every output in TFLite or Core ML. MediaPipe refuses such a file.
            web_runtime: For "web", the `dist` directory of the npm package onnxruntime-web. By
                default a pinned version is downloaded with npm.
            overwrite: Replace `output` if it exists. The default output is always replaced.
            progress: Show progress on standard error. Notices are shown either way.
            on_event: A function to call with each progress event.
            cancel: An event that, once set, ends the call with `CancelledError`.

        Returns:
            The path that was written, with its size, latency and accuracy.

        Example:
            >>> tellapart.load(model.export("tflite")).predict("new.jpg")[0].label
            'Charlock'
        """
        require_modules({"onnx": "onnx"}, "Exporting needs the onnx package")
        from tellapart.console import report_to_console
        from tellapart.export.options import resolve_export_options
        from tellapart.workflows.export import export_run

        output_path = parse_optional_path("output", output)
        spec = parse_optional_data_spec(data, file_column, label_column, group_column, image_root)
        runtime_path = parse_optional_path("web_runtime", web_runtime)
        check_optional_strings(format=format, precision=precision)
        check_booleans(all_outputs=all_outputs, overwrite=overwrite, progress=progress)
        if not self.path.is_dir():
            raise ConfigError(f"{self.path} is a model file. Export from its run folder.")
        options = resolve_export_options(
            self.path, format, precision, output_path, all_outputs, overwrite, runtime_path
        )
        with report_to_console(progress, on_event, cancel):
            return export_run(self.path, options, spec)


def load(path: PathLike) -> Model:
    """Open a trained model. PyTorch is not imported.

    Args:
        path: A run directory, or an .onnx or .tflite file that was exported from one.

    Example:
        >>> tellapart.load("runs/weeds").predict("new.jpg")[0].label
        'Charlock'
    """
    model = Model(path)
    model._predictor = open_predictor(model.path)  # Eagerly, so that a wrong path fails here.
    return model
