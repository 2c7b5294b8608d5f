"""The tuned CPU path for MobileNet and EfficientNet backbones, tested against stock PyTorch.

`block_specs` reads a timm model, `autograd` runs its blocks, `ops`, `dense`, `stem` and
`frozen_block` wrap the kernels for tensors, and `kernels` holds the Numba code.
"""
