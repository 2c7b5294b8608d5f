"""Prepare the demo: a new directory that holds a synthetic dataset."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from tellapart.data.synthetic import write_demo_dataset
from tellapart.runs.directory import check_empty_directory, reserve_default_directory
from tellapart.utils.extras import require_full_distribution

DEMO_PRESET = "fast"


@dataclass(frozen=True)
class DemoLayout:
    """The demo's directories. `run_directory` does not exist until the model is trained."""

    dataset_directory: Path
    new_image_directory: Path
    run_directory: Path
    image_count: int


def prepare_demo(output_directory: Path | None) -> DemoLayout:
    """Draw the leaves into `output_directory`, by default the first free one of runs/demo[-N]."""
    require_full_distribution("The demo")
    with (
        nullcontext(output_directory)
        if output_directory
        else reserve_default_directory(Path("demo"))
    ) as directory:
        check_empty_directory(directory)
        dataset_directory = directory / "photos"
        new_image_directory = directory / "new"
        image_count = write_demo_dataset(dataset_directory, new_image_directory)
    return DemoLayout(dataset_directory, new_image_directory, directory / "run", image_count)
