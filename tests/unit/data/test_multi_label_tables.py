import pytest

from support.layouts import format_labels, join_messages, read_sources, write_layout
from tellapart import DatasetError
from tellapart.utils.csv_io import format_csv


def read_cells(root, cells, **options):
    """Read a table that has one image for each label cell."""
    names = [f"{index:03}.jpg" for index in range(len(cells))]
    text = format_csv([("file", "labels"), *zip(names, cells, strict=True)])
    return read_sources(write_layout(root, " ".join(names), {"t.csv": text}) / "t.csv", **options)


MULTI_LABEL_TABLES = {
    "multi-hot": "file,Fat Hen,rust\np,1,1\nq,1,1\nr,1,0\ns,0,1\nt,0,0\n",
    "spaces": "file,labels\np,Fat Hen rust\nq,rust Fat Hen\nr,Fat Hen\ns,rust\nt,\n",
    "pipes": "file,labels\np,Fat Hen|rust\nq,rust | Fat Hen\nr,Fat Hen\ns,rust\nt,\n",
    "semicolons": "file,tags\np,Fat Hen;rust\nq,Fat Hen; rust\nr,Fat Hen\ns,rust\nt,\n",
    "commas": 'file,labels\np,"Fat Hen,rust"\nq,"Fat Hen, rust"\nr,Fat Hen\ns,rust\nt,\n',
    "Python lists": "file\tlabels\np\t['Fat Hen', 'rust']\nq\t['rust' 'Fat Hen']\n"
    "r\t['Fat Hen']\ns\t['rust']\nt\t[]\n",
    "repeated rows": "file,label\np,Fat Hen\np,rust\nq,rust\nq,Fat Hen\nr,Fat Hen\ns,rust\nt,\n",
    "columns": "file,tag1,tag2\np,Fat Hen,rust\nq,rust,Fat Hen\nr,Fat Hen,\ns,rust,\nt,,\n",
    "JSON": [
        {"file": file, "labels": labels}
        for file, labels in zip(
            "pqrst", [["Fat Hen", "rust"]] * 2 + [["Fat Hen"], ["rust"], []], strict=True
        )
    ],
}


@pytest.mark.parametrize("content", MULTI_LABEL_TABLES.values(), ids=MULTI_LABEL_TABLES)
@pytest.mark.parametrize("task", ["auto", "multi-label"])
def test_each_encoding_gives_the_same_label_sets(tmp_path, content, task):
    name = "t.csv" if isinstance(content, str) else "t.json"
    write_layout(tmp_path, "p.jpg q.jpg r.jpg s.jpg t.jpg", {name: content})
    dataset = read_sources(tmp_path / name, task=task)
    assert dataset.task == "multi-label"
    assert format_labels(dataset) == "- Fat Hen Fat Hen+rust Fat Hen+rust rust|||0"
    assert ("read as multi-label" in join_messages(dataset)) == (task == "auto")


@pytest.mark.parametrize(
    "cells",
    [
        ["Fat Hen", "Common wheat", "Common Chickweed", "Maize"],
        ["Apple", "Apple scab", "Apple rust", "Corn", "Corn rust", "Corn scab"],
        [f"{rank} of {suit}" for rank in ("ace", "two", "ten") for suit in ("clubs", "hearts")],
        ["Ford, Focus", "Ford, Fiesta", "Audi, A4"],
        ["Plantae;Poaceae;Zea", "Plantae;Poaceae;Avena", "Plantae;Rosaceae;Malus"],
        ["chicken", "curry", "chicken curry", "fried rice", "apple pie"],
    ],
)
def test_class_names_with_delimiters_stay_whole(tmp_path, cells):
    dataset = read_cells(tmp_path, cells * 2)
    assert (dataset.task, dataset.class_names) == ("single-label", sorted(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["16 0", "7 1 2", "5"], ["0", "1", "16", "2", "5", "7"]),
        (["rust", "scab", "rust scab", "rust complex"], ["complex", "rust", "scab"]),
        (["a|b", "b|c", "a|b|c"], ["a", "b", "c"]),
        (
            [
                f"{weather} {cover}"
                for weather in ("clear", "haze")
                for cover in ("forest", "forest water", "forest road", "forest road water")
            ]
            + ["cloudy"],
            ["clear", "cloudy", "forest", "haze", "road", "water"],
        ),
    ],
)
def test_labels_that_never_occur_alone_are_split(tmp_path, cells, expected):
    assert read_cells(tmp_path, cells * 2).class_names == expected


