import os
import shutil

import pytest

from support.datasets import SCRIPT_LABEL
from support.projects import read_label_cells, write_color_project
from tellapart.data.loading import load_dataset
from tellapart.errors import ConfigError, DatasetError
from tellapart.server.ui import project as project_module
from tellapart.server.ui.label_table import ImageEntry
from tellapart.server.ui.project import (
    REMOVED,
    ClassEdit,
    ConflictError,
    ImageEdit,
    Project,
    open_project,
)

SPECIAL_NAMES = (SCRIPT_LABEL, "=1+1", 'a, "b"; c', "007", "Bärlauch 熊", "[x]")


@pytest.fixture
def project(tmp_path):
    write_color_project(tmp_path / "project")
    with open_project(tmp_path / "project") as project:
        project.apply_edits([], ClassEdit((), ("a", "b")))
        yield project


@pytest.fixture
def ids(project):
    return list(project.state.entries)


def test_special_class_names_round_trip_through_the_project_and_the_dataset_reader(project, ids):
    edits = [ImageEdit(ids[index], None, (name,)) for index, name in enumerate(SPECIAL_NAMES)]
    project.apply_edits(edits, ClassEdit(("a", "b"), ("empty", *SPECIAL_NAMES)))

    reopened = Project(project.directory).state
    assert (reopened.entries, reopened.classes) == (project.state.entries, project.state.classes)
    dataset = load_dataset(project.directory / "labels.csv")
    assert dataset.class_names == sorted(SPECIAL_NAMES)
    assert len(dataset.unlabeled) == len(ids) - len(SPECIAL_NAMES)
    assert read_label_cells(project.directory)[ids[1]] == "'=1+1"


def test_multi_label_table_distinguishes_no_class_from_unlabelled(project, ids):
    with pytest.raises(ConfigError, match="single-label"):
        project.apply_edits([ImageEdit(ids[0], None, ("a", "b"))])
    project.set_multi_label(True)
    project.apply_edits([ImageEdit(ids[0], None, ("b", "a")), ImageEdit(ids[1], None, ())])

    dataset = load_dataset(project.directory / "labels.csv")
    assert dataset.task == "multi-label"
    assert sorted(record.labels for record in dataset.train) == [(), ("a", "b")]
    assert Project(project.directory).state.entries == project.state.entries
    with pytest.raises(ConfigError, match="several labels or none"):
        project.set_multi_label(False)


def test_project_directory_is_read_as_its_table_and_not_as_class_directories(project, ids):
    project.apply_edits([ImageEdit(ids[0], None, ("a",)), ImageEdit(ids[1], None, ("b",))])
    shutil.copytree(project.directory / "images", project.directory / "uploads")
    assert load_dataset(project.directory).class_names == ["a", "b"]


def test_stale_edit_changes_nothing(project, ids):
    project.apply_edits([ImageEdit(ids[0], None, ("a",))])
    with pytest.raises(ConflictError):
        project.apply_edits([ImageEdit(ids[1], None, ("b",)), ImageEdit(ids[0], None, ("b",))])
    assert read_label_cells(project.directory) == {ids[0]: "a"}


def test_stale_class_edit_and_deletion_of_a_used_class_are_refused(project, ids):
    project.apply_edits([ImageEdit(ids[0], None, ("a",))])
    for class_edit in (ClassEdit(("a",), ("a", "c")), ClassEdit(("a", "b"), ("b",))):
        with pytest.raises(ConflictError):
            project.apply_edits([], class_edit)
    assert project.state.classes == ("a", "b")


@pytest.mark.parametrize("name", ["", " a", "a\nb", '["a"]', "[]", "x" * 201])
def test_class_name_that_would_not_read_back_is_refused(project, name):
    with pytest.raises(ConfigError, match="class name"):
        project.apply_edits([], ClassEdit(("a", "b"), ("a", "b", name)))


def test_removal_keeps_the_file_and_can_be_undone(project, ids):
    entry = project.state.entries[ids[0]]
    project.apply_edits([ImageEdit(ids[0], None, REMOVED)])
    assert ids[0] not in Project(project.directory).state.entries
    assert project.get_image_path(entry).is_file()
    project.apply_edits([ImageEdit(ids[0], REMOVED, None)])
    assert Project(project.directory).state.entries[ids[0]] == entry


def test_failed_write_keeps_the_table_and_the_state(project, ids, monkeypatch):
    project.apply_edits([ImageEdit(ids[0], None, ("a",))])

    def fail_fsync(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(OSError, match="No space"):
        project.apply_edits([ImageEdit(ids[1], None, ("b",))])
    assert read_label_cells(project.directory) == {ids[0]: "a"}
    assert project.state.entries[ids[1]].labels is None


def test_edit_by_another_program_is_kept(project, ids):
    table_path = project.directory / "labels.csv"
    table_path.write_text(table_path.read_text().replace("red-0.png,", "red-0.png,typed"))
    project.apply_edits([ImageEdit(ids[1], None, ("a",))])
    assert read_label_cells(project.directory) == {ids[0]: "typed", ids[1]: "a"}


def test_adding_a_known_image_keeps_its_label_and_repairs_its_path(project, ids):
    project.apply_edits([ImageEdit(ids[0], None, ("a",))])
    shutil.move(project.directory / "images", project.directory / "moved")
    assert project.add_images([ImageEntry(ids[0], "moved/red-0.png", ("b",))]) == 1
    assert project.state.entries[ids[0]] == ImageEntry(ids[0], "moved/red-0.png", ("a",))


def test_image_limit_is_enforced(project, ids, monkeypatch):
    monkeypatch.setattr(project_module, "MAX_IMAGE_COUNT", len(ids))
    with pytest.raises(DatasetError, match=f"limit is {len(ids)}"):
        project.add_images([ImageEntry("0" * 16, "new.png", None)])


@pytest.mark.parametrize("name", ["labels.csv", "project.json"])
def test_foreign_file_is_refused_and_kept(tmp_path, name):
    (tmp_path / name).write_text("file,species\n")
    with pytest.raises(DatasetError, match="not a project's"):
        Project(tmp_path)
    assert (tmp_path / name).read_text() == "file,species\n"
