"""`compare`."""

import os
import threading
from collections.abc import Iterable

from tellapart.api.data_arguments import Data, parse_optional_data_spec
from tellapart.api.model import Model
from tellapart.errors import ConfigError
from tellapart.evaluation.comparison import Comparison
from tellapart.events import EventCallback
from tellapart.utils.arguments import PathLike, check_booleans, parse_path
from tellapart.workflows.compare import compare_runs


def compare(
    runs: Iterable[PathLike | Model],
    data: Data | None = None,
    *,
    file_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    image_root: PathLike | None = None,
    progress: bool = True,
    on_event: EventCallback | None = None,
    cancel: threading.Event | None = None,
) -> Comparison:
    """Score runs on the images that none of them trained on, and test whether the best two differ.

    Args:
        runs: Two or more run directories, or the models that `train` returned.
        data: Labelled images to compare on. Of splits, test is used, or else val. By default, the
            validation and test images of the runs themselves.
        file_column: The heading of a table's column of image files. By default it is inferred.
        label_column: The heading of a table's label column. By default it is inferred.
        group_column: The heading of a column whose equal values stay on one side of a split.
        image_root: The directory that has a table's images. By default it is the table's own.
        progress: Show progress on standard error.
        on_event: Called with each progress event.
        cancel: Set it to stop with `CancelledError`.

    Example:
        >>> comparison = tellapart.compare(["runs/round-1", "runs/round-2"])
        >>> comparison.best, comparison.significant
        ('runs/round-2', True)
    """
    from tellapart.console import report_to_console

    spec = parse_optional_data_spec(data, file_column, label_column, group_column, image_root)
    check_booleans(progress=progress)
    if isinstance(runs, str | bytes) or not isinstance(runs, Iterable):
        raise ConfigError(f"'runs' must be a list of run directories, got {type(runs).__name__}.")
    paths = [run.path if isinstance(run, Model) else run for run in runs]
    directories = [parse_path("runs", path) for path in paths]
    if len(directories) < 2:
        raise ConfigError(f"'runs' must have at least two runs to compare, got {len(directories)}.")
    with report_to_console(progress, on_event, cancel):
        return compare_runs([os.fspath(path) for path in paths], directories, spec)
