"""Running the matrix products in FP16."""

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.precision import LOGITS_RMSE
from gpt2_prof.core.units import scientific
from gpt2_prof.core.words import named
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS, PRODUCTS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Idea, Plan

BF16_COARSER = 8  # it has 7 bits of mantissa, where FP16 and TF32 have 10


def bound(basis: Basis) -> Bound | None:
    """It applies to the products in TF32, and to cuBLAS's, which one call turns to TF32."""
    if basis.results.manifest.lacks_tf32:
        return None
    wide = (Arithmetic.TF32, Arithmetic.TENSOR)
    products = [p for p in basis.parts(*PRODUCTS) if p.arithmetic in wide or (p.in_library and not p.tensor)]
    return Bound(basis, basis.after_repairs_ms(products) / 2, products)


def _why_not_bf16(results: Results) -> str:
    """FP16 rounds as TF32 does, so a variant with TF32 matmuls shows the error to expect."""
    in_tf32 = (p.variant for p in results.all_parts if p.name in MATMULS and p.arithmetic is Arithmetic.TF32)
    errors = {name: rmse for name in dict.fromkeys(in_tf32) if (rmse := results.logits_rmse(name))}
    if not (variant := next(iter(errors), None)):
        return "FP16 rounds as TF32 does, and BF16 eight times as coarsely."
    verdict = (
        ", would probably fail" if BF16_COARSER * errors[variant] > LOGITS_RMSE else ", leaves less room"
    )
    return (
        f"FP16 rounds like TF32, which gives {scientific(errors[variant])} in {named(variant)}; BF16, eight "
        f"times coarser{verdict}."
    )


def plan(best: Bound) -> Plan:
    basis = best.basis
    costliest = max(best.parts, key=lambda part: part.ms)
    how = f"{basis.kernel(costliest.name)} would multiply them on tensor cores into FP32 sums"
    if costliest.in_library:
        how = f"{basis.function(costliest.name)} would pass them to `cublasGemmEx` with FP32 sums"
    others = ", and so would the other products" if {p.name for p in best.parts} - set(MATMULS) else ""
    return Plan(
        why=f"The matrix products take {best.cost}.",
        steps="`gpt2.cuh` would convert the weights to FP16 once, at load, and the kernels that feed a "
        f"product would write FP16 too. {how}{others}. The residual stream would stay in FP32.",
        bound="At twice TF32's rate and half its bytes",
        check="With one matmul converted at a time, the logits' RMSE must stay under the course's "
        f"{LOGITS_RMSE}. {_why_not_bf16(basis.results)}",
        risk="FP16 overflows past 65,504",
    )


IDEA = Idea("bf16", "16-bit operands", "Matrix products in FP16", bound, plan)
