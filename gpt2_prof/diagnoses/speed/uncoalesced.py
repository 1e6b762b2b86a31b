"""Global loads or stores in which a warp touches far more sectors than its data fills."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from gpt2_prof.analysis.counters import FLOAT_SECTORS, SCATTERED, Counters, WarpState
from gpt2_prof.analysis.design_addresses import SECTOR
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import and_stall
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.places import Place
from gpt2_prof.core.units import duration, large_count, percent, times
from gpt2_prof.core.words import listed, named, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot, cited
from gpt2_prof.diagnoses.offers import Gauge, Offer
from gpt2_prof.diagnoses.problem import TopicKey
from gpt2_prof.diagnoses.repairs import ROWS_PER_TOKEN, SHARE_THE_ROW
from gpt2_prof.diagnoses.slowdown import MAIN, FirstTime, KernelProblem
from gpt2_prof.ops import MATMULS
from gpt2_prof.source.lexer import words
from gpt2_prof.source.rewriting.swapping import with_swapped_indices

Access = Literal["load", "store"]
NCU_NAMES: dict[Access, str] = {"load": "ld", "store": "st"}
FLOAT4_SECTORS = 16  # of a coalesced request


class Waste(NamedTuple):
    requests: float
    sectors: float
    wasted: float  # of those sectors
    exact: bool = False


class Reloads(NamedTuple):
    """A product's load requests over those of a kernel that reuses its operands."""

    factor: float
    whose: str


def _waste_by_access(c: Counters) -> dict[Access | None, Waste]:
    """Where a counter is missing, take the least waste that the others prove.

    The key is None if the counters show waste, but not whether it is in loads or stores.
    """
    if c.lines:
        counts = {kind: (c.of_lines(f"{kind}_requests"), c.of_lines(f"{kind}_sectors")) for kind in NCU_NAMES}
        return {k: Waste(*n, n[1] - c.of_lines(f"ideal_{k}_sectors"), True) for k, n in counts.items()}
    counts = {
        kind: (made, touched)
        for kind, op in NCU_NAMES.items()
        if (made := c.requests(op)) is not None and (touched := c.sectors(op)) is not None
    }
    if not (c.sector_excess and (total := c.global_sectors)):
        return {kind: Waste(*n, n[1] - FLOAT4_SECTORS * n[0]) for kind, n in counts.items()}

    wasted = total * (1 - 1 / c.sector_excess)
    if len(counts) == len(NCU_NAMES):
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


def _waiting_for_scattered_loads(c: Counters) -> float:
    """Return the share of warp time that is spent on loads other than coalesced ones."""
    coalesced = (line for line in c.lines if 0 < line.load_sectors <= line.ideal_load_sectors)
    return c.stalls.get(WarpState.GLOBAL_MEMORY, 0) - c.time_share(coalesced)


def _may_wait_for_loads(c: Counters, share_of_stores: float) -> bool:
    if not c.stalls:
        return share_of_stores < 2 / 3
    return bool(c.main_stall and c.main_stall.reason == "long_scoreboard")


