"""Recording of a DataSpec in a run, without its paths, so that the run can find its data again."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from tellapart.data.dataset import Dataset, DataSpec
from tellapart.runs.manifest import DataRecord, PathRecord, ReadingRecord
from tellapart.runs.path_hint import encode_path_hint, resolve_path_hint


def record_spec(dataset: Dataset) -> ReadingRecord:
    """Return the manifest's record of how `dataset` was read."""
    spec = dataset.spec
    return ReadingRecord(
        task=dataset.task,
        sources=list(map(_record_path, spec.sources)),
        image_root=_record_path(spec.image_root) if spec.image_root else None,
        columns=spec.get_column_options(),
    )


def _record_path(path: Path) -> PathRecord:
    return PathRecord(name=path.resolve().name, trail=encode_path_hint(path))


def iter_recorded_specs(run_directory: Path, record: DataRecord) -> Iterator[DataSpec]:
    """Yield the likely locations of a run's data, with the options that it was read with.

    Each path is looked for where it was, then by name in the working directory and above the run.
    """
    bases = [Path.cwd(), *run_directory.resolve().parents]
    reading = record["reading"]

    def list_candidates(trail: str | None, *names: Path) -> list[Path]:
        paths = resolve_path_hint(trail) if trail else []
        paths += [base / name for base in bases for name in names]
        return [path for path in dict.fromkeys(paths) if path.exists()]

    def locate(path: PathRecord) -> list[Path]:
        return list_candidates(
            path["trail"], Path(path["name"]), Path(record["name"], path["name"])
        )[:1]

    first = list_candidates(record["trail"], Path(record["name"], record["table"]))
    if reading is None:
        yield from (DataSpec((path,)) for path in first)
        return
    source, *later_sources = reading["sources"]
    first = list(dict.fromkeys(first + locate(source)))
    image_roots = locate(reading["image_root"]) if reading["image_root"] else []
    for sources in product(first, *map(locate, later_sources)):
        yield inherit_options(DataSpec(sources, image_root=next(iter(image_roots), None)), record)


def inherit_options(spec: DataSpec, record: DataRecord) -> DataSpec:
    """Give `spec` the run's task and, if it names the run's own data, the run's column options."""
    reading = record["reading"]
    if reading is None:
        return spec
    is_same_data = spec.sources[0].resolve().name == reading["sources"][0]["name"]
    columns = (reading["columns"] if is_same_data else {}) | spec.get_column_options()
    return replace(
        spec,
        task=reading["task"],
        file_column=columns.get("file_column"),
        label_column=columns.get("label_column"),
        group_column=columns.get("group_column"),
    )
