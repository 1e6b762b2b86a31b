"""What a warp's request costs in sectors or wavefronts, and whether ncu counted the same."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.design_facts import KernelDesign, WarpAccess
from gpt2_prof.core.containers import grouped
from gpt2_prof.exports.ncu_source import LineCounters

WORD, SECTOR, CACHE_LINE, BANKS = 4, 32, 128, 32
TOLERANCE = 0.15  # ncu averages over all warps, some of which are partly masked
MISALIGNED = 1.3  # times the sectors; a drawing of aligned addresses stands for no more
TRIPS = 16  # stands for those of a loop, without counters


class CheckedAccess(NamedTuple):
    access: WarpAccess
    cost: int  # sectors of global memory, or wavefronts of shared memory
    ideal: int
    requests: float  # by which the accesses of one kernel can be weighed
    measured: float | None  # ncu's figure for the cost, if the line has no other access

    @property
    def excess(self) -> float:
        return self.cost / self.ideal


def words_of(access: WarpAccess, shift: int = 0) -> set[int]:
    """Return the 4-byte words that the lanes touch, with the array `shift` bytes off its alignment."""
    return {(at + shift + byte) // WORD for at in access.addresses for byte in range(0, access.width, WORD)}


def sectors(access: WarpAccess, shift: int = 0) -> int:
    return len({word * WORD // SECTOR for word in words_of(access, shift)})


def wavefronts(access: WarpAccess) -> int:
    """For lanes of at most one word. A bank serves one word at a time, to all lanes that ask for it."""
    return max(Counter(word % BANKS for word in words_of(access)).values())


def _is_near(measured: float, low: float, high: float) -> bool:
    return low * (1 - TOLERANCE) <= measured <= high * (1 + TOLERANCE)


def _counted(accesses: Sequence[WarpAccess], lines: Sequence[LineCounters]) -> tuple[float, float] | None:
    """Return ncu's requests and mean cost for a line's accesses of one kind, if it agrees with them."""
    if accesses[0].is_shared:
        requests, cost = sum(line.ideal_wavefronts for line in lines), sum(line.wavefronts for line in lines)
        low = high = fmean(map(wavefronts, accesses))
    else:
        requests, cost = sum(line.load_requests for line in lines), sum(line.load_sectors for line in lines)
        low = fmean(map(sectors, accesses))
        high = min(
            MISALIGNED * low,
            fmean(max(sectors(a, shift) for shift in range(0, SECTOR, WORD)) for a in accesses),
        )
    return (
        (requests / len(accesses), cost / requests)
        if requests and _is_near(cost / requests, low, high)
        else None
    )


def checked_accesses(design: KernelDesign, counters: Counters | None) -> list[CheckedAccess]:
    """Return the global loads and the shared accesses, less those on lines where ncu counted otherwise."""
    lines = counters.lines_without_copies if counters else []
    by_place = grouped(lines, lambda line: (line.file, line.line))
    wanted = (a for a in design.accesses if (a.width <= WORD if a.is_shared else not a.is_store))
    found = []
    for (place, is_shared), own in grouped(wanted, lambda access: (access.place, access.is_shared)).items():
        counted = _counted(own, by_place[place]) if lines else None
        for access in own if counted or not lines else ():
            cost = wavefronts(access) if is_shared else sectors(access)
            ideal = 1 if is_shared else -(-len(words_of(access)) * WORD // SECTOR)
            requests, measured = counted or (TRIPS**access.loops, None)
            found.append(CheckedAccess(access, cost, ideal, requests, measured if len(own) == 1 else None))
    return found
