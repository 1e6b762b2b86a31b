"""How wasteful a kernel's accesses to global and shared memory are, and how much of L1's time they take."""

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core.metrics import ratio

WASTEFUL = 1.5  # times the ideal count of sectors, wavefronts or bytes
SCATTERED = 1.6  # times the ideal sectors. A row that is merely misaligned costs up to 1.5.
FLOAT_SECTORS = 4  # of a coalesced request


def may_be_scattered(c: Counters, by: float) -> bool:
    """Return False only if the counters show its global sectors to be under `by` times the ideal."""
    if c.sector_excess:
        return c.sector_excess >= by
    loads = c.sectors_per_request("ld")
    return loads is None or max(loads, c.sectors_per_request("st") or 0) >= by * FLOAT_SECTORS


def l1_shares(c: Counters, sm_count: int | None) -> tuple[float, float]:
    """Return the shares of L1's cycles that go to global and to shared memory.

    An SM serves one wavefront a cycle.
    """
    busy = (c.memory_busy or 0) if c.l1_busy is None else c.l1_busy
    if c.shared_wavefronts is None:
        if c.shared_bytes is None and not c.stalls:
            return busy / 2, 0  # nothing else can weigh its loads
        return (busy, 0) if c.shared_bytes == 0 else (0, 0)
    wavefronts = c.shared_wavefronts - c.scattered_copy_wavefronts
    if shared := ratio(wavefronts, c.values.get("sm__cycles_active.avg", 0) * (sm_count or 0)):
        return busy - shared, shared
    if not wavefronts or (sectors := c.global_sectors) is None:
        return (0, busy / 2) if wavefronts else (busy, 0)
    # A cycle serves one to four sectors.
    return busy * sectors / (sectors + 4 * wavefronts), busy * wavefronts / (sectors + wavefronts)
