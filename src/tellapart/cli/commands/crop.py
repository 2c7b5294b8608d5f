"""The `crop` command."""

from pathlib import Path
from typing import Annotated

import typer

import tellapart
from tellapart.cli.options import BoxesOption, DetectorOption, DeviceOption, create_option
from tellapart.utils.text import escape_control_chars, format_count


def crop(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A folder of photos.")],
    dest: Annotated[Path, typer.Argument(metavar="DEST", help="Where the crops go.")],
    subject: Annotated[
        str | None, create_option("Such as bird, or cat,dog.", metavar="NAME")
    ] = None,
    detector: DetectorOption = None,
    boxes: BoxesOption = None,
    confidence: Annotated[
        float | None, create_option("Minimum score of a box.", metavar="0-1")
    ] = None,
    pick: Annotated[
        str | None, create_option("Which box: largest or likeliest.", metavar="HOW")
    ] = None,
    min_share: Annotated[
        float | None, create_option("Ignore boxes below this fraction of the photo.", metavar="0-1")
    ] = None,
    margin: Annotated[
        float | None, create_option("Fraction of the box added on each side.", metavar="0-1")
    ] = None,
    device: DeviceOption = None,
) -> None:
    """Write a copy of a folder with each photo cropped to its subject."""
    summary = tellapart.crop(
        source,
        dest,
        subject,
        detector=detector,
        boxes=boxes,
        confidence=confidence,
        pick=pick,
        min_share=min_share,
        margin=margin,
        device=device,
    )
    failures = f"; {len(summary.unreadable):,} could not be read" if summary.unreadable else ""
    table_path = escape_control_chars(str(dest / "boxes.csv"))
    print(
        f"Cropped {format_count(summary.cropped, 'photo')}, and kept {summary.kept_whole:,} whole "
        f"that had no box{failures}. The boxes are in {table_path}."
    )
    raise typer.Exit(1 if summary.unreadable else 0)
