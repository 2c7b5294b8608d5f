import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageDraw

from support.copies import TRANSFORMS, create_texture, open_records, save_image, write_textures
from support.datasets import CLASS_NAMES, write_leaves
from tellapart.data.dataset import DataSpec
from tellapart.data.loading import load_dataset
from tellapart.data.preparation import prepare_dataset
from tellapart.errors import DatasetError


def prepare(source, fraction=0.3, parent_record=None, **options):
    """Return the prepared dataset, and its training and validation paths."""
    dataset = load_dataset(DataSpec((source,), **options))
    records = dataset.train + dataset.val
    with open_records(records) as cache:
        data = prepare_dataset(
            dataset,
            cache,
            validation_fraction=fraction,
            validation_limit=0,
            seed=0,
            parent_record=parent_record,
        )
    return data, *([records[i].path for i in s.cache_indices] for s in (data.train, data.val))


def add_copies(root, transform_names):
    for path in list(root.glob("*/*.jpg")):
        for name in transform_names:
            TRANSFORMS[name](Image.open(path)).save(path.with_suffix(f".{name}.jpg"), quality=60)
    return root


def assert_disjoint(source, get_key):
    _, train, val = prepare(source)
    assert len(val) > 0.15 * len(train)
    assert not set(map(get_key, train)) & set(map(get_key, val))


def get_original(path):
    return path.parent, path.name.split(".")[0]


def write_video(directory, seed, frame_count, step=4):
    """Write a pan over a texture, at whose end nothing of the start is in view."""
    panorama = create_texture(seed, width=96 + step * frame_count)
    for frame in range(frame_count):
        image = panorama.crop((step * frame, 0, step * frame + 96, 96))
        save_image(image, directory / f"video{seed}_{frame:04}.jpg")


def test_resaved_copies_and_bursts_stay_on_one_side(tmp_path):
    write_leaves(tmp_path, dict.fromkeys(CLASS_NAMES, 20))
    assert_disjoint(add_copies(tmp_path, ["resized", "resaved", "burst"]), get_original)


def test_transformed_copies_form_one_group_for_each_original(tmp_path):
    data, train, _ = prepare(add_copies(write_textures(tmp_path, range(20)), TRANSFORMS), 0)
    assert len(set(zip(data.train_group_ids, map(get_original, train), strict=True))) == 20
    assert len(set(data.train_group_ids)) == 20


@pytest.mark.parametrize("name", ["seedlings", "cars"])
def test_copies_of_real_images_stay_on_one_side(shared, tmp_path, name):
    for directory in sorted((shared / name / "train").iterdir())[:4]:
        (tmp_path / directory.name).mkdir()
        for path in sorted(directory.iterdir())[:15]:
            shutil.copyfile(path, tmp_path / directory.name / path.name)
    add_copies(tmp_path, ["resized", "resaved", "burst", "mirrored", "rotated"])
    assert_disjoint(tmp_path, get_original)


def test_long_video_is_one_group_even_if_it_is_most_of_its_class(tmp_path):
    for seed, frame_count in enumerate([120, 120, 30, 30]):
        write_video(tmp_path / "ab"[seed % 2], seed, frame_count)
    _, _, val = prepare(tmp_path)
    assert Counter(path.name.split("_")[0] for path in val) == {"video2": 30, "video3": 30}


def test_class_that_is_one_video_is_split_into_contiguous_segments(tmp_path, caplog):
    for seed in range(2):
        write_video(tmp_path / "ab"[seed], seed, 100)
    _, _, val = prepare(tmp_path, 0.1)
    for label in "ab":
        frames = [int(path.stem[-4:]) for path in val if path.parent.name == label]
        assert 0 < len(frames) <= 10
        assert frames[-1] - frames[0] < 10
    assert "frames of one video" in caplog.text


def test_frames_beside_a_training_segment_do_not_validate(tmp_path):
    write_video(tmp_path / "a", 0, 100, step=16)
    write_textures(tmp_path, range(1, 21, 2))
    data, train, val = prepare(tmp_path, 0.1)
    train_frames, val_frames = (
        [int(path.stem[-4:]) for path in paths if path.parent.name == "a"] for paths in (train, val)
    )
    assert abs(np.subtract.outer(train_frames, val_frames)).min() > 1
    assert len(val_frames) + data.leaks == 10


