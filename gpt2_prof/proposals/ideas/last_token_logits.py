"""Computing the logits of each sequence's last token only."""

from gpt2_prof.core.units import size
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Idea, Plan


def bound(basis: Basis) -> Bound | None:
    logits = basis.parts("logits")
    if not (logits and basis.shape and basis.shape.T > 1 and basis.results.ceilings):
        return None
    return Bound(basis, basis.after_repairs_ms(logits) - basis.reading_ms(logits), logits)


def plan(best: Bound) -> Plan:
    basis = best.basis
    return Plan(
        why=f"Generating text reads one row of each sequence's logits, yet their matmul takes {best.cost}.",
        steps="A new `gpt2_forward_last` would take that row's position, since the course's generator pads "
        f"T. In place of the last matmul{basis.call_lines('logits', slice(-1, None))}, it would copy those "
        f"rows together and call {basis.function('logits')} with T = 1. The generator would read its B "
        "rows; `gpt2_forward` stays, as the course's test compares all logits.",
        bound=f"With only the {size(basis.weight_bytes(best.parts))} of weights left to read",
        check="For a padded prompt of 6 tokens, the rows must match the full output's.",
        risk="so few rows leave most of each tile empty",
        prototype=None if basis.calls_library("logits") else "matmul-gather",
    )


IDEA = Idea("last-token-logits", "last-token logits", "Logits for the last real token only", bound, plan)
