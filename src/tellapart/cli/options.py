"""Arguments and options that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from tellapart.errors import ConfigError


def create_option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


RunArgument = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run folder or an exported file.")
]


DataArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA",
        help="A directory, a label table or an archive. A later one corrects earlier labels.",
    ),
]

TaskOption = Annotated[
    str, create_option("auto, single-label or multi-label. [auto]", metavar="NAME")
]

FileColumnOption = Annotated[
    str | None, create_option("A table's column of image files. [inferred]", metavar="NAME")
]

LabelColumnOption = Annotated[
    str | None, create_option("A table's column of labels. [inferred]", metavar="NAME")
]

GroupColumnOption = Annotated[
    str | None, create_option("A column whose groups no split divides. [inferred]", metavar="NAME")
]

ImageRootOption = Annotated[
    Path | None, create_option("Where a table's images are. [beside the table]", metavar="DIR")
]


DetectorOption = Annotated[
    str | None,
    create_option("A DETR on the hub, or a YOLO .onnx. [facebook/detr-resnet-50]", metavar="NAME"),
]


BoxesOption = Annotated[
    Path | None, create_option("Your boxes.csv, in place of a detector.", metavar="FILE")
]


SettingsOption = Annotated[
    list[str] | None, create_option("Any setting; may be repeated.", "--set", metavar="NAME=VALUE")
]


WeightsOption = Annotated[
    Path | None, create_option("Pretrained weights, in place of the hub's.", metavar="FILE")
]


DeviceOption = Annotated[
    str | None, create_option("cuda, mps or cpu. [the first present]", metavar="NAME")
]


OverwriteOption = Annotated[
    bool, create_option("Replace the output file if it exists.", "--overwrite")
]


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    from tellapart.config.parsing import UserConfig

    settings = {}
    for pair in assignments:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ConfigError(f"--set takes NAME=VALUE, such as mixup=0.2, not '{pair}'.")
        try:
            settings[name.replace("-", "_")] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # a bare word
            settings[name.replace("-", "_")] = text
    UserConfig.check_names(settings)
    return settings
