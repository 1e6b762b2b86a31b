"""Windowed attention. The model does not call it; the course's own test does, with sizes of its choosing."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gpt2_prof.core import FLOAT, ModelConfig, Peer, Shape, Work
from gpt2_prof.core.library import Call
from gpt2_prof.core.mistakes import Mistake
from gpt2_prof.ops import hard_scores
from gpt2_prof.ops.attention import BY_C, BY_HS, UNSCALED, split_heads
from gpt2_prof.ops.op import Group, Mistakes, Op, OpCase, Operands, Part, Tensor, seeded_normal

NAME = "local-attention"
WINDOW = 128  # the keys before a query that it sees. It also sees its own.
STRICT_SHARE, STRICT_FLOOR = 0.1, 1e-6  # the course allows each value share * (|expected| + floor)

# The first failure is the one that is shown, so each bug meets the case that names it best first. At
# T = 197, GPT-2's T x T scores overrun `inp` by less than its guard band.
SHAPES = (Shape(2, 64), Shape(1, 35), Shape(1, 128), Shape(1, 129), Shape(1, 197), Shape(2, 333))
OTHER_HEADS = {"5 heads of 32": (5, 32), "3 heads of 16": (3, 16)}
OTHER_HEADS_SHAPE = Shape(2, 300)

KEYS = "query t must see keys max(0, t - 128) to t, which is 129 keys"
TOO_FEW, TOO_MANY = (Mistake(f"the window holds {keys} keys", KEYS) for keys in (WINDOW, WINDOW + 2))
NO_WINDOW = Mistake("there is no window, so this is full attention", KEYS)
NO_MASK = Mistake("the causal mask is lost", KEYS)
NO_MASK_AHEAD = Mistake("the window has a start but no end, so the causal mask is lost", KEYS)
BOTH_SIDES = Mistake("the window reaches to both sides, so the causal mask is lost", KEYS)
BY_8 = Mistake("the scores are divided by 8 whatever HS is", "the scale must be 1/sqrt(HS)")
NO_ROOM = Mistake(
    "`inp` has no spare room for scores, unlike attention_forward's", "keep the scores in shared memory"
)
NARROW_TYPE = Mistake("it rounds to TF32 or FP16, or approximates coarsely", "compute in FP32 throughout")
FIXED_HEADS = Mistake(
    "NH or HS is taken as fixed, since it is right with the model's heads", "use the arguments for both"
)


def visible(queries: Tensor, keys: Tensor, behind: float = WINDOW, ahead: float = 0) -> Tensor:
    """Return, for each query's position, which of the keys' positions it sees."""
    distance = queries.unsqueeze(-1) - keys.unsqueeze(-2)
    return (distance <= behind) & (distance >= -ahead)


def reference(
    qkv: Tensor,
    heads: int,
    behind: float = WINDOW,
    ahead: float = 0,
    divisor: float | None = None,
    keeps_first: bool = False,
) -> Tensor:
    """Compute windowed attention.

    With the defaults it is the course's definition. `keeps_first` lets every query see key 0 as well.
    """
    import torch

    q, k, v = split_heads(qkv, heads)
    positions = torch.arange(qkv.shape[1], device=qkv.device)
    seen = visible(positions, positions, behind, ahead)
    seen[:, 0] |= keeps_first
    scores = (q @ k.mT).div_(divisor or math.sqrt(q.shape[-1])).masked_fill_(~seen, -math.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


def mistakes(qkv: Tensor, heads: int) -> Mistakes:
    """Return the outputs of known mistakes. Of several that give the same output, the last is named."""
    size = qkv.shape[-1] // 3 // heads

    def wrong(behind: float = WINDOW, ahead: float = 0, divisor: float | None = None) -> Callable[[], Tensor]:
        return lambda: reference(qkv.double(), heads, behind, ahead, divisor)

    return {
        TOO_FEW: wrong(WINDOW - 1),
        TOO_MANY: wrong(WINDOW + 1),
        NO_WINDOW: wrong(math.inf),
        BOTH_SIDES: wrong(ahead=WINDOW),
        NO_MASK_AHEAD: wrong(ahead=math.inf),
        NO_MASK: wrong(math.inf, math.inf),
        UNSCALED: wrong(divisor=1),
        BY_HS: wrong(divisor=size),
        BY_C: wrong(divisor=math.sqrt(heads * size)),
        BY_8: wrong(divisor=8),
    }


def visible_scores(length: int) -> int:
    """Count the scores within the window, in one head of one sequence."""
    growing = min(length, WINDOW + 1)
    return growing * (growing + 1) // 2 + (length - growing) * (WINDOW + 1)


def work(shape: Shape, model: ModelConfig) -> Work:
    c = model.channels
    return Work(4 * shape.B * visible_scores(shape.T) * c, FLOAT * 4 * shape.tokens * c)


def peer_calls(qkv: Tensor, heads: int) -> dict[str, Call]:
    """PyTorch's fused attention, which keeps FP32's accuracy whatever its matmuls are allowed."""
    import torch
    from torch.nn.functional import scaled_dot_product_attention as attend

    q, k, v = split_heads(qkv, heads)
    positions = torch.arange(qkv.shape[1], device=qkv.device)
    bias = torch.where(visible(positions, positions), 0.0, -math.inf)
    calls: dict[str, Call] = {
        "fused attention, masked": lambda: attend(q, k, v, bias).transpose(1, 2).flatten(2)
    }
    if qkv.shape[1] <= WINDOW + 1:
        calls["fused attention, causal"] = lambda: attend(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
    if qkv.is_cuda:  # the same kernel can skip the tiles outside a window, but only through this operator
        operands = (*(x.transpose(1, 2) for x in (q, k, v)), *[None] * 5)
        sliding = partial(
            torch.ops.aten._efficient_attention_forward, *operands, 0.0, 1, window_size=WINDOW + 1
        )
        calls["fused attention, sliding window"] = lambda: sliding()[0].flatten(2)
    return calls


def make_case(data: Operands) -> OpCase:
    shape, model = data.shape, data.model
    heads, size = OTHER_HEADS.get(data.site, (model.heads, model.channels // model.heads))
    sizes = shape.B, shape.T, 3 * heads * size
    qkv = seeded_normal(*sizes).to(data.device) if data.site in OTHER_HEADS else data.tensor("qkv", *sizes)
    expected = reference(qkv.double(), heads)
    return OpCase(
        expected,
        work(shape, replace(model, channels=heads * size)),
        scalars={"B": shape.B, "T": shape.T, "NH": heads, "HS": size},
        scratch={"inp": qkv.numel(), "qkvr": qkv.numel()},
        overwritten={"inp": qkv},
        mistakes=mistakes(qkv, heads),
        strict_limit=(STRICT_SHARE * (expected.abs() + STRICT_FLOOR), NARROW_TYPE),
        overruns={"inp": lambda _: NO_ROOM},
        peer=lambda: (Peer.TORCH_FP32, peer_calls(qkv, heads)),
    )


def own_cases(model: ModelConfig) -> list[tuple[str, Shape]]:
    shapes = [shape for shape in SHAPES if model.max_positions > shape.T] + [Shape(1, model.max_positions)]
    return [*((NAME, shape) for shape in shapes), *((site, OTHER_HEADS_SHAPE) for site in OTHER_HEADS)]


OP = Op(
    NAME,
    "float* out, float* qkvr, float* inp, int B, int T, int NH, int HS",
    make_case,
    parts=(Part(NAME, Group.ATTENTION, work, is_product=True, label="windowed attention"),),
    optional=True,
    replaces=("qk", "softmax", "pv", "layout", "attention"),  # in a gpt2.cuh that does call it
    function_name="local_attention_forward_gpu",
    own_cases=own_cases,
    hard_inputs=hard_scores.hard_inputs(behind=WINDOW),
)
