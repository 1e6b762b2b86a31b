"""Splitting the batch over two GPUs."""

from gpt2_prof.core.words import at
from gpt2_prof.ops import PARTS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Idea, Plan


def _batch(basis: Basis) -> int:
    return basis.shape.B if basis.shape else 1


def bound(basis: Basis) -> Bound:
    return Bound(basis, basis.after_repairs_ms(basis.parts(*PARTS)) * (_batch(basis) // 2) / _batch(basis))


def plan(best: Bound) -> Plan:
    return Plan(
        why=f"The {_batch(best.basis)} sequences{at(best.basis.shape)} never exchange data.",
        steps="`gpt2.cuh` would load one model on each GPU, and a host thread for each would call "
        "`gpt2_forward` on half of the sequences.",
        bound="If the time followed the busier GPU's share",
        check="The joined logits must match one GPU's, and nsys must show the passes overlap.",
        risk="half a batch fills each GPU less well",
    )


IDEA = Idea("several-gpus", "two GPUs", "The batch on two GPUs", bound, plan, last_resort=True)
