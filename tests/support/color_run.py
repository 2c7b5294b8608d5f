"""Run directories around the color model, which need no training."""

import json
import shutil

from support.color_model import COLOR_NAMES, write_color_model
from support.paths import RUN_FIXTURES
from tellapart.runs.directory import MANIFEST_FILE, MODEL_FILE, TRAINED_ON_FILE
from tellapart.utils.files import compute_digest


def write_color_run(directory, data=None, training_paths=(), labels=COLOR_NAMES, **model_options):
    """Write a run of format 2, whose DATA is `data` and which records `training_paths`."""
    shutil.copytree(RUN_FIXTURES / "2", directory)
    write_color_model(directory / MODEL_FILE, labels=labels, **model_options)
    manifest = json.loads((directory / MANIFEST_FILE).read_text())
    manifest["labels"] = labels
    manifest["data"] |= {
        "name": data.name if data else "missing",
        "trail": None,
        "per_class": dict.fromkeys(labels, 1),
    }
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest))
    digests = [compute_digest(path.read_bytes()) for path in training_paths]
    (directory / TRAINED_ON_FILE).write_text(json.dumps({"sha256_prefixes": digests}))
    return directory
