from support.copies import TRANSFORMS, create_texture, open_records, save_image, write_textures
from tellapart.data.dataset import ImageRecord
from tellapart.data.loading import load_dataset
from tellapart.data.preparation import prepare_dataset
from tellapart.data.unlabeled import NO_GROUP, filter_unlabeled_images


def filter_records(root, records):
    for split, seeds in {"train": range(10), "val": range(10, 14), "test": range(14, 18)}.items():
        write_textures(root / split, seeds)
    dataset = load_dataset(root)
    with (
        open_records(dataset.train + dataset.val) as cache,
        open_records(dataset.test) as test_cache,
        open_records(records) as pool_cache,
    ):
        data = prepare_dataset(dataset, cache, validation_fraction=0.1, validation_limit=0, seed=0)
        return (
            dataset,
            data,
            filter_unlabeled_images(records, pool_cache, dataset, data, test_cache),
        )


def test_drops_unreadable_duplicate_and_held_out_images_and_names_training_copies(tmp_path):
    images = {
        "new": create_texture(100),
        "duplicate": TRANSFORMS["mirrored"](create_texture(100)),
        "train": TRANSFORMS["rotated"](create_texture(3)),
        "val": TRANSFORMS["cropped"](create_texture(11)),
        "test": TRANSFORMS["turned"](create_texture(16)),
    }
    paths = [save_image(image, tmp_path / f"{name}.jpg") for name, image in images.items()]
    paths.insert(0, tmp_path / "missing.jpg")

    dataset, data, result = filter_records(tmp_path / "data", [ImageRecord(p, ()) for p in paths])

    assert [paths[index].stem for index in result.cache_indices] == ["new", "train"]
    original = [record.path.stem for record in dataset.train].index("3")
    assert result.group_ids.tolist() == [NO_GROUP, data.train_group_ids[original]]
    assert [path.stem for path in result.skipped] == ["missing", "duplicate", "val", "test"]
    assert len(result.record.train_digests) == len(result.record.index.descriptors) == 12
    assert result.record.validation_digests == data.record.validation_digests


def test_set_with_no_readable_image_gives_an_empty_result(tmp_path):
    _, _, result = filter_records(tmp_path / "data", [ImageRecord(tmp_path / "missing.jpg", ())])
    assert result.cache_indices == result.group_ids.tolist() == []
