"""Findings that set one variant against another."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from gpt2_prof.analysis.changes import best_combination, change_of, distinct_parts, groups_named
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.analysis.profile import Part, Profile
from gpt2_prof.analysis.results import BASELINE, Results
from gpt2_prof.analysis.words import (
    at,
    capital,
    counted,
    duration,
    listed,
    named,
    number,
    percent,
    pretty_shape,
    sentences,
    times,
)
from gpt2_prof.analysis.work import GROUPS, MATMULS, group_noun, noun
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class Loan:
    """One variant's kernels for some groups, put into a faster variant."""

    base: Profile
    host: Profile
    donor: Profile
    combined: Profile
    groups: list[str]
    measured: bool  # the run holds that stack

    def ms_in(self, profile: Profile) -> float:
        return sum(profile.groups.get(group, 0) for group in self.groups)

    @property
    def saved_ms(self) -> float:
        return self.ms_in(self.host) - self.ms_in(self.combined)

    @property
    def alone(self) -> float:
        return self.base.pass_ms / self.donor.pass_ms

    @property
    def on_top(self) -> float:
        return self.host.pass_ms / (self.host.pass_ms - self.saved_ms)


def _loan(results: Results, shape: str | None) -> Loan | None:
    profiles = {profile.variant: profile for profile in results.profiles_at(shape)}
    best = best_combination(results, shape)
    if best is None or BASELINE not in profiles:
        return None
    if best.borrowed:
        donor = best.borrowed[max(best.borrowed, key=best.host.groups.__getitem__)]
        if donor.variant == BASELINE:
            return None  # undoing a slowdown is no gain
        groups = [group for group, source in best.borrowed.items() if source is donor]
        return Loan(profiles[BASELINE], best.host, donor, best.profile, groups, measured=False)
    layers = best.host.variant.split("+")
    if len(layers) != 2 or not all(layer in profiles for layer in layers):
        return None
    host, donor = sorted((profiles[layer] for layer in layers), key=lambda profile: profile.ms)
    groups = [group for group, ms in host.groups.items() if ms > 1.5 * best.host.groups.get(group, ms)]
    return Loan(profiles[BASELINE], host, donor, best.host, groups, measured=True)


def _how_to_measure(results: Results, host: str, donor: str) -> str:
    """A stack keeps only the later variant's copy of a file that both replace."""
    own, other = (results.manifest.variant(variant).changed for variant in (host, donor))
    text = "This is arithmetic on two profiles, and a faster pass may have to wait longer for the host"
    if both := [f"`{name}`" for name in own if name in other]:
        return f"{text}; to measure it, merge the two versions of {listed(both)} in a folder of their own."
    return f"{text}; `gpt2prof run {host}+{donor}` would measure it." if own and other else f"{text}."


def hidden_gain(results: Results, assignment: Assignment) -> Iterator[Finding]:
    """An optimization that looks useless against the baseline, and matters once the rest is fast."""
    loans = [loan for shape in results.main_shapes if (loan := _loan(results, shape))]
    for loan in (loan for loan in loans if loan.alone >= 0.99 and loan.on_top >= 1.1 * max(1, loan.alone)):
        host, donor, shape = loan.host.variant, loan.donor.variant, loan.host.shape
        proof = _how_to_measure(results, host, donor)
        if loan.measured:
            timed = results.speedup(loan.combined.variant, shape, over=host)
            faster = timed.phrase if timed and timed.verdict == "faster" else None
            proof = (
                f"The stack {loan.combined.variant} confirms it: by the timer it is {faster} than {host}."
                if faster
                else ""
            )
        elsewhere = (
            f"The same step {'gains' if other.measured else 'could gain'} "
            f"{times(other.on_top)}{at(other.host.shape)}."
            for other in loans
            if other is not loan and (other.host.variant, other.donor.variant) == (host, donor)
        )
        text = sentences(
            f"The share of {groups_named(loan.groups)}{at(shape)} is "
            f"{percent(loan.ms_in(loan.base) / loan.base.ms)} in the baseline, but "
            f"{percent(loan.ms_in(loan.host) / loan.host.ms)} in {host}. The kernels of {donor} do that "
            f"work in {duration(loan.ms_in(loan.combined))} instead of {duration(loan.ms_in(loan.host))}, "
            f"which {'takes' if loan.measured else 'could take'} {host} from {duration(loan.host.pass_ms)} "
            f"to {duration(loan.host.pass_ms - loan.saved_ms)} a pass.",
            *elsewhere,
            proof,
            "Judged against the baseline alone, this optimization would look negligible."
            if loan.alone < 1.1
            else None,
        )
        verb = "" if loan.measured else "could gain up to "
        title = (
            f"{donor} gains {times(loan.alone)} alone{at(shape)}, but {verb}{times(loan.on_top)} on top of "
            f"{host}"
        )
        yield Finding("hidden-gain", title, text, loan.saved_ms, loan.host)


