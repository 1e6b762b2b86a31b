"""The rules for wasteful accesses. Where a counter is missing, each takes the least that the others prove."""

from typing import Literal, NamedTuple

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.causes import MAIN, Diagnosis
from gpt2_prof.analysis.counters import Counters, WarpState
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.metrics import ratio

WASTEFUL = 1.5  # times the ideal count of sectors, wavefronts or bytes
SCATTERED = 1.6  # times the ideal sectors. A row that is merely misaligned costs up to 1.5.
FLOAT_SECTORS, FLOAT4_SECTORS = 4, 16  # of a coalesced request

Access = Literal["load", "store"]
OPS: dict[Access, str] = {"load": "ld", "store": "st"}


class Waste(NamedTuple):
    requests: float
    sectors: float
    wasted: float
    exact: bool = False


def _waste_by_access(c: Counters) -> dict[Access | None, Waste]:
    """Under None if the counters show waste, but not whether it is in loads or stores."""
    if c.lines:
        counts = {kind: (c.of_lines(f"{kind}_requests"), c.of_lines(f"{kind}_sectors")) for kind in OPS}
        return {k: Waste(*n, n[1] - c.of_lines(f"ideal_{k}_sectors"), True) for k, n in counts.items()}
    counts = {
        kind: (made, touched)
        for kind, op in OPS.items()
        if (made := c.requests(op)) is not None and (touched := c.sectors(op)) is not None
    }
    if not (c.sector_excess and (total := c.global_sectors)):
        return {kind: Waste(*n, n[1] - FLOAT4_SECTORS * n[0]) for kind, n in counts.items()}

    wasted = total * (1 - 1 / c.sector_excess)
    if len(counts) == len(OPS):
        # ncu's ideal is for loads and stores together, so share the waste out by how scattered each kind is.
        scattered = {kind: max(0.01 * n[1], n[1] - FLOAT_SECTORS * n[0]) for kind, n in counts.items()}
        shares = {kind: wasted * own / (sum(scattered.values()) or 1) for kind, own in scattered.items()}
    else:
        least = {kind: wasted - (total - sectors) for kind, (_, sectors) in counts.items()}
        if not (shares := {kind: own for kind, own in least.items() if own >= 0.8 * wasted}):
            return {None: Waste(0, total, wasted)}
    return {
        kind: Waste(made, touched, min(shares[kind], touched - made), touched > 0.98 * total)
        for kind, (made, touched) in counts.items()
    }


def may_be_scattered(c: Counters, by: float) -> bool:
    """Unless the counters show its global sectors to be under `by` times the ideal."""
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
        return busy * (c.shared_bytes == 0), 0
    wavefronts = c.shared_wavefronts - c.scattered_copy_wavefronts
    if shared := ratio(wavefronts, c.values.get("sm__cycles_active.avg", 0) * (sm_count or 0)):
        return busy - shared, shared
    if not wavefronts or (sectors := c.global_sectors) is None:
        return (0, busy / 2) if wavefronts else (busy, 0)
    # A cycle serves one to four sectors.
    return busy * sectors / (sectors + 4 * wavefronts), busy * wavefronts / (sectors + wavefronts)


def _waiting_for_scattered_loads(c: Counters) -> float:
    coalesced = sum(n.samples for n in c.lines if 0 < n.load_sectors <= n.ideal_load_sectors)
    return c.stalls.get(WarpState.GLOBAL_MEMORY, 0) - (ratio(coalesced, c.of_lines("samples")) or 0)


def uncoalesced(access: Access | None, part: PartProfile, results: Results) -> Diagnosis | None:
    if (c := part.counters) is None or access not in (waste := _waste_by_access(c)):
        return None
    requests, sectors, wasted, exact = waste[access]
    if (access and not requests) or not (sectors > wasted and sectors >= SCATTERED * (sectors - wasted)):
        return None
    waiting = _waiting_for_scattered_loads(c) * (access == "load")
    pressure = max(l1_shares(c, results.sm_count)[0], c.l2_busy or 0, c.dram_busy or 0, waiting) or 0.5
    total = sum(one.sectors for one in waste.values()) if c.lines else c.global_sectors
    weight = min(1, pressure) * wasted / (total or sectors)
    if access == "store" and not total:
        weight = min(weight, 0.1)  # the loads may far outweigh them
    elif access == "store" and _may_wait_for_loads(c, sectors / (total or sectors)):
        weight *= MAIN  # nothing waits for a store
    ideal = (sectors - wasted) / requests if exact else None
    return causes.Uncoalesced(weight, access, ratio(sectors, requests) or 0, ideal, c.sector_excess)


def _may_wait_for_loads(c: Counters, share_of_stores: float) -> bool:
    if not c.stalls:
        return share_of_stores < 2 / 3
    return bool(c.main_stall and c.main_stall.reason == "long_scoreboard")


def bank_conflicts(part: PartProfile, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and c.conflict_excess and c.shared_wavefronts):
        return None
    excess = c.conflict_excess
    if excess < WASTEFUL:
        return None
    return causes.BankConflicts((1 - 1 / excess) * min(1, l1_shares(c, results.sm_count)[1]), excess)
