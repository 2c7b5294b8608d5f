"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

import tellapart
from tellapart.cli.options import (
    FileColumnOption,
    GroupColumnOption,
    ImageRootOption,
    LabelColumnOption,
    OverwriteOption,
    create_option,
)
from tellapart.evaluation.intervals import Rate
from tellapart.export.verification import Exported
from tellapart.utils.text import escape_control_chars


def export(
    model: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    output_format: Annotated[
        str | None, create_option("onnx, tflite, coreml or web.", "--format", metavar="NAME")
    ] = None,
    precision: Annotated[
        str | None,
        create_option(
            "float, int8-weights or int8. [float; int8-weights in tflite]", metavar="NAME"
        ),
    ] = None,
    output: Annotated[
        Path | None, create_option("[RUN/model-PRECISION.FORMAT]", metavar="FILE")
    ] = None,
    data: Annotated[
        list[Path] | None,
        create_option(
            "The run's data, if it has moved; may be repeated.", "--data", metavar="DATA"
        ),
    ] = None,
    all_outputs: Annotated[
        bool,
        create_option("More than probabilities in tflite; not for MediaPipe.", "--all-outputs"),
    ] = False,
    web_runtime: Annotated[
        Path | None,
        create_option("onnxruntime-web's dist directory. [downloaded]", metavar="DIR"),
    ] = None,
    overwrite: OverwriteOption = False,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    group_column: GroupColumnOption = None,
    image_root: ImageRootOption = None,
) -> None:
    """Write one file for an app, checked on the validation photos."""
    loaded = tellapart.load(model)
    exported = loaded.export(
        output_format,
        precision,
        output,
        data=data,
        file_column=file_column,
        label_column=label_column,
        group_column=group_column,
        image_root=image_root,
        all_outputs=all_outputs,
        web_runtime=web_runtime,
        overwrite=overwrite,
    )
    print_export_summary(exported)
    if (output_format or "").lower() == "web":
        print_web_instructions()


def print_web_instructions() -> None:
    print("           These figures are from native ONNX Runtime. A browser is slower.")
    print("Preview:   run `python -m http.server --bind 127.0.0.1` in that directory")
    print("Phone:     upload the directory to any static host that has HTTPS")


def print_export_summary(exported: Exported) -> None:
    def describe_rate(fraction: float) -> str:
        noun = "validation photo" if exported.held_out else "training photo"
        return Rate.from_fraction(fraction, exported.images).describe(noun)

    print(f"File:      {escape_control_chars(str(exported.path))}")
    print(f"Size:      {exported.size / 1e6:.1f} MB, {exported.precision}")
    if exported.verified:
        print(f"Latency:   {exported.milliseconds:.1f} ms a photo on one core of this computer")
    else:
        print("Check:     not verified in its own runtime. The scores below are from ONNX Runtime,")
        print("           for the same graph and weights.")
    if exported.top1 is None or exported.run_top1 is None:
        print(f"Micro F1:  {exported.micro_f1:.1%}. The run has {exported.run_micro_f1:.1%}")
    else:
        print(f"Accuracy:  {describe_rate(exported.top1)}")
        print(f"           The run has {describe_rate(exported.run_top1)}")
    print(f"Agreement: {describe_rate(exported.agreement)} get the run's label")
    if not exported.held_out:
        print("           The run was trained on these photos, so they show only whether the")
        print("           export matches it. To check it on new photos, give them with --data.")
