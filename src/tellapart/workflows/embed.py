"""Embed images with a frozen pretrained backbone, which needs no labels."""

from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt
import torch

from tellapart.backends.base import Backend
from tellapart.backends.libraries import configure_libraries
from tellapart.imaging.decoding import Pixels
from tellapart.models.backbones import create_backbone
from tellapart.models.classifier import ImageModel

# Projects cache these embeddings: rename their cache file when either value changes.
EMBEDDING_MODEL = "mobilenetv3_large_100.ra_in1k"
EMBEDDING_IMAGE_SIZE = 224


def embed_batches(batches: Iterable[Pixels]) -> Iterator[npt.NDArray[np.float16]]:
    """Yield the pooled features `[N, 960]` of each batch of `EMBEDDING_IMAGE_SIZE` images."""
    with configure_libraries():
        model = ImageModel(create_backbone(EMBEDDING_MODEL), torch.nn.Identity())
        # Stock PyTorch, because the tuned kernels compile for half a minute on their first use.
        backend = Backend(model, torch.device("cpu"))
        for batch in batches:
            yield backend.predict_batches([batch]).numpy().astype(np.float16)