@pytest.mark.parametrize("mistake", ["rust scab", "rust;scab"])
def test_few_multiple_labels_are_refused_with_both_remedies(tmp_path, mistake):
    cells = ["rust", "scab"] * 10 + [mistake] * 2
    with pytest.raises(DatasetError, match=r"line 22.*2 of 22.*single-label.*--task multi-label"):
        read_cells(tmp_path, cells)
    assert read_cells(tmp_path, cells, task="multi-label").class_names == ["rust", "scab"]
    assert mistake in read_cells(tmp_path, cells, task="single-label").class_names


def test_single_label_task_skips_images_with_conflicting_rows(tmp_path):
    write_layout(tmp_path, "p.jpg q.jpg r.jpg", {"t.csv": "file,label\np,a\np,b\nq,a\nr,b\nr,b"})
    dataset = read_sources(tmp_path / "t.csv", task="single-label")
    assert format_labels(dataset) == "a b|||0"
    assert list(dataset.skipped) == [tmp_path / "p.jpg"]


def test_annotator_disagreement_is_not_multi_label(tmp_path):
    text = "image,choice,annotator\np,a,1\np,b,2\nq,a,1\nq,b,2\n"
    with pytest.raises(DatasetError, match="could be mistakes"):
        read_sources(write_layout(tmp_path, "p.jpg q.jpg", {"t.csv": text}))


def test_blank_cell_beside_lists_is_unlabeled(tmp_path):
    assert format_labels(read_cells(tmp_path, ['["a"]', '["b"]', "[]", ""])) == "- a b|||1"


def test_one_element_lists_are_single_label(tmp_path):
    assert read_cells(tmp_path, ['["a"]', '["b"]']).task == "single-label"


def test_model_classes_decide_how_cells_split(tmp_path):
    options = {"task": "multi-label", "class_names": ["Fat Hen", "rust", "a;b"]}
    assert format_labels(read_cells(tmp_path, ["Fat Hen rust", "a;b"], **options)) == (
        "Fat Hen+rust a;b|||0"
    )


def test_multi_label_predictions_table_is_read(tmp_path):
    rows = [["path", "labels", "label_confidences", "error", "unknown"]]
    rows += [["p.jpg", '["a", "b"]', "[0.9, 0.8]", "", "false"], ["q.jpg", "[]", "[]", "", "true"]]
    write_layout(tmp_path, "p.jpg q.jpg", {"t.csv": format_csv(rows)})
    assert format_labels(read_sources(tmp_path / "t.csv")) == "- a+b|||0"


@pytest.mark.parametrize("template", ["{}\t{},{},{}", "{} {} {} {}", "{}\t[{}, {}, {}]"])
def test_indicator_vectors_give_class_indices(tmp_path, template):
    rows = [("p.jpg", 1, 0, 1), ("q.jpg", 0, 1, 1), ("r.jpg", 0, 1, 0)]
    text = "\n".join(template.format(*row) for row in rows)
    write_layout(tmp_path, "p.jpg q.jpg r.jpg", {"t.txt": text})
    assert format_labels(read_sources(tmp_path / "t.txt")) == "0+2 1 1+2|||0"


def test_invalid_indicator_is_refused_except_in_total_row(tmp_path):
    text = "file,a,b,c,d\np,1,0,0,0\nq,0,1,0,0\nr,0,0,1,0\ns,0,0,0,1\nt,0,0,0,1\nTotal,1,1,1,2"
    write_layout(tmp_path, "p.jpg q.jpg r.jpg s.jpg t.jpg", {"x.csv": text})
    assert format_labels(read_sources(tmp_path)) == "a b c d d|||0"
    (tmp_path / "x.csv").write_text(text.replace("q,0", "q,NA"))
    with pytest.raises(DatasetError, match="line 3: 'NA' under 'a' is not 0 or 1"):
        read_sources(tmp_path)
