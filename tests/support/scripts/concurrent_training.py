"""Check that two trainings in parallel threads give the weights of a single training.

Usage: concurrent_training.py DATA OUTPUT_DIRECTORY
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba

import tellapart


def train_weights(run_name):
    data, output_directory = map(Path, sys.argv[1:])
    options = {
        "preset": "fast",
        "size": 64,
        "epochs": 2,
        "folds": 0,
        "progress": False,
        "device": "cpu",
    }
    model = tellapart.train(data, output_directory / run_name, **options)
    return (model.path / "weights.safetensors").read_bytes()


def main():
    expected = train_weights("alone")
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train_weights, ["first", "second"])) == [expected, expected]
    assert numba.threading_layer() == "workqueue"


if __name__ == "__main__":
    main()
