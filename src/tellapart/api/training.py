"""`train`."""

import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tellapart.api.data_arguments import Data, parse_data_spec
from tellapart.api.model import Model
from tellapart.errors import ConfigError
from tellapart.events import EventCallback
from tellapart.runs.directory import (
    DEFAULT_RUNS_DIRECTORY,
    check_writable_run,
    find_resumable_run,
    read_finished_manifest,
    reserve_default_directory,
)
from tellapart.utils.arguments import (
    PathLike,
    check_booleans,
    check_optional_strings,
    parse_optional_file,
    parse_optional_path,
    parse_path,
)
from tellapart.utils.concurrency import get_rank_and_world_size
from tellapart.utils.extras import require_full_distribution

logger = logging.getLogger(__name__)

_MAX_LISTED_CLASSES = 40


def _parse_unlabeled_sources(value: Data | None) -> tuple[Path, ...]:
    if value is None:
        return ()
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(parse_path("unlabelled", item) for item in items)


def train(
    data: Data,
    out: PathLike | None = None,
    *,
    unlabelled: Data | None = None,
    task: str = "auto",
    file_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    image_root: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    from_run: PathLike | None = None,
    weights: PathLike | None = None,
    detector: PathLike | None = None,
    boxes: PathLike | None = None,
    device: str | None = None,
    log: str | None = None,
    progress: bool = True,
    on_event: EventCallback | None = None,
    cancel: threading.Event | None = None,
    **settings: Any,
) -> Model:
    """Train on a folder of class folders or a label table, and return the saved model.

    Args:
        data: A directory, a label table or an archive, or a list of them. A later one corrects
            the labels of an earlier one.
        out: The run folder; by default the first free one of runs/NAME, runs/NAME-2 and so on.
        unlabelled: Images without labels to learn from as well: a directory, an archive, a table
            with blank labels, or a list of them or of image files.
        task: "single-label", "multi-label", or "auto" to infer it from the labels.
        file_column: The heading of a table's column of image files. By default it is inferred.
        label_column: The heading of a table's label column. By default it is inferred.
        group_column: The heading of a column whose equal values stay on one side of a split.
        image_root: The directory that has a table's images. By default it is the table's own.
        preset: "fast", "balanced" (the default), "best", "mixup-v3" or "staged-v2".
        config: A TOML file of settings.
        resume: Go on with the unfinished run in `out`.
        from_run: Start from this run's model and settings. Classes may have been added or removed.
        weights: A local file of the pretrained weights, in place of the hub's.
        detector: For `crop="bird"` and the like: a DETR model on the hub, or a YOLO .onnx file.
        boxes: A boxes.csv of your own to crop to, in place of a detector.
        device: "cuda", "mps" or "cpu"; by default the first of these that is present.
        log: "tensorboard" or "mlflow": also send each epoch and the final scores there.
        progress: Show progress on standard error. Notices are shown either way.
        on_event: Called with each progress event and each completed epoch.
        cancel: Set it from another thread to stop with CancelledError. The run can be resumed.
        **settings: Any of docs/settings.md, such as `model`, `minutes`, `crop` or `seed`.

    Returns:
        The saved model.

    Example:
        >>> model = tellapart.train("photos", "runs/weeds", preset="fast", unlabelled="field")
        >>> model.predict("new.jpg")[0].label
        'Charlock'
    """
    start_time = time.monotonic()
    require_full_distribution("Training")
    # Imported here, cheapest first: `predict` needs none of them, and a refusal should be quick.
    from tellapart.config.parsing import UserConfig
    from tellapart.console import report_to_console
    from tellapart.data.loading import load_dataset
    from tellapart.data.summary import check_trainable, summarize_dataset
    from tellapart.data.unlabeled_sources import find_unlabeled_images
    from tellapart.detection.box_provider import open_box_provider
    from tellapart.workflows.crop import contains_crops
    from tellapart.workflows.tracking import check_tracker, track_training

    spec = parse_data_spec(data, file_column, label_column, group_column, image_root, task)
    unlabeled_sources = _parse_unlabeled_sources(unlabelled)
    root = spec.sources[0]
    output_directory = parse_optional_path("out", out)
    parent_directory = parse_optional_path("from_run", from_run)
    config = parse_optional_file("config", config)
    weights = parse_optional_file("weights", weights)
    boxes = parse_optional_file("boxes", boxes)
    parse_optional_path("detector", detector)  # Checked only: it may be a hub name.
    check_optional_strings(preset=preset, device=device, log=log)
    check_tracker(log)
    check_booleans(resume=resume, progress=progress)
    if parent_directory and weights:
        raise ConfigError("Start from a run or from pretrained weights, not both.")
    parent = read_finished_manifest(parent_directory) if parent_directory else None
    user_config = UserConfig.from_sources(preset, config, settings, parent=parent).with_boxes(
        boxes is not None
    )
    if output_directory is None and resume:
        output_directory = find_resumable_run(root)
    if output_directory is not None:
        check_writable_run(output_directory, resume)

    with report_to_console(progress, on_event, cancel), ExitStack() as stack:
        dataset = load_dataset(
            replace(spec, group_subdirectories=user_config.base_config.group_subfolders)
        )
        check_trainable(dataset)
        for line in summarize_dataset(dataset).format_lines(_MAX_LISTED_CLASSES):
            logger.info(line)
        if contains_crops(dataset.home) and not user_config.base_config.crop:
            advice = "For a model that takes whole photos, train on the originals with --crop."
            logger.warning(f"{root} holds crops, so this model will need crops too. {advice}")
        unlabeled_paths = tuple(find_unlabeled_images(unlabeled_sources))
        box_provider = open_box_provider(
            user_config.base_config, dataset.root, detector, boxes, device
        )

        from tellapart.workflows.train import train_run
        from tellapart.workflows.train_arguments import TrainArguments

        if output_directory is None and get_rank_and_world_size()[0] == 0:
            output_directory = stack.enter_context(reserve_default_directory(root))
        stack.enter_context(track_training(log, output_directory or DEFAULT_RUNS_DIRECTORY))
        arguments = TrainArguments(
            dataset=dataset,
            # The other ranks write nothing, and `train_run` returns the directory of rank 0.
            run_directory=output_directory or DEFAULT_RUNS_DIRECTORY,
            user_config=user_config,
            unlabeled_sources=unlabeled_sources,
            unlabeled_paths=unlabeled_paths,
            resume=resume,
            parent_directory=parent_directory,
            weights_path=weights,
            device=device,
            box_provider=box_provider,
            start_time=start_time,
            box_source=boxes or detector,
        )
        return Model(train_run(arguments))
