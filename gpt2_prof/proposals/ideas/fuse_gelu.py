"""Applying GELU in the fc matmul's epilogue."""

from gpt2_prof.core.words import sentences
from gpt2_prof.proposals.bounds import Bound
from gpt2_prof.proposals.idea import Idea, Plan


def plan(best: Bound) -> Plan:
    basis = best.basis
    how = f"{basis.kernel('fc')} would get a flag to apply GELU to each sum after the bias, before storing it"
    risk = "the tanh lengthens the end of each tile, so the matmul gives back part of the gain"
    if basis.calls_library("fc"):
        how = (
            f"A second form of {basis.function('fc')} would call `cublasLtMatmul` with "
            "`CUBLASLT_EPILOGUE_GELU_BIAS`"
        )
        risk = "cuBLASLt may pick a slower kernel for that epilogue, above all for misaligned activations"
    return Plan(
        why=sentences(
            f"GELU only rereads and rewrites what the fc matmul has just stored. It takes {best.cost}.",
            best.tuning,
        ),
        steps=f"{how}. `gpt2_forward` would use that for the fc matmul, and drop its call of `gelu_forward`"
        f"{basis.call_lines('gelu')}.",
        bound="If GELU hid behind the matmul",
        check="The output must match the unfused pair's, and under nsys the matmul must grow by less than "
        "that.",
        risk=risk,
    )


# The last milestone offers a fused epilogue as one of its own options.
IDEA = Idea(
    "fuse-gelu",
    "GELU in the matmul",
    "GELU inside the fc matmul",
    lambda basis: basis.removing("gelu"),
    plan,
    last_resort=True,
)
