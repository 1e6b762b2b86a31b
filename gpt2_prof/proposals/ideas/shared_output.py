"""Doing without the permutes before and after attention."""

from gpt2_prof.proposals.bounds import Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan


def argue(best: Bound) -> Argument:
    return Argument(
        f"Permuting the heads apart and back computes nothing, and takes {best.cost}.",
        "At best all of those copies disappear.",
    )


PLAN = Plan(
    how="Read Q, K and V in place through strides. Then write the projection as a sum of one product for "
    "each head, all adding into the same output tile in a fixed order.",
    risk="Attention and the projection are separate calls today, so `gpt2.cuh` must change too.",
    check="The result must match the permuted path, and repeat bit for bit.",
    prototype="matmul-shared-output",
)
IDEA = Idea(
    "shared-output",
    "no head permutes",
    "Project straight from the heads",
    lambda basis: basis.removing("layout"),
    argue,
    PLAN,
    with_cublas=PLAN._replace(
        how="Call the batched products once for each sequence, with a leading dimension of 3·C and a stride "
        "of one head. They then read Q, K and V in place, and PV can write straight into the output.",
        risk="That makes B times as many calls, each with less work. The input must stay intact, so scores "
        "that now overwrite it need another buffer.",
        prototype=None,
    ),
    products=("qk", "pv"),
)
