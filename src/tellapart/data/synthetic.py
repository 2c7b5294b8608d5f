"""Synthetic look-alike leaves, for the demo. Shape, colour and pose say nothing of the kind."""

from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw

from tellapart.utils.concurrency import map_in_order

LEAF_CLASSES = [
    f"{e}-{v}" for e in ("smooth", "toothed", "lobed") for v in ("feathered", "parallel")
]

_SIZE = 160
_CANVAS = 2 * _SIZE  # drawn large and shrunk, for smooth edges

Curve = npt.NDArray[np.float64]


def draw_leaf(kind: str, rng: np.random.Generator) -> Image.Image:
    edge, veins = kind.split("-")
    length, breadth = rng.uniform(0.7, 0.95) * _CANVAS, rng.uniform(0.22, 0.32)
    turn = np.exp(1j * rng.uniform(0, 2 * np.pi))
    centre = complex(*rng.uniform(0.44, 0.56, 2)) * _CANVAS
    bend, taper = rng.uniform(-0.25, 0.25), rng.uniform(0.7, 1.05)

    def half_width(along: Curve) -> Curve:
        return np.asarray(breadth * np.abs(np.sin(np.pi * along**taper)) ** 0.8)

    def placed(along: Curve, across: Curve) -> list[tuple[float, float]]:
        points = centre + length * turn * (along - 0.5 + 1j * (across + bend * (along - 0.5) ** 2))
        return list(zip(points.real.tolist(), points.imag.tolist(), strict=True))

    soil = rng.uniform((70, 50, 30), (150, 120, 90)) + rng.normal(0, 18, (20, 20, 1))
    image = Image.fromarray(soil.clip(0, 255).astype(np.uint8))
    image = image.resize((_CANVAS, _CANVAS), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    green = rng.uniform((30, 95, 20), (110, 170, 80))
    pale = tuple((green + rng.uniform(30, 60)).astype(int).tolist())

    along = np.linspace(0, 1, 240)
    outline = half_width(along)
    if edge == "toothed":
        outline *= 0.9 + 0.2 * (along * rng.uniform(12, 18) % 1)
    elif edge == "lobed":
        outline *= 0.8 + 0.3 * np.abs(np.sin(np.pi * along * rng.uniform(3.5, 5.5)))
    pen.polygon(
        placed(along, outline) + placed(along, -outline)[::-1], tuple(green.astype(int).tolist())
    )

    pen.line(placed(along, 0 * along), pale, width=3)
    for side in (-1, 1):
        if veins == "parallel":
            for share in (0.25, 0.5, 0.72):
                pen.line(placed(along, side * share * half_width(along)), pale, width=2)
        else:
            for start in np.linspace(0.08, 0.75, rng.integers(5, 8)):
                rib = np.linspace(start, start + 0.14, 8)
                pen.line(
                    placed(rib, side * np.linspace(0, 0.78, 8) * half_width(rib)), pale, width=2
                )

    grainy = np.asarray(image.reduce(2)) + rng.normal(0, 4, (_SIZE, _SIZE, 3))
    return Image.fromarray(grainy.clip(0, 255).astype(np.uint8))


def write_demo_dataset(photos: Path, new: Path) -> int:
    """Write train/ and test/ into `photos` and a leaf of each kind into `new`. Counts them."""
    jobs = [
        (kind, photos / split / kind / f"{number:02}.jpg")
        for split, count in (("train", 60), ("test", 15))
        for kind in LEAF_CLASSES
        for number in range(count)
    ] + [(kind, new / f"{kind}.jpg") for kind in LEAF_CLASSES]

    def write(seed: int) -> None:
        kind, path = jobs[seed]
        path.parent.mkdir(parents=True, exist_ok=True)
        draw_leaf(kind, np.random.default_rng(seed)).save(path, quality=90)

    return sum(1 for _ in map_in_order(write, range(len(jobs))))
