"""One rank's share of the model, its optimiser, its step, and the checks on them."""

import contextlib
import math

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from skubench.errors import WrongResult
from skubench.measure.ranks import Group

from .model import Decoder, angles_for, run_head, run_layer
from .optimiser import AdamW
from .sharding import own_part, shard, take_gradients, whole
from .sizing import CHECKED_TOKENS, Step

# How far the losses of single tokens may lie from those in fp32, as (RMS, worst). The losses of unrelated
# weights differ by an RMS of 1.4.
_TOLERANCES = {torch.float32: (1e-3, 5e-3), torch.bfloat16: (0.15, 0.75)}
_REPEATS = 3
# Adam's first steps move every weight by the whole rate, and so an output by the rate times its inputs.
_RATE_TIMES_WIDTH = 0.05


class Trainer:
    def __init__(
        self, step: Step, device: torch.device, dtype: torch.dtype, group: Group, compiled: bool = False
    ) -> None:
        self._step, self._device, self._dtype, self._group = step, device, dtype, group
        with torch.device("meta"):
            self.decoder = Decoder(step.model, step.layers, compiled)
        shard(self.decoder, device, dtype)
        self.decoder.to_empty(device=device)
        self._random = torch.Generator(device).manual_seed(1 + group.rank)
        with torch.no_grad():
            for weight in self.decoder.parameters():
                if weight.dim() == 1:
                    weight.to_local().fill_(1)
                else:
                    weight.to_local().normal_(std=weight.shape[1] ** -0.5, generator=self._random)
        self._angles = angles_for(step.model, step.seq_len, dtype, device)
        self._optimiser = AdamW(self._masters(), _RATE_TIMES_WIDTH / step.model.hidden, compiled)
        self.gradients: dict[str, Tensor] = {}  # of the last step
        self.losses: list[Tensor] = []  # of each step on new tokens

    @torch.no_grad()
    def _masters(self) -> dict[str, Tensor]:
        """FSDP may move them in its first step, to pad the shards."""
        return {name: own_part(weight) for name, weight in self.decoder.named_parameters()}

    def _tokens(self, random: torch.Generator) -> Tensor:
        shape = self._step.batch, self._step.seq_len + 1
        return torch.randint(self._step.model.vocab, shape, generator=random, device=self._device)

    def _fast_attention(self) -> contextlib.AbstractContextManager[object]:
        """Never the plain kernel, which would hold every score. cuDNN's is the faster from Hopper on."""
        if self._device.type != "cuda":
            return contextlib.nullcontext()
        backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION]
        hopper = torch.cuda.get_device_capability(self._device) >= (9, 0)
        return sdpa_kernel(backends[::-1] if hopper else backends, set_priority=True)  # type: ignore[no-any-return]

    def find_gradients(self, tokens: Tensor) -> Tensor:
        """Returns the loss of each token."""
        self.gradients = {}
        with self._fast_attention():
            losses = self.decoder(tokens, self._angles)
        losses.mean().backward()
        self.gradients = take_gradients(self.decoder)
        return losses.detach()

    def train_on(self, tokens: Tensor) -> Tensor:
        losses = self.find_gradients(tokens)
        self._optimiser.step(self._masters(), {name: own_part(each) for name, each in self.gradients.items()})
        return losses

    def step(self) -> None:
        """New tokens every time, since the gradients of a learnt batch vanish, and with them the power."""
        self.losses.append(self.train_on(self._tokens(self._random)).mean())

    @torch.no_grad()
    def _losses_in_fp32(self, tokens: Tensor) -> Tensor:
        """For the start of one sequence, from the master weights, without FSDP or the timed kernels."""
        decoder, model, length = self.decoder, self._step.model, min(CHECKED_TOKENS, self._step.seq_len)
        cos, sin = angles_for(model, self._step.seq_len, torch.float32, self._device)
        x = whole(decoder.embedding.weight)[tokens[:1, :length]]
        with sdpa_kernel(SDPBackend.MATH):
            for layer in decoder.layers:
                weights = {name: whole(weight) for name, weight in layer.named_parameters()}
                x = run_layer(x, weights, (cos[:length], sin[:length]), model.norm_eps)
        table = whole((decoder.embedding if decoder.tied else decoder.head).weight)
        return run_head(x, whole(decoder.head.norm), table, tokens[:1, 1 : length + 1], model.norm_eps)

    def _untrained(self) -> list[str]:
        """The weights whose gradients were not finite, or were zero on all ranks in every step."""
        squares = self._optimiser.squares
        own = [float(square.sum()) for square in squares.values()]
        totals = map(sum, zip(*self._group.gather(own), strict=True))
        return [name for name, total in zip(squares, totals, strict=True) if not 0 < total < math.inf]

    def check(self) -> float:
        """Check the steps so far, and the model that they left. Returns the worst error of a token's loss."""
        tokens = self._tokens(torch.Generator(self._device).manual_seed(0))  # the same on every rank
        untrained, expected = self._untrained(), self._losses_in_fp32(tokens)
        first, *_, last = (self.train_on(tokens) for _ in range(_REPEATS))
        # No rank may raise before this point, since the others would wait for it.
        self.check_losses()
        if untrained:
            raise WrongResult(f"the gradient of {untrained[0]} was zero or not finite")
        errors = (first[: len(expected)] - expected).abs()
        rms, worst = float(errors.square().mean().sqrt()), float(errors.max())
        most_rms, most = _TOLERANCES[self._dtype]
        if not (rms <= most_rms and worst <= most):
            raise WrongResult(
                f"the tokens' losses are off by {rms:.3g} (RMS) and by up to {worst:.3g}; rounding allows "
                f"{most_rms:g} and {most:g}"
            )
        if not (after := float(last.mean())) < (before := float(first.mean())):
            raise WrongResult(f"the loss went from {before:.5g} to {after:.5g} on a repeated batch")
        return worst

    def check_losses(self) -> None:
        if not torch.stack(self.losses).isfinite().all():
            raise WrongResult("the loss is not finite")