def _largest_gap(slower: Profile, faster: Profile) -> tuple[str, float]:
    gaps = {group: ms - faster.groups.get(group, 0) for group, ms in slower.groups.items()}
    if slower.timeline and faster.timeline:
        gaps["gaps between launches"] = slower.timeline.idle_ms - faster.timeline.idle_ms
    group = max(gaps, key=gaps.__getitem__)
    return group, gaps[group]


def ranking_flip(results: Results, assignment: Assignment) -> Iterator[Finding]:
    if len(results.main_shapes) < 2:
        return
    for a, b in combinations(results.sound, 2):
        speedups = [
            speedup for shape in results.main_shapes if (speedup := results.speedup(a, shape, over=b))
        ]
        if {speedup.verdict for speedup in speedups} != {"faster", "slower"}:
            continue
        told, stakes = [], []
        for shape, speedup in zip(results.main_shapes, speedups, strict=True):
            winner, loser = (a, b) if speedup.verdict == "faster" else (b, a)
            ratio = max(speedup.ratio, 1 / speedup.ratio)
            told.append(
                f"At {pretty_shape(shape)} {named(winner)} is {times(ratio)} faster than {named(loser)}"
            )
            traces = {profile.variant: profile for profile in results.profiles_at(shape)}
            if winner in traces and loser in traces:
                group, ms = _largest_gap(traces[loser], traces[winner])
                if ms > 0:
                    told[-1] += f"; in the trace it gains most in {group_noun(group)} ({duration(ms)})"
                    stakes.append((ms, traces[loser]))
        if stakes:
            text = sentences(
                *(f"{clause}." for clause in told), "A benchmark at one shape would mislead about the other."
            )
            title = f"{capital(named(a)) if a == BASELINE else a} and {named(b)} change places by shape"
            yield Finding("ranking-flip", title, text, *min(stakes, key=lambda stake: stake[0] / stake[1].ms))


def occupancy_paradox(results: Results, assignment: Assignment) -> Iterator[Finding]:
    """Between kernels for one matmul that use the same arithmetic, so that occupancy is a fair suspect."""
    shape = results.shapes[-1]
    fastest = results.fastest_profile(shape)
    site = fastest.costliest(MATMULS) if fastest else None
    parts = distinct_parts(results, site.name, shape) if site else []
    measured = sorted(((p, p.counters) for p in parts if p.counters), key=lambda pair: -pair[0].ms)
    for (slow, full), (fast, sparse) in combinations(measured, 2):
        if not (full.occupancy and sparse.occupancy and slow.tensor == fast.tensor):
            continue
        if slow.ms < 1.25 * fast.ms or full.occupancy < 1.5 * sparse.occupancy:
            continue
        cap, issue = sparse.occupancy_cap, None
        if full.issue_busy and sparse.issue_busy and sparse.issue_busy > full.issue_busy:
            issue = (
                "Occupancy only buys the chance to hide latency: with all its warps the slower kernel "
                f"issues an instruction on {percent(full.issue_busy)} of cycles, and the faster on "
                f"{percent(sparse.issue_busy)}."
            )
        registers = None
        if cap and cap[0] == "registers" and full.registers and (sparse.registers or 0) > full.registers:
            registers = (
                f"The faster one spends {sparse.registers:.0f} registers a thread against "
                f"{full.registers:.0f}, which leaves room for {counted(cap[1], 'block')} on an SM."
            )
        hits = None
        if (
            sparse.shared_wavefronts
            and sparse.l1_hits is not None
            and (full.l1_hits or 0) > sparse.l1_hits + 0.3
        ):
            hits = (
                f"The L1 hit rate misleads in the same way ({percent(full.l1_hits or 0)} against "
                f"{percent(sparse.l1_hits)}), since it leaves out the reuse in shared memory and registers."
            )
        text = sentences(
            f"For {noun(slow.name)}{at(shape)}, {named(slow.variant)} keeps {percent(full.occupancy)} of "
            f"the warp slots filled and {named(fast.variant)} only {percent(sparse.occupancy)}, in the "
            "same precision.",
            registers,
            issue,
            hits,
        )
        title = (
            f"A matmul at {percent(sparse.occupancy)} occupancy runs {times(slow.ms / fast.ms)} faster "
            f"than one at {percent(full.occupancy)}"
        )
        yield Finding("occupancy", title, text, slow.ms - fast.ms, results.profiles[slow.variant, shape])


