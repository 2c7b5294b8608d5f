"""Print a digest of the features and gradients that the CPU kernels compute for fixed inputs."""

import hashlib

import numpy as np
import torch

from tellapart.backends.selection import create_backend
from tellapart.models.backbones import create_backbone
from tellapart.models.classifier import build_classifier


def main():
    model = build_classifier(create_backbone("mobilenetv3_small_100.lamb_in1k"), "plain", 2)
    model.freeze_stages(3)
    model.train()
    pixels = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
    features = create_backend(model, torch.device("cpu"), torch.float32).extract_features(pixels)
    assert torch.allclose(features, model.encode(torch.tensor(pixels)).features, atol=0.01)
    # The default dtype also covers the bfloat16 or int16 kernels, where the CPU uses them.
    features = features + create_backend(model, torch.device("cpu")).extract_features(pixels)
    features.square().sum().backward()
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    digest = hashlib.sha256()
    for tensor in (features.detach(), *gradients):
        digest.update(tensor.numpy().tobytes())
    print(digest.hexdigest())


if __name__ == "__main__":
    main()
