"""Splitting the batch over two GPUs."""

from gpt2_prof.core.words import at
from gpt2_prof.ops import PARTS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan


def _batch(basis: Basis) -> int:
    return basis.shape.B if basis.shape else 1


def bound(basis: Basis) -> Bound:
    return Bound(basis, basis.after_repairs_ms(basis.parts(*PARTS)) * (_batch(basis) // 2) / _batch(basis))


def argue(best: Bound) -> Argument:
    return Argument(
        f"The {_batch(best.basis)} sequences{at(best.basis.shape)} never exchange data.",
        f"With two GPUs the busier one keeps {(_batch(best.basis) + 1) // 2} of them.",
    )


IDEA = Idea(
    "several-gpus",
    "two GPUs",
    "Split the batch over two GPUs",
    bound,
    argue,
    Plan(
        how="Copy the weights to each GPU once, and let one host thread for each run half of the sequences.",
        risk="It doubles the hardware, and half a batch fills each GPU less well.",
        check="The joined logits must match one GPU's, and nsys must show the two passes overlap.",
    ),
    last_resort=True,
)
