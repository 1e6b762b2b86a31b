"""Causal attention. A profile shows it as two products, a softmax and the head permutes, or else whole."""

import math
from collections.abc import Iterator
from functools import partial

from gpt2_prof.core import FLOAT, ModelConfig, Peer, Shape, Work
from gpt2_prof.core.mistakes import Mistake
from gpt2_prof.ops import hard_scores, softmax
from gpt2_prof.ops.op import Group, Mistakes, Op, OpCase, Operands, Part, Tensor

# The course zeroes `att` once, and the other two buffers hold whatever numbers were last stored there.
COURSE_SCRATCH = {"att": 0.0, "qkvr": 0.5, "inp": 0.5}
ZEROED_ATT = (
    "it is right only if its scratch buffers hold no NaN and `att` starts at zero, which the course does once"
)
UNSCALED, BY_HS, BY_C = (
    Mistake(f"the scores are {how}", "the scale must be 1/sqrt(HS)")
    for how in ("not scaled", "divided by HS", "divided by sqrt(NH * HS)")
)
SEES_NEXT = Mistake(
    "the mask is off by one, so each query also sees the next key", "let query t see keys 0 to t"
)
SCORES_LEFT = Mistake(
    "the softmax leaves the raw scores above the diagonal, and PV reads them",
    "zero them in the softmax, or stop PV at the diagonal",
)
OUTPUT_IN_ATT = Mistake(
    "the heads' (B, T, C) output is kept in `att`, which is too small for it when T is less than the head"
    " size",
    "keep it in `inp`, which is free by then",
)


def split_heads(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    """Split a (B, T, 3C) tensor into Q, K and V of (B, NH, T, C/NH)."""
    return qkv.view(*qkv.shape[:2], 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()


def reference(qkv: Tensor, heads: int) -> Tensor:
    """Compute attention step by step, so that the reference does not depend on a fused kernel."""
    q, k, v = split_heads(qkv, heads)
    return _weighted(softmax.causal_softmax(q @ k.mT / math.sqrt(q.shape[-1])), v)


def _weighted(weights: Tensor, v: Tensor) -> Tensor:
    return (weights @ v).transpose(1, 2).flatten(2)


def mistakes(qkv: Tensor, heads: int) -> Mistakes:
    q, k, v = split_heads(qkv, heads)
    length, size = q.shape[2:]

    def attended(divisor: float = math.sqrt(size), ahead: int = 0) -> Tensor:
        scores = (q.double() @ k.double().mT).div_(divisor)
        scores.masked_fill_(scores.new_ones(length, length).triu(ahead + 1).bool(), -math.inf)
        return _weighted(scores.softmax(-1), v.double())

    def with_scores_left() -> Iterator[Tensor]:
        """Yield the outputs if PV reads raw scores, scaled or not, to the end of a tile or of the row."""
        import torch

        right, future = attended(), (q.double() @ k.double().mT).triu_(1)
        for tile in (8, 16, 32, 64, 128, length):
            tiles = torch.arange(length, device=qkv.device) // tile
            leaked = _weighted(future * (tiles.unsqueeze(1) == tiles), v.double())
            yield from (right + leaked, right + leaked / math.sqrt(size))

    return {
        SCORES_LEFT: with_scores_left,
        SEES_NEXT: partial(attended, ahead=1),
        UNSCALED: partial(attended, 1),
        BY_HS: partial(attended, size),
        BY_C: partial(attended, math.sqrt(heads * size)),
        "the causal mask is lost": partial(attended, ahead=length),
    }


def attend_to(query: Tensor, keys: Tensor, values: Tensor, mask: "Tensor | float" = 0) -> Tensor:
    """Return the (B, 1, C) output for one query in each head, given as (B, NH, 1, HS)."""
    weights = (query @ keys.mT).div_(math.sqrt(query.shape[-1])).add_(mask).softmax(-1)
    return (weights @ values).transpose(1, 2).flatten(2)


def fused(qkv: Tensor, heads: int) -> Tensor:
    from torch.nn import functional

    q, k, v = split_heads(qkv, heads)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


def product_work(shape: Shape, model: ModelConfig) -> Work:
    scores, c = softmax.visible_scores(shape, model), model.channels
    return Work(2 * scores * c / model.heads, FLOAT * (2 * shape.tokens * c + scores))


def work(shape: Shape, model: ModelConfig) -> Work:
    return Work(2 * product_work(shape, model).flops, FLOAT * 4 * shape.tokens * model.channels)


def make_case(data: Operands) -> OpCase:
    shape, c, heads = data.shape, data.model.channels, data.model.heads
    qkv, scores = data.tensor("qkv", shape.B, shape.T, 3 * c), shape.tokens * heads * shape.T
    calls = {
        "fused attention": partial(fused, qkv, heads),
        "matmuls and softmax": partial(reference, qkv, heads),
    }
    return OpCase(
        reference(qkv.double(), heads),
        work(shape, data.model),
        scalars={"B": shape.B, "T": shape.T, "C": c, "NH": heads},
        scratch={"inp": max(qkv.numel(), scores), "qkvr": qkv.numel(), "att": scores},
        overwritten={"inp": qkv},
        mistakes=mistakes(qkv, heads),
        overruns={"att": lambda floats: OUTPUT_IN_ATT if floats == shape.tokens * c - scores else ""},
        lenient_scratch=(COURSE_SCRATCH, ZEROED_ATT),
        peer=lambda: (Peer.of("torch", data.precision), calls),
    )


def _product(name: str, title: str) -> Part:
    return Part(
        name,
        Group.ATTENTION_PRODUCTS,
        product_work,
        is_product=True,
        label=f"attention {title}",
        noun=f"attention's {title}",
        short_label=title,
    )


OP = Op(
    "attention",
    "float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH",
    make_case,
    parts=(
        _product("qk", "QKᵀ"),
        Part("softmax", Group.SOFTMAX, softmax.work, header=softmax.OP.header),
        _product("pv", "PV"),
        Part("layout", Group.ATTENTION_PRODUCTS, label="head permutes", noun="the permuting of heads"),
        Part("attention", Group.ATTENTION, work, is_product=True),
    ),
    cleared={"out": "B * T * C", "qkvr": "B * T * 3 * C"},
    # 1x99 has the partial tiles of 1x35, but is longer than a head is wide. 1x129 is the sanitizers' case.
    more_shapes=(Shape(1, 99), Shape(1, 129)),
    hard_inputs=hard_scores.hard_inputs(),
)
