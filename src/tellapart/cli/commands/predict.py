"""The `predict` command."""

import itertools
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import tellapart
from tellapart.cli.options import OverwriteOption, RunArgument, create_option
from tellapart.cli.prediction_writers import (
    OutputFormat,
    OutputLayout,
    create_prediction_writer,
    infer_output_format,
)
from tellapart.errors import DatasetError
from tellapart.tasks import MULTI_LABEL
from tellapart.utils.text import format_count
from tellapart.workflows.outputs import check_text_output, is_stream, open_text_output


def predict(
    model: RunArgument,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Photos, videos, and folders to search.")
    ],
    output_format: Annotated[
        OutputFormat | None, create_option("[table, or what --output's suffix says]", "--format")
    ] = None,
    top: Annotated[
        int | None, create_option("Classes to list for each photo. [1; 5 in jsonl]", metavar="K")
    ] = None,
    output: Annotated[Path | None, create_option("Write the results here.", metavar="FILE")] = None,
    order: Annotated[
        str,
        create_option("input, or uncertainty: least certain first. [input]", metavar="NAME"),
    ] = "input",
    explain: Annotated[
        Path | None, create_option("Save each photo here, with its heat map.", metavar="DIR")
    ] = None,
    sort_into: Annotated[
        Path | None, create_option("Copy each photo into DIR/LABEL or DIR/unknown.", metavar="DIR")
    ] = None,
    every: Annotated[
        float | None, create_option("Label a frame of each video this often.", metavar="SECONDS")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Label photos, or the frames of videos."""
    start_time = time.perf_counter()
    output_format = output_format or infer_output_format(output)
    if top is None:
        top = 5 if output_format == OutputFormat.jsonl else 1
    loaded_model = tellapart.load(model)
    if output:
        check_text_output(output, overwrite, loaded_model.path)
    predictions = loaded_model.stream(
        paths, top, explain=explain, order=order, sort_into=sort_into, every=every
    )
    first_prediction = next(predictions, None)
    if first_prediction is None:
        advice = "" if every else " For videos, add --every SECONDS."
        raise DatasetError(f"There are no photos in {', '.join(paths)}.{advice}")
    layout = OutputLayout(
        labels=loaded_model.labels,
        top=top,
        is_multi_label=loaded_model.task == MULTI_LABEL,
        has_heatmaps=explain is not None,
        has_timestamps=every is not None,
        base_directory=output.parent if output and not is_stream(output) else None,
    )
    photo_count = frame_count = error_count = 0
    is_csv = output_format == OutputFormat.csv
    with (
        open_text_output(output, overwrite, is_csv=is_csv) if output else nullcontext(sys.stdout)
    ) as file:
        writer = create_prediction_writer(file, output_format, layout)
        for prediction in itertools.chain([first_prediction], predictions):
            writer.write_prediction(prediction)
            file.flush()
            if prediction.error is not None:
                error_count += 1
            elif prediction.timestamp is not None:
                frame_count += 1
            else:
                photo_count += 1
    _print_summary(photo_count, frame_count, error_count, time.perf_counter() - start_time)
    raise typer.Exit(1 if error_count else 0)


def _print_summary(photo_count: int, frame_count: int, error_count: int, seconds: float) -> None:
    counts = [format_count(photo_count, "photo")] if photo_count or not frame_count else []
    if frame_count:
        counts.append(format_count(frame_count, "frame"))
    errors = f"; {error_count:,} could not be read" if error_count else ""
    print(f"Labelled {' and '.join(counts)} in {seconds:.1f} s{errors}.", file=sys.stderr)
