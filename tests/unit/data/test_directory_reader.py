"""Directories as public datasets and labelling tools lay them out."""

import pytest

from support.layouts import (
    format_labels,
    get_group_partition,
    join_messages,
    read_sources,
    write_layout,
)
from tellapart import DatasetError

FLAT = "images/p.jpg images/q.jpg images/r.jpg images/s.jpg"
CLASSES = "images/a/p.jpg images/a/q.jpg images/b/r.jpg images/b/s.jpg"
TABLE = "image,label\np,a\nq,a\nr,b\ns,b\n"
SHARDS = "skin_images_part_1/p.jpg skin_images_part_1/r.jpg skin_images_part_2/q.jpg"
DIAGNOSES = "lesion_id,image_id,dx,sex\nL1,p,nv,m\nL1,q,nv,f\nL2,r,mel,f\n"
COCO = {
    "images": [{"id": 1, "file_name": "p.jpg"}, {"id": 2, "file_name": "q.jpg"}],
    "categories": [{"id": 5, "name": "a"}, {"id": 6, "name": "b"}],
    "annotations": [{"image_id": 1, "category_id": 5}, {"image_id": 2, "category_id": 6}],
}
COCO_BOXES = COCO | {"annotations": [{"image_id": 1, "category_id": 5, "bbox": [0, 0, 5, 5]}]}
NAMED = " ".join(f"{{0}}/{name}{{1}}{n}.jpg" for name in ("cat", "dog") for n in range(3))

LAYOUTS = {
    "competition": (
        "train_images/p.jpg train_images/q.jpg test_images/r.jpg",
        {
            "train.csv": "id,diagnosis\np,0\nq,1\n",
            "test.csv": "id,site\nr,north\n",
            "sample_submission.csv": "id,diagnosis\nr,0\n",
        },
        "0 1|||1",
    ),
    "competition with equal ids": (
        "train/1.jpg train/2.jpg test/1.jpg test/2.jpg",
        {"train.csv": "id,species\n1,a\n2,b\n"},
        "a b|||2",
    ),
    "table for each split": (
        FLAT,
        {"train.csv": "file,label\np,a\nq,b", "val.csv": "file,label\nr,a", "test.txt": "s.jpg b"},
        "a b|a|b|0",
    ),
    "table inside each split": (
        "train/p.jpg train/q.jpg valid/p.jpg",
        {
            "train/_classes.csv": "filename, a, b\np.jpg, 1, 0\nq.jpg, 0, 1",
            "valid/metadata.jsonl": {"file_name": "p.jpg", "label": "b"},
        },
        "a b|b||0",
    ),
    "one table over split directories": (
        "train/p.jpg train/q.jpg test/r.jpg",
        {"labels.csv": "file,label\np,a\nq,b\nr,b"},
        "a b||b|0",
    ),
    "table and split lists": (
        FLAT,
        {"labels.csv": TABLE, "splits/train.txt": "p\nr", "splits/test.txt": "q\ns"},
        "a b||a b|0",
    ),
    "table and folds": (
        FLAT,
        {f"labels/{s}_subset{n}.csv": TABLE[:20] for s in ("train", "test") for n in (0, 1)}
        | {"labels/labels.csv": TABLE},
        "a a b b|||0",
    ),
    "table beside loose images": ("p.jpg q.jpg r.jpg s.jpg t.jpg", {"x.csv": TABLE}, "a a b b|||1"),
    "table over batches": (
        "may/p.jpg may/r.jpg june/q.jpg june/s.jpg",
        {"labels.csv": TABLE},
        "a a b b|||0",
    ),
    "table for each batch": (
        "batch1/p.jpg batch1/q.jpg batch2/p.jpg batch2/q.jpg",
        {f"batch{n}/labels.csv": "file,label\np.jpg,a\nq.jpg,b" for n in (1, 2)},
        "a a b b|||0",
    ),
    "classes and recoded table": (
        CLASSES,
        {"train.csv": "image,label\np,0\nq,0\nr,1\ns,1"},
        "a a b b|||0",
    ),
    "classes and other metadata": (
        CLASSES,
        {"credits.csv": "image,colour\np,red\nq,blue\nr,red\ns,blue"},
        "a a b b|||0",
    ),
    "classes and split lists": (
        CLASSES,
        {
            "meta/train.txt": "a/p\nb/r",
            "meta/test.txt": "a/q\nb/s",
            "meta/test.json": {"a": ["a/q"], "b": ["b/s"]},
            "meta/classes.txt": "a\nb",
        },
        "a b||a b|0",
    ),
    "classes and several folds": (
        CLASSES,
        {"labels/test1.txt": "a/q.jpg\nb/s.jpg", "labels/test2.txt": "a/p.jpg\nb/r.jpg"},
        "a a b b|||0",
    ),
    "classes and index files": (
        CLASSES + " images/b/t.jpg",
        {
            "images.txt": "1 a/p.jpg\n2 a/q.jpg\n3 b/r.jpg\n4 b/s.jpg\n5 b/t.jpg",
            "train_test_split.txt": "1 1\n2 0\n3 1\n4 0\n5 1",
        },
        "a b b||a b|0",
    ),
    "flat validation split with a table": (
        "train/a/images/p.jpg train/b/images/q.jpg val/images/r.jpg test/images/s.jpg",
        {"val/val_annotations.txt": "r.jpg\tb\t0\t0\t9\t9"},
        "a b|b||1",
    ),
    "unlabelled directory": ("a/p.jpg b/q.jpg no_label/r.jpg", {}, "a b|||1"),
    "no_label as one of two classes": ("label/p.jpg no_label/q.jpg", {}, "label no_label|||0"),
    "prediction directory": (
        "seg_train/seg_train/a/p.jpg seg_train/seg_train/b/q.jpg seg_test/seg_test/a/r.jpg "
        "seg_pred/seg_pred/s.jpg",
        {},
        "a b||a|1",
    ),
    "classes above a figure": (CLASSES + " docs/figure.png", {}, "a a b b|||1"),
    "classes named for their images": (
        "cat_images/p.jpg dog_images/q.jpg",
        {},
        "cat_images dog_images|||0",
    ),
    "class called mask": ("mask/p.jpg no_mask/q.jpg bare/r.jpg", {}, "bare mask no_mask|||0"),
    "subjects above classes": (
        "subject1/a/p.jpg subject1/b/q.jpg subject2/a/r.jpg subject2/b/s.jpg",
        {},
        "a b a b|||0",
    ),
    "labels in file names": (
        NAMED.format("train", ".") + " test1/1.jpg",
        {},
        "cat cat cat dog dog dog|||1",
    ),
    "labels in file names and split lists": (
        NAMED.format("images", "_"),
        {"annotations/test.txt": "cat_0 1 1 1\ndog_0 2 2 1"},
        "cat cat dog dog||cat dog|0",
    ),
    "classes and columns of noisy labels": (
        "n01/p.jpg n01/q.jpg n02/r.jpg n02/s.jpg",
        {
            "noisy.csv": "path,noisy_labels_0,noisy_labels_50,is_valid\n"
            "p,n01,n02,False\nq,n01,n01,True\nr,n02,n02,False\ns,n02,n01,False"
        },
        "n01 n02 n02|n01||0",
    ),
    "dev between train and test": (
        "train/a/p.jpg train/b/q.jpg dev/a/r.jpg test/b/s.jpg",
        {},
        "a b|a|b|0",
    ),
    "copy inside the dataset": ("a/p.jpg b/q.jpg set/a/p.jpg set/b/q.jpg", {}, "a b|||0"),
    "classes under initials": (
        "a/abbey/p.jpg a/arch/q.jpg b/barn/r.jpg",
        {},
        "abbey arch barn|||0",
    ),
    "labels in file names of one directory": (
        NAMED.format("pets", "-"),
        {},
        "cat cat cat dog dog dog|||0",
    ),
    "COCO without boxes": (FLAT, {"annotations.json": COCO}, "a b|||2"),
}


