"""Building the matmuls from CUTLASS."""

from gpt2_prof.core.units import duration, flop_rate
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan
from gpt2_prof.workspace.assignment import CUBLAS


def bound(basis: Basis) -> Bound | None:
    """It applies only where no library has shown what tuning can reach."""
    ceilings, matmuls = basis.results.ceilings, basis.parts(*MATMULS)
    if basis.results.using(CUBLAS, basis.assignment) or any(part.in_library for part in matmuls):
        return None
    if not (ceilings and ceilings.tf32 and all(part.work and part.calls for part in matmuls)):
        return None
    floor = sum((ceilings.floor_ms(p.work, Arithmetic.TF32) or 0) * (p.calls or 0) for p in matmuls if p.work)
    return Bound(basis, basis.after_repairs_ms(matmuls) - floor, matmuls)


def argue(best: Bound) -> Argument:
    rate = sum((part.flops_per_s or 0) * part.kernel_ms for part in best.parts) / best.cost_ms
    ceilings = best.basis.results.ceilings
    possible = flop_rate((ceilings.tf32 or 0) if ceilings else 0)
    return Argument(
        f"The matmuls take {best.cost}, at {flop_rate(rate)} of a possible {possible} in TF32.",
        f"No kernel can go below their TF32 floor of {duration(best.left_ms - best.profiled_ms)}.",
    )


IDEA = Idea(
    "cutlass",
    "CUTLASS matmuls",
    "Build the matmuls from CUTLASS",
    bound,
    argue,
    Plan(
        how="Instantiate CUTLASS's TF32 GEMM with a multi-stage pipeline and the bias in the epilogue, once "
        "for few rows and once for many.",
        risk="Its fast kernels need 16-byte alignment, which the course's activations don't always have.",
        check="Verify at a ragged shape such as 1×35, then compare each matmul's TFLOP/s with cuBLAS's.",
    ),
)
