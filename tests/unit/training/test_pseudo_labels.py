import numpy as np
import pytest
import torch

from tellapart.data.preparation import ImageSubset
from tellapart.training.pseudo_labels import adapt_class_priors, build_training_pool

CENTERS = torch.randn(4, 40, generator=torch.Generator().manual_seed(0))


def make_subset(targets, first_value):
    """Return one-pixel images that hold their own number."""
    images = [np.full((1, 1, 3), first_value + index, np.uint8) for index in range(len(targets))]
    return ImageSubset(images, range(len(images)), targets)


def test_pool_has_pseudo_labels_of_related_images_and_repeats_the_labelled_ones():
    labeled_targets = np.arange(12) % 3
    hidden_targets = np.arange(120) % 4  # No labelled image is of the last class.
    all_targets = np.concatenate([labeled_targets, hidden_targets])
    noise = torch.randn(len(all_targets), 40, generator=torch.Generator().manual_seed(1))
    features = CENTERS[all_targets] + 0.3 * noise

    pool = build_training_pool(
        make_subset(labeled_targets, 0),
        make_subset(hidden_targets, 12),
        torch.zeros(120, 3),
        features,
    )

    numbers = np.array([pool.samples[index][0, 0, 0] for index in range(len(pool.samples))])
    assert (pool.soft_targets.argmax(1) == all_targets[numbers]).all()
    assert 80 <= (numbers >= 12).sum() <= 90
    assert (numbers < 12).mean() == pytest.approx(0.25, abs=0.06)


def test_without_teachers_the_student_labels_every_image():
    student_logits = 5 * torch.eye(2)[[0, 1, 1]]
    pool = build_training_pool(
        make_subset(np.array([0, 1]), 0), make_subset(np.full(3, -1), 2), student_logits, None
    )
    assert pool.samples.targets.tolist() == [0, 1, 0, 1, 1]


@pytest.mark.parametrize(("frequencies", "min_gain"), [((0.8, 0.1, 0.1), 0.05), ((1, 1, 1), -0.01)])
def test_prior_adaptation_helps_skewed_images_and_spares_balanced_ones(frequencies, min_gain):
    generator = torch.Generator().manual_seed(0)
    targets = torch.multinomial(torch.tensor(frequencies).float(), 3000, True, generator=generator)
    logits = torch.eye(3)[targets] + torch.randn(3000, 3, generator=generator)
    adapted = adapt_class_priors(logits, labeled_counts=torch.full((3,), 20.0))
    before, after = ((values.argmax(1) == targets).float().mean() for values in (logits, adapted))
    assert after - before > min_gain
