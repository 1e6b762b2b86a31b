"""Swapping thread indices, so that neighbouring threads touch neighbouring addresses.

Each swap only changes which thread does which piece of the work. It is offered if the first warp's
addresses, worked out before and after, fall into fewer sectors.
"""

from collections.abc import Collection

from gpt2_prof.core.places import Place
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.rewriting.swapping.axes import with_axes_swapped
from gpt2_prof.source.rewriting.swapping.fills import with_fills_swapped
from gpt2_prof.source.rewriting.swapping.numbering import with_numbering_swapped
from gpt2_prof.source.rewriting.swapping.sectors import share_left
from gpt2_prof.source.rewriting.swapping.splits import with_splits_swapped
from gpt2_prof.source.rewriting.written import WrittenCode

WORTHWHILE = 0.8  # of the sectors before
CLOSE = 1.1  # times the sectors that the best swap leaves
MOST_SWAPS = 2


def with_swapped_indices(code: WrittenCode, kernel: str, places: Collection[Place] = ()) -> list[SourceEdit]:
    """`places` are the lines of the scattered accesses, if they are known."""
    if not (entries := code.entries(kernel)):
        return []
    edits = [
        *with_splits_swapped(entries),
        *with_fills_swapped(entries, places),
        *with_axes_swapped(entries),
        *with_numbering_swapped(entries),
    ]
    shares = [share_left(edit, entries[0]) for edit in edits]
    most = min(WORTHWHILE, CLOSE * min(shares, default=0))
    return [edit for edit, share in zip(edits, shares, strict=True) if share <= most][:MOST_SWAPS]
