"""`demo`."""

import threading

from tellapart.api.model import Model
from tellapart.api.training import train
from tellapart.events import EventCallback
from tellapart.utils.arguments import PathLike, check_booleans, parse_optional_path
from tellapart.workflows.demo import DEMO_PRESET, prepare_demo


def demo(
    out: PathLike | None = None,
    *,
    progress: bool = True,
    on_event: EventCallback | None = None,
    cancel: threading.Event | None = None,
) -> Model:
    """Draw synthetic leaves of six classes, and train a model on them.

    Args:
        out: A new directory, by default runs/demo. It gets the dataset in photos/, a leaf of each
            class in new/, and the model in run/.
        progress: Show progress on standard error.
        on_event: A function to call with each progress event.
        cancel: An event that, once set, ends the call with `CancelledError`.

    Returns:
        The trained model.

    Example:
        >>> model = tellapart.demo("runs/demo")
        >>> model.predict("runs/demo/new")[0].label
        'lobed-feathered'
    """
    output_directory = parse_optional_path("out", out)
    check_booleans(progress=progress)
    layout = prepare_demo(output_directory)
    return train(
        layout.dataset_directory,
        layout.run_directory,
        preset=DEMO_PRESET,
        progress=progress,
        on_event=on_event,
        cancel=cancel,
    )
