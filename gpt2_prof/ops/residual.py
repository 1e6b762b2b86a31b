"""The residual add."""

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.ops.op import Group, Op, OpCase, Operands, Part


def work(shape: Shape, model: ModelConfig) -> Work:
    values = shape.tokens * model.channels
    return Work(values, FLOAT * 3 * values)


def make_case(data: Operands) -> OpCase:
    x, y = (data.tensor(name, data.shape.tokens, data.model.channels) for name in ("encoded", "attproj"))
    return OpCase(x.double() + y, work(data.shape, data.model), {"N": x.numel()}, {"inp1": x, "inp2": y})


OP = Op(
    "residual",
    "float* out, float* inp1, float* inp2, int N",
    make_case,
    parts=(Part("residual", Group.ELEMENTWISE, work, lambda m: 2 * m.layers, noun="the residual add"),),
)
