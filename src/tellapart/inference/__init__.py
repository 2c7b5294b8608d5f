"""Running saved models. It needs no PyTorch."""
