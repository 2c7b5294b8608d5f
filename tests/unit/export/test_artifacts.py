import pytest

from tellapart import TellapartError
from tellapart.export.artifacts import stage_artifact
from tellapart.export.options import resolve_export_options


def write_package(path, text):
    (path / "Data").mkdir(parents=True)
    (path / "Data" / "weights").write_text(text)


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def test_directory_artifact_replaces_only_its_own_files(tmp_path):
    write_package(tmp_path, "old")
    (tmp_path / "notes.txt").write_text("mine")
    with stage_artifact(tmp_path) as staged_path:
        write_package(staged_path, "new")
    assert read_tree(tmp_path) == {"Data/weights": "new", "notes.txt": "mine"}


def test_failed_export_changes_nothing(tmp_path):
    def write_and_fail():
        with stage_artifact(tmp_path) as staged_path:
            write_package(staged_path, "new")
            raise TellapartError("refused")

    write_package(tmp_path, "old")
    with pytest.raises(TellapartError, match="refused"):
        write_and_fail()
    assert read_tree(tmp_path) == {"Data/weights": "old"}


def test_existing_package_needs_overwrite(tmp_path):
    path = tmp_path / "weeds.mlpackage"
    write_package(path, "old")
    with pytest.raises(TellapartError, match="--overwrite"):
        resolve_export_options(tmp_path, output=path)
    assert resolve_export_options(tmp_path, output=path, overwrite=True).path == path


def test_directory_artifact_never_replaces_file(tmp_path):
    (tmp_path / "weeds.mlpackage").touch()
    with pytest.raises(TellapartError, match="would overwrite"):
        resolve_export_options(tmp_path, output=tmp_path / "weeds.mlpackage", overwrite=True)
