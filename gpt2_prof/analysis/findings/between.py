"""Findings that set one variant against another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

from gpt2_prof.analysis.changes import Combination, best_combination, change_of, distinct_parts
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Shape, Speedup
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import GROUPS, MATMULS
from gpt2_prof.ops.op import Group
from gpt2_prof.workspace.assignment import CUBLAS, Assignment


@dataclass(frozen=True)
class Loan:
    """The donor's kernels for some groups, put into a faster variant, the host."""

    base: Profile
    host: Profile
    donor: Profile
    combined: Profile
    groups: list[Group]
    measured: bool  # the run holds that stack

    def ms_in(self, profile: Profile) -> float:
        return sum(profile.groups.get(group, 0) for group in self.groups)

    @property
    def saved_ms(self) -> float:
        return self.host.pass_ms - self.combined.pass_ms

    @property
    def alone(self) -> float:
        return self.base.pass_ms / self.donor.pass_ms

    @property
    def on_top(self) -> float:
        return self.host.pass_ms / self.combined.pass_ms


def _loan(
    results: Results, host: Profile, donor: Profile, combined: Profile, groups: list[Group]
) -> Loan | None:
    """Each of its two speedups comes from one run."""
    measured = combined.variant != host.variant
    alone = results.profile_pair(donor.variant, donor.shape, BASELINE)
    on_top = (
        results.profile_pair(combined.variant, host.shape, host.variant) if measured else (host, combined)
    )
    return alone and on_top and Loan(alone[0], on_top[0], alone[1], on_top[1], groups, measured)


def _loans(results: Results, shape: Shape | None) -> Iterator[Loan]:
    profiles = {profile.variant: profile for profile in results.profiles_at(shape)}
    if BASELINE not in profiles:
        return
    measured = set()
    for stack in profiles.values():
        layers = results.variant(stack.variant).overlays
        if len(layers) == 2 and set(layers) <= profiles.keys() and not results.hidden_files(stack.variant):
            host, donor = sorted((profiles[layer] for layer in layers), key=lambda profile: profile.ms)
            groups = [group for group, ms in host.groups.items() if ms > 1.5 * stack.groups.get(group, ms)]
            measured.add(donor.variant)
            if groups and (loan := _loan(results, host, donor, stack, groups)):
                yield loan
    if (best := best_combination(results, shape)) and best.borrowed:
        donor = best.borrowed[max(best.borrowed, key=best.host.groups.__getitem__)]
        if donor.variant not in (BASELINE, *measured):  # undoing a slowdown is no gain
            groups = [group for group, source in best.borrowed.items() if source is donor]
            combined = Combination(best.host, dict.fromkeys(groups, donor)).profile
            if loan := _loan(results, best.host, donor, combined, groups):
                yield loan


@dataclass(frozen=True)
class HiddenGain(Finding):
    """An optimization that looks useless against the baseline, and matters once the rest is fast."""

    loan: Loan
    elsewhere: list[Loan]  # the same step at the other shape
    shared_files: list[str]  # both replace these, so a stack would keep only the later copy


def hidden_gain(results: Results, assignment: Assignment) -> Iterator[HiddenGain]:
    loans = [loan for shape in results.main_shapes for loan in _loans(results, shape)]
    for loan in (loan for loan in loans if loan.alone >= 0.99 and loan.on_top >= 1.1 * max(1, loan.alone)):
        host, donor = pair = loan.host.variant, loan.donor.variant
        timed = results.speedup(loan.combined.variant, loan.host.shape, over=host) if loan.measured else None
        if timed and timed.verdict != "faster":
            continue
        own, other = (results.manifest.record(variant).changed for variant in (host, donor))
        yield HiddenGain(
            loan.saved_ms,
            loan.host,
            loan,
            [one for one in loans if one is not loan and (one.host.variant, one.donor.variant) == pair],
            [name for name in own if name in other],
        )


@dataclass(frozen=True)
class Lead:
    shape: Shape | None
    winner: str
    loser: str
    ratio: float
    group: Group | None = None  # where the trace shows the largest gain; None for the gaps between launches
    gain_ms: float = 0


