"""The `train` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import tellapart
from tellapart.api.model import Model
from tellapart.cli.commands.evaluate import print_multi_label_scores
from tellapart.cli.formatting import print_command
from tellapart.cli.options import (
    BoxesOption,
    DataArgument,
    DetectorOption,
    DeviceOption,
    FileColumnOption,
    GroupColumnOption,
    ImageRootOption,
    LabelColumnOption,
    SettingsOption,
    TaskOption,
    WeightsOption,
    create_option,
    parse_settings,
)
from tellapart.evaluation.metrics import Evaluation
from tellapart.evaluation.results import RunScores, Scores
from tellapart.runs.directory import REPORT_FILE, read_manifest
from tellapart.utils.concurrency import get_rank_and_world_size
from tellapart.utils.text import escape_control_chars, format_count, format_list

_MIN_RELIABLE_IMAGE_COUNT = 50
_MAX_LISTED_CLASSES = 20


def train(
    data: DataArgument,
    out: Annotated[Path | None, create_option("The run folder. [runs/NAME]", metavar="RUN")] = None,
    preset: Annotated[
        str | None,
        create_option("fast, balanced, best, mixup-v3 or staged-v2. [balanced]", metavar="NAME"),
    ] = None,
    model: Annotated[
        str | None, create_option("Any timm model. [mobilenetv3_large_100]", metavar="TIMM_NAME")
    ] = None,
    epochs: Annotated[
        float | None, create_option("Passes over the photos. [from the data]", metavar="N")
    ] = None,
    minutes: Annotated[
        float | None, create_option("End after this long, in place of --epochs.", metavar="N")
    ] = None,
    crop: Annotated[
        str | None, create_option("Crop to this, such as bird, or auto.", metavar="SUBJECT")
    ] = None,
    detector: DetectorOption = None,
    boxes: BoxesOption = None,
    seed: Annotated[
        int | None, create_option("For the split and the training.", metavar="N")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        create_option("Photos without labels to learn from; may be repeated.", metavar="DIR"),
    ] = None,
    folds: Annotated[
        int | None,
        create_option("Cross-validation folds, or 0 for one split. [from the data]", metavar="K"),
    ] = None,
    resume: Annotated[bool, create_option("Go on with an unfinished run.", "--resume")] = False,
    from_run: Annotated[
        Path | None, create_option("Start from an earlier run's model.", "--from", metavar="RUN")
    ] = None,
    weights: WeightsOption = None,
    device: DeviceOption = None,
    log: Annotated[
        str | None, create_option("Also log to tensorboard or mlflow.", metavar="NAME")
    ] = None,
    config: Annotated[
        Path | None, create_option("A TOML file of settings.", metavar="FILE")
    ] = None,
    assignments: SettingsOption = None,
    task: TaskOption = "auto",
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    group_column: GroupColumnOption = None,
    image_root: ImageRootOption = None,
) -> None:
    """Train a classifier on labelled photos."""
    named: dict[str, Any] = {"model": model, "epochs": epochs, "minutes": minutes}
    named |= {"crop": crop, "seed": seed, "folds": folds}
    settings = parse_settings(assignments or []) | {k: v for k, v in named.items() if v is not None}
    trained = tellapart.train(
        data,
        out,
        task=task,
        file_column=file_column,
        label_column=label_column,
        group_column=group_column,
        image_root=image_root,
        unlabelled=unlabelled,
        preset=preset,
        config=config,
        resume=resume,
        from_run=from_run,
        weights=weights,
        detector=detector,
        boxes=boxes,
        device=device,
        log=log,
        **settings,
    )
    if get_rank_and_world_size()[0] == 0:
        print_training_summary(trained)


def _print_class_changes(parent: Mapping[str, Any]) -> None:
    for heading, key in (("Added:", "added_classes"), ("Removed:", "removed_classes")):
        if parent[key]:
            names = escape_control_chars(format_list(parent[key], _MAX_LISTED_CLASSES))
            print(f"{heading:10}{format_count(len(parent[key]), 'class')}: {names}")


def _print_split_scores(scores: Scores, noun: str, is_headline: bool) -> None:
    if isinstance(scores, Evaluation):
        print(f"{'Accuracy:' if is_headline else '':10}{scores.accuracy.describe(noun)}")
    elif is_headline:
        print_multi_label_scores(scores, noun)
    else:
        print(f"          {scores.describe(noun)}")


def _print_weakest_classes(scores: Scores) -> None:
    recalls = scores.find_weakest_classes(3)
    for rank, (name, recall) in enumerate(recalls.items()):
        heading = "" if rank else "Weakest:"
        print(f"{heading:10}{escape_control_chars(name)}, found in {recall.describe('photo')}")
    if not recalls and scores.macro_f1 < 1:
        print("Weakest:  no class is measurably worse than the others")


def _print_run_scores(run_scores: RunScores, fold_count: int) -> None:
    if run_scores.headline is None:
        print("No score: every photo was used for training. Measure the model with evaluate.")
        return
    headline_split, headline_scores = run_scores.headline
    splits = {"test": run_scores.test, "validation": run_scores.validation}
    scores_by_split = {name: scores for name, scores in splits.items() if scores}
    for split, scores in scores_by_split.items():
        _print_split_scores(scores, f"{split} photo", split == headline_split)
    if run_scores.validation and fold_count > 1:
        print(f"          Validation is {fold_count}-fold; the saved model trained on every fold.")
    if headline_scores.images < _MIN_RELIABLE_IMAGE_COUNT:
        print("          So few photos give only a rough figure.")
    for split, scores in scores_by_split.items():
        if scores.duplicates:
            images = format_count(scores.duplicates, f"{split} photo")
            print(f"Left out: {images} with a duplicate, or the same group, in training")
    _print_weakest_classes(headline_scores)


def print_training_summary(model: Model) -> None:
    manifest = read_manifest(model.path)
    _print_run_scores(model.scores, manifest["folds"])
    if manifest["parent"]:
        _print_class_changes(manifest["parent"])
    cropping = manifest["cropping"]
    if cropping and cropping["locator_iou"] is not None:
        print(
            f"Cropping: {format_count(cropping['kept_whole'], 'training photo')} kept "
            "whole for want of "
            f"a box; the locator's validation IoU is {cropping['locator_iou']:.2f}"
        )
    print(f"Report:   {escape_control_chars(str(model.path / REPORT_FILE))}")
    print("Next:     ", end="")
    print_command("predict", model.path, "PHOTO_OR_FOLDER")
