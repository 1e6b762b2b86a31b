"""Token and position embeddings."""

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.ops.op import Group, Op, OpCase, Operands, Part, Tensor


def reference(tokens: Tensor, wte: Tensor, wpe: Tensor) -> Tensor:
    return wte[tokens] + wpe[: tokens.shape[1]]


def work(shape: Shape, model: ModelConfig) -> Work:
    values = shape.tokens * model.channels
    return Work(values, FLOAT * (2 * values + shape.T * model.channels))


def make_case(data: Operands) -> OpCase:
    shape, model, tokens = data.shape, data.model, data.tokens()
    wte = data.tensor("wte", model.padded_vocab, model.channels)
    wpe = data.tensor("wpe", model.max_positions, model.channels)
    return OpCase(
        reference(tokens, wte.double(), wpe.double()),
        work(shape, model),
        scalars={"B": shape.B, "T": shape.T, "C": model.channels},
        weights={"inp": tokens, "wte": wte, "wpe": wpe},
    )


OP = Op(
    "encoder",
    "float* out, int* inp, float* wte, float* wpe, int B, int T, int C",
    make_case,
    parts=(Part("encoder", Group.ELEMENTWISE, work, calls=lambda _: 1, noun="the encoder"),),
)
