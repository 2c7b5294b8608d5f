"""`audit`."""

import threading
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tellapart.api.data_arguments import Data, parse_data_spec
from tellapart.errors import ConfigError
from tellapart.evaluation.label_issues import Audit
from tellapart.events import EventCallback
from tellapart.runs.directory import check_empty_directory, reserve_default_directory
from tellapart.utils.arguments import (
    PathLike,
    check_booleans,
    check_optional_strings,
    parse_optional_file,
    parse_optional_path,
)
from tellapart.utils.extras import require_full_distribution


def audit(
    data: Data,
    out: PathLike | None = None,
    *,
    task: str = "auto",
    file_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    image_root: PathLike | None = None,
    weights: PathLike | None = None,
    device: str | None = None,
    progress: bool = True,
    on_event: EventCallback | None = None,
    cancel: threading.Event | None = None,
    **settings: Any,
) -> Audit:
    """Find duplicates, unreadable files, tiny classes and likely wrong labels. No photo changes.

    Args:
        data: A directory, a label table or an archive, or a list of them. A later one corrects
            the labels of an earlier one.
        out: A new folder for the page and the label table; by default runs/NAME-audit.
        task: "single-label", "multi-label", or "auto" to infer it from the labels.
        file_column: The heading of a table's column of image files. By default it is inferred.
        label_column: The heading of a table's label column. By default it is inferred.
        group_column: The heading of a column whose equal values stay on one side of a split.
        image_root: The directory that has a table's images. By default it is the table's own.
        weights: A local file of the pretrained weights, in place of the hub's.
        device: "cuda", "mps" or "cpu". The default is the first that is present.
        progress: Show progress on standard error. Notices are shown either way.
        on_event: A function to call with each progress event.
        cancel: An event that, once set, ends the call with `CancelledError`.
        **settings: Overrides of the `fast` preset, for the models that judge the labels.

    Returns:
        The findings, which are also written to `out`.

    Example:
        >>> tellapart.audit("photos").suspect_labels[0]
        Suspect(path='photos/maize/17.jpg', given='maize', suggested='wheat', confidence=0.98)
    """
    require_full_distribution("An audit")
    from tellapart.config.parsing import UserConfig
    from tellapart.console import report_to_console
    from tellapart.data.loading import load_dataset
    from tellapart.data.summary import check_class_count

    spec = parse_data_spec(data, file_column, label_column, group_column, image_root, task)
    output_directory = parse_optional_path("out", out)
    weights = parse_optional_file("weights", weights)
    check_optional_strings(device=device)
    check_booleans(progress=progress)
    request = UserConfig.from_sources("fast", None, settings)
    for name in ("minutes", "distil", "crop"):
        if getattr(request.base_config, name):
            raise ConfigError(f"The setting '{name}' is for train, not for audit.")
    if output_directory is not None:
        check_empty_directory(output_directory)
    with report_to_console(progress, on_event, cancel), ExitStack() as stack:
        dataset = load_dataset(
            replace(spec, group_subdirectories=request.base_config.group_subfolders)
        )
        records = dataset.train + dataset.val + dataset.test
        check_class_count(len({label for record in records for label in record.labels}))

        from tellapart.workflows.audit import audit_dataset

        if output_directory is None:
            reservation = reserve_default_directory(dataset.source, suffix="-audit")
            output_directory = stack.enter_context(reservation)
        return audit_dataset(dataset, output_directory, request, weights, device)