def test_fixed_camera_makes_no_duplicates(tmp_path):
    rng = np.random.default_rng(0)
    background = Image.fromarray(rng.integers(0, 255, (6, 6, 3), np.uint8)).resize((96, 96))
    for label, color in (("scratch", "white"), ("stain", "black")):
        for number in range(30):
            image = background.copy()
            x, y = rng.integers(0, 84, 2).tolist()
            ImageDraw.Draw(image).ellipse((x, y, x + 8, y + 8), color)
            save_image(image, tmp_path / label / f"{number}.png")
    assert 18 <= len(prepare(tmp_path)[2]) <= 24
    assert len(set(prepare(tmp_path, 0)[0].train_group_ids)) >= 50


def test_class_of_near_identical_images_is_still_scored(caplog, tmp_path):
    write_leaves(tmp_path, dict.fromkeys(CLASS_NAMES[:2], 10))
    for number in range(10):
        noise = np.random.default_rng(number).integers(100, 103, (96, 96, 3), np.uint8)
        save_image(Image.fromarray(noise), tmp_path / "empty" / f"{number}.png")
    assert [path.parent.name for path in prepare(tmp_path)[2]].count("empty") == 3
    assert "'empty' are nearly the same" in caplog.text


def test_groups_from_subdirectories_and_from_a_table_stay_on_one_side(tmp_path):
    root = write_leaves(tmp_path / "data", dict.fromkeys(CLASS_NAMES, 18))
    rows = ["file,label,group"]
    for path in list(root.glob("*/*.jpg")):
        plant = path.parent / f"plant-{int(path.stem) // 3}"
        plant.mkdir(exist_ok=True)
        rows.append(f"{path.rename(plant / path.name)},{plant.parent.name},{plant.name}")
    assert_disjoint(root, lambda path: path.parent)
    _, train, val = prepare(root, group_subdirectories=False)
    assert {path.parent for path in train} & {path.parent for path in val}
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert_disjoint(tmp_path / "labels.csv", lambda path: path.parent.name)


def test_given_validation_split_loses_its_copies_and_trains_at_fraction_zero(tmp_path):
    write_textures(tmp_path / "train", range(10))
    write_textures(tmp_path / "val", range(10, 14))
    save_image(TRANSFORMS["turned"](create_texture(0)), tmp_path / "val" / "a" / "copy.jpg")
    data, _, val = prepare(tmp_path)
    assert sorted(path.stem for path in val) == ["10", "11", "12", "13"]
    assert data.leaks == 1
    data, train, val = prepare(tmp_path, 0)
    assert (len(train), val, data.leaks) == (15, [], 0)
    assert data.val.targets.dtype == np.int64


def test_images_that_the_parent_trained_on_never_validate(tmp_path):
    parent_record = prepare(write_textures(tmp_path / "old", range(10)), 0)[0].record
    root = tmp_path / "new"
    for seed in range(10):
        copy = TRANSFORMS["cropped"](create_texture(seed))
        save_image(copy, root / "ab"[seed % 2] / f"copy-{seed}.jpg")
    with pytest.raises(DatasetError, match=r"trained on them all.*val_share=0"):
        prepare(root, parent_record=parent_record)
    data, train, val = prepare(write_textures(root, range(10, 20)), parent_record=parent_record)
    assert data.train_seen_by_parent.tolist() == ["copy" in path.name for path in train]
    assert len(val) == 6
    assert not any("copy" in path.name for path in val)


def test_multi_label_targets_are_multi_hot_and_may_be_empty(tmp_path):
    write_textures(tmp_path, range(40))
    cells = ["[]", '"[""x""]"', '"[""y""]"', '"[""x"", ""y""]"']
    rows = [f"{'ab'[seed % 2]}/{seed}.jpg,{cells[seed % 4]}" for seed in range(40)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    data, train, _ = prepare(tmp_path / "labels.csv", 0.2)
    assert data.train.targets.dtype == np.float32
    assert (data.train.targets @ [1, 2]).tolist() == [int(path.stem) % 4 for path in train]
    assert data.val.targets.sum(0).tolist() == [4, 4]
