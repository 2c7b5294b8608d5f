"""Trainings that test_distributed.py runs under torchrun: interrupted, resumed and unbroken."""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import tellapart
from tellapart.backends import selection
from tellapart.events import EpochCompleted
from tellapart.models.weights import save_tensors
from tellapart.training import checkpoint
from tellapart.workflows import train as train_workflow

OPTIONS = {"preset": "fast", "size": 96, "epochs": 14, "val_share": 0.3, "device": "cpu"}


def interrupt_after_third_epoch(event):
    if isinstance(event, EpochCompleted) and event.epoch == 3:
        raise KeyboardInterrupt


def main(data, root):
    rank = int(os.environ["RANK"])
    selection.select_compute_dtype = lambda device: torch.float32  # As in model.onnx.
    checkpoint.CHECKPOINT_INTERVAL_SECONDS = 0

    def train_into(name, **options):
        # As on another machine, the second rank cannot see the run directory.
        directory = root / ("elsewhere" if rank else name)
        tellapart.train(data, directory, progress=False, **OPTIONS | options)

    with pytest.raises(KeyboardInterrupt):
        train_into("resumed", on_event=interrupt_after_third_epoch)
    with pytest.raises(tellapart.TellapartError, match="seed was 0"):
        train_into("resumed", resume=True, seed=1)
    train_into("resumed", resume=True)
    train_into("resumed", resume=True)  # It is finished, and is left unchanged.
    with pytest.raises(tellapart.TellapartError, match="too small for 2"):
        train_into("unbroken", batch=3)
    with mock.patch.object(train_workflow, "TrainResult", wraps=train_workflow.TrainResult) as spy:
        train_into("unbroken")
    backend = spy.call_args.args[0]
    save_tensors(root / f"rank-{rank}", backend.model.state_dict())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
