"""Write the copy of a run that has a new operating point, without PyTorch."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from onnx import numpy_helper

from tellapart.data.dataset import Dataset, ImageRecord, format_relative_name
from tellapart.errors import ModelError
from tellapart.evaluation.prediction_table import (
    TEST_SPLIT,
    VALIDATION_SPLIT,
    HeldOutSplit,
    write_held_out_splits,
)
from tellapart.evaluation.results import EvaluationResult, RunScores, Scores
from tellapart.inference.predictor import Predictor
from tellapart.reporting.evaluation_report import TrainingSummary, render_evaluation_report
from tellapart.runs.directory import (
    MANIFEST_FILE,
    METRICS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    RUN_FILES,
    WEIGHTS_FILE,
    lock_run_directory,
    read_json,
    write_json,
)
from tellapart.runs.history import read_history
from tellapart.runs.manifest import RUN_FORMAT, OperatingPointRecord
from tellapart.tasks import DecisionRule
from tellapart.utils.files import write_atomic
from tellapart.workflows.saved_run import SavedRun

_UNKNOWN_THRESHOLD_KEY = "calibration/ood_threshold"  # In the weights, since format 3.


def _shift_unknown_threshold(graph: onnx.GraphProto, offset: float) -> None:
    """Add `offset` to the constant in `unknown = Sigmoid(Sub(score, constant))`."""
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
    }
    sigmoid = producers["unknown"]
    subtraction = producers.get(sigmoid.input[0]) if sigmoid.op_type == "Sigmoid" else None
    if not subtraction or subtraction.op_type != "Sub" or subtraction.input[1] not in constants:
        raise ModelError(f"The `unknown` output of {MODEL_FILE} was edited, and cannot be shifted.")
    # The old constant stays, because an exporter may have shared it with another node.
    old_name = subtraction.input[1]
    shifted = np.asarray(numpy_helper.to_array(constants[old_name]) + np.float32(offset))
    subtraction.input[1] = f"{old_name}/shifted"
    graph.initializer.append(numpy_helper.from_array(shifted, subtraction.input[1]))
    is_used = any(old_name in node.input for node in graph.node)
    if not is_used and old_name not in producers:  # ONNX Runtime warns of unused initializers.
        graph.initializer.remove(constants[old_name])


def _serialize_model(path: Path, rule: DecisionRule, unknown_offset: float) -> bytes:
    model = onnx.load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if any(threshold is not None for threshold in rule.thresholds):
        # A release that ignores thresholds must refuse the file, and not give other labels.
        metadata |= rule.to_metadata() | {"tellapart_format": str(RUN_FORMAT)}
    onnx.helper.set_model_props(model, metadata)
    if unknown_offset:
        _shift_unknown_threshold(model.graph, unknown_offset)
    content: bytes = model.SerializeToString()
    return content


def _shift_saved_threshold(weights_path: Path, offset: float) -> None:
    """Keep the weights in step with model.onnx. Formats 1 and 2 store calibration only there."""
    with safetensors.safe_open(weights_path, framework="numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load(weights_path.read_bytes())
    if _UNKNOWN_THRESHOLD_KEY in tensors:
        tensors[_UNKNOWN_THRESHOLD_KEY] = np.asarray(tensors[_UNKNOWN_THRESHOLD_KEY] + offset)
        write_atomic(weights_path, safetensors.numpy.save(tensors, metadata))


def _create_result(
    run: SavedRun, split: HeldOutSplit, dataset: Dataset | None, old_scores: Scores | None
) -> EvaluationResult:
    """Score `split`. An image that `dataset` lacks gets a path that the report shows as missing."""
    root = dataset.root if dataset else Path(run.manifest["data"]["name"])
    records = dataset.train + dataset.val + dataset.test if dataset else []
    records_by_name = {format_relative_name(root, record.path): record for record in records}
    result = EvaluationResult.from_predictions(
        split.predictions,
        root,
        [records_by_name.get(name, ImageRecord(root / name, ())) for name in split.names],
        split.digests,
        out_of_fold=any(map(run.training_record.match_digest, split.digests)),
    )
    if old_scores is None:
        return result
    scores = replace(
        result.scores,
        unmatched_classes=old_scores.unmatched_classes,
        unreadable=old_scores.unreadable,
        duplicates=old_scores.duplicates,
    )
    return replace(result, scores=scores)


def _write_scores_and_report(
    run: SavedRun,
    directory: Path,
    operating_point: OperatingPointRecord,
    splits: Mapping[str, HeldOutSplit],
    dataset: Dataset | None,
) -> None:
    old_scores = RunScores.from_dict(read_json(run.directory / METRICS_FILE))
    validation, test = (
        _create_result(run, splits[name], dataset, scores) if name in splits else None
        for name, scores in (
            (VALIDATION_SPLIT, old_scores.validation),
            (TEST_SPLIT, old_scores.test),
        )
    )
    scores = RunScores(validation.scores if validation else None, test.scores if test else None)
    write_held_out_splits(directory, splits)
    write_json(directory / METRICS_FILE, scores.to_dict())
    manifest = run.manifest.copy()
    manifest["operating_point"] = operating_point
    report = render_evaluation_report(
        Predictor(directory / MODEL_FILE),
        test or validation,
        TEST_SPLIT if test else VALIDATION_SPLIT,
        "\n".join([manifest["command"], *operating_point["commands"]]).lstrip(),
        TrainingSummary(manifest, read_history(run.directory), scores.validation, views=[]),
    )
    write_atomic(directory / REPORT_FILE, report)


def write_calibrated_run(
    run: SavedRun,
    directory: Path,
    rule: DecisionRule,
    unknown_offset: float,
    operating_point: OperatingPointRecord,
    *,
    splits: Mapping[str, HeldOutSplit],
    dataset: Dataset | None,
) -> None:
    """Copy `run` to `directory` with `rule` and a shifted `unknown`. A failure leaves no file.

    Args:
        operating_point: The record of the request, for run.json.
        splits: The held-out predictions at the new operating point.
        dataset: The images of `splits` for the report's thumbnails, if they were found.
    """
    model_content = _serialize_model(run.directory / MODEL_FILE, rule, unknown_offset)
    with lock_run_directory(directory, resume=False):
        try:
            for name in RUN_FILES:
                if name != MANIFEST_FILE and (run.directory / name).is_file():
                    shutil.copyfile(run.directory / name, directory / name)
            write_atomic(directory / MODEL_FILE, model_content)
            if unknown_offset:
                _shift_saved_threshold(directory / WEIGHTS_FILE, unknown_offset)
            _write_scores_and_report(run, directory, operating_point, splits, dataset)
            # The stored format describes the weights, so it stays. This write finishes the run.
            manifest = read_json(run.directory / MANIFEST_FILE)
            write_json(directory / MANIFEST_FILE, manifest | {"operating_point": operating_point})
        except BaseException:
            for name in RUN_FILES:
                (directory / name).unlink(missing_ok=True)
            raise
