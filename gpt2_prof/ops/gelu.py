"""GELU in its tanh form."""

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
)

LEAST, MOST = -32, 62  # the span of its inputs in GPT-2, on real text
FORMULA = "use 0.5 x (1 + tanh(sqrt(2/π) (x + 0.044715 x³)))"
ERF_FORM, SIGMOID_FORM = (Mistake(f"it is GELU's {form} form", FORMULA) for form in ("erf", "sigmoid"))
LARGE_INPUTS = Mistake(
    "it goes wrong only on large inputs, which real text gives",
    "clamp nothing, and call tanhf, since a quotient of exponentials overflows",
)


def reference(x: Tensor) -> Tensor:
    from torch.nn import functional

    return functional.gelu(x, approximate="tanh")


def work(shape: Shape, model: ModelConfig) -> Work:
    values = shape.tokens * 4 * model.channels
    return Work(9 * values, FLOAT * 2 * values)


def make_case(data: Operands) -> OpCase:
    inp = data.tensor("fc", data.shape.tokens, 4 * data.model.channels)
    mistakes: Mistakes = {
        ERF_FORM: lambda: inp * (1 + (inp.double() / 2**0.5).erf()) / 2,
        SIGMOID_FORM: lambda: inp * (1.702 * inp.double()).sigmoid(),
    }
    return OpCase(
        reference(inp.double()),
        work(data.shape, data.model),
        scalars={"N": inp.numel()},
        inputs={"inp": inp},
        mistakes=mistakes,
    )


def _whole_span(data: Operands) -> Buffers:
    import torch

    span = torch.linspace(LEAST, MOST, 4 * data.model.channels, device=data.device)
    return {"fc": span.repeat(data.shape.tokens)}


OP = Op(
    "gelu",
    "float* out, float* inp, int N",
    make_case,
    (Part("gelu", Group.ELEMENTWISE, work, label="GELU"),),
    hard_inputs=(HardInput("large values", _whole_span, LARGE_INPUTS), LAST_BLOCK),
)
