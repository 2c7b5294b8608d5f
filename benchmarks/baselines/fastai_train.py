"""Train the same backbone with fastai's `fine_tune`. It needs `pip install fastai`.

It runs at 160 pixels in channels-last with a learning rate of 0.01, and otherwise its defaults.
It trains on all of DATA/train, scores DATA/test and prints one line of JSON.

    python -m benchmarks.baselines.fastai_train DATA [--epochs 5] [--seed 0]
"""

import argparse
import json
from pathlib import Path

import torch
from fastai.vision import all as fastai


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    fastai.set_seed(args.seed)
    loaders = fastai.ImageDataLoaders.from_folder(
        args.data,
        valid="test",
        item_tfms=fastai.Resize(160, "squish"),
        batch_tfms=fastai.aug_transforms(),
    )
    learner = fastai.vision_learner(loaders, "mobilenetv3_large_100.ra_in1k")
    learner.model.to(memory_format=torch.channels_last)
    learner.add_cb(SkipValidation())
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(args.epochs, 1e-2)
        learner.remove_cb(SkipValidation)
        probabilities, labels = learner.get_preds()
    print(json.dumps({"top1": (probabilities.argmax(1) == labels).float().mean().item()}))


class SkipValidation(fastai.Callback):
    """Skip per-epoch validation, so that test/ is scored once, as in the plain loop."""

    def before_validate(self):
        raise fastai.CancelValidException


if __name__ == "__main__":
    main()
