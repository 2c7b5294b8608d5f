"""The Typer application, and its list of commands."""

import gc
from importlib import import_module, metadata
from typing import Annotated

import typer

# Each is a function of that name, in the module of that name in `tellapart.cli.commands`.
COMMAND_NAMES = (
    "inspect ui train predict evaluate compare calibrate export crop audit serve demo".split()
)


def create_app(first_argument: str = "") -> typer.Typer:
    """Build the application. If `first_argument` names a command, the others are not imported."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(configure_process)
    for name in [first_argument] if first_argument in COMMAND_NAMES else COMMAND_NAMES:
        app.command()(getattr(import_module(f"tellapart.cli.commands.{name}"), name))
    return app


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"tellapart {metadata.version('tellapart')}")
        raise typer.Exit


def configure_process(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Turn a folder of labelled photos into a small classifier of look-alike things."""
    if context.invoked_subcommand in ("inspect", "train", "audit", "demo", "crop"):
        # PyTorch or a large dataset creates about a million long-lived objects. At the default
        # thresholds, the garbage collector spends a second or two scanning them repeatedly.
        gc.set_threshold(200_000, 20, 20)
