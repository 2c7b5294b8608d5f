"""Validation of an export's options, and resolution of its output path."""

from dataclasses import dataclass
from pathlib import Path

from tellapart.errors import ExportError
from tellapart.export.formats import EXPORTERS, PRECISIONS, Exporter
from tellapart.runs.directory import is_run_artifact, is_run_directory
from tellapart.utils.files import check_output_path


@dataclass(frozen=True)
class ExportOptions:
    """The validated options of one export."""

    exporter: Exporter
    path: Path
    precision: str
    all_outputs: bool
    web_runtime: Path | None = None


def resolve_export_options(
    run_directory: Path,
    format: str | None = None,
    precision: str | None = None,
    output: Path | None = None,
    all_outputs: bool = False,
    overwrite: bool = False,
    web_runtime: Path | None = None,
) -> ExportOptions:
    """Validate the options, and fill in the defaults of the format.

    An existing artifact needs `overwrite`, unless it is the default output in `run_directory`.
    """
    format = _resolve_format(format, output)
    exporter = EXPORTERS[format]
    precision = precision or exporter.default_precision
    if precision not in PRECISIONS:
        raise ExportError(
            f"The precision must be one of {', '.join(PRECISIONS)}; not '{precision}'."
        )
    if web_runtime and format != "web":
        raise ExportError(f"--web-runtime applies only to --format web, not to {format}.")
    exporter.check_requirements()

    variant = "-all-outputs" if all_outputs and exporter.has_output_choice else ""
    default_name = f"model-{precision}{variant}{exporter.suffix or f'-{format}'}"
    path = output or run_directory
    if _is_parent_directory(path, exporter):
        path /= default_name
    is_default = path.name == default_name and path.parent.resolve() == run_directory.resolve()
    _check_artifact_path(path, exporter, overwrite or is_default)
    return ExportOptions(exporter, path, precision, all_outputs, web_runtime)


def _resolve_format(format: str | None, output: Path | None) -> str:
    """Return `format`, or else the format that the extension of `output` implies."""
    implied_format = None
    for name, exporter in EXPORTERS.items():
        if output and exporter.suffix and not _is_parent_directory(output, exporter):
            implied_format = name if output.suffix.lower() == exporter.suffix else implied_format
    chosen_format = (format or implied_format or "").lower()
    if chosen_format not in EXPORTERS:
        rejected = f"; not '{format}'" if format else ""
        raise ExportError(f"Choose the format with --format: {', '.join(EXPORTERS)}{rejected}.")
    if implied_format not in (None, chosen_format):
        raise ExportError(f"{output} is named as {implied_format}, but the format is {format}.")
    return chosen_format


def _is_parent_directory(path: Path, exporter: Exporter) -> bool:
    """Return whether `path` names the directory that receives the artifact, not the artifact."""
    if not exporter.suffix:
        return is_run_directory(path)
    if exporter.is_directory and path.suffix.lower() == exporter.suffix:
        return False
    return path.is_dir() or not (path.suffix or path.exists())


def _check_artifact_path(path: Path, exporter: Exporter, overwrite: bool) -> None:
    is_other_type = exporter.is_directory or path.suffix.lower() != exporter.suffix
    if is_run_artifact(path) or (path.exists() and not path.is_dir() and is_other_type):
        raise ExportError(f"The export would overwrite {path}. Name another output.")
    if not exporter.is_directory:
        check_output_path(path, overwrite)
    elif not overwrite and path.is_dir() and any(path.iterdir()):
        raise ExportError(
            f"{path} already exists and is not empty. Name another directory, or replace the "
            "export's files in it with --overwrite (overwrite=True in Python)."
        )
