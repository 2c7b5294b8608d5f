import numpy as np
import torch

from tellapart.config.resolved import FitConfig, TrainingStage
from tellapart.data.preparation import ImageSubset
from tellapart.data.synthetic import LEAF_CLASSES, draw_leaf
from tellapart.training.batch_norm import compensate_batch_norm


@torch.no_grad()
def test_compensation_makes_training_mode_start_from_the_pretrained_features(backend):
    rng = np.random.default_rng(0)
    images = np.stack([draw_leaf(name, rng).resize((96, 96)) for name in LEAF_CLASSES * 4])
    samples = ImageSubset(images, range(len(images)), np.zeros(len(images), np.int64))
    model = backend.model
    model.freeze_stages(4)

    def compute_similarity(training):
        model.train(training)
        return torch.cosine_similarity(
            model.encode(torch.tensor(images)).features, pretrained
        ).min()

    pretrained = model.eval().encode(torch.tensor(images)).features
    saved = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert compute_similarity(training=True) < 0.8
    model.load_state_dict(saved)

    compensate_batch_norm(backend, samples, FitConfig((TrainingStage(1),), image_sizes=(96,)))

    assert compute_similarity(training=False) > 0.9999
    assert compute_similarity(training=True) > 0.99
