"""The last phases of a training: calibrate, save, score the saved model, and write the report."""

import copy
import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tellapart.config.resolved import ModelConfig
from tellapart.data.dataset import Dataset
from tellapart.data.preparation import ImageSubset, PreparedDataset
from tellapart.errors import ModelError
from tellapart.evaluation.prediction_table import write_prediction_table
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.evaluation.results import EvaluationResult, RunScores
from tellapart.evaluation.scoring import NothingToScoreError, predict_pixels, score_images
from tellapart.evaluation.thresholds import cross_fit_decisions
from tellapart.events import track_progress
from tellapart.imaging.decoding import Pixels
from tellapart.inference.predictor import Predictor
from tellapart.models.calibration import Calibration
from tellapart.models.classifier import ImageModel
from tellapart.models.deployment import DeploymentModel, serialize_onnx
from tellapart.models.weights import save_model_weights
from tellapart.reporting.evaluation_report import TrainingSummary, render_evaluation_report
from tellapart.runs.directory import (
    CHECKPOINT_FILE,
    FOLDS_CHECKPOINT_FILE,
    HISTORY_FILE,
    LAST_WEIGHTS_FILE,
    LOCALIZER_CHECKPOINT_FILE,
    MANIFEST_FILE,
    METRICS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    WEIGHTS_FILE,
    write_json,
)
from tellapart.runs.history import format_history_csv
from tellapart.runs.manifest import RUN_FORMAT, RunManifest
from tellapart.tasks import DecisionRule
from tellapart.training.calibration import fit_calibration
from tellapart.training.loader import TrainLoader, iter_eval_batches
from tellapart.training.loop import find_best_epoch, finish_weights
from tellapart.training.out_of_distribution import fit_ood_reference
from tellapart.training.targets import is_multi_label
from tellapart.utils.files import write_atomic
from tellapart.workflows.train_calibration import calibrate_model, run_in_onnx_runtime
from tellapart.workflows.train_data import NO_FOLD
from tellapart.workflows.train_result import TrainResult

logger = logging.getLogger(__name__)

_PARITY_IMAGE_COUNT = 4
_PARITY_TOLERANCE = 0.01  # In probability, between PyTorch and ONNX Runtime.
_REPORT_VIEW_COUNT = 24


def finalize_run(
    run_directory: Path, manifest: RunManifest, dataset: Dataset, result: TrainResult
) -> None:
    """Write every file of a finished run. The manifest comes last, and marks it as finished."""
    kept_epoch = restore_kept_weights(run_directory, result)
    calibration, decision_rule, held_out_predictions = calibrate_model(result)
    save_model(run_directory, result, calibration, decision_rule)
    predictor = Predictor(run_directory / MODEL_FILE)
    validation = score_validation_images(predictor, dataset, result, held_out_predictions)
    test = score_test_split(predictor, dataset, result.data)

    manifest = manifest | {
        "finished": True,
        "kept_epoch": kept_epoch,
        "temperature": calibration.temperature,
    }
    if manifest["cropping"]:
        manifest["cropping"] = manifest["cropping"] | {"scene_weight": calibration.auxiliary_weight}
    scores = RunScores(validation.scores if validation else None, test.scores if test else None)
    history = result.state.history
    write_atomic(run_directory / HISTORY_FILE, format_history_csv(history))
    result.data.record.save(run_directory)
    write_prediction_table(run_directory, validation, test)
    write_json(run_directory / METRICS_FILE, scores.to_dict())
    summary = TrainingSummary(manifest, history, scores.validation, sample_training_views(result))
    split_name = "test" if test else "validation"
    report = render_evaluation_report(
        predictor, test or validation, split_name, manifest["command"], summary
    )
    write_atomic(run_directory / REPORT_FILE, report)
    write_json(run_directory / MANIFEST_FILE, manifest)
    for name in (CHECKPOINT_FILE, FOLDS_CHECKPOINT_FILE, LOCALIZER_CHECKPOINT_FILE):
        (run_directory / name).unlink(missing_ok=True)


def restore_kept_weights(run_directory: Path, result: TrainResult) -> int:
    """Load the weights of the epoch that `keep` selects into the model, and return its number."""
    config = result.config.fit
    model = result.backend.model
    last_epoch = kept_epoch = result.state.history[-1]
    if config.keep_best_epoch:
        kept_epoch = find_best_epoch(result.state.history)
        uncalibrated = DeploymentModel(model, result.cropper)
        save_model_weights(run_directory / LAST_WEIGHTS_FILE, uncalibrated)
        model.load_state_dict(result.state.best_weights)
    # The loop does this only in its last planned epoch.
    if kept_epoch is not last_epoch or config.early_stopping_patience:
        finish_weights(result.backend, config, result.fit_data.train)
    return kept_epoch.epoch


