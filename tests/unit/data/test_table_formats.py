"""Tables in other formats than plain CSV, and the inference of their columns."""

import json

import pytest

from support.layouts import (
    format_labels,
    get_group_partition,
    join_messages,
    read_sources,
    write_layout,
)
from tellapart import DatasetError

IMAGES = "images/p.jpg images/q.jpg"
PAIRS = [("p.jpg", "Fat Hen"), ("q.jpg", "maize")]


def format_lines(records):
    return "\n".join(map(json.dumps, records))


def create_task(file, *results):
    return {
        "data": {"image": f"/data/upload/3/8f3a2b1c-{file}"},
        "annotations": [{"completed_by": 1, "result": list(results)}],
        "predictions": [{"result": [{"from_name": "kind", "value": {"choices": ["wrong"]}}]}],
    }


FORMATS = {
    "records.json": [{"file": file, "label": label} for file, label in PAIRS],
    "metadata.jsonl": format_lines({"file_name": f"images/{f}", "label": x} for f, x in PAIRS),
    "mapping.json": dict(PAIRS),
    "by-class.json": {label: [file] for file, label in PAIRS},
    "pairs.json": PAIRS,
    "wrapped.json": {"version": 1, "files": [{"path": f, "label": x} for f, x in PAIRS]},
    "by-file.json": {file: {"class": label, "width": 4} for file, label in PAIRS},
    "pandas.json": {"file": {"0": "p", "1": "q"}, "label": {"0": "Fat Hen", "1": "maize"}},
    "columns.json": {"file": ["p", "q"], "label": ["Fat Hen", "maize"]},
    "fiftyone.json": {"classes": ["maize", "Fat Hen"], "labels": {"p": 1, "q": 0}},
    "label-studio.json": [
        create_task(file, {"from_name": "kind", "value": {"choices": [label]}})
        for file, label in PAIRS
    ],
    "vertex.jsonl": format_lines(
        {"imageGcsUri": f"gs://bucket/x/{f}", "classificationAnnotation": {"displayName": label}}
        for f, label in PAIRS
    ),
    "sagemaker.manifest": format_lines(
        {"source-ref": f"s3://bucket/{f}", "job": n, "job-metadata": {"class-name": label}}
        for n, (f, label) in enumerate(PAIRS)
    ),
    "cvat.xml": "<annotations>"
    + "".join(f'<image name="{f}"><tag label="{label}"/></image>' for f, label in PAIRS)
    + "</annotations>",
    "list.txt": "# file and class\nimages/p.jpg Fat Hen\nimages/q.jpg maize\n",
    "ids.txt": "p Fat Hen\nq maize\n",
    "automl.csv": "TRAIN,gs://bucket/p.jpg,Fat Hen\nUNASSIGNED,gs://bucket/q.jpg,maize\n",
    "urls.csv": "url,label\nhttps://x.test/a/p.jpg?s=1,Fat Hen\nhttps://x.test/q.jpg,maize\n",
    "moved.csv": "path,label\n/old/set/p.jpg,Fat Hen\nD:\\set\\q.jpg,maize\n",
    "index-and-name.csv": "file,class_id,class_label\np,0,Fat Hen\nq,1,maize\n",
    "bookkeeping.csv": "annotator,kind,created_at,id,image,lead_time\n"
    + "".join(f"1,{label},2024-05-01,50{n},{f},2.5\n" for n, (f, label) in enumerate(PAIRS)),
    "only-id.csv": "Image,Id\np,Fat Hen\nq,maize\n",
    "only-subject.csv": "file,subject\np,Fat Hen\nq,maize\n",
    "floats.csv": "image,Fat Hen,maize,other\np,1.0,0.0,0.0\nq,0.00,1.000e+00,0.0\n",
    "booleans.csv": "image,Fat Hen,maize,notes\np,True,False,tray 1\nq,FALSE,TRUE,tray 2\n",
    "ticks.csv": "image,Fat Hen,maize,is_blurred\np,x,,1\nq,,x,0\n",
    "one-box.csv": "file,class,xmin,ymin,xmax,ymax\np,Fat Hen,0,0,5,5\nq,maize,0,0,5,5\n",
}


@pytest.mark.parametrize(("name", "content"), FORMATS.items(), ids=FORMATS)
def test_format_gives_the_same_labels(tmp_path, name, content):
    dataset = read_sources(write_layout(tmp_path, IMAGES, {name: content}) / name)
    assert [(record.path, record.label) for record in dataset.train] == [
        (tmp_path / "images" / file, label) for file, label in PAIRS
    ]
    assert dataset.task == "single-label"


BOX = {"x": 1, "y": 1, "width": 5, "height": 5, "rectanglelabels": ["a"]}
DETECTION_FORMATS = {
    "boxes.csv": "file,class,xmin,ymin,xmax,ymax\np,a,0,0,5,5\np,b,1,1,4,4\nq,a,0,0,5,5\n",
    "headerless.csv": "p.jpg,0,0,5,5,a\np.jpg,1,1,4,4,b\n",
    "masks.csv": "image,mask\np.jpg,q.jpg\n",
    "rle.csv": "ImageId,EncodedPixels\np.jpg,1 5 9 2\n",
    "cells.csv": 'image,label\np.jpg,"' + json.dumps([BOX]).replace('"', '""') + '"\n',
    "label-studio.json": [create_task("p.jpg", {"value": BOX})],
    "objects.jsonl": {"file_name": "p.jpg", "objects": {"bbox": [[0, 0, 5, 5]], "category": [1]}},
    "cvat.xml": '<annotations><image name="p.jpg"><box label="a"/></image></annotations>',
}


