"""Cross-validation: out-of-fold predictions, each from a model that never saw the image's group.

A fold repeats everything that reads labels, from the "auto" settings to the teacher's linear probe
and the localizer, so that no held-out label can reach its model.
"""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tellapart.config.resolved import ResolvedConfig
from tellapart.config.schema import TrainConfig
from tellapart.data.preparation import ImageSubset
from tellapart.imaging.boxes import Boxes
from tellapart.models.calibration import compute_subspace_residuals
from tellapart.models.weights import load_tensors, save_tensors
from tellapart.runs.directory import FOLDS_CHECKPOINT_FILE
from tellapart.training.augmentation import Indices
from tellapart.training.linear_probe import extract_embeddings
from tellapart.training.loop import FitData
from tellapart.training.out_of_distribution import fit_principal_subspace
from tellapart.workflows.train_calibration import MAX_REFERENCE_IMAGES, sample_indices
from tellapart.workflows.train_data import NO_FOLD
from tellapart.workflows.train_fit import ModelFitter, ProgressSpan
from tellapart.workflows.train_result import OutOfFoldOutputs


def predict_out_of_fold(
    fitter: ModelFitter,
    settings: TrainConfig,
    samples: ImageSubset,
    folds: Indices,
    boxes: Boxes | None,
) -> OutOfFoldOutputs:
    """Train a model for each fold, checkpointing its outputs. `settings` may still hold "auto"."""
    on_primary = fitter.distributed.run_on_primary
    checkpoint_path = fitter.arguments.run_directory / FOLDS_CHECKPOINT_FILE
    outputs_by_fold = on_primary(_load_checkpoint, checkpoint_path)
    outputs = torch.zeros(len(samples), len(fitter.labels) + 1)
    fold_ids = np.unique(folds[folds != NO_FOLD]).tolist()
    for fold_index, fold_id in enumerate(fold_ids):
        held_out = np.flatnonzero(folds == fold_id)
        if str(fold_id) not in outputs_by_fold:
            train = samples.select(np.flatnonzero(folds != fold_id))
            data = FitData(train, samples.select(held_out))
            span = ProgressSpan.for_model(fold_index, model_count=len(fold_ids) + 1)
            outputs_by_fold[str(fold_id)] = _predict_fold(fitter, settings, data, boxes, span)
            on_primary(save_tensors, checkpoint_path, outputs_by_fold)
        outputs[held_out] = outputs_by_fold[str(fold_id)]
    return OutOfFoldOutputs(folds, logits=outputs[:, :-1], residuals=outputs[:, -1])


def _load_checkpoint(path: Path) -> dict[str, Tensor]:
    return load_tensors(path)[0] if path.exists() else {}


def _predict_fold(
    fitter: ModelFitter,
    settings: TrainConfig,
    data: FitData,
    boxes: Boxes | None,
    span: ProgressSpan,
) -> Tensor:
    """Train on `data.train`, and return the logits and, last, the residual of `data.val`."""
    backend = fitter.build_backend(settings)
    config = ResolvedConfig.from_settings(fitter.measure_auto_settings(settings, backend, data))
    localization = None
    if config.crop:
        localization = fitter.distributed.run_on_primary(fitter.fit_localizer, config, data, boxes)
    with ExitStack() as stack:
        data = fitter.open_fit_data(config, data, localization, stack)
        fitter.fit_fold_classifier(config, backend, data, span)
        reference = data.train.select(sample_indices(len(data.train), MAX_REFERENCE_IMAGES))
        basis = fit_principal_subspace(extract_embeddings(backend, reference).cpu())
        embeddings = extract_embeddings(backend, data.val)
    with torch.no_grad():
        logits = backend.model.head(embeddings).cpu()
    return torch.column_stack([logits, compute_subspace_residuals(embeddings.cpu(), basis)])
