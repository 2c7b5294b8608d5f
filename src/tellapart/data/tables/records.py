"""JSON, JSON Lines and XML annotations, flattened to rows."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tellapart.data.dataset import SPLITS
from tellapart.data.tables.table import DetectionDataError, Parse, Row, UnrelatedTableError

Record = dict[str, Any]


_MAX_COLUMN_COUNT = 1000  # With more, the keys are file names and not columns.
_GEOMETRY_SAMPLE_SIZE = 1000
_GEOMETRY_KEYS = frozenset(
    "bbox bboxes bndbox box boxes boundingbox boundingboxes box2d coordinates points polygon "
    "polyline segmentation rle xmin rectanglelabels polygonlabels brushlabels keypointlabels "
    "ellipselabels".split()
)


def list_json_parses(path: Path, text: str) -> list[Parse]:
    """Return each way to read a JSON or JSON Lines document as a list of records."""
    documents = list(_decode_documents(path, text))
    document = documents[0] if len(documents) == 1 else documents
    try:
        candidates = list(_iter_record_lists(document))
        return [_convert_to_rows(path, records) for records in candidates]
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise UnrelatedTableError(
            f"{path} is not a JSON list of records with a file and a label ({error!r})."
        ) from error


def list_xml_parses(path: Path, text: str) -> list[Parse]:
    """Read the image tags of a CVAT export."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise UnrelatedTableError(f"{path} is not valid XML: {error}.") from error
    if root.find(".//tag") is None:
        for element in root.iter():
            if element.tag in _GEOMETRY_KEYS:
                raise DetectionDataError(f"{path} has '{element.tag}' elements")
    records = [
        {
            "file": image.get("name"),
            "label": _unwrap_single([tag.get("label") for tag in image.iter("tag")]),
        }
        for image in root.iter("image")
    ]
    return [_convert_to_rows(path, records)]


def find_geometry_key(value: Any) -> str | None:
    """Return a key, at any depth of a JSON value, that holds a box, a polygon or a mask."""
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            for key, child in item.items():
                if child and key.replace("_", "").lower() in _GEOMETRY_KEYS:
                    return str(key)
            stack.extend(item.values())
        elif isinstance(item, list):
            stack.extend(item)
    return None


def _decode_documents(path: Path, text: str) -> Iterator[Any]:
    """Yield each top-level value, of which JSON Lines has one on every line."""
    decoder = json.JSONDecoder()
    offset = 0
    try:
        while True:
            while text[offset : offset + 1].isspace():
                offset += 1
            if offset == len(text):
                return
            document, offset = decoder.raw_decode(text, offset)
            yield document
    except (ValueError, RecursionError) as error:
        raise UnrelatedTableError(f"{path} is not valid JSON: {error}.") from error


def _iter_record_lists(document: Any) -> Iterator[list[Record]]:
    if isinstance(document, list):
        yield [record for item in document for record in _expand_item(item)]
    elif isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys():
        yield _join_coco_tables(document)
    elif isinstance(document, dict):
        yield _expand_item(document)  # JSON Lines with a single line.
        yield from _iter_mapping_record_lists(document)
        class_names = document.get("classes")
        for value in document.values():  # The records may be wrapped in an object.
            if isinstance(value, list):
                yield from _iter_record_lists(value)
            elif isinstance(value, dict):
                if isinstance(class_names, list):  # FiftyOne's labels are indices into this.
                    names = dict(enumerate(class_names))
                    value = {k: names.get(v, v) if type(v) is int else v for k, v in value.items()}
                yield [{"file": key, "label": label} for key, label in value.items()]


