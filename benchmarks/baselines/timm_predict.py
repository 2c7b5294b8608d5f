"""Predict with a run's weights in stock timm, with a DataLoader and channels-last tensors.

python -m benchmarks.baselines.timm_predict RUN IMAGE_OR_DIRECTORY
"""

import json
import os
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision import transforms


class ImageDataset(torch.utils.data.Dataset):
    def __init__(self, paths, size, config):
        self.paths = paths
        self.transform = transforms.Compose(
            [
                transforms.Resize((size, size)),
                transforms.ToTensor(),
                transforms.Normalize(config["mean"], config["std"]),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def main():
    run, source = map(Path, sys.argv[1:])
    manifest = json.loads((run / "run.json").read_text())
    labels = manifest["labels"]
    recipe = manifest["recipe"]
    backbone = timm.create_model(recipe["model"], num_classes=0)
    backbone.conv_head = backbone.act2 = nn.Identity()
    feature_count = backbone.num_features
    head = nn.Sequential(nn.BatchNorm1d(feature_count), nn.Linear(feature_count, len(labels)))
    weights = load_file(run / "weights.safetensors")
    for prefix, module in (("backbone.", backbone), ("head.", head)):
        module.load_state_dict({name: weights[prefix + name] for name in module.state_dict()})
    model = nn.Sequential(backbone, head).eval().to(memory_format=torch.channels_last)

    paths = sorted(source.rglob("*.jpg")) if source.is_dir() else [source]
    worker_count = os.cpu_count() if len(paths) > 1 else 0
    images = ImageDataset(paths, recipe["size"], backbone.pretrained_cfg)
    names = iter(paths)
    with torch.inference_mode():
        for batch in torch.utils.data.DataLoader(images, batch_size=16, num_workers=worker_count):
            outputs = model(batch.contiguous(memory_format=torch.channels_last)).softmax(1)
            for confidence, label in zip(*outputs.max(1), strict=True):
                print(next(names), labels[label], f"{confidence:.3f}", sep="\t")


if __name__ == "__main__":
    main()
