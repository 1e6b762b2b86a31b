"""Adding the residual in the layernorm that follows it."""

from gpt2_prof.core.words import sentences
from gpt2_prof.proposals.bounds import Bound
from gpt2_prof.proposals.idea import Idea, Plan


def plan(best: Bound) -> Plan:
    basis = best.basis
    return Plan(
        why=sentences(
            f"A layernorm reads back what each residual add has just written. The adds take {best.cost}.",
            best.tuning,
        ),
        steps=f"A copy of {basis.kernel('layernorm')} would take both inputs, add them, store the sum for "
        "the next residual, and normalise it. `gpt2_forward` would call that in place of each "
        f"`residual_forward`{basis.call_lines('residual')} and the layernorm after it.",
        bound="If the adds cost nothing there",
        check="Both outputs must match the unfused pair's.",
        risk="the traffic falls only from five tensors to four, so the gain may be mostly the saved launches",
    )


IDEA = Idea(
    "fuse-residual-layernorm",
    "residual in layernorm",
    "Each residual add inside the next layernorm",
    lambda basis: basis.removing("residual") if basis.parts("layernorm") else None,
    plan,
)
