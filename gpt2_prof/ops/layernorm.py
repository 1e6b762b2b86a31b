"""Layer normalisation. The course gives `mean` and `rstd` one float each, not one for each row."""

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.ops.op import Group, Op, Operands, Part, Problem, Tensor


def reference(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    from torch.nn import functional

    return functional.layer_norm(x, weight.shape, weight, bias, eps=1e-5)


def work(shape: Shape, model: ModelConfig) -> Work:
    values = shape.tokens * model.channels
    return Work(8 * values, FLOAT * (2 * values + 2 * model.channels))


def problem(data: Operands) -> Problem:
    shape, c = data.shape, data.model.channels
    inp = data.tensor("residual", shape.tokens, c, mean=1)
    weight, bias = data.tensor("ln2w", c), data.tensor("ln2b", c)
    return Problem(
        reference(inp.double(), weight.double(), bias.double()),
        work(shape, data.model),
        scalars={"B": shape.B, "T": shape.T, "C": c},
        inputs={"inp": inp},
        weights={"weight": weight, "bias": bias},
        scratch={"mean": 1, "rstd": 1},
    )


OP = Op(
    "layernorm",
    "float* out, float* mean, float* rstd, float* inp, float* weight, float* bias, int B, int T, int C",
    problem,
    parts=(Part("layernorm", Group.LAYERNORM, work, calls=lambda model: 2 * model.layers + 1),),
)
