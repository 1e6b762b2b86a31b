"""One layer's attention in a decode step, from a KV cache behind the course's globals.

Only `bench` calls it. In its shape, T is the context, which ends with the new token.
"""

from contextlib import ExitStack

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.core.library import Call, Library
from gpt2_prof.ops import attention
from gpt2_prof.ops.op import Buffers, Op, OpCase, Operands, Tensor
from gpt2_prof.source.lexer import words

NAME = "decode-attention"


class CachedAttention(Op):
    """It has no function of its own: it is attention_forward with the cache switched on."""

    @property
    def header(self) -> str:
        return attention.OP.header

    @property
    def multiplies(self) -> bool:
        return True

    def is_defined_in(self, source: str) -> bool:
        return "g_enable_kv_cache" in words(source) and attention.OP.is_defined_in(source)


def reference(qkv: Tensor, heads: int) -> Tensor:
    """The last token's output, as (B, 1, C)."""
    q, k, v = attention.split_heads(qkv, heads)
    return attention.attend_to(q[:, :, -1:], k, v)


def work(shape: Shape, model: ModelConfig) -> Work:
    """Return a step's work. The bytes are those of one layer's keys and values, in FP32."""
    cached = 2 * shape.tokens * model.channels
    return Work(2 * cached, FLOAT * cached)


def fill_cache(library: Library, prompt: Tensor, heads: int) -> None:
    """Passes the (B, T, 3C) prompt through the first layer of a new cache."""
    b, t, width = prompt.shape
    inp = prompt.new_zeros(b * t * max(width, heads * t))
    inp[: prompt.numel()] = prompt.flatten()
    out, qkvr, att = (prompt.new_zeros(b * t * floats) for floats in (width // 3, width, heads * t))
    library.wait()
    library.call("gpt2prof_first_layer_at", 0)
    library.call(attention.OP.symbol, out, qkvr, att, inp, b, t, width // 3, heads)
    library.wait()


def make_case(data: Operands) -> OpCase:
    shape, c, heads = data.shape, data.model.channels, data.model.heads
    qkv, scores = data.tensor("qkv", shape.B, shape.T, 3 * c), shape.tokens * heads
    new_token = qkv[:, -1]

    def launcher(library: Library, buffers: Buffers, held: ExitStack) -> Call:
        held.callback(library.call, "gpt2prof_drop_cache")
        fill_cache(library, qkv[:, :-1], heads)
        pointers = [buffers[name] for name in ("out", "qkvr", "att", "inp")]

        def step() -> None:
            library.call("gpt2prof_first_layer_at", shape.T - 1)
            library.call(attention.OP.symbol, *pointers, shape.B, 1, c, heads)

        return step

    return OpCase(
        reference(qkv.double(), heads),
        work(shape, data.model),
        scratch={"inp": max(new_token.numel(), scores), "qkvr": new_token.numel(), "att": scores},
        overwritten={"inp": new_token},
        lenient_scratch=(attention.COURSE_SCRATCH, attention.ZEROED_ATT),
        launcher=launcher,
    )


OP = CachedAttention(NAME, "", make_case, optional=True, bench_sizes=(Shape(1, 1024), Shape(32, 1024)))
