import codecs
import csv
import io
import os
import shutil
import sys
from pathlib import Path

import pytest

import tellapart
from support.cli import run_command
from support.datasets import CLASS_NAMES
from tellapart import TellapartError
from tellapart.cli.prediction_writers import CsvWriter, OutputLayout, format_relative_path
from tellapart.inference.predictions import Guess, Prediction
from tellapart.runs.directory import HISTORY_FILE, MODEL_FILE, REPORT_FILE, read_finished_manifest
from tellapart.utils.csv_io import format_csv
from tellapart.utils.text import format_portable_path
from tellapart.workflows.outputs import open_text_output

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it uses POSIX special files")


@pytest.fixture
def photo(photos):
    return photos / "test" / CLASS_NAMES[0] / "0.jpg"


@pytest.mark.parametrize("name", ["predict", "evaluate", "export"])
def test_existing_output_is_replaced_only_with_overwrite(model, photos, tmp_path, name):
    file_name, options = {
        "predict": ("labels.csv", [photos / "test", "--output"]),
        "evaluate": ("report.html", [photos / "test", "--report"]),
        "export": ("weeds.onnx", ["--data", photos, "--output"]),
    }[name]
    output = tmp_path / file_name
    output.write_text("old")
    with pytest.raises(TellapartError, match="--overwrite"):
        run_command(name, model.path, *options, output)
    assert output.read_text() == "old"
    assert run_command(name, model.path, *options, output, "--overwrite") == 0
    assert output.stat().st_size > 100
    assert list(tmp_path.iterdir()) == [output]


def test_existing_report_is_refused_before_data_is_read(model, tmp_path):
    (tmp_path / "report.html").touch()
    with pytest.raises(TellapartError, match="already exists"):
        model.evaluate(tmp_path / "missing", report=tmp_path / "report.html")


@posix_only
def test_overwrite_never_replaces_photo_model_or_run_file(model, photo, tmp_path):
    (tmp_path / "link.html").symlink_to(model.path / REPORT_FILE)
    protected_paths = [
        photo,
        shutil.copy(photo, tmp_path / "no-suffix"),
        shutil.copy(model.path / MODEL_FILE, tmp_path / "other.onnx"),
        model.path / HISTORY_FILE,
        tmp_path / "link.html",
    ]
    for path in protected_paths:
        with pytest.raises(TellapartError, match="would overwrite"):
            run_command(
                "predict", model.path, photo, "--format", "csv", "--output", path, "--overwrite"
            )
    for path in (model.path / REPORT_FILE, tmp_path / "link.html"):
        with pytest.raises(TellapartError, match="run's own file"):
            model.evaluate(photo.parents[1], report=path, overwrite=True)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, OSError])
def test_failed_write_keeps_old_file(tmp_path, error_type):
    output = tmp_path / "labels.csv"
    output.write_text("old")

    def write_and_fail():
        with open_text_output(output, overwrite=True) as file:
            print("new", file=file, flush=True)
            assert output.read_text() == "old"
            raise error_type

    with pytest.raises(error_type):
        write_and_fail()
    assert output.read_text() == "old"
    assert list(tmp_path.iterdir()) == [output]


def test_file_created_during_write_is_kept(tmp_path):
    output = tmp_path / "labels.csv"
    with (
        pytest.raises(TellapartError, match="already exists"),
        open_text_output(output, overwrite=False),
    ):
        output.write_text("other")
    assert output.read_text() == "other"


@posix_only
def test_overwrite_keeps_link_and_permissions(tmp_path):
    target = tmp_path / "private.csv"
    target.touch(mode=0o600)
    (tmp_path / "link.csv").symlink_to(target)
    with open_text_output(tmp_path / "link.csv", overwrite=True) as file:
        file.write("new")
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o600


@posix_only
def test_streams_need_no_overwrite(model, photo, tmp_path, capfd):
    arguments = ["predict", model.path, photo, "--format", "csv", "--output"]
    assert run_command(*arguments, "/dev/stdout") == 0  # capfd makes it a regular file.
    expected = capfd.readouterr().out
    assert expected.splitlines()[1].startswith(f"{photo},{CLASS_NAMES[0]},")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert run_command(*arguments, tmp_path / "pipe") == 0
    assert os.read(reader, 4096).decode() == expected
    os.close(reader)


@pytest.mark.parametrize(("last_cell", "prefix"), [("e", b""), ("é", codecs.BOM_UTF8)])
def test_only_non_ascii_csv_has_byte_order_mark(tmp_path, last_cell, prefix):
    text = "a\n" * 2**20 + last_cell
    with open_text_output(tmp_path / "labels.csv", False, is_csv=True) as file:
        file.write(text)
    assert (tmp_path / "labels.csv").read_bytes() == prefix + text.encode()


@pytest.mark.parametrize("text", ["a\rb", "a\nb", "a\r\nb", 'a",b', "a\r"])
def test_line_breaks_survive_predictions_csv(text):
    file = io.StringIO(newline="")
    writer = CsvWriter(file, OutputLayout([text]))
    writer.write_prediction(Prediction(text, text, 1.0, False, (Guess(text, 1.0),)))
    file.seek(0)
    assert list(csv.reader(file))[1:] == [[text, text, "1.0000", "", "false"]]


def test_format_csv_quotes_only_where_needed():
    assert format_csv([["a", 1], ["b\r", ""]]) == 'a,1\n"b\r",\n'


@posix_only
def test_relative_path_is_valid_from_linked_directory(tmp_path):
    (tmp_path / "deep/results").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep/results")
    path = str(tmp_path / "a.jpg")
    assert format_relative_path(path, tmp_path / "deep") == "../a.jpg"
    assert format_relative_path(path, tmp_path / "link") == "../../a.jpg"


@posix_only
def test_portable_path_is_never_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert format_portable_path(tmp_path / "runs/weeds") == "runs/weeds"
    assert format_portable_path(Path("../photos")) == "../photos"
    assert format_portable_path(tmp_path.parent / "other/photos") == "photos"
    assert format_portable_path(Path("-photos")) == "./-photos"


def test_model_file_in_run_directory_excludes_training_photos(model, photos):
    scores = tellapart.load(model.path / MODEL_FILE).evaluate(photos / "train", progress=False)
    assert scores.duplicates == read_finished_manifest(model.path)["data"]["train_photos"]
