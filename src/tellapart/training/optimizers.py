"""The optimizers of one training stage, with their learning-rate schedule and their state."""

import torch
from torch import Tensor, nn

from tellapart.config.resolved import OptimizerConfig, TrainingStage
from tellapart.models.classifier import ImageModel
from tellapart.training.muon import RunningGramMuon

_WARMUP_FRACTION = 0.1  # Of a stage.


def _find_muon_weights(model: ImageModel) -> list[Tensor]:
    """Return the trainable 1x1 convolutions, except squeeze-excite ones, which have a bias."""
    return [
        module.weight
        for module in model.backbone.modules()
        if isinstance(module, nn.Conv2d)
        and module.kernel_size == (1, 1)
        and module.groups == 1
        and module.bias is None
        and module.weight.requires_grad
    ]


def _create_base_optimizer(
    parameters: list[nn.Parameter], stage: TrainingStage, weight_decay: float
) -> torch.optim.Optimizer:
    if stage.optimizer == "rmsprop":  # With Keras's constants, as in the published method.
        return torch.optim.RMSprop(
            parameters, stage.learning_rate, 0.9, 1e-7, weight_decay, foreach=True
        )
    optimizer_class = torch.optim.Adam if stage.optimizer == "adam" else torch.optim.AdamW
    return optimizer_class(parameters, stage.learning_rate, weight_decay=weight_decay, fused=True)


class OptimizerGroup:
    """A stage's base optimizer and, for the weights that it suits, Muon. They step together."""

    def __init__(
        self, model: ImageModel, config: OptimizerConfig, stage: TrainingStage, dtype: torch.dtype
    ) -> None:
        self._config = config
        muon_weights = _find_muon_weights(model) if stage.optimizer == "muon" else []
        excluded = set(muon_weights)
        parameters = [p for p in model.parameters() if p.requires_grad and p not in excluded]
        self._optimizers = [_create_base_optimizer(parameters, stage, config.weight_decay)]
        is_float16 = dtype == torch.float16  # Small gradients underflow without loss scaling.
        self._scaler = torch.amp.GradScaler(parameters[0].device.type, 1024, enabled=is_float16)
        if muon_weights:
            muon_dtype = torch.float32 if is_float16 else dtype
            self._optimizers.append(
                RunningGramMuon(muon_weights, stage.muon_learning_rate, muon_dtype)
            )

    @property
    def learning_rate(self) -> float:
        """The base optimizer's current learning rate."""
        return float(self._optimizers[0].param_groups[0]["lr"])

    def update_learning_rates(self, stage_progress: float, plateau_count: int) -> None:
        """Set the learning rates for a step at `stage_progress`, from 0 to 1."""
        factor = 1.0
        if self._config.schedule == "linear":
            warmup = stage_progress / _WARMUP_FRACTION
            factor = min(warmup, (1 - stage_progress) / (1 - _WARMUP_FRACTION))
        elif self._config.schedule == "plateau":
            min_factor = self._config.min_learning_rate / self._optimizers[0].defaults["lr"]
            factor = max(0.5**plateau_count, min(min_factor, 1))
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = factor * optimizer.defaults["lr"]

    def backward_and_step(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state under flat keys: optimizer index, parameter index and name."""
        return {
            f"{optimizer_index}.{parameter_index}.{name}": tensor
            for optimizer_index, optimizer in enumerate(self._optimizers)
            for parameter_index, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        state_dicts = [optimizer.state_dict() for optimizer in self._optimizers]
        for key, tensor in tensors.items():
            *indices, name = key.split(".")
            optimizer_index, parameter_index = map(int, indices)
            parameter = self._optimizers[optimizer_index].param_groups[0]["params"][parameter_index]
            if tensor.shape == parameter.shape:  # Fused steps need the parameter's memory layout.
                tensor = torch.empty_like(parameter).copy_(tensor)
            state_dicts[optimizer_index]["state"].setdefault(parameter_index, {})[name] = tensor
        for optimizer, state_dict in zip(self._optimizers, state_dicts, strict=True):
            optimizer.load_state_dict(state_dict)