@dataclass(frozen=True)
class RankingFlip(Finding):
    variants: tuple[str, str]
    leads: list[Lead]


def _lead(results: Results, shape: Shape | None, a: str, b: str, speedup: Speedup) -> Lead:
    winner, loser = (a, b) if speedup.verdict == "faster" else (b, a)
    lead = Lead(shape, winner, loser, max(speedup.ratio, 1 / speedup.ratio))
    traces = {profile.variant: profile for profile in results.run_with(a, b).profiles_at(shape)}
    if not ((slower := traces.get(loser)) and (faster := traces.get(winner))):
        return lead
    gains: dict[Group | None, float] = {g: ms - faster.groups.get(g, 0) for g, ms in slower.groups.items()}
    if slower.timeline and faster.timeline:
        gains[None] = slower.idle_ms - faster.idle_ms
    group = max(gains, key=gains.__getitem__)
    return replace(lead, group=group, gain_ms=max(0, gains[group]))


def ranking_flip(results: Results, assignment: Assignment) -> Iterator[RankingFlip]:
    for a, b in combinations(results.sound, 2):
        speedups = {shape: s for shape in results.main_shapes if (s := results.speedup(a, shape, over=b))}
        if {speedup.verdict for speedup in speedups.values()} != {"faster", "slower"}:
            continue
        leads = [_lead(results, shape, a, b, speedup) for shape, speedup in speedups.items()]
        gains = (lead for lead in leads if lead.gain_ms)
        if stakes := [(lead.gain_ms, results.profiles[lead.loser, lead.shape]) for lead in gains]:
            yield RankingFlip(*min(stakes, key=lambda stake: stake[0] / stake[1].ms), (a, b), leads)


@dataclass(frozen=True)
class OccupancyParadox(Finding):
    """Each pair of figures is the slower kernel's, then the faster's. It is None unless it explains this."""

    slow: PartProfile
    fast: PartProfile
    occupancy: tuple[float, float]
    registers: tuple[float, float] | None
    blocks_per_sm: int  # that the faster's registers allow
    issue_busy: tuple[float, float] | None
    l1_hits: tuple[float, float] | None


def occupancy_paradox(results: Results, assignment: Assignment) -> Iterator[OccupancyParadox]:
    """Between kernels for one matmul that use the same arithmetic, so that occupancy is a fair suspect."""
    shape = results.shapes[-1]
    fastest = results.fastest_profile(shape)
    site = fastest.costliest(MATMULS) if fastest else None
    parts = distinct_parts(results, site.name, shape) if site else []
    measured = sorted(((p, p.counters) for p in parts if p.counters), key=lambda pair: -pair[0].ms)
    for (slow, full), (fast, sparse) in combinations(measured, 2):
        if not (full.occupancy and sparse.occupancy and slow.arithmetic == fast.arithmetic):
            continue
        if results.own_run(slow.variant) is not results.own_run(fast.variant):
            continue
        if slow.ms < 1.25 * fast.ms or full.occupancy < 1.5 * sparse.occupancy:
            continue
        cap, registers = sparse.occupancy_cap, (full.registers or 0, sparse.registers or 0)
        issue, hits = (full.issue_busy or 0, sparse.issue_busy or 0), (full.l1_hits or 0, sparse.l1_hits or 0)
        reuse_is_hidden = sparse.shared_wavefronts and sparse.l1_hits is not None and hits[0] > hits[1] + 0.3
        yield OccupancyParadox(
            slow.ms - fast.ms,
            results.profiles[slow.variant, shape],
            slow,
            fast,
            (full.occupancy, sparse.occupancy),
            registers if cap and cap.resource == "registers" and 0 < registers[0] < registers[1] else None,
            cap.blocks if cap else 0,
            issue if 0 < issue[0] < issue[1] else None,
            hits if reuse_is_hidden else None,
        )


