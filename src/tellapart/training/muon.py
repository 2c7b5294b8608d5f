"""Muon (Jordan et al., 2024), with each step scaled to its layer for fine-tuning.

Muon orthogonalises each update, which is to whiten it by its own Gram matrix. Here it is whitened
by a running mean of those matrices, whose inverse root serves for several steps. Reusing the root
of a single step's matrix instead costs a point of accuracy.
"""

import torch
from torch import Tensor

_MOMENTUM = 0.9
_GRAM_MOMENTUM = 0.85
_REFRESH = 8  # steps
_ITERATIONS = 4
_QUINTIC = (3.4445, -4.7750, 2.0315)
_DAMPING = 5e-5  # of the trace; above the negative eigenvalues that bfloat16's rounding leaves


def compute_inverse_root(gram: Tensor) -> Tensor:
    """Roughly, and up to a factor, by Newton-Schulz."""
    a, b, c = _QUINTIC
    root = identity = torch.eye(len(gram), device=gram.device)
    gram = gram / (gram.trace() + 1e-30) + _DAMPING * identity
    for left in reversed(range(_ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        root = factor if root is identity else factor @ root
        gram = factor @ gram @ factor if left else gram
    return root


class RunningGramMuon(torch.optim.Optimizer):
    """For weights that are matrices. A step moves each by `lr` times its own norm."""

    def __init__(self, parameters: list[Tensor], lr: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": lr})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for weight in self.param_groups[0]["params"]:
            state, matrix = self.state[weight], weight.view(len(weight), -1)
            step, side = int(state.get("step", 0)), min(matrix.shape)
            if step == 0:
                state |= {
                    "momentum": torch.zeros_like(weight),
                    "gram": weight.new_zeros(side, side),
                }
            state["step"] = torch.tensor(step + 1)
            momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            x = weight.grad.lerp_(momentum, _MOMENTUM).view_as(matrix).to(self._dtype)

            wide = len(x) == side
            gram = (x @ x.T if wide else x.T @ x).float()
            state["gram"].lerp_(gram.div_(gram.trace() + 1e-30), 1 - _GRAM_MOMENTUM)
            if step % _REFRESH == 0 or step < _REFRESH / 2:
                state["root"] = compute_inverse_root(state["gram"]).to(self._dtype)
            root = state["root"].to(self._dtype)  # a checkpoint gives it back as float32
            update = (root @ x if wide else x @ root).float()

            size, reach = (torch.dot(t.view(-1), t.view(-1)) for t in (matrix, update))
            ratio = (size / (reach + 1e-24)).sqrt()
            matrix.addcmul_(update, ratio, value=-self.param_groups[0]["lr"])
