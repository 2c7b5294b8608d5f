"""The `audit` workflow: from a dataset to its findings, a page to review and a table to correct."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tellapart.backends.libraries import configure_libraries
from tellapart.config.parsing import UserConfig
from tellapart.config.presets import MILD_COLOR_JITTER
from tellapart.config.resolution import DatasetStats, adapt_to_backbone, resolve_config
from tellapart.config.schema import TrainConfig
from tellapart.data.dataset import Dataset, ImageRecord
from tellapart.data.groups import find_duplicate_groups, merge_groups
from tellapart.data.image_cache import open_image_cache
from tellapart.data.preparation import ImageSubset, build_targets, estimate_median_image_size
from tellapart.data.splitting import assign_folds
from tellapart.errors import DatasetError
from tellapart.evaluation.label_issues import (
    AUDIT_PAGE_FILE,
    AUDIT_TABLE_FILE,
    MIN_CLASS_SIZE,
    Audit,
    Suspect,
)
from tellapart.imaging.decoding import DecodeOptions, choose_decode_options
from tellapart.models.backbones import create_backbone, describe_backbone
from tellapart.reporting.audit_report import format_audit_table, render_audit_report
from tellapart.tasks import MULTI_LABEL, Task
from tellapart.training.label_issues import LabelIssue, find_label_issues
from tellapart.utils.csv_io import write_csv
from tellapart.utils.files import write_atomic

_FOLD_COUNT = 3


def _resolve_audit_config(user_config: UserConfig, records: Sequence[ImageRecord]) -> TrainConfig:
    # `fast` has no color jitter, but an image's lighting should not make its label a suspect.
    # A refitted head would fit the wrong labels exactly.
    defaults = {**MILD_COLOR_JITTER, "refit_head": False}
    user_config = replace(user_config, settings={**defaults, **user_config.settings})
    train_count = max(len(records) * (_FOLD_COUNT - 1) // _FOLD_COUNT, 1)
    stats = DatasetStats(train_count, estimate_median_image_size(records))
    config = resolve_config(user_config, stats)
    return adapt_to_backbone(config, user_config, describe_backbone(config.model))


def _has_conflicting_labels(records: Sequence[ImageRecord]) -> bool:
    return len({record.labels for record in records}) > 1


def _collect_duplicate_sets(
    records: Sequence[ImageRecord], duplicate_ids: Sequence[int]
) -> list[list[ImageRecord]]:
    """Return the sets of two or more duplicates, those with conflicting labels first."""
    records_by_id = defaultdict(list)
    for record, duplicate_id in zip(records, duplicate_ids, strict=True):
        records_by_id[duplicate_id].append(record)
    duplicate_sets = [members for members in records_by_id.values() if len(members) > 1]
    return sorted(duplicate_sets, key=_has_conflicting_labels, reverse=True)


def _create_suspect(
    issue: LabelIssue, record: ImageRecord, class_names: Sequence[str], task: Task
) -> Suspect:
    suggested = [class_names[index] for index in issue.predicted_indices]
    if task == MULTI_LABEL:
        return Suspect(str(record.path), list(record.labels), suggested, issue.confidence)
    return Suspect(str(record.path), record.label, suggested[0], issue.confidence)


def _write_audit_files(
    audit: Audit, dataset: Dataset, records: Sequence[ImageRecord], options: DecodeOptions
) -> None:
    audit.folder.mkdir(parents=True, exist_ok=True)
    write_csv(audit.folder / AUDIT_TABLE_FILE, format_audit_table(audit, dataset, records))
    page = render_audit_report(audit, dataset, records, options)
    write_atomic(audit.folder / AUDIT_PAGE_FILE, page)


def audit_dataset(
    dataset: Dataset,
    output_directory: Path,
    user_config: UserConfig,
    weights: Path | None,
    device: str | None,
) -> Audit:
    """Audit the labelled images of every split, and write the page and the table."""
    all_records = dataset.train + dataset.val + dataset.test
    config = _resolve_audit_config(user_config, all_records)
    with configure_libraries():
        backbone = create_backbone(config.model, weights)
    paths = [record.path for record in all_records]
    options = choose_decode_options(paths)
    with open_image_cache(paths, config.size, config.resample, options=options) as cache:
        cache_indices = [index for index in range(len(paths)) if index not in cache.errors]
        if not cache_indices:
            raise DatasetError(f"No photo of {dataset.source} can be read.")
        records = [all_records[index] for index in cache_indices]
        class_sizes = Counter(label for record in records for label in record.labels)
        class_names = sorted(class_sizes)
        samples = ImageSubset(
            cache, cache_indices, build_targets(records, class_names, dataset.task)
        )
        _, duplicate_ids = find_duplicate_groups(records, cache, cache_indices)
        # A model that had seen an image's duplicate would only repeat that one's label.
        group_ids = merge_groups(duplicate_ids, [record.group for record in records])
        folds = assign_folds(
            samples.targets, group_ids, samples.image_ids, _FOLD_COUNT, config.seed
        )
        issues, judged_count = find_label_issues(
            samples, folds.tolist(), len(class_names), backbone, config, device
        )

    duplicate_sets = _collect_duplicate_sets(records, duplicate_ids)
    audit = Audit(
        folder=output_directory,
        images=len(records),
        judged=judged_count,
        duplicates=[[str(record.path) for record in members] for members in duplicate_sets],
        conflicts=sum(map(_has_conflicting_labels, duplicate_sets)),
        suspect_labels=[
            _create_suspect(issue, records[issue.sample_index], class_names, dataset.task)
            for issue in issues
        ],
        unreadable={str(paths[index]): reason for index, reason in cache.errors.items()},
        tiny_classes={
            name: size
            for name, size in reversed(class_sizes.most_common())
            if size < MIN_CLASS_SIZE
        },
    )
    _write_audit_files(audit, dataset, records, options)
    return audit