@dataclass(frozen=True)
class BeatsLibrary(Finding):
    """`profile` is the cuBLAS variant's."""

    group: Group
    own: Profile
    uneven: bool  # only the hand-written kernels use tensor cores
    permutes_ms: float | None  # if only the library's variant has them, and they matter
    widest: tuple[str, float]  # the part with the widest gap, and that gap
    launches: tuple[float, float] | None  # if the library's are clearly more


def beats_library(results: Results, assignment: Assignment) -> Iterator[BeatsLibrary]:
    for shape in results.main_shapes:
        with_library = [
            p for p in results.profiles_at(shape) if p.variant in results.using(CUBLAS, assignment)
        ]
        profiles = results.profiles_beside(with_library[0].variant, shape) if with_library else []
        for group in (Group.MATMULS, Group.ATTENTION_PRODUCTS):
            having = sorted((p for p in profiles if group in p.groups), key=lambda p: p.groups[group])
            library = next((p for p in having if p.variant in results.using(CUBLAS, assignment)), None)
            if library is None or library.groups[group] < 1.1 * having[0].groups[group]:
                continue
            change = change_of(results, library.variant, shape)
            if change and group not in change.groups:
                continue  # it left these kernels to the baseline
            own, names = having[0], GROUPS[group]
            gaps = {name: library.ms_of([name]) - own.ms_of([name]) for name in names}
            widest, gap = max(gaps, key=gaps.__getitem__), library.groups[group] - own.groups[group]
            theirs, ours = (sum(part.launches for part in profile.among(names)) for profile in (library, own))
            plain = all(part.counters and not part.tensor for part in library.among(names))
            permutes = gaps.get("layout", 0)
            yield BeatsLibrary(
                gap,
                library,
                group,
                own,
                plain and any(part.tensor for part in own.among(names)),
                permutes if permutes > 0.15 * gap and "layout" not in own.parts else None,
                (widest, gaps[widest]),
                (theirs, ours) if theirs > 1.2 * ours else None,
            )


@dataclass(frozen=True)
class StarvedTensorCores(Finding):
    """Tensor cores pay far less in attention than in the matmuls."""

    rival: str  # the variant with FP32 kernels
    matmul_gain: float
    attention_gain: float
    # In FLOP for each byte: what keeps the tensor cores busy, what fc offers, and what attention offers.
    intensities: tuple[float, float, float]
    floor_ms: float


def tensor_cores_starve(results: Results, assignment: Assignment) -> Iterator[StarvedTensorCores]:
    shape, ceilings, both = results.shapes[-1], results.ceilings, ("qk", "pv")
    profiles = [p for p in results.profiles_at(shape) if len(p.among(both)) == 2 and p.variant != BASELINE]
    by_pipe = [
        [p for p in profiles if all(x.counters and x.tensor == used for x in p.among((*both, "fc")))]
        for used in (False, True)
    ]
    if not (all(by_pipe) and ceilings):
        return
    plain, tensor = (min(found, key=lambda profile: profile.ms_of(both)) for found in by_pipe)
    if not (pair := results.profile_pair(tensor.variant, shape, plain.variant)):
        return
    plain, tensor = pair
    work, matmul = tensor.parts["qk"].work, tensor.parts["fc"].work if "fc" in tensor.parts else None
    kind = tensor.parts["qk"].arithmetic or Arithmetic.TENSOR
    if not (work and matmul and (rate := ceilings.math(kind)) and plain.ms_of(MATMULS)):
        return
    gain, attention_gain = (plain.ms_of(names) / tensor.ms_of(names) for names in (MATMULS, both))
    if gain < 1.5 * attention_gain or not 1 < gain < 1.5 * rate / ceilings.fp32:
        return
    if not ceilings.memory_bound(work, kind):
        return
    floor = sum(part.floor_ms or 0 for part in tensor.among(both))
    if ceilings.memory_bound(matmul, kind) or not 0.5 < floor / tensor.ms_of(both) <= 1:
        return  # the traffic is not what sets them apart
    intensities = rate / ceilings.dram, matmul.flops / matmul.bytes, work.flops / work.bytes
    gains = gain, attention_gain
    yield StarvedTensorCores(tensor.ms_of(both), tensor, plain.variant, *gains, intensities, floor)
