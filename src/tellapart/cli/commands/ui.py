"""The `ui` command."""

from pathlib import Path
from typing import Annotated

import typer

import tellapart
from tellapart.api.labeling import DEFAULT_PROJECT
from tellapart.cli.options import create_option


def ui(
    project: Annotated[
        Path, typer.Argument(metavar="[PROJECT]", help="A new or existing project directory.")
    ] = Path(DEFAULT_PROJECT),
    port: Annotated[int, create_option("[any free one]", metavar="N")] = 0,
    no_browser: Annotated[bool, create_option("Only print the address.", "--no-browser")] = False,
) -> None:
    """Label photos, train, review and export in the browser."""
    tellapart.ui(project, port, open_browser=not no_browser)
