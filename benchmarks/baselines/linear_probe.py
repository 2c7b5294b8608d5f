"""A ridge classifier on frozen MobileNetV3-Large features. It prints its test top-1 as JSON.

python -m benchmarks.baselines.linear_probe DATA
"""

import argparse
import json
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.baselines.timm_train import load_split


@torch.inference_mode()
def extract_features(model, images):
    mean, std = (255 * torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    batches = torch.from_numpy(np.stack(images)).split(16)
    maps = (model.forward_features(((b - mean) / std).permute(0, 3, 1, 2)) for b in batches)
    return torch.cat([feature_maps.mean((2, 3)) for feature_maps in maps]).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    classes = sorted(path.name for path in (data / "train").iterdir())
    model = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True).eval()
    images, labels = load_split(data / "train", classes)
    probe = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(1, 4, 7)))
    probe.fit(extract_features(model, images), labels)
    images, labels = load_split(data / "test", classes)
    print(json.dumps({"top1": probe.score(extract_features(model, images), labels)}))


if __name__ == "__main__":
    main()
