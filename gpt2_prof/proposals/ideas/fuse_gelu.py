"""Applying GELU in the fc matmul's epilogue."""

from gpt2_prof.core.units import size
from gpt2_prof.core.words import sentences
from gpt2_prof.proposals.bounds import Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan


def argue(best: Bound) -> Argument:
    work = best.parts[0].work
    rereads = (
        f"It rereads and rewrites the {size(work.bytes / 2)} that the fc matmul has just stored."
        if work
        else None
    )
    return Argument(
        sentences(f"GELU takes {best.cost}.", rereads),
        "At best the whole kernel disappears, and its arithmetic hides behind the matmul's.",
    )


PLAN = Plan(
    how="Apply GELU to each sum, after its bias, while it is still in a register, and then store it.",
    risk="The tanh lengthens the end of each tile, when no product is under way, and it needs registers; a "
    "kernel with one block on an SM may give back part of the gain.",
    check="Compare with the unfused pair, and see in nsys that the fc matmul grew by less than GELU took.",
)
IDEA = Idea(
    "fuse-gelu",
    "GELU in the matmul",
    "Fuse GELU into the fc matmul",
    lambda basis: basis.removing("gelu"),
    argue,
    PLAN,
    with_cublas=PLAN._replace(
        how="Call `cublasLtMatmul` for the fc matmul, with `CUBLASLT_EPILOGUE_GELU_BIAS`.",
        risk="cuBLASLt may pick a slower kernel for that epilogue, above all for misaligned activations.",
    ),
    products=("fc",),
)
