"""A minimal cached kernel. Tests copy this file, and damage the cache beside the copy."""

from tellapart.backends.cpu.kernels.jit import jit_serial


@jit_serial
def increment(values):
    values[0] += 1
