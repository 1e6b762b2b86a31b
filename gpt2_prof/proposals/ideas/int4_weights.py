"""Storing the layers' weights in four bits."""

from gpt2_prof.core.units import duration, size
from gpt2_prof.core.words import at
from gpt2_prof.ops import MATMULS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan


def bound(basis: Basis) -> Bound:
    """The logits' weights stay as they are, since they are also the embeddings."""
    matmuls = [part for part in basis.parts(*MATMULS) if part.name != "logits"]
    return Bound(basis, min(basis.after_repairs_ms(matmuls), basis.reading_ms(matmuls)) * 7 / 8, matmuls)


def argue(best: Bound) -> Argument:
    basis = best.basis
    return Argument(
        f"The layers read {size(basis.weight_bytes(best.parts))} of weights, however few the tokens. At "
        f"DRAM's ceiling that takes {duration(basis.reading_ms(best.parts))} of their matmuls' "
        f"{duration(best.cost_ms)}{at(basis.shape)}.",
        "Four bits in place of 32 remove seven eighths of that traffic; faster 16-bit arithmetic is not "
        "counted.",
    )


PLAN = Plan(
    how="Quantize each row offline, with one scale for each group of inputs. Unpack to FP16 in registers, "
    "multiply with FP16 activations on tensor cores, and accumulate in FP32.",
    risk="This changes the model, so it can't meet the course's limits on the logits; and it pays only while "
    "there are few tokens.",
    check="Test the kernel against the dequantized weights, and the model by its next-token agreement with "
    "FP32.",
    prototype="matmul-int4",
)
IDEA = Idea(
    "int4-weights",
    "int4 weights",
    "Store the weights in four bits",
    bound,
    argue,
    PLAN,
    with_cublas=PLAN._replace(how=f"cuBLAS can't do this, so it needs a new kernel. {PLAN.how}"),
    changes_model=True,
)
