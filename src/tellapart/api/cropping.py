"""`crop`."""

import threading
from typing import TYPE_CHECKING

from tellapart.errors import ConfigError
from tellapart.events import EventCallback
from tellapart.utils.arguments import (
    PathLike,
    check_booleans,
    check_optional_strings,
    parse_optional_file,
    parse_optional_path,
    parse_path,
)

if TYPE_CHECKING:
    from tellapart.workflows.crop import CropSummary


def crop(
    source: PathLike,
    dest: PathLike,
    subject: str | None = None,
    *,
    detector: PathLike | None = None,
    boxes: PathLike | None = None,
    confidence: float | None = None,
    pick: str | None = None,
    min_share: float | None = None,
    margin: float | None = None,
    device: str | None = None,
    progress: bool = True,
    on_event: EventCallback | None = None,
    cancel: threading.Event | None = None,
) -> "CropSummary":
    """Write a copy of a directory tree with each image cropped to its subject, and a boxes.csv.

    Args:
        source: A directory of images. It is only read.
        dest: A directory outside `source` that is new, empty, or an earlier crop of `source`.
        subject: The detector's class, such as "bird", or several, such as "cat,dog".
        detector: A DETR model on the hub or in a directory, or a YOLO .onnx file. The default is
            facebook/detr-resnet-50.
        boxes: A boxes.csv of your own, in place of `subject` and `detector`.
        confidence: The minimum score of a detection: the setting `crop_confidence`.
        pick: Which box to use, "largest" or "likeliest": the setting `crop_pick`.
        min_share: The minimum area of a box, as a fraction of the image: `crop_min_share`.
        margin: The fraction of the box's size that is added on each side: `crop_margin`.
        device: "cuda", "mps" or "cpu", for DETR. The default is the first that is present.
        progress: Show progress on standard error. Notices are shown either way.
        on_event: A function to call with each progress event.
        cancel: An event that, once set, ends the call with `CancelledError`.

    Returns:
        The counts of cropped and uncropped images, and the unreadable files.

    Example:
        >>> tellapart.crop("photos", "crops", "bird").kept_whole
        3
    """
    from tellapart.config.parsing import UserConfig
    from tellapart.console import report_to_console
    from tellapart.detection.box_provider import open_box_provider
    from tellapart.workflows.crop import list_source_images, write_crops

    source = parse_path("source", source)
    dest = parse_path("dest", dest)
    boxes = parse_optional_file("boxes", boxes)
    parse_optional_path("detector", detector)  # Checked only: it may be a hub name.
    check_optional_strings(subject=subject, pick=pick, device=device)
    check_booleans(progress=progress)
    crop_options = {
        "confidence": confidence,
        "pick": pick,
        "min_share": min_share,
        "margin": margin,
    }
    settings = {"crop": subject} | {f"crop_{name}": value for name, value in crop_options.items()}
    config = UserConfig.from_sources(None, None, settings).with_boxes(boxes is not None).base_config
    paths = list_source_images(source, dest)
    box_provider = open_box_provider(config, source, detector, boxes, device)
    if box_provider is None:
        raise ConfigError("Give a --subject, such as bird, or --boxes. Only train has 'auto'.")
    with report_to_console(progress, on_event, cancel):
        return write_crops(source, paths, dest, box_provider, config.crop_margin)
