"""The export workflow: convert a run's model.onnx, verify the result, and move it into place."""

import logging
from pathlib import Path
from statistics import fmean

from tellapart.data.dataset import DataSpec, ImageRecord
from tellapart.events import track_progress
from tellapart.export.artifacts import list_artifact_files, stage_artifact
from tellapart.export.options import ExportOptions
from tellapart.export.source import ExportSource
from tellapart.export.verification import (
    Comparison,
    Exported,
    check_export_accuracy,
    measure_latency,
    predict_decision,
)
from tellapart.imaging.decoding import Pixels
from tellapart.inference.predictor import Predictor
from tellapart.runs.directory import MODEL_FILE
from tellapart.utils.text import format_count
from tellapart.workflows.export_data import ExportDatasets, find_export_datasets

logger = logging.getLogger(__name__)


def export_run(run_directory: Path, options: ExportOptions, data: DataSpec | None) -> Exported:
    """Export the run's model. `data` locates its dataset, if that has moved."""
    datasets = find_export_datasets(run_directory, data)
    content = (run_directory / MODEL_FILE).read_bytes()
    source = ExportSource(
        content,
        options.precision,
        options.all_outputs,
        datasets,
        name=run_directory.resolve().name,
        web_runtime=options.web_runtime,
    )
    (example_pixels,) = datasets.load_validation_images(1)
    with stage_artifact(options.path) as staged_path:
        model_path = options.exporter.write(source, staged_path)
        if options.precision != "float" and model_path.stat().st_size > len(content) / 2:
            logger.info("Most of this model's weights are not in convolutions, and stay float.")
        predictor = Predictor(model_path)
        comparisons = _compare_with_run(predictor, datasets)
        run_score, export_score = check_export_accuracy(comparisons, options.precision)
        is_multi_label = predictor.decision_rule.is_multi_label
        return Exported(
            path=options.path,
            precision=options.precision,
            size=sum(file.stat().st_size for file in list_artifact_files(staged_path)),
            milliseconds=measure_latency(predictor, example_pixels),
            images=len(comparisons),
            top1=None if is_multi_label else export_score,
            run_top1=None if is_multi_label else run_score,
            micro_f1=export_score,
            run_micro_f1=run_score,
            agreement=fmean(c.run.labels == c.export.labels for c in comparisons),
            held_out=datasets.is_held_out,
            verified=model_path.is_relative_to(staged_path),
        )


def _compare_with_run(predictor: Predictor, datasets: ExportDatasets) -> list[Comparison]:
    """Run `predictor` and the run's model on each readable validation image."""
    class_indices = {label: index for index, label in enumerate(predictor.labels)}

    def compare_decisions(record: ImageRecord, pixels: Pixels) -> Comparison:
        return Comparison(
            targets=frozenset(class_indices[label] for label in record.labels),
            run=predict_decision(datasets.predictor, pixels),
            export=predict_decision(predictor, pixels),
        )

    results = datasets.map_readable_images(compare_decisions, datasets.validation)
    comparisons = list(track_progress(results, "Checking", len(datasets.validation)))
    if datasets.run_validation_count not in (0, len(comparisons)):
        expected = format_count(datasets.run_validation_count, "validation photo")
        logger.warning(f"The export was checked on other photos than the run's own {expected}.")
    return comparisons