def save_model(
    run_directory: Path, result: TrainResult, calibration: Calibration, decision_rule: DecisionRule
) -> None:
    """Write the weights and model.onnx."""
    model = DeploymentModel(result.backend.model, result.cropper, calibration).cpu()
    save_model_weights(run_directory / WEIGHTS_FILE, model)
    metadata = {
        "tellapart_format": str(RUN_FORMAT),
        "labels": json.dumps(result.data.labels, ensure_ascii=False),
        "resample": result.config.model.resample,
        "decoding": json.dumps(result.images.decode_options.to_dict()),
    } | decision_rule.to_metadata()
    content = serialize_onnx(model, result.input_size, metadata)
    train = result.data.train
    samples = train.select(np.arange(min(len(train), _PARITY_IMAGE_COUNT)))
    pixels = np.stack(list(result.iter_model_inputs(samples)))
    _check_onnx_parity(model, content, pixels, result.config.model.name)
    write_atomic(run_directory / MODEL_FILE, content)


def _check_onnx_parity(model: DeploymentModel, content: bytes, pixels: Pixels, name: str) -> None:
    with torch.no_grad():
        expected = model(torch.from_numpy(pixels))["probabilities"]
    actual = run_in_onnx_runtime(content, pixels)["probabilities"]
    if not torch.allclose(actual, expected, rtol=0, atol=_PARITY_TOLERANCE):
        raise ModelError(f"{name} gives other probabilities as ONNX. Choose another model.")


@torch.no_grad()
def check_exportable(classifier: ImageModel, config: ModelConfig, samples: ImageSubset) -> None:
    """Raise ModelError now if `classifier` could not be saved as ONNX after its training."""
    classifier = copy.deepcopy(classifier).cpu().eval()
    weight = classifier.output_layer.weight  # It starts at 0, which would hide any difference.
    weight.copy_(0.01 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)))
    pixels = next(iter_eval_batches(samples, _PARITY_IMAGE_COUNT))
    content = serialize_onnx(DeploymentModel(classifier), config.image_size, {})
    outputs = run_in_onnx_runtime(content, pixels)
    reference = fit_ood_reference(
        outputs["intermediate_features"],
        outputs["logits"],
        outputs["embedding"],
        is_multi_label(samples.targets),
    )
    model = DeploymentModel(classifier, calibration=fit_calibration(reference, None))
    _check_onnx_parity(model, serialize_onnx(model, config.image_size, {}), pixels, config.name)


def score_validation_images(
    predictor: Predictor,
    dataset: Dataset,
    result: TrainResult,
    held_out_predictions: LabeledPredictions | None,
) -> EvaluationResult | None:
    """Score the out-of-fold predictions, or else the saved model on the validation split."""
    if held_out_predictions is None:
        return None
    if result.out_of_fold:
        samples = result.data.train.select(np.flatnonzero(result.out_of_fold.folds != NO_FOLD))
        predictions = held_out_predictions
    else:
        samples = result.data.val
        images = track_progress(result.iter_model_inputs(samples), "Validating", len(samples))
        predictions = predict_pixels(predictor, images, samples.targets)
    return EvaluationResult.from_predictions(
        cross_fit_decisions(predictions),
        dataset.root,
        result.images.get_records(samples),
        samples.image_ids,
        out_of_fold=result.out_of_fold is not None,
        duplicates=result.data.leaks,
    )


def score_test_split(
    predictor: Predictor, dataset: Dataset, data: PreparedDataset
) -> EvaluationResult | None:
    if not dataset.test:
        return None
    try:
        return score_images(predictor, dataset.root, dataset.test, data.record, data.train_groups)
    except NothingToScoreError as error:
        logger.warning(f"There is no test score. {error}")
        return None


def sample_training_views(result: TrainResult) -> list[tuple[Pixels, str]]:
    """Return some augmented training images with their labels, for the report."""
    config = replace(result.config.fit, batch_size=_REPORT_VIEW_COUNT)
    samples = result.fit_data.augmentation_source or result.fit_data.train
    batch = next(TrainLoader(samples, config).iter_epoch(1, [config.image_sizes[-1]]))
    labels = [", ".join(r.labels) for r in result.images.get_records(samples.select(batch.indices))]
    return list(zip(batch.pixels, labels, strict=True))
