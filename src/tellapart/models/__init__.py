"""PyTorch modules and their serialization."""
