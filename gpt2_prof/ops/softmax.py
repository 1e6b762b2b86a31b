"""The causal softmax by itself, in place. The course has no launcher for it, so only `bench` calls it."""

import math

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.ops.op import Op, OpCase, Operands, Tensor


def causal_softmax(scores: Tensor) -> Tensor:
    future = scores.new_ones(scores.shape[-2:]).triu(1).bool()
    return scores.masked_fill_(future, -math.inf).softmax(-1)


def visible_scores(shape: Shape, model: ModelConfig) -> float:
    """How many scores lie on or below the diagonal."""
    return shape.B * model.heads * shape.T * (shape.T + 1) / 2


def work(shape: Shape, model: ModelConfig) -> Work:
    scores = visible_scores(shape, model)
    return Work(5 * scores, FLOAT * 2 * scores)


def make_case(data: Operands) -> OpCase:
    shape, model = data.shape, data.model
    heads, scale = shape.B * model.heads, 1 / math.sqrt(model.channels // model.heads)
    scores = data.tensor("scores", heads, shape.T, shape.T, scale=1 / scale)
    return OpCase(
        causal_softmax(scale * scores.double()),
        work(shape, model),
        scalars={"heads": heads, "T": shape.T, "scale": scale},
        scratch={"att": scores.numel()},
        overwritten={"att": scores},
        in_place=lambda buffers: buffers["att"].view_as(scores).tril(),
    )


OP = Op("softmax", "float* att, int heads, int T, float scale", make_case, optional=True, shim="softmax")