@pytest.mark.parametrize(("images", "files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout_gives_expected_labels(tmp_path, images, files, expected):
    assert format_labels(read_sources(write_layout(tmp_path, images, files))) == expected


REFUSALS = {
    "shards": (SHARDS, {}, "cannot be class names"),
    "shards and an unknown label heading": (SHARDS, {"metadata.csv": DIAGNOSES}, "--label-column"),
    "flat splits": ("cars_train/p.jpg cars_test/q.jpg", {"devkit/annos.mat": ""}, "'annos.mat'"),
    "camera file names": (
        " ".join(f"{prefix}_{n}.jpg" for prefix in ("IMG", "DSC") for n in range(3)),
        {},
        "no class folders",
    ),
    "two complete tables": (
        FLAT,
        {"family.csv": TABLE, "variant.csv": TABLE.replace("q,a", "q,c")},
        "both label some of the images",
    ),
    "fault in one split's table": (
        FLAT,
        {"train.csv": "file,label\np,a\nq,b", "val.csv": "file,label\nr,a,b"},
        "val.csv, line 2",
    ),
    "table of absent images": (FLAT, {"train.csv": "file,label\nx.jpg,a"}, "it names 'x.jpg'"),
    "versions": (
        "colour/a/p.jpg colour/b/q.jpg grey/a/p.jpg grey/b/q.jpg",
        {},
        "versions of one dataset",
    ),
    "inner archives": ("", {"train.zip": ""}, "'train.zip'"),
    "YOLO": (
        "train/images/p.jpg valid/images/q.jpg",
        {"train/labels/p.txt": "0 0.5 0.5 0.2 0.2", "valid/labels/q.txt": "1 0.5 0.5 0.2 0.2"},
        "YOLO.*object detection",
    ),
    "Pascal VOC": (
        "JPEGImages/p.jpg JPEGImages/q.jpg",
        {f"Annotations/{n}.xml": "<annotation><bndbox/></annotation>" for n in "pq"}
        | {"ImageSets/Main/cat_train.txt": "p 1\nq -1"},
        "Pascal VOC.*object detection",
    ),
    "COCO": ("train2017/p.jpg val2017/q.jpg", {"annotations/x.json": COCO_BOXES}, "detection"),
    "COCO over sequences": ("seq1/p.jpg seq2/q.jpg", {"x.json": COCO_BOXES}, "detection"),
    "Darknet": ("obj/p.jpg", {"obj/p.txt": "0 0.5 0.5 0.2 0.2"}, "YOLO"),
    "numbered classes": (
        "1.jpg 2.jpg 3.jpg 4.jpg 5.jpg",
        {"x.txt": "1 a\n2 b"},
        "no class folders",
    ),
    "LabelMe": ("p.jpg", {"p.json": {"shapes": [{"points": [[0, 0]]}]}}, "detection"),
}


@pytest.mark.parametrize(("images", "files", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_layout_is_refused_with_reason(tmp_path, images, files, reason):
    with pytest.raises(DatasetError, match=reason):
        read_sources(write_layout(tmp_path, images, files))


def test_label_column_option_applies_to_table_in_directory(tmp_path):
    write_layout(tmp_path, SHARDS, {"metadata.csv": DIAGNOSES})
    dataset = read_sources(tmp_path, label_column="dx")
    assert format_labels(dataset) == "mel nv nv|||0"
    assert get_group_partition(dataset.train) == ["p q", "r"]


def test_column_option_without_a_table_is_refused(tmp_path):
    with pytest.raises(DatasetError, match="--label-column is 'dx', but no table"):
        read_sources(write_layout(tmp_path, CLASSES), label_column="dx")


def test_combined_class_directory_gives_warning(tmp_path):
    dataset = read_sources(write_layout(tmp_path, "a/p.jpg b/q.jpg a;b/r.jpg"))
    assert "'a;b' may be combinations" in dataset.warnings[0]


def test_unused_corrections_give_warning(tmp_path):
    dataset = read_sources(write_layout(tmp_path, CLASSES, {"fixes.csv": "file,label\np.jpg,b"}))
    assert format_labels(dataset) == "a a b b|||0"
    assert "Not using the labels of 'fixes.csv'" in join_messages(dataset)


@pytest.mark.parametrize(
    "masks",
    [
        "a/masks/p.png b/masks/q.png",
        "a/images/p_mask.png b/images/q_mask_1.png",
        "ground_truth/a/p.png ground_truth/b/q.png",
    ],
)
def test_masks_are_skipped(tmp_path, masks):
    dataset = read_sources(write_layout(tmp_path, "a/images/p.png b/images/q.png", masks=masks))
    assert format_labels(dataset) == "a b|||0"
    assert set(dataset.skipped) == {tmp_path / name for name in masks.split()}


def test_images_with_only_masks_are_refused_as_segmentation_data(tmp_path):
    with pytest.raises(DatasetError, match="segmentation data"):
        read_sources(write_layout(tmp_path, FLAT, masks="masks/p.png masks/q.png"))


@pytest.mark.parametrize(
    ("images", "setting", "expected"),
    [
        ("a/x/p.jpg a/x/q.jpg a/y/r.jpg b/s.jpg", "auto", ["p q", "r"]),
        ("a/x/p.jpg a/x/q.jpg a/y/r.jpg b/s.jpg", False, []),
        ("a/ann/p.jpg a/bo/q.jpg b/ann/r.jpg c/bo/s.jpg", "auto", ["p r", "q s"]),
        ("a/images/x/p.jpg a/images/y/q.jpg b/images/r.jpg", "auto", ["p", "q"]),
        ("a/day/p.jpg a/night/q.jpg b/day/r.jpg b/night/s.jpg", "auto", []),
        ("a/day/p.jpg a/night/q.jpg b/day/r.jpg b/night/s.jpg", True, ["p r", "q s"]),
        ("site1/a/p.jpg site1/b/q.jpg site2/a/r.jpg site2/b/s.jpg", "auto", ["p q", "r s"]),
        ("a/x.rf.1.jpg a/x.rf.2.jpg b/x.rf.3.jpg", "auto", ["x.rf.1 x.rf.2", "x.rf.3"]),
    ],
)
def test_groups_come_from_subdirectories_and_names(tmp_path, images, setting, expected):
    dataset = read_sources(write_layout(tmp_path, images), group_subdirectories=setting)
    assert get_group_partition(dataset.train) == expected


def test_subdirectory_names_are_not_compared_between_splits(tmp_path):
    images = " ".join(f"{s}/{c}/{n}/p.jpg" for s in ("train", "val") for c in "ab" for n in "12")
    dataset = read_sources(write_layout(tmp_path, images))
    assert {r.group for r in dataset.train}.isdisjoint(r.group for r in dataset.val)
