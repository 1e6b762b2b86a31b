"""Numbering a grid's threads block by block, where a kernel counts through the blocks first."""

from collections.abc import Sequence

from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.rewriting.swapping.work import BY_THE_WARP
from gpt2_prof.source.rewriting.threads import addends, factors
from gpt2_prof.source.rewriting.written import KernelEntry, names_in, replacing

ACROSS_BLOCKS = [["blockIdx.x"], ["gridDim.x", "threadIdx.x"]]  # the factors of each addend, sorted
BY_BLOCK = "blockIdx.x * blockDim.x + threadIdx.x"


def with_numbering_swapped(entries: Sequence[KernelEntry]) -> list[SourceEdit]:
    """That number must be all that tells the threads apart, and they must share nothing."""
    entry, body = entries[0], entries[0].kernel.node
    sums = [
        node
        for node in body.descendants()
        if node.operator == "+"
        and sorted(sorted(factor.text for factor in factors(term)) for term in addends(node)) == ACROSS_BLOCKS
    ]
    indices = [name for name in names_in(body) if name.text in ("threadIdx", "blockIdx")]
    shares = "__syncthreads" in entry.names or any(map(BY_THE_WARP.fullmatch, entry.names))
    if (
        len(sums) != 1
        or len(indices) != 2
        or shares
        or not entry.hidden_words.isdisjoint(("threadIdx", "blockIdx"))
    ):
        return []
    summary = f"In `{entry.kernel.name}`, write `{BY_BLOCK}` for `{sums[0].text}`."
    return entry.code.edits(summary, [replacing(sums[0], BY_BLOCK)])
