"""Conversion of a saved model to deployment formats. It needs no PyTorch."""
