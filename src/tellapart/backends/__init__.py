"""Execution of a model on a device: stock PyTorch, tuned CPU kernels and process groups."""
