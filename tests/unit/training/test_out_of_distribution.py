import torch

from tellapart.models.calibration import OodSignals, compute_subspace_residuals
from tellapart.training.out_of_distribution import fit_ood_reference, fit_ood_scorer

SUBSPACE = torch.randn(10, 100, generator=torch.Generator().manual_seed(0))


def make_outputs(count, seed):
    """Return intermediate features, logits and embeddings. The first image is an outlier."""
    generator = torch.Generator().manual_seed(seed)
    features, logits, codes, noise = torch.randn(count, 133, generator=generator).split(
        [20, 3, 10, 100], dim=1
    )
    features[0] = 30
    return features, logits, codes @ SUBSPACE + noise


def fit_scorer():
    reference = fit_ood_reference(*make_outputs(200, 0), is_multi_label=False)
    features, logits, embeddings = make_outputs(30, 1)
    distances = reference.gaussian.compute_log_distances(features)
    residuals = compute_subspace_residuals(embeddings, reference.basis)
    return fit_ood_scorer(reference, OodSignals(distances, logits, residuals))


def test_outlier_in_the_training_images_does_not_disable_the_flag():
    features, logits, embeddings = make_outputs(500, 2)
    features[1] = 6
    is_flagged = fit_scorer()(features, logits, embeddings) > 0.5
    assert is_flagged[:2].all()
    assert is_flagged.float().mean() < 0.06


def test_embedding_outside_the_subspace_is_flagged_despite_normal_features():
    features, logits, _ = make_outputs(200, 3)
    embeddings = torch.randn(200, 100, generator=torch.Generator().manual_seed(4))
    assert (fit_scorer()(features, logits, embeddings) > 0.5).float().mean() > 0.95
