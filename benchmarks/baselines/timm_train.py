"""Run the baseline (the plain loop): the timm fine-tuning loop that an expert would write.

It shares no code with Tellapart. It trains on all of DATA/train, scores DATA/test and prints
one line of JSON.

    python -m benchmarks.baselines.timm_train DATA [--epochs 6] [--seed 0]
"""

import argparse
import ctypes
import json
import math
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from PIL import Image

BATCH_SIZE = 32
EARLY_SIZE = 128
LATE_SIZE = 160
TEST_SIZE = 192


def decode_image(path):
    with Image.open(path) as image:
        image.draft("RGB", (TEST_SIZE, TEST_SIZE))
        resized = image.convert("RGB").resize((TEST_SIZE, TEST_SIZE), Image.Resampling.BILINEAR)
    return np.asarray(resized)


def load_split(directory, classes):
    files = [(p, i) for i, name in enumerate(classes) for p in sorted((directory / name).glob("*"))]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = list(pool.map(decode_image, [path for path, _ in files]))
    return images, torch.tensor([label for _, label in files])


def crop_and_flip(image, size, rng):
    area = rng.uniform(0.6, 1)
    aspect_ratio = math.exp(rng.uniform(-0.2, 0.2))
    width = min(TEST_SIZE, round(TEST_SIZE * math.sqrt(area * aspect_ratio)))
    height = min(TEST_SIZE, round(TEST_SIZE * math.sqrt(area / aspect_ratio)))
    x = rng.integers(TEST_SIZE - width + 1)
    y = rng.integers(TEST_SIZE - height + 1)
    crop = cv2.resize(image[y : y + height, x : x + width], (size, size))
    return cv2.flip(crop, 1) if rng.random() < 0.5 else crop


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    if platform.libc_ver()[0] == "glibc":
        for threshold in (-3, -1):  # M_MMAP_THRESHOLD, M_TRIM_THRESHOLD
            ctypes.CDLL(None).mallopt(threshold, 1 << 30)
    cv2.setNumThreads(0)
    torch.manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)

    classes = sorted(p.name for p in (args.data / "train").iterdir() if p.is_dir())
    images, labels = load_split(args.data / "train", classes)
    test_images, test_labels = load_split(args.data / "test", classes)

    model = timm.create_model(
        "mobilenetv3_large_100.ra_in1k", pretrained=True, num_classes=len(classes)
    ).to(memory_format=torch.channels_last)
    torch.nn.init.zeros_(model.classifier.weight)
    torch.nn.init.zeros_(model.classifier.bias)
    mean, std = (255 * torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))

    def compute_logits(images):
        pixels = torch.from_numpy(np.stack(images)).float().sub_(mean).div_(std)
        return model(pixels.permute(0, 3, 1, 2))

    steps_per_epoch = len(images) // BATCH_SIZE
    step_count = args.epochs * steps_per_epoch
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / (0.1 * step_count), (step_count - step) / (0.9 * step_count)),
    )
    for epoch in range(args.epochs):
        batches = rng.permutation(len(images))[: steps_per_epoch * BATCH_SIZE].reshape(
            -1, BATCH_SIZE
        )
        for step, batch in enumerate(batches, start=epoch * steps_per_epoch):
            size = EARLY_SIZE if step < 0.6 * step_count else LATE_SIZE
            logits = compute_logits([crop_and_flip(images[i], size, rng) for i in batch])
            loss = torch.nn.functional.cross_entropy(logits, labels[batch], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()

    model.eval()
    with torch.inference_mode():
        starts = range(0, len(test_images), BATCH_SIZE)
        predictions = torch.cat(
            [compute_logits(test_images[i : i + BATCH_SIZE]).argmax(1) for i in starts]
        )
    print(json.dumps({"top1": (predictions == test_labels).float().mean().item()}))


if __name__ == "__main__":
    main()
