"""One training, from a dataset to a finished run directory, as a list of phases."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tellapart.backends.base import Backend
from tellapart.backends.distributed import init_distributed
from tellapart.backends.libraries import configure_libraries
from tellapart.config.resolution import (
    DatasetStats,
    Hardware,
    adapt_to_backbone,
    inherit_architecture,
    resolve_config,
)
from tellapart.config.resolved import ResolvedConfig
from tellapart.config.schema import TrainConfig
from tellapart.data.preparation import (
    PreparedDataset,
    estimate_median_image_size,
)
from tellapart.errors import CancelledError, ConfigError, ModelError
from tellapart.imaging.boxes import Boxes
from tellapart.models.backbones import create_backbone, describe_backbone, is_known_to_export
from tellapart.models.teachers import DINOV2, TEACHERS, download_teacher
from tellapart.runs.directory import (
    LOCALIZER_CHECKPOINT_FILE,
    MANIFEST_FILE,
    is_run_directory,
    lock_run_directory,
    read_finished_manifest,
    read_manifest,
    write_json,
)
from tellapart.runs.manifest import RUN_FORMAT, RunManifest
from tellapart.tasks import SINGLE_LABEL
from tellapart.training.auto_settings.resolution import restore_auto_settings
from tellapart.training.loader import RARE_CLASS_RATIO, get_per_rank_batch_size
from tellapart.training.localization import LocalizationResult
from tellapart.training.loop import FitData
from tellapart.utils.devices import select_device
from tellapart.utils.text import format_count, format_list
from tellapart.workflows.crop import check_not_cropped
from tellapart.workflows.cross_validation import predict_out_of_fold
from tellapart.workflows.finalize import check_exportable, finalize_run
from tellapart.workflows.train_arguments import TrainArguments
from tellapart.workflows.train_data import TrainingImages, detect_boxes, prepare_data
from tellapart.workflows.train_fit import ModelFitter, ProgressSpan
from tellapart.workflows.train_manifest import build_manifest, check_resumable
from tellapart.workflows.train_result import TrainResult

logger = logging.getLogger(__name__)


def train_run(arguments: TrainArguments) -> Path:
    """Train a model, and return rank 0's run directory.

    Nothing is written there until the data and the settings have proved usable.
    """
    device = select_device(arguments.device)
    distributed = init_distributed(device)
    on_primary = distributed.run_on_primary
    dataset = arguments.dataset
    stats = compute_dataset_stats(arguments)
    hardware = Hardware(distributed.world_size, is_gpu=device.type == "cuda")
    images = TrainingImages.from_dataset(dataset, arguments.parent_directory)
    run_directory = distributed.broadcast_object(arguments.run_directory)

    with configure_libraries(), ExitStack() as stack:
        initial_settings = resolve_settings(arguments, stats, hardware)
        backbone = load_pretrained_backbone(arguments, initial_settings.model)
        initial_settings = on_primary(check_teachers_available, initial_settings)
        split = prepare_data(arguments, images, initial_settings, distributed, stack)
        if arguments.unlabeled_paths:
            stats = replace(stats, unlabeled_count=len(split.unlabeled or ()))
            initial_settings = readapt_settings(initial_settings, arguments, stats, hardware)
        data = split.labeled
        whole_images = FitData(data.train, data.val)
        fitter = ModelFitter(
            arguments, images, stats, split.unlabeled, data.labels, backbone, device, distributed
        )

        backend = fitter.build_backend(initial_settings)
        settings = on_primary(restore_resumed_settings, run_directory, initial_settings)
        settings = fitter.measure_auto_settings(settings, backend, whole_images)
        config = ResolvedConfig.from_settings(settings)
        check_training_can_finish(config, backend, data)
        boxes = None
        if arguments.box_provider:
            provider = arguments.box_provider
            boxes = on_primary(detect_boxes, provider, images, whole_images, settings.crop)

        manifest = build_manifest(arguments, settings, split, images.decode_options, backend)
        manifest = on_primary(stack.enter_context, open_run(arguments, manifest))
        if manifest["finished"]:
            return run_directory

        out_of_fold = None
        if split.folds is not None:
            out_of_fold = predict_out_of_fold(
                fitter, initial_settings, data.train, split.folds, boxes
            )
        localization = None
        cropper = None
        if config.crop:
            localization = on_primary(fit_final_localizer, fitter, config, whole_images, boxes)
            manifest = manifest | {"cropping": localization.record}
            cropper = localization.build_cropper(
                config.model.image_size, config.crop.margin, stats.median_image_size
            )
        fit_data = fitter.open_fit_data(config, whole_images, localization, stack)
        span = ProgressSpan.for_model(manifest["folds"], model_count=manifest["folds"] + 1)
        state = fitter.fit_final_classifier(config, backend, fit_data, span)
        result = TrainResult(backend, cropper, config, images, data, fit_data, state, out_of_fold)
        on_primary(finalize_run, run_directory, manifest, dataset, result)
    return run_directory


def compute_dataset_stats(arguments: TrainArguments) -> DatasetStats:
    dataset = arguments.dataset
    class_sizes = Counter(label for record in dataset.train for label in record.labels).values()
    is_balanced = max(class_sizes) < RARE_CLASS_RATIO * min(class_sizes)
    return DatasetStats(
        image_count=len(dataset.train),
        median_image_size=estimate_median_image_size(dataset.train),
        unlabeled_count=len(arguments.unlabeled_paths),
        has_validation_split=bool(dataset.val),
        is_balanced_single_label=is_balanced and dataset.task == SINGLE_LABEL,
    )


def resolve_settings(
    arguments: TrainArguments, stats: DatasetStats, hardware: Hardware
) -> TrainConfig:
    """Adapt the user's settings to the parent run, the dataset, the hardware and the backbone."""
    user_config = arguments.user_config
    parent = arguments.parent_directory
    parent_recipe = read_finished_manifest(parent)["recipe"] if parent else None
    if parent_recipe:
        user_config = inherit_architecture(user_config, parent_recipe)
    settings = resolve_config(user_config, stats, hardware)
    settings = adapt_to_backbone(settings, user_config, describe_backbone(settings.model))
    for name in ("model", "head"):
        if parent_recipe and getattr(settings, name) != parent_recipe[name]:
            raise ConfigError(f"{parent} has {name} '{parent_recipe[name]}', which cannot change.")
    if settings.crop:
        check_not_cropped(arguments.dataset.home)
        if arguments.unlabeled_paths:
            raise ConfigError(
                "A cropping model cannot learn from --unlabelled photos. Leave out one of the two."
            )
    return settings


