import numpy as np
from PIL import Image

from tellapart.data.synthetic import LEAF_CLASSES, draw_leaf

CLASS_NAMES = ["lobed-feathered", "smooth-parallel", "toothed-feathered"]
SCRIPT_LABEL = "<script>alert(1)</script>"


def write_leaves(folder, counts, seed=0):
    """`counts` maps a class's name to its number of photos. Each class is another kind of leaf."""
    rng = np.random.default_rng(seed)
    for number, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True)
        kind = name if name in LEAF_CLASSES else LEAF_CLASSES[number % len(LEAF_CLASSES)]
        for index in range(count):
            draw_leaf(kind, rng).save(folder / name / f"{index}.jpg", quality=90)
    return folder


def write_tree(root, *names):
    """Tiny files: a name ending in / is a folder, .txt is text, and the rest are distinct PNGs."""
    for number, name in enumerate(names):
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if name.endswith(".txt"):
            path.write_text("notes")
        elif not name.endswith("/"):
            Image.new("RGB", (8, 8), (number, 0, 0)).save(path, "PNG")
    return root
