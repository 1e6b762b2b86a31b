"""Layer normalisation. The course gives `mean` and `rstd` one float each, not one for each row."""

from collections.abc import Iterator
from functools import partial

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.core.mistakes import Mistake
from gpt2_prof.ops.op import (
    LAST_BLOCK,
    Buffers,
    Group,
    HardInput,
    Mistakes,
    Op,
    OpCase,
    Operands,
    Part,
    Tensor,
    seeded_normal,
)

EPSILON = 1e-5
FORMULA = "divide by sqrt(variance + 1e-5)"
SMALL_EPSILON, LARGE_EPSILON = (
    Mistake(f"its epsilon is {how}", FORMULA) for how in ("too small", "too large")
)
EPSILON_OUTSIDE = Mistake("its epsilon is added after the square root", FORMULA)
UNBIASED = Mistake("its variance is divided by C - 1", "divide by C")
ONE_PASS = Mistake(
    "a large mean cancels the variance, as it does in E[x²] - E[x]²", "sum the squares of x - mean instead"
)


def reference(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float = EPSILON) -> Tensor:
    from torch.nn import functional

    return functional.layer_norm(x, weight.shape, weight, bias, eps=epsilon)


def mistakes(x: Tensor, weight: Tensor, bias: Tensor) -> Mistakes:
    def with_epsilons(*epsilons: float) -> Iterator[Tensor]:
        return (reference(x.double(), weight.double(), bias.double(), epsilon) for epsilon in epsilons)

    def divided_by(deviation: Tensor) -> Tensor:
        return (x - x.double().mean(-1, keepdim=True)) / deviation.unsqueeze(-1) * weight + bias

    return {
        SMALL_EPSILON: partial(with_epsilons, 0, 1e-8, 1e-7, 1e-6),
        LARGE_EPSILON: partial(with_epsilons, 1e-4, 1e-3, 1e-2),
        EPSILON_OUTSIDE: lambda: divided_by(x.double().std(-1, correction=0) + EPSILON),
        UNBIASED: lambda: divided_by((x.double().var(-1) + EPSILON).sqrt()),
        "the bias is left out": lambda: reference(x.double(), weight.double(), 0 * bias.double()),
    }


def work(shape: Shape, model: ModelConfig) -> Work:
    values = shape.tokens * model.channels
    return Work(8 * values, FLOAT * (2 * values + 2 * model.channels))


def make_case(data: Operands) -> OpCase:
    shape, c = data.shape, data.model.channels
    inp = data.tensor("residual", shape.tokens, c, mean=1)
    weight, bias = data.tensor("ln2w", c), data.tensor("ln2b", c)
    return OpCase(
        reference(inp.double(), weight.double(), bias.double()),
        work(shape, data.model),
        scalars={"B": shape.B, "T": shape.T, "C": c},
        inputs={"inp": inp},
        weights={"weight": weight, "bias": bias},
        scratch={"mean": 1, "rstd": 1},
        mistakes=mistakes(inp, weight, bias),
    )


def _embeddings(data: Operands) -> Buffers:
    """The model's first call, whose rows have its least variance. That is where the epsilon shows."""
    return {"residual": data.known["encoded"], "ln2w": data.known["ln1w"], "ln2b": data.known["ln1b"]}


def _like_embeddings(data: Operands, _: int) -> Buffers:
    return {"residual": data.tensor("residual", data.shape.tokens, data.model.channels, scale=0.1, mean=0.05)}


def _rows(mean: float, deviation: float, data: Operands) -> Buffers:
    """Return random rows with this mean and deviation.

    The model's own rows have outliers, which bring a correct FP32 sum near the limit for a large mean.
    """
    rows = seeded_normal(data.shape.tokens, data.model.channels).to(data.device).double()
    return {"residual": reference(rows, rows.new_ones(rows.shape[-1]), 0 * rows[0]) * deviation + mean}


OP = Op(
    "layernorm",
    "float* out, float* mean, float* rstd, float* inp, float* weight, float* bias, int B, int T, int C",
    make_case,
    parts=(Part("layernorm", Group.LAYERNORM, work, calls=lambda model: 2 * model.layers + 1),),
    hard_inputs=(
        HardInput("the embeddings", _embeddings),
        LAST_BLOCK,
        # In GPT-2 a row's variance is at least 0.01, and its mean under a tenth of its deviation.
        HardInput("a tiny variance", partial(_rows, 0, 1e-4), possible=False),
        HardInput("a large mean", partial(_rows, 1000, 1), ONE_PASS, limit=1e-2, possible=False),
    ),
    scan_tensors=_like_embeddings,
)
