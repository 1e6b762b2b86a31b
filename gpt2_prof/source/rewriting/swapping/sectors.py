"""How many sectors of global memory a kernel's first warp touches, by its source."""

from gpt2_prof.core.containers import closure
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.rewriting.threads import FirstWarp, subscripts_of, weight_of
from gpt2_prof.source.rewriting.written import KernelEntry
from gpt2_prof.source.values import toward_base

FLOATS_IN_A_SECTOR = 8
COALESCED = 4  # sectors; an access gains nothing by touching fewer


def _sectors(entry: KernelEntry) -> int:
    """An access whose addresses can't be worked out counts for nothing."""
    warp, total = FirstWarp(entry), 0
    for part in entry.reached:
        indices = subscripts_of(part.node)[0] if part.is_name else []
        bases = (base.variable for base in closure([part], toward_base)) if len(indices) == 1 else ()
        if any(base and base.declaration in entry.kernel.parameters for base in bases):
            starts, offsets = warp.values(part), warp.values(part.at(indices[0]))
            addresses = map(sum, zip(starts or (), offsets or (), strict=False))
            if sectors := {address // FLOATS_IN_A_SECTOR for address in addresses}:
                total += max(COALESCED, len(sectors)) * weight_of(part)
    return total


def share_left(edit: SourceEdit, entry: KernelEntry) -> float:
    """Return the sectors after an edit over those before it, or 1 if that is not known."""
    before = _sectors(entry)
    after = sum(map(_sectors, entry.code.edited(edit).entries(entry.kernel.name)[:1]))
    return after / before if before and after else 1
