"""The interface of an object detector, and the mapping of a subject to its classes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from tellapart.errors import ConfigError
from tellapart.imaging.boxes import Boxes
from tellapart.imaging.decoding import DecodeOptions

DEFAULT_DETECTOR = "facebook/detr-resnet-50"

# In the order that YOLO files use.
COCO_CLASSES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
).split(",")

# COCO labels pickups and vans as trucks or buses.
_RELATED_CLASSES = {"car": ("truck", "bus")}


class Detections(NamedTuple):
    boxes: Boxes  # [K, 4], before non-maximum suppression.
    scores: Boxes  # [K]: the probability that each box holds one of the requested classes.


class Detector(Protocol):
    class_names: dict[int, str]
    identity: str  # A cache key, which changes whenever the detections could.

    def detect_objects(
        self, paths: Sequence[Path], class_indices: list[int], options: DecodeOptions
    ) -> Iterator[Detections | None]:
        """Yield each image's detections in order, or None for an unreadable image."""


def _normalize_class_name(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def get_class_indices(subject: str, class_names: dict[int, str]) -> list[int]:
    """Return the detector's class indices for a subject such as "bird" or "cat, dog"."""
    known_names = {index: _normalize_class_name(name) for index, name in class_names.items()}
    requested_names = set()
    for name in map(_normalize_class_name, subject.split(",")):
        if name not in known_names.values():
            choices = ", ".join(sorted(set(known_names.values())))
            raise ConfigError(
                f"The detector does not know '{name}'. It knows: {choices}. "
                "For anything else, train with --crop auto, or give your own --boxes."
            )
        requested_names |= {name, *_RELATED_CLASSES.get(name, ())}
    return sorted(index for index, name in known_names.items() if name in requested_names)
