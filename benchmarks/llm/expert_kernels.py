"""Triton kernels for a mixture of experts. Nothing is sorted or copied, and the host never waits.

A choice is one of a token's ACTIVE experts, and is numbered token × ACTIVE + its rank. Each expert has a
queue of the choices that fell on it. Their order in it varies from run to run, and changes no result.
"""

import triton
import triton.language as tl

from .kernels import _store


@triton.jit(do_not_specialize=["tokens"])
def route(
    logits: tl.tensor,
    chosen: tl.tensor,
    shares: tl.tensor,
    queues: tl.tensor,
    lengths: tl.tensor,
    tokens: tl.tensor,
    EXPERTS: tl.constexpr,
    ACTIVE: tl.constexpr,
    NORMALISE: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
    BLOCK_ACTIVE: tl.constexpr,
) -> None:
    """One program a token: choose its experts, and join their queues."""
    token, expert, rank = tl.program_id(0), tl.arange(0, BLOCK_EXPERTS), tl.arange(0, BLOCK_ACTIVE)
    scores = tl.load(logits + token * EXPERTS + expert, expert < EXPERTS, -float("inf")).to(tl.float32)
    odds = tl.exp(scores - tl.max(scores))
    # Even a token of NaNs must choose ACTIVE different experts, or a queue would overflow. So the odds are
    # ranked by their bits: ptxas drops a test for NaN after an exponential.
    left = tl.where(expert < EXPERTS, odds.to(tl.int32, bitcast=True) & 0x7FFFFFFF, -1)
    best, bits = tl.zeros([BLOCK_ACTIVE], tl.int32), tl.zeros([BLOCK_ACTIVE], tl.int32)
    for turn in tl.static_range(ACTIVE):
        highest, winner = tl.max(left, 0, return_indices=True)
        best, bits = tl.where(rank == turn, winner, best), tl.where(rank == turn, highest, bits)
        left = tl.where(expert == winner, -1, left)
    share = bits.to(tl.float32, bitcast=True)
    choice, real = token * ACTIVE + rank, rank < ACTIVE
    tl.store(chosen + choice, best.to(chosen.dtype.element_ty), real)
    tl.store(shares + choice, share / (tl.sum(share) if NORMALISE else tl.sum(odds)), real)
    place = tl.atomic_add(lengths + best, 1, real, sem="relaxed")
    tl.store(queues + best * tokens + place, choice, real)


@triton.jit(do_not_specialize=["tokens"])
def expert_product(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    queues: tl.tensor,
    lengths: tl.tensor,
    shares: tl.tensor,
    input_scale: tl.tensor,
    weight_scales: tl.tensor,
    scale: tl.tensor,
    tokens: tl.tensor,
    EXPERTS: tl.constexpr,
    ACTIVE: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
    BAND: tl.constexpr,
    BLOCK_CHOICES: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
) -> None:
    """One program for each tile of a queue and block of outputs. `out` has a row for each choice.

    Without `shares`, it is the SwiGLU of the gate and up projections, and `x` has a row for each token.
    With them, it is the down projection times the share, and `x` has a row for each choice.
    The weights are the left operand: Hopper's product takes 64 rows or more there, and a queue can be short.
    """
    GATED: tl.constexpr = shares is None
    # BAND tiles in a row take the same block of outputs, so that an expert's weights come from the L2 cache.
    blocks: tl.constexpr = (OUTPUTS + BLOCK_OUTPUTS - 1) // BLOCK_OUTPUTS
    tile = tl.program_id(0) // (BAND * blocks) * BAND + tl.program_id(0) % BAND
    output = tl.program_id(0) // BAND % blocks * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)

    every = tl.arange(0, BLOCK_EXPERTS)
    tiles = tl.cdiv(tl.load(lengths + every, every < EXPERTS, 0), BLOCK_CHOICES)
    earlier = tl.cumsum(tiles, 0) <= tile
    expert = tl.sum(earlier.to(tl.int32))
    if expert >= EXPERTS:  # the grid allows for the most tiles that any routing needs
        return
    place = (tile - tl.sum(tl.where(earlier, tiles, 0))) * BLOCK_CHOICES + tl.arange(0, BLOCK_CHOICES)
    queued = place < tl.load(lengths + expert)
    choice = tl.load(queues + expert * tokens + place, queued, 0).to(tl.int64)

    channel = tl.arange(0, BLOCK_INPUTS)
    x += (choice // ACTIVE if GATED else choice)[None, :] * INPUTS + channel[:, None]
    weight += expert.to(tl.int64) * ((2 if GATED else 1) * OUTPUTS * INPUTS)
    weight += (output % OUTPUTS)[:, None] * INPUTS + channel[None, :]
    total = tl.zeros([BLOCK_OUTPUTS, BLOCK_CHOICES], tl.float32)
    up = tl.zeros([BLOCK_OUTPUTS, BLOCK_CHOICES], tl.float32)
    for first in range(0, INPUTS, BLOCK_INPUTS):
        inside = (channel < INPUTS - first) | (INPUTS % BLOCK_INPUTS == 0)
        columns = tl.load(x + first, inside[:, None] & queued[None, :], 0.0)
        total = tl.dot(tl.load(weight + first, inside[None, :], 0.0), columns, total)
        if GATED:
            up = tl.dot(tl.load(weight + OUTPUTS * INPUTS + first, inside[None, :], 0.0), columns, up)

    if weight_scales is not None:
        factor = tl.load(input_scale) * tl.load(weight_scales + expert)
        total, up = total * factor, up * factor
    if GATED:
        total *= tl.sigmoid(total) * up
    else:
        total *= tl.load(shares + choice)[None, :]
    at = choice[None, :] * OUTPUTS + output[:, None]
    _store(out + at, total, queued[None, :] & (output < OUTPUTS)[:, None], scale)
