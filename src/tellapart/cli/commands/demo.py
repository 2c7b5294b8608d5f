"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from tellapart.cli.app import create_app
from tellapart.cli.formatting import print_command
from tellapart.cli.options import create_option


def demo(
    out: Annotated[Path | None, create_option("A new folder. [runs/demo]", metavar="DIR")] = None,
) -> None:
    """Draw synthetic leaves, then train, evaluate and predict on them."""
    from tellapart.data.synthetic import LEAF_CLASSES
    from tellapart.workflows.demo import DEMO_PRESET, prepare_demo

    def run_command(*arguments: str | Path) -> None:
        # A path that starts with a hyphen would be parsed as an option.
        texts = [
            f"./{value}" if isinstance(value, Path) and str(value)[0] == "-" else str(value)
            for value in arguments
        ]
        print_command(*texts, prompt=True)
        status = create_app(texts[0])(texts, standalone_mode=False)
        if status:
            raise typer.Exit(status)

    layout = prepare_demo(out)
    print(
        f"Drew {layout.image_count} synthetic leaves of {len(LEAF_CLASSES)} kinds that differ only "
        "in edge and veins. They are not photos: the scores show that Tellapart works, not how "
        "well it will do on yours."
    )
    dataset_directory = layout.dataset_directory
    run_directory = layout.run_directory
    # With --resume, the printed command also succeeds once the run exists.
    options = ["--preset", DEMO_PRESET, "--resume"]
    run_command("train", dataset_directory, "--out", run_directory, *options)
    run_command("evaluate", run_directory, dataset_directory / "test")
    run_command("predict", run_directory, layout.new_image_directory)