@pytest.mark.parametrize(("name", "content"), DETECTION_FORMATS.items(), ids=DETECTION_FORMATS)
def test_detection_table_is_refused(tmp_path, name, content):
    with pytest.raises(DatasetError, match="object detection or segmentation data"):
        read_sources(write_layout(tmp_path, IMAGES, {name: content}) / name)


@pytest.mark.parametrize("value", ["{}.5", "a photo of plant number {}"])
def test_measurements_and_captions_are_not_labels(tmp_path, value):
    rows = "".join(f"{n}.jpg,{value.format(n)}\n" for n in range(12))
    write_layout(tmp_path, "0.jpg", {"t.csv": f"file,value\n{rows}"})
    with pytest.raises(DatasetError, match=r"not a class label.*--label-column"):
        read_sources(tmp_path / "t.csv")


def test_options_select_columns_by_heading_or_number(tmp_path):
    text = "before,after,dx,sex,tray\np.jpg,q.jpg,nv,m,1\nq.jpg,p.jpg,mel,f,1\n"
    table = write_layout(tmp_path, IMAGES, {"t.csv": text}) / "t.csv"
    dataset = read_sources(table, file_column="After", label_column="3", group_column="tray")
    assert [(r.path.name, r.label, r.group) for r in dataset.train] == [
        ("p.jpg", "mel", "1"),
        ("q.jpg", "nv", "1"),
    ]
    assert "not using 'before', 'sex'" in join_messages(dataset)
    with pytest.raises(DatasetError, match=r"--label-column is 'dz', but the columns .* 'dx'"):
        read_sources(table, file_column="after", label_column="dz")


def test_several_group_columns_are_joined(tmp_path):
    text = "file,label,patient_id,seq_id\np,a,1,7\nq,a,1,8\nr,b,2,8\ns,b,7,1\n"
    write_layout(tmp_path, "p.jpg q.jpg r.jpg s.jpg", {"t.csv": text})
    assert get_group_partition(read_sources(tmp_path / "t.csv").train) == ["p q r", "s"]


@pytest.mark.parametrize("directory", ["labels", "2024"])
def test_images_are_found_in_sibling_directory(tmp_path, directory, monkeypatch):
    write_layout(tmp_path, IMAGES, {f"{directory}/t.csv": "file,label\np.jpg,a\nq.jpg,b"})
    monkeypatch.chdir(tmp_path / directory)
    dataset = read_sources((tmp_path / directory / "t.csv").relative_to(tmp_path / directory))
    assert [record.path.is_file() for record in dataset.train] == [True, True]


def test_image_root_locates_distant_images(tmp_path):
    write_layout(tmp_path, "disk/x/p.jpg", {"home/me/t.csv": "file,label\np.jpg,a"})
    with pytest.raises(DatasetError, match="--image-root"):
        read_sources(tmp_path / "home/me/t.csv")
    dataset = read_sources(tmp_path / "home/me/t.csv", image_root=tmp_path / "disk")
    assert dataset.train[0].path == tmp_path / "disk/x/p.jpg"


def test_label_studio_upload_names_match_originals(tmp_path):
    text = "image,choice\n/data/upload/3/8f3a2b1c-plot_1.jpg,a\n"
    write_layout(tmp_path, IMAGES, {"t.csv": text})
    original = (tmp_path / "images/p.jpg").rename(tmp_path / "images/plot (1).jpg")
    assert read_sources(tmp_path / "t.csv").train[0].path == original


def test_equal_file_names_resolve_by_label_directory(tmp_path):
    write_layout(tmp_path, "a/1.jpg b/1.jpg", {"t.csv": "file,label\n1.jpg,a\n1.jpg,b"})
    records = read_sources(tmp_path / "t.csv").train
    assert [(record.path.parent.name, record.label) for record in records] == [
        ("a", "a"),
        ("b", "b"),
    ]


def test_spreadsheet_errors_are_missing_labels(tmp_path):
    text = "file,label\np,#N/A\nq,#REF!\nr,#1\ns,NA\n"
    dataset = read_sources(write_layout(tmp_path, "p.jpg q.jpg r.jpg s.jpg", {"t.csv": text}))
    assert format_labels(dataset) == "#1 NA|||2"
    assert "'#N/A', '#REF!'" in join_messages(dataset)


@pytest.mark.parametrize("names", [("train.csv", "val.csv"), ("train/t.csv", "valid/t.csv")])
def test_unused_validation_table_gives_warning(tmp_path, names):
    write_layout(tmp_path, IMAGES, dict.fromkeys(names, "file,label\np.jpg,a"))
    assert f"Not using '{tmp_path / names[1]}'" in join_messages(read_sources(tmp_path / names[0]))


def test_changed_suffix_and_lost_zero_padding_are_matched(tmp_path):
    write_layout(tmp_path, "x/007.jpg x/p.png", {"t.csv": "file,label\n7,a\np.jpg,b"})
    records = read_sources(tmp_path / "t.csv").train
    assert [record.path.name for record in records] == ["007.jpg", "p.png"]


def test_unused_name_and_location_columns_give_warnings(tmp_path):
    text = "file,label,species,site\np,0,oat,A\nq,0,oat,B\nr,1,rye,B\n"
    dataset = read_sources(write_layout(tmp_path, "p.jpg q.jpg r.jpg", {"t.csv": text}))
    assert dataset.class_names == ["0", "1"]
    assert "--label-column 'species'" in dataset.warnings[0]
    assert "same 'site'" in dataset.warnings[1]


def test_no_break_space_does_not_make_another_class(tmp_path):
    write_layout(tmp_path, IMAGES, {"t.csv": "file,label\np,Fat Hen\nq,Fat\N{NO-BREAK SPACE}Hen"})
    assert read_sources(tmp_path / "t.csv").class_names == ["Fat Hen"]