def readapt_settings(
    settings: TrainConfig, arguments: TrainArguments, stats: DatasetStats, hardware: Hardware
) -> TrainConfig:
    """Resolve the settings again, now that `stats` counts only the usable unlabelled images.

    Teachers that `settings` disabled, because they are unavailable, stay disabled.
    """
    adapted = resolve_settings(arguments, stats, hardware)
    return replace(adapted, teachers=settings.teachers and adapted.teachers)


def load_pretrained_backbone(arguments: TrainArguments, model_name: str) -> Any:
    """Load the pretrained weights before the images are decoded, so that a failure comes early."""
    if arguments.parent_directory:
        return None
    return create_backbone(model_name, arguments.weights_path)


def check_teachers_available(settings: TrainConfig) -> TrainConfig:
    """Download the teachers. Without them training goes on, unless `distil` asked for one."""
    if settings.distil:
        download_teacher(DINOV2, "To train without this teacher, use --set distil=0.")
    try:
        for spec in TEACHERS if settings.teachers else ():
            download_teacher(spec)
    except ModelError as error:
        logger.warning(f"Training without the teachers, which costs accuracy. {error}")
        return replace(settings, teachers=False)
    return settings


def restore_resumed_settings(run_directory: Path, settings: TrainConfig) -> TrainConfig:
    """Give the "auto" settings the values that a resumed run began with."""
    if not is_run_directory(run_directory):
        return settings
    saved = read_manifest(run_directory)
    if saved["format"] < RUN_FORMAT:
        return settings
    return restore_auto_settings(settings, saved["recipe"])


def check_training_can_finish(
    config: ResolvedConfig, backend: Backend, data: PreparedDataset
) -> None:
    """Raise the errors that would otherwise come during or after the training."""
    distributed = backend.distributed
    if len(set(distributed.all_gather((config, data.fingerprint)))) > 1:
        raise ConfigError("The machines have different photos or settings.")
    get_per_rank_batch_size(config.fit, len(data.train), distributed.world_size)
    if not is_known_to_export(config.model.name):
        check_exportable(backend.model, config.model, data.train)


@contextmanager
def open_run(arguments: TrainArguments, manifest: RunManifest) -> Iterator[RunManifest]:
    """Lock the run directory, mark it as an unfinished run, and yield the manifest that it holds.

    A directory that holds this training, finished, is left unchanged.
    """
    run_directory = arguments.run_directory
    with lock_run_directory(run_directory, arguments.resume):
        if is_run_directory(run_directory):
            saved = read_manifest(run_directory)
            check_resumable(saved, manifest, run_directory)
            if saved["finished"]:
                logger.info(f"{run_directory} is already finished, and is left as it is.")
                yield saved
                return
            # The first command may have given a value that this one leaves to "auto".
            manifest = manifest | {"command": saved["command"], "settings": saved["settings"]}
        write_json(run_directory / MANIFEST_FILE, manifest)
        _log_training_plan(manifest)
        try:
            yield manifest
        except (KeyboardInterrupt, CancelledError, OSError, MemoryError):
            logger.warning(
                f"{run_directory} is unfinished. Repeat the command with --resume to go on."
            )
            raise


def _log_training_plan(manifest: RunManifest) -> None:
    parent = manifest["parent"]
    if parent:
        settings = "".join(f", {k}={json.dumps(v)}" for k, v in manifest["settings"].items())
        preset = manifest["preset"]
        logger.info(f"With the earlier run's settings, this uses preset {preset}{settings}.")
        changes = {"added": parent["added_classes"], "removed": parent["removed_classes"]}
        for change, names in changes.items():
            if names:
                listing = format_list(names, len(names))
                logger.info(f"Classes {change} since the earlier run: {listing}.")
    data = manifest["data"]
    scoring = f"with {data['val_photos']:,} held out"
    if manifest["folds"]:
        scoring = f"scored by {manifest['folds']}-fold cross-validation"
    logger.info(
        f"Training {manifest['recipe']['model']} on {format_count(data['train_photos'], 'photo')} "
        f"in {len(manifest['labels']):,} classes, {scoring} ({manifest['hardware']})."
    )


def fit_final_localizer(
    fitter: ModelFitter, config: ResolvedConfig, data: FitData, boxes: Boxes | None
) -> LocalizationResult:
    """Restore the run's localizer from its checkpoint, or fit and checkpoint it."""
    checkpoint_path = fitter.arguments.run_directory / LOCALIZER_CHECKPOINT_FILE
    if checkpoint_path.exists():
        return LocalizationResult.load(checkpoint_path)
    result = fitter.fit_localizer(config, data, boxes)
    result.save(checkpoint_path)
    return result
