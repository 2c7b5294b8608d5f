"""The registry of export formats. To add one, write its function and add it to `EXPORTERS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tellapart.export.onnx_writer import write_onnx
from tellapart.export.source import ExportSource
from tellapart.export.web.runtime import load_web_runtime
from tellapart.export.web.site import write_site
from tellapart.inference.litert import require_litert
from tellapart.utils.extras import require_extra

PRECISIONS = ("float", "int8-weights", "int8")
_SCORE_OUTPUTS = ("probabilities", "unknown")


@dataclass(frozen=True)
class Exporter:
    """One export format.

    Attributes:
        write: Creates the artifact at a new path in a temporary directory, and returns the ONNX or
            TFLite file to verify. For a format that Tellapart cannot run, that is a proxy model
            beside the artifact, and the result is marked as not verified.
        suffix: The artifact's file extension. Without one, `--output` names the artifact itself.
        default_precision: One of `PRECISIONS`.
        is_directory: Whether the artifact is a directory.
        has_output_choice: Whether `--all-outputs` changes the artifact.
        check_requirements: Raises TellapartError if an optional dependency is missing.
    """

    write: Callable[[ExportSource, Path], Path]
    suffix: str
    default_precision: str
    is_directory: bool = False
    has_output_choice: bool = False
    check_requirements: Callable[[], None] = lambda: None


def _export_onnx(source: ExportSource, path: Path) -> Path:
    path.write_bytes(source.convert_to_onnx())
    return path


def _export_tflite(source: ExportSource, path: Path) -> Path:
    from tellapart.export.tflite.writer import write_tflite

    graph, plan = source.build_graph(None if source.all_outputs else _SCORE_OUTPUTS)
    path.write_bytes(write_tflite(graph, plan, source.all_outputs))
    return path


def _export_coreml(source: ExportSource, path: Path) -> Path:
    from tellapart.export.coreml.writer import write_coreml

    graph, plan = source.build_graph(None if source.all_outputs else _SCORE_OUTPUTS)
    proxy_path = path.with_suffix(".onnx")
    proxy_path.write_bytes(write_onnx(graph, plan))
    write_coreml(graph, plan, source.all_outputs, path)
    return proxy_path


def _export_web(source: ExportSource, path: Path) -> Path:
    runtime = load_web_runtime(source.web_runtime)
    return write_site(path, source.convert_to_onnx(), source.name, runtime)


EXPORTERS = {
    "onnx": Exporter(_export_onnx, ".onnx", "float"),
    "tflite": Exporter(
        _export_tflite,
        ".tflite",
        "int8-weights",
        has_output_choice=True,
        check_requirements=require_litert,
    ),
    "coreml": Exporter(
        _export_coreml,
        ".mlpackage",
        "float",
        is_directory=True,
        has_output_choice=True,
        check_requirements=lambda: require_extra("coreml", "A Core ML export"),
    ),
    "web": Exporter(_export_web, "", "float", is_directory=True),
}
