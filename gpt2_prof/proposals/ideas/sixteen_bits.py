"""Running the matrix products in BF16 or FP16."""

from gpt2_prof.core.precision import LOGITS_RMSE
from gpt2_prof.core.words import listed, sentences
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS, PRODUCTS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Idea, Plan


def bound(basis: Basis) -> Bound | None:
    """It applies to the products in TF32, and to cuBLAS's, which one call turns to TF32."""
    if basis.results.manifest.lacks_tf32:
        return None
    wide = (Arithmetic.TF32, Arithmetic.TENSOR)
    products = [p for p in basis.parts(*PRODUCTS) if p.arithmetic in wide or (p.in_library and not p.tensor)]
    return Bound(basis, basis.after_repairs_ms(products) / 2, products)


def plan(best: Bound) -> Plan:
    basis, rules = best.basis, best.basis.results.rules
    costliest = max(best.parts, key=lambda part: part.ms)
    how = f"{basis.kernel(costliest.name)} would multiply them on tensor cores into FP32 sums"
    if costliest.in_library:
        how = f"{basis.function(costliest.name)} would pass them to `cublasGemmEx` with FP32 sums"
    others = ", and so would the other products" if {p.name for p in best.parts} - set(MATMULS) else ""
    broke = (v for v in rules if any(r.rule == "precision" and r.level == "failure" for r in rules[v]))
    barred = listed(broke)
    return Plan(
        why=f"The matrix products take {best.cost}.",
        steps=sentences(
            "`gpt2.cuh` would keep an FP16 copy of the weights, made once at load, and the kernels that "
            f"feed a product would write FP16 too. {how}{others}. The residual stream would stay in FP32.",
            barred and f"It needs a folder of its own, as {barred} may not use 16 bits.",
        ),
        bound="At twice TF32's rate and half its bytes",
        check="With one matmul converted at a time, the logits' RMSE must stay under the course's "
        f"{LOGITS_RMSE}.",
        risk="FP16 overflows past 65,504; BF16 does not, but rounds eight times as coarsely",
    )


IDEA = Idea("bf16", "16-bit operands", "Products in 16 bits: FP16 or BF16", bound, plan)
