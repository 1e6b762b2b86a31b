"""Queries and keys whose scores are hard on a softmax.

On real text, GPT-2's scores run from -300 to +113, and exp overflows at 89. Random tokens reach only 56.
The queries and keys here are small whole numbers, so their products are exact in TF32 and FP16 too.
Each input adds one difficulty to those before it, so the first that fails tells the cause.
"""

import math
from collections.abc import Callable
from functools import partial

from gpt2_prof.core.mistakes import Mistake
from gpt2_prof.ops.op import LAST_BLOCK, Buffers, HardInput, Operands, Tensor, seeded_normal

MODERATE, LARGE, VERY_NEGATIVE = 56, 112, -200
KEY_LEVEL = 32  # a key's first channel, where it carries an offset to the scores
LIMIT = 1e-2  # these inputs look for overflow and underflow, and the others judge precision

LARGE_SCORES = "large scores"
NO_MAXIMUM = Mistake(
    "the softmax does not subtract the row's maximum, so exp overflows on scores above 88, which real "
    "text gives",
    "subtract the maximum before exp",
)
MASKED_MAXIMUM = Mistake(
    "the row's maximum includes masked scores, so the visible ones underflow",
    "take the maximum over the visible keys only",
)
UNSCALED_MAXIMUM = Mistake(
    "these scores are too small to overflow by themselves, so what is subtracted from them is not their "
    "maximum",
    "scale the scores and their maximum alike",
)
WRONG_MAXIMUM = Mistake(
    "the softmax does not subtract the whole row's maximum, so exp fails on a high peak, which real text "
    "gives",
    "take the largest signed score over every visible key, thread and tile",
)
MAXIMUM_FROM_ZERO = Mistake(
    "the maximum starts at zero or FLT_MIN, so a row of very negative scores underflows",
    "start it at -INFINITY",
)

Shaper = Callable[[Tensor, Tensor], None]  # changes Q and K, each (B, NH, T, HS), in place


def query_level(offset: float, head_size: int) -> int:
    """What a query must hold, in a channel where a key holds KEY_LEVEL, to add `offset` to their score."""
    return round(offset * math.sqrt(head_size) / KEY_LEVEL)


def _qkv(shape_scores: Shaper, data: Operands) -> Buffers:
    """Return Q, K and V for a hard input.

    Random signs give scores of unit spread. The first channel is left free for an offset.
    """
    sizes = data.shape.B, data.shape.T, 3, data.model.heads, data.model.channels // data.model.heads
    qkv = seeded_normal(*sizes)
    q, k, _ = qkv.permute(2, 0, 3, 1, 4)
    for signs in (q, k):
        signs.sign_()[..., 0] = 0
    shape_scores(q, k)
    return {"qkv": qkv.to(data.device)}


def _shifted(offset: float, q: Tensor, k: Tensor) -> None:
    q[..., 0], k[..., 0] = query_level(offset, q.shape[-1]), KEY_LEVEL


def _large_where_masked(behind: float, q: Tensor, k: Tensor) -> None:
    """In each head, one key scores high with just those queries that must not see it."""
    import torch

    batch, heads, length, size = q.shape
    key = (length - 1 - 7 * torch.arange(batch * heads).view(batch, heads, 1)) % length
    distance = torch.arange(length) - key
    q[..., 0] = query_level(LARGE, size) * ((distance < 0) | (distance > behind))
    k[..., 0] = KEY_LEVEL * (distance == 0)


def _peaked(behind: float, q: Tensor, k: Tensor) -> None:
    """Each query copies one key, at most `behind` before it. That scores about LARGE, the rest -LARGE."""
    import torch

    length, size = q.shape[2:]
    positions = torch.arange(length)
    choices = positions.clamp_max(int(min(behind, length))) + 1
    back = (torch.rand(q.shape[:3], generator=torch.Generator().manual_seed(1)) * choices).long()
    gain = math.floor(2 * LARGE * math.sqrt(size) / (size - 1))
    q.copy_(gain * k.gather(2, (positions - back).unsqueeze(-1).expand_as(k)))
    _shifted(-LARGE, q, k)


def hard_inputs(behind: float = math.inf) -> tuple[HardInput, ...]:
    """Return the hard inputs for an attention in which a query sees `behind` keys before its own."""

    def scores(name: str, shape_scores: Shaper, cause: Mistake, possible: bool = True) -> HardInput:
        return HardInput(name, partial(_qkv, shape_scores), cause, LIMIT, possible, also_long=True)

    return (
        scores("moderate scores", partial(_shifted, MODERATE), UNSCALED_MAXIMUM),
        scores(LARGE_SCORES, partial(_shifted, LARGE), NO_MAXIMUM),
        scores("large masked scores", partial(_large_where_masked, behind), MASKED_MAXIMUM),
        scores("peaked scores", partial(_peaked, behind), WRONG_MAXIMUM),
        scores("a late maximum", partial(_peaked, 3), WRONG_MAXIMUM),
        LAST_BLOCK,
        # On real text, no row's maximum was seen below -11.
        scores("very negative scores", partial(_shifted, VERY_NEGATIVE), MAXIMUM_FROM_ZERO, possible=False),
    )