@dataclass(frozen=True)
class Uncoalesced(KernelProblem):
    counters: Counters
    access: Access | None  # None if the counters don't tell
    sectors: float  # for each request of that kind, or 0 without one
    ideal: float | None  # likewise, where the counters give it

    mechanism = "L1 takes a step for each cache line that a warp touches, even on a hit."
    is_simple = in_any_kernel = True
    explains = (Factor.UNIT, Factor.LATENCY)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        if (c := case.part.counters) is None:
            return
        waste = _waste_by_access(c)
        total = sum(kind.sectors for kind in waste.values()) if c.lines else c.global_sectors
        for access, (requests, sectors, wasted, exact) in waste.items():
            if (access and not requests) or not (
                sectors > wasted and sectors >= SCATTERED * (sectors - wasted)
            ):
                continue
            waiting = _waiting_for_scattered_loads(c) if access == "load" else 0
            in_l1, _ = c.l1_shares(case.results.sm_count)
            pressure = max(in_l1, c.l2_busy or 0, c.dram_busy or 0, waiting) or 0.5
            weight = min(1, pressure) * wasted / (total or sectors)
            if access == "store" and not total:
                weight = min(weight, 0.1)  # the loads may far outweigh them
            elif access == "store" and _may_wait_for_loads(c, sectors / (total or sectors)):
                weight *= MAIN  # nothing waits for a store
            ideal = (sectors - wasted) / requests if exact else None
            yield cls(case, weight, c, access, ratio(sectors, requests) or 0, ideal)

    @property
    def topic(self) -> TopicKey:
        return *super().topic, self.access

    @property
    def _loads_fragments(self) -> bool:
        return bool(self.spots) and "load_matrix_sync" in words(self.case.source.text(self.spots[0].place))

    @cached_property
    def reloads(self) -> Reloads | None:
        """None unless WMMA's fragments come from global memory, and their number outweighs their scatter."""
        own = self.counters
        if not (self.access == "load" and self.ideal and self.case.is_product and self._loads_fragments):
            return None
        found = []
        for peer in self.case.peers:
            c = peer.counters
            if c and (not peer.tensor or c.async_copies):  # TMA's loads are not counted
                # A kernel that only loads wider words has fewer requests, but no fewer sectors.
                requests = ratio(own.requests(), c.requests()) or 0
                needed = ratio((own.requests() or 0) * self.ideal, c.sectors()) or 0
                if min(requests, needed) > self.sectors / self.ideal:
                    whose = "cuBLAS" if peer.in_library else named(peer.variant)
                    found.append((peer.in_library, Reloads(requests, whose)))
        return max(found)[1] if found else None

    @cached_property
    def stride(self) -> int | None:
        """The bytes between neighbouring lanes on the worst line, if source and counters agree on a gap."""
        if not (self.access and self.spots and self.spots[0].measure):
            return None
        place, kind = self.spots[0].place, self.access
        lines = replace(self.counters, lines=[n for n in self.counters.lines if (n.file, n.line) == place])
        if lines.of_lines(f"{kind}_sectors") < 3 * lines.of_lines(f"ideal_{kind}_sectors"):
            return None
        alike = (own for own in self.case.global_accesses if own.is_store == (kind == "store"))
        strides = set()
        for first, *_ in grouped((a for a in alike if a.node.place == place), lambda a: a.node).values():
            gaps = np.abs(np.diff(first.addresses[first.threads // WARP == first.threads[0] // WARP]))
            if len(gaps) and (usual := int(np.median(gaps))) >= SECTOR and np.mean(gaps == usual) > 0.8:
                strides.add(usual)
        return strides.pop() if len(strides) == 1 else None

    @property
    def name(self) -> str:
        if self.reloads:
            return "a lack of reuse"
        return f"uncoalesced {self.access}s" if self.access else "uncoalesced access"

    @property
    def evidence(self) -> str:
        excess = self.counters.sector_excess
        if self.access is None:
            return (
                f"the kernel touches {times(excess or 1)} the ideal count of sectors, and whether in loads "
                "or stores is unknown"
            )
        if self.reloads:
            more, whose = self.reloads
            return (
                f"each warp loads its own fragments from global memory, making {times(more)} {whose}'s loads"
            )
        if self.stride and self.ideal:
            return (
                f"with neighbouring lanes {self.stride:,} bytes apart, a {self.access} averages "
                f"{self.sectors:.3g} sectors, not {self.ideal:.2g}"
            )
        text = f"a warp's average {self.access} touches {self.sectors:.3g} sectors"
        if self.ideal:
            return f"{text} against an ideal {self.ideal:.2g}"
        return f"{text}, and the kernel's total is {times(excess)} the ideal" if excess else text

    def explain(self, first_time: FirstTime) -> str:
        pattern, queue = None if self.stride else self._pattern(), self._queue()
        return sentences(
            bool(pattern) and first_time(pattern) and pattern,
            super().explain(first_time),
            bool(queue) and first_time("l1-bound") and sentences(self._predicted_time(), queue),
        )

    def _pattern(self) -> str | None:
        """Say where a warp's threads point, by the count of sectors and the op's layout."""
        c = self.counters
        per_load = c.sectors_per_request()
        if not (self.access == "load" and per_load and c.sector_excess and c.sector_excess >= 2):
            return None
        if self.case.is_product and self.part.name in MATMULS and not c.shared_wavefronts:
            return (
                "Both operands are stored with the inner dimension contiguous, so threads that compute "
                "neighbouring outputs read addresses a whole row apart."
            )
        if self.part.name in ROWS_PER_TOKEN and per_load > 24:
            return (
                "That is close to a sector for each thread, the mark of threads that each walk along "
                "their own row."
            )
        return None

    def _queue(self) -> str | None:
        """Say that the accesses queue at L1 and not at DRAM, if they do."""
        c = self.counters
        if not (c.l1_busy and c.dram_busy is not None and c.l1_busy > 0.7 and c.dram_busy < 0.15):
            return None
        hits = f", as {percent(c.l1_hits)} of the sectors hit in L1" if c.l1_hits and c.l1_hits > 0.5 else ""
        return (
            f"The queue is at L1, which is {percent(c.l1_busy)} busy{and_stall(c.main_stall)}. DRAM is only "
            f"{percent(c.dram_busy)} busy{hits} @{{memory}}."
        )

    def _predicted_time(self) -> str | None:
        """Say that the count of sectors alone gives the kernel's duration, if it does."""
        c, sms = self.counters, self.case.results.sm_count
        if not (sms and c.ms and c.clock_hz and (sectors := c.sectors())):
            return None
        predicted = 1000 * sectors / sms / c.clock_hz
        if not 0.85 < predicted / c.ms < 1.1:
            return None
        return (
            f"That fits the time: one call loads {large_count(sectors)} sectors, and if each takes a step of "
            f"one cycle on its SM they need {duration(predicted)}. ncu measured {duration(c.ms)}."
        )

    def locate(self) -> list[Spot]:
        if self.access == "load":
            return self.case.hottest_lines("load waste", lambda n: n.load_sectors - n.ideal_load_sectors)
        return self.case.hottest_lines("store waste", lambda n: n.store_sectors - n.ideal_store_sectors)

    def _is_coalesced_elsewhere(self, place: Place) -> bool:
        """Return whether the same line is coalesced in another call, so that its indices are not at fault."""
        parts = (
            part for part in self.case.own_profile.parts.values() if part.main.kernel == self.case.kernel
        )
        lines = (line for part in parts if part.counters for line in part.counters.lines)
        own = (line for line in lines if (line.file, line.line) == place)
        return any(0 < line.load_sectors <= 1.05 * line.ideal_load_sectors for line in own)

    @property
    def suggestion(self) -> str:
        spots = self.spots if self.access == "load" else []
        misaligned = [spot for spot in spots if self._is_coalesced_elsewhere(spot.place)]
        lines = cited(misaligned, self.case.source)
        why = (
            lines
            and f"{lines} is coalesced in other calls, so look at its buffer's alignment and row length."
        )
        at_fault = [spot for spot in self.spots if spot not in misaligned]
        return sentences(self._coalescing(at_fault) if at_fault or not misaligned else None, why)

    def _coalescing(self, spots: Sequence[Spot]) -> str:
        names = set(words("\n".join(self.case.source.text(spot.place) for spot in spots)))
        uses_shared_memory = self.counters.shared_wavefronts
        if self._loads_fragments:
            return (
                "Stage the tiles in shared memory with coalesced loads, and let each warp load its fragments "
                "from there and use each one several times."
            )
        if self.part.name in ROWS_PER_TOKEN and self.sectors > 12 and not uses_shared_memory:
            return SHARE_THE_ROW
        if self.access is None:
            return (
                "Let consecutive threads use consecutive addresses; `gpt2prof run` shows which line does not."
            )
        if self.access == "store":
            return "Let consecutive threads write consecutive addresses, through a shared tile if need be."
        if arrays := listed(f"`{array.name}`" for array in self.shared_arrays if array.name in names):
            return f"Fill {arrays} so that consecutive threads read consecutive addresses of one row."
        if self.case.is_product and not uses_shared_memory:
            return "Stage both operands in shared-memory tiles, which consecutive threads load along a row."
        return "Let consecutive threads read consecutive addresses."

    def offer(self) -> Offer:
        edits = with_swapped_indices(self.case.written, self.case.kernel, [spot.place for spot in self.spots])
        return Offer("swap", edits, Gauge.of_counter(Counters.sector_excess, self.part))
