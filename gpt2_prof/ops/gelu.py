"""GELU in its tanh form."""

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.ops.op import Group, Op, Operands, Part, Problem, Tensor


def reference(x: Tensor) -> Tensor:
    from torch.nn import functional

    return functional.gelu(x, approximate="tanh")


def work(shape: Shape, model: ModelConfig) -> Work:
    values = shape.tokens * 4 * model.channels
    return Work(9 * values, FLOAT * 2 * values)


def problem(data: Operands) -> Problem:
    inp = data.tensor("fc", data.shape.tokens, 4 * data.model.channels)
    return Problem(reference(inp.double()), work(data.shape, data.model), {"N": inp.numel()}, {"inp": inp})


OP = Op(
    "gelu", "float* out, float* inp, int N", problem, (Part("gelu", Group.ELEMENTWISE, work, label="GELU"),)
)
