"""AdamW on this rank's part of the master weights. Its speed is that of the memory."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_BETAS = 0.9, 0.95
_DECAY = 0.1
_EPS = 1e-8


def _update(weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, factors: Tensor) -> None:
    """Compiled, this is one pass, which also widens the gradient."""
    kept, rate, correction = factors.unbind()
    gradient = gradient.float()
    mean.lerp_(gradient, 1 - _BETAS[0])
    square.lerp_(gradient * gradient, 1 - _BETAS[1])
    weight.mul_(kept).sub_(rate * mean / (square.sqrt() * correction + _EPS))


class AdamW:
    def __init__(self, weights: Mapping[str, Tensor], rate: float, compiled: bool = False) -> None:
        self.rate = rate
        self._means = {name: weight.new_zeros(weight.numel()) for name, weight in weights.items()}
        self.squares = {name: torch.zeros_like(mean) for name, mean in self._means.items()}
        self._steps = next(iter(self._means.values())).new_zeros(len(weights))
        self._update = torch.compile(_update, fullgraph=True, dynamic=False) if compiled else None

    def step(self, masters: Mapping[str, Tensor], gradients: Mapping[str, Tensor]) -> None:
        """A weight without a gradient stays as it is."""
        weights, flat, means, squares = (
            [tensors[name].view(-1).detach() for name in gradients]
            for tensors in (masters, gradients, self._means, self.squares)
        )
        if self._update is None:
            adamw(
                weights, [each.float() for each in flat], means, squares, [], list(self._steps[: len(flat)]),
                fused=True, amsgrad=False, maximize=False,
                beta1=_BETAS[0], beta2=_BETAS[1], lr=self.rate, weight_decay=_DECAY, eps=_EPS,
            )  # fmt: skip
            return
        step = self._steps.add_(1)[0]
        first, second = (1 - beta**step for beta in _BETAS)
        kept = torch.full_like(step, 1 - self.rate * _DECAY)
        factors = torch.stack([kept, self.rate / first, second.rsqrt()])
        for tensors in zip(weights, flat, means, squares, strict=True):
            self._update(*tensors, factors)
