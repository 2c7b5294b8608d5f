"""The stock PyTorch backend, which is the base class of the tuned backends and their reference."""

from collections.abc import Iterable
from itertools import islice, zip_longest

import torch
from torch import Tensor, nn

from tellapart.backends.distributed import SINGLE_PROCESS, DistributedContext
from tellapart.imaging.decoding import Pixels
from tellapart.models.classifier import ImageModel
from tellapart.utils.devices import to_device

INTERMEDIATE_STRIDE = 16


class Backend(nn.Module):
    """Runs `model` on `device`: uint8 images `[N, H, W, 3]` in, float32 outputs out.

    Use `backends.selection.create_backend` to get the fastest backend for a model.
    """

    implementation_name = "stock PyTorch"

    def __init__(
        self,
        model: ImageModel,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        super().__init__()
        self.model = model.to(device)
        self.device = device
        self.dtype = dtype
        self.distributed = distributed
        # On MPS, some versions of PyTorch compute a wrong BatchNorm gradient in channels-last.
        is_mps = device.type == "mps"
        self._memory_format = torch.contiguous_format if is_mps else torch.channels_last
        self._convert_weights()

    def _convert_weights(self) -> None:
        self.model.to(memory_format=self._memory_format)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def describe_hardware(self) -> str:
        """Return a description such as "cpu, bfloat16, tuned kernels"."""
        world_size = self.distributed.world_size
        prefix = f"{world_size} x " if world_size > 1 else ""
        dtype_name = str(self.dtype).removeprefix("torch.")
        return f"{prefix}{self.device.type}, {dtype_name}, {self.implementation_name}"

    @property
    def fixed_input_size(self) -> int | None:
        """The only image size that the backbone takes, if it is of that kind."""
        config = self.model.backbone.pretrained_cfg
        return config["input_size"][-1] if config.get("fixed_input_size") else None

    def extract_features(self, pixels: Pixels | Tensor) -> Tensor:
        """Return the input of the model's head."""
        with self._autocast():
            encoding = self.model.encode(to_device(pixels, self.device), self._memory_format)
        return encoding.features.float()

    @torch.no_grad()
    def extract_intermediate_maps(self, pixels: Pixels) -> Tensor:
        """Return the `[N, h, w, C]` output of the first stage with a stride of 16, in eval mode."""
        backbone = self.model.eval().backbone
        if not hasattr(backbone, "forward_intermediates"):
            return self.extract_features(pixels)[:, None, None]
        inputs = self.model.normalize_pixels(to_device(pixels, self.device))
        with self._autocast():
            stages: list[Tensor] = backbone.forward_intermediates(inputs, intermediates_only=True)
        max_height = inputs.shape[2] // INTERMEDIATE_STRIDE
        maps = next((maps for maps in stages if maps.shape[2] <= max_height), stages[-1])
        return maps.permute(0, 2, 3, 1)

    def forward(self, pixels: Pixels | Tensor) -> Tensor:
        outputs: Tensor = self.model.head(self.extract_features(pixels))
        return outputs

    @torch.no_grad()
    def predict_batches(self, batches: Iterable[Pixels | Tensor]) -> Tensor:
        """Return the outputs in eval mode, on the CPU. Ranks divide the batches, and gather all."""
        self.model.eval()
        own_batches = islice(batches, self.distributed.rank, None, self.distributed.world_size)
        outputs_by_rank = self.distributed.all_gather([self(batch).cpu() for batch in own_batches])
        rounds = zip_longest(*outputs_by_rank)
        return torch.cat([outputs for row in rounds for outputs in row if outputs is not None])
