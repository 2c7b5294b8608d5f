import numpy as np
import pytest
from PIL import Image

from support.copies import TRANSFORMS, create_texture
from tellapart.data.duplicates import match_cache
from tellapart.data.duplicates.descriptors import compute_descriptor
from tellapart.data.duplicates.index import DuplicateIndex
from tellapart.data.duplicates.neighbors import find_nearest_neighbors
from tellapart.data.duplicates.search import find_matches_within
from tellapart.data.image_cache import open_image_cache
from tellapart.data.segment_store import list_files
from tellapart.data.synthetic import LEAF_CLASSES, draw_leaf


def describe_images(images):
    return np.array(
        [compute_descriptor(np.asarray(i.resize((96, 96))), i.width / i.height) for i in images]
    )


def connect_all(descriptors):
    index = DuplicateIndex.build(descriptors, np.zeros(len(descriptors), np.int64))
    return index.connect_copies(find_matches_within(descriptors, np.arange(len(descriptors))))


@pytest.fixture(scope="module")
def index():
    return DuplicateIndex.build(
        describe_images(map(create_texture, range(100))), np.arange(100) % 2
    )


@pytest.mark.parametrize("name", TRANSFORMS)
def test_finds_the_original_of_each_kind_of_copy(index, name):
    copies = describe_images(TRANSFORMS[name](create_texture(seed)) for seed in range(20))
    assert (index.find_originals(copies) == np.arange(20)).mean() >= 0.95


def test_distinct_images_have_no_original(index):
    assert set(index.find_originals(describe_images(map(create_texture, range(100, 200))))) == {-1}


def test_identical_copies_do_not_hide_a_transformed_one():
    image = create_texture(0)
    images = [image] * 8 + [TRANSFORMS["cropped"](image), create_texture(1)] * 8
    assert connect_all(describe_images(images)).tolist() == [0] * 8 + [0, 9] * 8


def test_images_without_keypoints_are_matched_by_color():
    sizes_and_colors = [((1, 1), "red"), ((9000, 2), "blue"), ((50, 50), "black"), ((7, 9), "red")]
    images = [Image.new("RGB", *arguments) for arguments in sizes_and_colors]
    assert connect_all(describe_images(images)).tolist() == [0, 1, 2, 0]


def test_neighbors_are_found_across_buckets_and_never_share_an_owner():
    rng = np.random.default_rng(0)
    vectors = np.tile(rng.normal(size=(2000, 36)), (2, 1)) + rng.normal(0, 0.1, (4000, 36))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    owners = np.arange(4000)
    neighbors, _ = find_nearest_neighbors(vectors, vectors, owners, owners, table_count=6)
    assert (neighbors == (owners + 2000) % 4000).mean() > 0.99
    neighbors, _ = find_nearest_neighbors(vectors[:2000], vectors, owners[:2000], owners, 6)
    assert (neighbors == owners[2000:]).mean() > 0.99


def test_cached_search_covers_only_added_images_and_those_that_lost_a_match(
    index, tmp_path, monkeypatch
):
    monkeypatch.setenv("TELLAPART_CACHE", str(tmp_path))
    monkeypatch.setattr(match_cache, "_MIN_CACHED_IMAGES", 0)
    searched = []

    def record_search(descriptors, query_indices):
        searched.append(len(query_indices))
        return find_matches_within(descriptors, query_indices)

    def find_pairs(rows):
        matches = match_cache.load_matches(descriptors[rows], list(map(str, rows)), b"namespace")
        return {frozenset((rows[i], rows[j])) for i, j in matches[["query", "reference"]].tolist()}

    monkeypatch.setattr(match_cache, "find_matches_within", record_search)
    copies = describe_images(TRANSFORMS["mirrored"](create_texture(seed)) for seed in (0, 1))
    descriptors = np.concatenate([index.descriptors, copies])
    assert find_pairs(range(101)) == find_pairs(range(100, -1, -1)) == {frozenset((0, 100))}
    assert find_pairs(range(102)) == {frozenset((0, 100)), frozenset((1, 101))}
    assert find_pairs(range(1, 102)) == {frozenset((1, 101))}
    assert searched == [101, 1, 1]
    for path in list_files("*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    assert len(find_pairs(range(102))) == 2
    assert searched[-1] == 102


def test_similar_objects_at_different_positions_on_a_plain_background_are_not_copies(tmp_path):
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{index}.png" for index in range(120)]
    for index, path in enumerate(paths):
        image = Image.new("RGB", (256, 256), (int(rng.integers(60, 200)),) * 3)
        leaf = draw_leaf(LEAF_CLASSES[index % 3], rng).resize((112, 112))
        image.paste(leaf, rng.integers(0, 144, 2).tolist())
        image.save(path)
    with open_image_cache(paths, 160, "bilinear") as cache:
        descriptors = cache.load_descriptors(range(len(paths)))
    label_ids = np.arange(len(paths)) % 3
    index = DuplicateIndex.build(descriptors[:90], label_ids[:90])
    assert (index.find_originals(descriptors[90:], label_ids[90:]) >= 0).sum() <= 3
    assert (index.find_originals(descriptors[:90], label_ids[:90]) >= 0).all()
