"""Causal attention. A profile shows it as two products, a softmax and the head permutes, or else whole."""

import math
from collections.abc import Callable
from functools import partial

from gpt2_prof.core import FLOAT, ModelConfig, Peer, Shape, Work
from gpt2_prof.ops import softmax
from gpt2_prof.ops.op import Group, Op, Operands, Part, Problem, Tensor

# The course zeroes `att` once, and the other two buffers hold whatever numbers were last stored there.
COURSE_SCRATCH = {"att": 0.0, "qkvr": 0.5, "inp": 0.5}
ZEROED_ATT = (
    "it is right only if its scratch buffers hold no NaN and `att` starts at zero, which the course does once"
)


def split_heads(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    """(B, T, 3C) to Q, K and V of (B, NH, T, C/NH)."""
    return qkv.view(*qkv.shape[:2], 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()


def reference(qkv: Tensor, heads: int, causal: bool = True) -> Tensor:
    """Written out step by step, so that the reference does not depend on a fused kernel."""
    q, k, v = split_heads(qkv, heads)
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    weights = softmax.causal_softmax(scores) if causal else scores.softmax(-1)
    return (weights @ v).transpose(1, 2).flatten(2)


def fused(qkv: Tensor, heads: int) -> Tensor:
    from torch.nn import functional

    q, k, v = split_heads(qkv, heads)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


def product_work(shape: Shape, model: ModelConfig) -> Work:
    scores, c = softmax.visible_scores(shape, model), model.channels
    return Work(2 * scores * c / model.heads, FLOAT * (2 * shape.tokens * c + scores))


def work(shape: Shape, model: ModelConfig) -> Work:
    return Work(2 * product_work(shape, model).flops, FLOAT * 4 * shape.tokens * model.channels)


def problem(data: Operands) -> Problem:
    shape, c, heads = data.shape, data.model.channels, data.model.heads
    qkv, scores = data.tensor("qkv", shape.B, shape.T, 3 * c), shape.tokens * heads * shape.T
    ways: dict[str, Callable[[Tensor, int], Tensor]] = {
        "fused attention": fused,
        "matmuls and softmax": reference,
    }
    calls = {name: partial(attend, qkv, heads) for name, attend in ways.items()}
    return Problem(
        reference(qkv.double(), heads),
        work(shape, data.model),
        scalars={"B": shape.B, "T": shape.T, "C": c, "NH": heads},
        scratch={"inp": max(qkv.numel(), scores), "qkvr": qkv.numel(), "att": scores},
        overwritten={"inp": qkv},
        mistakes={"the causal mask is lost": lambda: reference(qkv.double(), heads, causal=False)},
        lenient_scratch=(COURSE_SCRATCH, ZEROED_ATT),
        peer=lambda: (Peer.of("torch", data.precision), calls),
    )


def _product(name: str, title: str) -> Part:
    label, noun = f"attention {title}", f"attention's {title}"
    return Part(name, Group.ATTENTION_PRODUCTS, product_work, is_product=True, label=label, noun=noun)


OP = Op(
    "attention",
    "float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH",
    problem,
    parts=(
        _product("qk", "QKᵀ"),
        Part("softmax", Group.SOFTMAX, softmax.work, header=softmax.OP.header),
        _product("pv", "PV"),
        Part("layout", Group.ATTENTION_PRODUCTS, label="head permutes", noun="the permuting of heads"),
        Part("attention", Group.ATTENTION, work, is_product=True),
    ),
    cleared={"out": "B * T * C", "qkvr": "B * T * 3 * C"},
)
