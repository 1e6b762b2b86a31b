"""Building the matmuls from CUTLASS."""

from gpt2_prof.core.units import duration
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Idea, Plan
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


def plan(best: Bound) -> Plan:
    return Plan(
        why=f"The matmuls take {best.cost}.",
        steps=f"{best.basis.function('fc')} would call CUTLASS's TF32 GEMM, with a multi-stage pipeline and "
        "the bias in the epilogue, in one instance for few rows and one for many.",
        bound=f"At their TF32 floor of {duration(best.left_ms - best.profiled_ms)}",
        check="It must verify at a ragged shape such as 1×35.",
        risk="its fast kernels need 16-byte alignment, which the course's activations don't always have",
    )


# The last milestone offers CUTLASS as one of its own options.
IDEA = Idea("cutlass", "CUTLASS matmuls", "Matmuls from CUTLASS", bound, plan, last_resort=True)
