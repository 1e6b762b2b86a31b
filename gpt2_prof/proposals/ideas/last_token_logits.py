"""Computing the logits of each sequence's last token only."""

from gpt2_prof.core.units import duration, size
from gpt2_prof.core.words import counted
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Argument, Idea, Plan


def bound(basis: Basis) -> Bound | None:
    logits = basis.parts("logits")
    if not (logits and basis.shape and basis.shape.T > 1 and basis.results.ceilings):
        return None
    return Bound(basis, basis.after_repairs_ms(logits) - basis.reading_ms(logits), logits)


def argue(best: Bound) -> Argument:
    basis, shape = best.basis, best.basis.shape
    tokens, sequences = (shape.tokens, shape.B) if shape else (0, 0)
    return Argument(
        f"The logits matmul takes {best.cost}. It scores the vocabulary at all {tokens:,} positions, and "
        f"generating text reads only the last of each sequence: {counted(sequences, 'row')}.",
        f"The {size(basis.weight_bytes(best.parts))} of weights must still be read, which takes "
        f"{duration(basis.reading_ms(best.parts))} at DRAM's ceiling.",
    )


PLAN = Plan(
    how="Let the final matmul read only the last row of each sequence, through a row stride of T·C or a list "
    "of row indices, so that no copy is needed.",
    risk="Scoring a text needs every position's logits, and so do tests that compare them all; keep the full "
    "path behind a flag.",
    check="Those rows must match the same rows of the full output.",
    prototype="matmul-gather",
)
IDEA = Idea(
    "last-token-logits",
    "last-token logits",
    "Compute logits for the last token only",
    bound,
    argue,
    PLAN,
    with_cublas=PLAN._replace(
        how="Give cuBLAS the last row of the first sequence as the input, with a leading dimension of T·C "
        "and B columns. It then reads each sequence's last row in place.",
        prototype=None,
    ),
    products=("logits",),
)
