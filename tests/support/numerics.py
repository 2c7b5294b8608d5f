import torch


def compute_relative_error(actual, reference):
    """Return the relative L2 error of two lists of tensors, each taken as one vector."""
    actual, reference = (
        torch.cat([tensor.detach().double().flatten() for tensor in tensors])
        for tensors in (actual, reference)
    )
    return float((actual - reference).norm() / reference.norm())