def _plain_by_counters(parts: list[Part]) -> bool:
    return all(part.counters and not part.tensor for part in parts)


def beats_library(results: Results, assignment: Assignment) -> Iterator[Finding]:
    def uses_cublas(profile: Profile) -> bool:
        return "cublas" in assignment.techniques_of(profile.variant)

    for shape in results.main_shapes:
        profiles = results.profiles_at(shape)
        for group in ("matmuls", "attention products"):
            having = sorted((p for p in profiles if group in p.groups), key=lambda p: p.groups[group])
            library = next(filter(uses_cublas, having), None)
            if library is None or library.groups[group] < 1.1 * having[0].groups[group]:
                continue
            change = change_of(results, library.variant, shape)
            if change and group not in change.groups:
                continue  # it left these kernels to the baseline
            own, names = having[0], GROUPS[group]
            gaps = {name: library.ms_of([name]) - own.ms_of([name]) for name in names}
            widest, gap = max(gaps, key=gaps.__getitem__), library.groups[group] - own.groups[group]
            launches = [sum(part.launches for part in profile.among(names)) for profile in (library, own)]
            if (copies := gaps.get("layout", 0)) > 0.15 * gap and "layout" not in own.parts:
                where = (
                    f"Of that gap, {duration(copies)} is no multiplication at all: {library.variant} "
                    f"runs separate kernels to permute the heads, and {named(own.variant)} runs none."
                )
            else:
                where = f"The widest gap is in {noun(widest)} ({duration(gaps[widest])})."
            text = sentences(
                f"{capital(group_noun(group))} take {duration(own.groups[group])} in "
                f"{named(own.variant)}{at(shape)}, and {duration(library.groups[group])} in "
                f"{library.variant}.",
                f"The contest is uneven, since only {named(own.variant)} uses tensor cores here."
                if any(p.tensor for p in own.among(names)) and _plain_by_counters(library.among(names))
                else None,
                where,
                f"{library.variant} also cuts the work into {launches[0]:.0f} launches a pass against "
                f"{launches[1]:.0f}, and each has to fill the GPU and drain again."
                if launches[0] > 1.2 * launches[1]
                else None,
            )
            ratio = library.groups[group] / own.groups[group]
            title = f"Hand-written {group} beat the cuBLAS route by {times(ratio)}"
            yield Finding("beats-library", title, text, gap, library)


def tensor_cores_starve(results: Results, assignment: Assignment) -> Iterator[Finding]:
    """Tensor cores pay far less in attention than in the matmuls."""
    shape, ceilings, both = results.shapes[-1], results.ceilings, ("qk", "pv")
    profiles = [p for p in results.profiles_at(shape) if len(p.among(both)) == 2 and p.variant != BASELINE]
    by_pipe = [
        [p for p in profiles if all(x.counters and x.tensor == used for x in p.among((*both, "fc")))]
        for used in (False, True)
    ]
    if not (all(by_pipe) and ceilings and ceilings.tf32):
        return
    plain, tensor = (min(found, key=lambda profile: profile.ms_of(both)) for found in by_pipe)
    work, matmul = tensor.parts["qk"].work, tensor.parts["fc"].work if "fc" in tensor.parts else None
    if not (work and matmul and ceilings.memory_bound(work, tensor=True) and plain.ms_of(MATMULS)):
        return
    gain, attention_gain = (plain.ms_of(names) / tensor.ms_of(names) for names in (MATMULS, both))
    if gain < 1.5 * attention_gain or not 1 < gain < 1.5 * ceilings.tf32 / ceilings.fp32:
        return
    floor = sum(part.floor_ms or 0 for part in tensor.among(both))
    if ceilings.memory_bound(matmul, tensor=True) or not 0.5 < floor / tensor.ms_of(both) <= 1:
        return  # the traffic is not what sets them apart
    text = (
        f"This compares {tensor.variant} with {plain.variant}'s FP32 kernels{at(shape)}. Tensor cores need "
        f"{number(ceilings.tf32 / ceilings.dram)} FLOP for each byte of DRAM traffic to stay busy on this "
        f"GPU. The fc matmul offers {number(matmul.flops / matmul.bytes)}, but attention's products only "
        f"{number(work.flops / work.bytes)}, because every score is written to memory and read back. At "
        f"DRAM's ceiling that traffic alone takes {duration(floor)} of their "
        f"{duration(tensor.ms_of(both))}, and no faster arithmetic can shorten it."
    )
    little = f"only {times(attention_gain)}" if attention_gain > 1.05 else "nothing"
    title = f"Tensor cores gain {times(gain)} in the matmuls but {little} in attention"
    yield Finding("tensor-starved", title, text, tensor.ms_of(both), tensor)
