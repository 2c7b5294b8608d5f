import pytest
import torch

from tellapart.utils.devices import select_device


@pytest.mark.parametrize(("capability", "device"), [((6, 1), "cpu"), ((8, 6), "cuda")])
def test_unsupported_gpu_is_not_selected(monkeypatch, capability, device):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert select_device(None).type == device
