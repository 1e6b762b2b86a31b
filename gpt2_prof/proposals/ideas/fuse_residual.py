"""Adding the residual in the layernorm that follows it."""

from gpt2_prof.core.units import duration
from gpt2_prof.proposals.bounds import Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan


def argue(best: Bound) -> Argument:
    norms = duration(best.basis.best.profile.ms_of(["layernorm"]))
    return Argument(
        f"The residual adds take {best.cost}, and the layernorms {norms}. Each add is followed by a "
        "layernorm that reads back what it wrote.",
        "At best the add's own time disappears; the pair's traffic falls only from five tensors to four.",
    )


IDEA = Idea(
    "fuse-residual-layernorm",
    "residual in layernorm",
    "Fuse each residual add into the next layernorm",
    lambda basis: basis.removing("residual") if basis.parts("layernorm") else None,
    argue,
    Plan(
        how="Let the threads that own a row add the two inputs into registers, store that sum for the next "
        "residual, reduce it to its mean and variance, and store the normalised row.",
        risk="The two ops are separate calls today, so `gpt2.cuh` must change along with the kernels.",
        check="Both outputs must match the unfused pair's, with two launches fewer in each layer.",
    ),
)
