"""Running the matrix products in BF16 or FP16."""

from gpt2_prof.analysis.limits import NEAR_FLOOR
from gpt2_prof.core.precision import LOGITS_RMSE
from gpt2_prof.core.units import percent, scientific
from gpt2_prof.core.words import listed, named, sentences
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import PRODUCTS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan


def bound(basis: Basis) -> Bound | None:
    """It applies to the products in TF32, and to cuBLAS's, which one call turns to TF32."""
    if basis.results.manifest.lacks_tf32:
        return None
    wide = (Arithmetic.TF32, Arithmetic.TENSOR)
    products = [p for p in basis.parts(*PRODUCTS) if p.arithmetic in wide or (p.in_library and not p.tensor)]
    return Bound(basis, basis.after_repairs_ms(products) / 2, products)


def argue(best: Bound) -> Argument:
    results, costliest = best.basis.results, max(best.parts, key=lambda part: part.ms)
    reach, risk = costliest.of_floor or 0, None
    if costliest.tensor and (rmse := results.logits_rmse(costliest.variant)):
        whose = "its" if results.manifest.merge else "this"
        limit = f"the course's limit of {LOGITS_RMSE}"
        verdict = f"over {limit}, so try FP16 first" if 8 * rmse > LOGITS_RMSE else f"within {limit}"
        scaled = f"Eight times {named(costliest.variant)}'s RMSE on {whose} run's logits"
        risk = f"{scaled} is {scientific(8 * rmse)}, {verdict}."
    rules = results.rules
    if broke := [v for v in rules if any(r.rule == "precision" and r.level == "failure" for r in rules[v])]:
        risk = sentences(risk, f"Either needs a variant of its own, as {listed(broke)} may not use 16 bits.")
    where = " on tensor cores" if all(part.tensor for part in best.parts) else ""
    helpers = ", with their helper kernels," if any(part.own_helpers for part in best.parts) else ""
    why = sentences(
        f"The products{where}{helpers} take {best.cost}.",
        costliest.tensor
        and NEAR_FLOOR <= reach <= 1
        and f"The costliest already runs at {percent(reach)} of its floor's speed, so tuning has little left "
        "to give.",
    )
    halving = "Sixteen bits at best double TF32's rate and halve the bytes, which would halve that time."
    return Argument(why, halving, risk)


PLAN = Plan(
    how="Convert the weights once, at load. Have each kernel that feeds a product write 16-bit values, "
    "multiply those on tensor cores into FP32 sums, and keep the residual stream in FP32.",
    risk="FP16 has TF32's 10 fraction bits, but overflows past 65,504. BF16 can't overflow there, but has 7 "
    "bits, so its rounding errors are about eight times larger.",
    check="Convert one matmul at a time and watch the logits' RMSE; in ncu, its DRAM reads should halve.",
)
IDEA = Idea(
    "bf16",
    "16-bit operands",
    "Run the products in 16 bits: BF16 or FP16",
    bound,
    argue,
    PLAN,
    with_cublas=PLAN._replace(
        how="Convert the weights once, at load. Have each kernel that feeds a product write 16-bit values, "
        "pass those to `cublasGemmEx` with `CUBLAS_COMPUTE_32F`, and keep the residual stream in FP32."
    ),
)
