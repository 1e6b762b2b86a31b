"""Doing without the permutes before and after attention."""

from gpt2_prof.proposals.bounds import Bound
from gpt2_prof.proposals.idea import Idea, Plan


def plan(best: Bound) -> Plan:
    basis = best.basis
    how = "index Q, K and V inside its input, whose rows are 3·C apart, and write each head straight to `out`"
    if basis.calls_library("qk", "pv"):
        how = (
            "make one `cublasSgemmStridedBatched` call a sequence for each product, with a leading "
            "dimension of 3·C and a stride of one head, and let PV write straight to `out`"
        )
    return Plan(
        why=f"Permuting the heads apart and back computes nothing, and takes {best.cost}.",
        steps=f"{basis.function('qk')} would {how}. Its permute kernels would go.",
        bound="Without those copies",
        check="The output must match the permuted path's, also at a ragged T.",
        prototype=None if basis.calls_library("qk", "pv") else "matmul-shared-output",
        risk="the input must now stay intact, so any scores that overwrite it need another buffer",
    )


IDEA = Idea(
    "shared-output",
    "no head permutes",
    "Attention without its permutes",
    lambda b: b.removing("layout"),
    plan,
)
