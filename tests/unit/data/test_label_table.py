import csv
import io
from urllib.parse import quote

import openpyxl
import pytest

from support.datasets import write_tree
from tellapart import DatasetError
from tellapart.data.loading import read_dataset
from tellapart.utils.csv_io import format_csv

FILES = ["img/1.jpg", "img/2.JPG", "img/é 3.png", "img/4.jpg"]
EXPECTED = {"img/1.jpg": "007", "img/2.JPG": "NA", "img/é 3.png": "玉米, sweet", "img/4.jpg": "=1"}


def format_table(header, row=lambda file, label: [file, label], delimiter=",", **options):
    text = io.StringIO()
    rows = [header] * bool(header) + [row(*pair) for pair in EXPECTED.items()]
    csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


def read_table(root, text, name="labels.csv"):
    (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(root / name)


def get_labels(dataset, split="train"):
    return {p.path.relative_to(dataset.root).as_posix(): p.label for p in getattr(dataset, split)}


HEADER = ["file", "label"]
VARIANTS = {
    "clean": format_table(HEADER),
    "semicolons": format_table(HEADER, delimiter=";"),
    "tabs": format_table(HEADER, delimiter="\t"),
    "pipes": format_table(HEADER, delimiter="|"),
    "Excel": "\ufeffsep=;\r\n" + format_table(HEADER, delimiter=";", lineterminator="\r\n"),
    "UTF-16": format_table(HEADER, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "old Mac": format_table(HEADER, lineterminator="\r"),
    "all quoted": format_table(HEADER, quoting=csv.QUOTE_ALL),
    "no header": format_table([]),
    "other names": format_table(["Image Name", "SPECIES"]),
    "unknown names": format_table(["Datei", "Art"]),
    "label first": format_table(["class", "path"], lambda file, label: [label, file]),
    "pandas index": format_table(["", *HEADER], lambda file, label: [int(file[-5]), file, label]),
    "extra columns": format_table(
        ["id", "note", *HEADER, "width"], lambda file, label: [file[-5], "a\nb", file, label, 4]
    ),
    "title and blanks": "Survey 2024,May\n,\n\n"
    + format_table(HEADER).replace("\n", "\n,\n")
    + "Total",
    "empty edges": format_table(["", *HEADER, ""], lambda file, label: ["", file, label, ""]),
    "spaces": format_table([" file", "label "], lambda file, label: [f" {file} ", f" {label} "]),
    "backslashes": format_table(
        HEADER, lambda file, label: [".\\" + file.replace("/", "\\"), label]
    ),
    "another machine": format_table(HEADER, lambda file, label: [f"C:\\Users\\x\\{file}", label]),
    "bare names": format_table(HEADER, lambda file, label: [file[4:], label]),
    "ids": format_table(["id", "label"], lambda file, label: [file[4:-4], label]),
    "other case": format_table(HEADER, lambda file, label: [file.upper(), label]),
    "other accents": format_table(HEADER).replace("é", "e\u0301"),
    "joined twice": format_table(HEADER) * 2,
    "R": "file\tlabel\n" + format_table([], lambda file, label: [9, file, label], "\t"),
    "Label Studio": format_table(
        ["choice", "id", "image"],
        lambda file, label: [label, 1, f"/data/upload/3/8f3a2b1c-{quote(file[4:])}"],
    ),
    "one-hot": format_table(
        ["filename", *EXPECTED.values()],
        lambda file, label: [file, *(int(label == name) for name in EXPECTED.values())],
    ),
    "our own": format_table(HEADER).replace("=1", "'=1").replace("007", "'007"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_every_variant_gives_the_same_labels(tmp_path, text):
    assert get_labels(read_table(write_tree(tmp_path, *FILES), text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"\x81\x00\xff\x01", "not text in UTF-8, UTF-16 or Windows-1252.*'CSV UTF-8'"),
        ("", "No row"),
        ("file,label\nother.jpg,a\n", "Keep the table with the images.*--image-root"),
        ("file,class,species\n1.jpg,a,b\n", "'class', 'species' could each be the label"),
        ("file,rust,scab\n1.jpg,1,1\n", "line 2: '1.jpg' has the labels 'rust', 'scab'"),
        ("file,group,notes\n1.jpg,a,b\n", "Add a column called 'label'"),
        (",file,label\n1,5.png,a\n2,6.png,b\n", "it names '5.png'"),
        ("id,image,label\n1,x.jpg,a\n2,y.jpg,b\n", "it names 'x.jpg'.*under 'id'"),
        ('file,label,note\n1.jpg,a,\n2.jpg,a,"big\n4.jpg,b,\n', "line 3: a quote is left open"),
        ("label,file,group\n,1.jpg,a\n,2.jpg,b\n", "the column 'label' has no labels"),
        ("file,split\n1.jpg,train\n", "Add a column called 'label'"),
        ("a,b,label\n1.jpg,4.jpg,x\n", "all name images.*--file-column"),
        ("file,label\n1.jpg,a\nimg/1.jpg,b\n", "line 3: '1.jpg' is also on line 2"),
        ("file,label\n1.jpg,a\n4.jpg,Ford, Focus\n", "line 3: there are more cells"),
        ('file,label\n1.jpg,"a\n4.jpg,b"\n', "line 2: a cell runs over"),
        ("file,label,split\n1.jpg,a,trian\n", "line 2: 'trian' under 'split'"),
    ],
)
def test_ambiguous_table_is_refused_with_reason(tmp_path, text, reason):
    with pytest.raises(DatasetError, match=reason):
        read_table(write_tree(tmp_path, *FILES), text)


def test_name_in_two_directories_resolves_by_table_split(tmp_path):
    write_tree(tmp_path, *(f"{f}/{n}.jpg" for f in ("train_images", "test_images") for n in "12"))
    text = "id,label\n1,a\n2,b\n"
    assert list(get_labels(read_table(tmp_path, text, "train.csv"))) == [
        f"train_images/{n}.jpg" for n in "12"
    ]
    (tmp_path / "train_images").rename(tmp_path / "may")
    with pytest.raises(DatasetError, match="line 2: '1' could be any of"):
        read_table(tmp_path, text)


def test_missing_file_does_not_change_image_directory(tmp_path):
    write_tree(tmp_path, "train/1.jpg", "train/2.jpg", "train/3.jpg", "test/1.jpg", "test/2.jpg")
    text = "id,label\n1,a\n2,b\n3,b\n"
    assert set(get_labels(read_table(tmp_path, text, "test.csv"))) == {
        "test/1.jpg",
        "test/2.jpg",
        "3",
    }
    assert set(get_labels(read_table(tmp_path, text, "latest.csv"))) == {
        f"train/{n}.jpg" for n in "123"
    }


def test_split_column_is_inferred_from_values_and_na_is_no_group(tmp_path):
    text = "file,label,data set,group\n1,a,train,NA\n2,a,test,x\n"
    dataset = read_table(write_tree(tmp_path, *FILES), text)
    assert [record.group for record in dataset.train + dataset.test] == ["", "x"]
    assert len(dataset.test) == 1


@pytest.mark.parametrize(
    ("rows", "expected"),
    [("1,0,0 2,1,0 4,0,1", "0 1 0"), ("1,1,1 2,0,1", "1 0"), ("1,1,0 2,0,1", "target other")],
)
def test_binary_label_beside_flag_is_not_one_hot(tmp_path, rows, expected):
    dataset = read_table(
        write_tree(tmp_path, *FILES), "\n".join(["image,target,other", *rows.split()])
    )
    assert [record.label for record in sorted(dataset.train)] == expected.split()


def test_missing_file_is_not_matched_in_another_directory(tmp_path):
    write_tree(tmp_path, "cat/1.jpg", "dog/2.jpg")
    dataset = get_labels(read_table(tmp_path, "file,label\ncat/1.jpg,cat\ncat/2.jpg,cat\n"))
    assert dataset == {"cat/1.jpg": "cat", "cat/2.jpg": "cat"}


def test_split_columns_and_unlabelled_rows(tmp_path):
    write_tree(tmp_path, *FILES)
    dataset = read_table(tmp_path, "file,label,Set\n1,a,Train\n2,a,valid\n4,a,TEST\né 3,,")
    assert [list(get_labels(dataset, split)) for split in ("train", "val", "test")] == [
        [FILES[0]],
        [FILES[1]],
        [FILES[3]],
    ]
    assert "1 row with no file or no label, first on line 5" in dataset.warnings[0]
    assert [record.path.name for record in dataset.unlabeled] == ["é 3.png"]
    assert list(
        get_labels(read_table(tmp_path, "name,label,is_valid\n1,a,False\n2,a,True"), "val")
    ) == [FILES[1]]


@pytest.mark.parametrize("label", ["a\rb", "a\nb", "a,\r\nb", "a\r", "\na"])
def test_quoted_line_break_in_label_round_trips(tmp_path, label):
    write_tree(tmp_path, "1.jpg", "2.jpg")
    text = format_csv([["file", "label"], ["1.jpg", label], ["2.jpg", "c"]])
    assert get_labels(read_table(tmp_path, text)) == {"1.jpg": label, "2.jpg": "c"}


@pytest.mark.parametrize("prefix", ["", "../"])
def test_predictions_csv_reads_as_label_table(tmp_path, prefix):
    directory = tmp_path / "output" if prefix else tmp_path
    write_tree(tmp_path, "1.jpg", "2.jpg")
    write_tree(directory / "maps", "1.jpg", "2.jpg")
    text = (
        "path,label,confidence,label_2,confidence_2,error,unknown,explanation\n"
        f"{prefix}1.jpg,train,0.9,test,0.1,,false,maps/1.jpg\n"
        f"{prefix}2.jpg,test,0.8,train,0.2,,true,maps/2.jpg\n"
        f"{prefix}3.jpg,,,,,empty file,,\n"
    )
    expected = {f"{prefix}1.jpg": "train", f"{prefix}2.jpg": "test"}
    assert get_labels(read_table(directory, text)) == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("names", [("Sénevé", "Maïs"), ("niño", "maçã"), ("€", "Ü")])
def test_accents_survive_each_encoding(tmp_path, encoding, names):
    text = f"file;label\r\n1.jpg;{names[0]}\r\n4.jpg;{names[1]}\r\n"
    dataset = read_table(write_tree(tmp_path, *FILES), text.encode(encoding))
    assert dataset.class_names == sorted(names)
    assert ("Windows-1252" in "".join(dataset.warnings)) == (encoding == "cp1252")


def test_workbook_uses_worksheet_that_names_images(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Survey notes", 2024])
    worksheet = workbook.create_sheet("labels")
    for row in (["Survey"], ["id", "class"], [1, 7], [2, None], [4, "007"], ["é 3", "#N/A"]):
        worksheet.append(row)
    worksheet.merge_cells("B3:B4")
    workbook.save(tmp_path / "labels.xlsx")
    dataset = read_dataset(write_tree(tmp_path, *FILES) / "labels.xlsx")
    assert get_labels(dataset) == {"img/1.jpg": "7", "img/2.JPG": "7", "img/4.jpg": "007"}
    assert len(dataset.unlabeled) == 1


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("labels.xlsx", "cannot be read as a workbook"),
        ("labels.json", "is not valid JSON"),
        ("labels.xml", "is not valid XML"),
        ("labels.parquet", "not supported"),
    ],
)
def test_unreadable_table_is_refused_with_its_format(tmp_path, name, reason):
    with pytest.raises(DatasetError, match=reason):
        read_table(write_tree(tmp_path, *FILES), "file,label\n1.jpg,a\n", name)


def test_worksheets_named_for_splits_are_combined(tmp_path):
    workbook = openpyxl.Workbook()
    for split, file in (("Train", "1.jpg"), ("Test", "4.jpg")):
        worksheet = workbook.create_sheet(split)
        worksheet.append(HEADER)
        worksheet.append([file, "a"])
    workbook.save(tmp_path / "labels.xlsx")
    dataset = read_dataset(write_tree(tmp_path, *FILES) / "labels.xlsx")
    assert (get_labels(dataset), get_labels(dataset, "test")) == (
        {"img/1.jpg": "a"},
        {"img/4.jpg": "a"},
    )