def _iter_mapping_record_lists(mapping: Record) -> Iterator[list[Record]]:
    """Read an object whose keys are column names, class names, splits or file names."""
    values = list(mapping.values())
    if all(isinstance(value, dict) for value in values):
        yield [{"file": key, **value} for key, value in mapping.items()]
        # pandas writes {column: {row index: cell}} by default.
        indices = values[0] if values else ()
        yield [{key: value.get(index) for key, value in mapping.items()} for index in indices]
        return
    yield [{"file": key, "label": value} for key, value in mapping.items()]
    if all(isinstance(value, list) for value in values):
        key_column = "split" if all(key.casefold() in SPLITS for key in mapping) else "label"
        if key_column == "label" and {"label", "labels"} & mapping.keys():
            yield [dict(zip(mapping, cells, strict=False)) for cells in zip(*values, strict=False)]
        yield [
            {key_column: key, **record}
            for key, items in mapping.items()
            for item in items
            for record in _expand_item(item)
        ]


def _expand_item(item: Any) -> list[Record]:
    if isinstance(item, list):
        return [{f"column {index + 1}": cell for index, cell in enumerate(item)}]
    if not isinstance(item, dict):
        return [{"file": item}]
    if isinstance(item.get("data"), dict) and isinstance(item.get("annotations"), list):
        return _expand_label_studio_task(item)
    return [item]


def _expand_label_studio_task(task: Record) -> list[Record]:
    """Return a record for each annotation of a task. Predictions and drafts are not labels."""
    records = []
    for annotation in task["annotations"]:
        if annotation.get("was_cancelled"):
            continue
        record = {**task["data"], "annotator": str(annotation.get("completed_by", ""))}
        for result in annotation.get("result", []):
            value = result.get("value", {})
            if "choices" in value or "taxonomy" in value:
                choices = value.get("choices") or [path[-1] for path in value.get("taxonomy", [])]
                record[f"{result.get('from_name', '')} choice".strip()] = _unwrap_single(choices)
            elif find_geometry_key(value):
                record["regions"] = [value]
        records.append(record)
    return records or [task["data"]]


def _join_coco_tables(document: Record) -> list[Record]:
    """Join COCO's images, annotations and categories, as camera-trap datasets use them."""
    names = {category["id"]: category["name"] for category in document["categories"]}
    annotations_by_image = defaultdict(list)
    for annotation in document["annotations"]:
        annotations_by_image[annotation["image_id"]].append(annotation)
    records = []
    for image in document["images"]:
        annotations = annotations_by_image[image["id"]]
        labels = [names[annotation["category_id"]] for annotation in annotations]
        record = {**image, "label": _unwrap_single(sorted(set(labels)))}
        if find_geometry_key(annotations):
            record["regions"] = annotations
        records.append(record)
    return records


def _unwrap_single(labels: list[Any]) -> Any:
    """Unwrap a list that the format requires even for single-label data."""
    return labels if len(labels) > 1 else next(iter(labels), None)


def _flatten_record(record: Record, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield (column, cell) pairs. Nested keys are joined by dots, and a list stays JSON text."""
    for key, value in record.items():
        if isinstance(value, dict) and value.keys() != {"choices"}:
            yield from _flatten_record(value, f"{prefix}{key}.")
        elif isinstance(value, list | dict):
            yield prefix + key, json.dumps(value, ensure_ascii=False)
        elif value is not None and value == value:  # Python writes a missing value as NaN.
            yield prefix + key, str(value).replace("\0", "").strip()


def _convert_to_rows(path: Path, records: list[Record]) -> Parse:
    """Return a header row and a row for each record, whose line number is its position."""
    flat_records = [dict(_flatten_record(record)) for record in records]
    columns: dict[str, None] = {}
    for record in flat_records:
        columns.update(dict.fromkeys(record))
    if len(columns) > _MAX_COLUMN_COUNT:
        return Parse.from_rows([])
    rows = [Row(1, list(columns))]
    for line, record in enumerate(flat_records, start=1):
        rows.append(Row(line, [record.get(column, "") for column in columns]))

    def read_rows() -> list[Row]:
        geometry_key = find_geometry_key(records[:_GEOMETRY_SAMPLE_SIZE])
        if geometry_key:
            raise DetectionDataError(f"{path} has '{geometry_key}' annotations")
        return rows

    return Parse.from_rows(rows)._replace(read_rows=read_rows)
