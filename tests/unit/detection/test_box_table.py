import pytest

from support.layouts import write_layout
from tellapart.detection.box_table import BoxTable


@pytest.mark.parametrize("name", ["a/p.jpg", "p.jpg"])
def test_filename_column_matches_path_or_unique_name(tmp_path, name):
    text = f"filename,class,xmin,ymin,xmax,ymax\n{name},a,3,0,12,6\nq.jpg,b,0,0,6,6\n"
    write_layout(tmp_path, "a/p.jpg a/q.jpg b/q.jpg", {"boxes.csv": text})
    table = BoxTable(tmp_path / "boxes.csv", tmp_path)
    boxes = table.iter_boxes([tmp_path / "a/p.jpg", tmp_path / "b/q.jpg"])
    assert list(boxes) == [[(0.25, 0.0, 1.0, 0.5)], []]
