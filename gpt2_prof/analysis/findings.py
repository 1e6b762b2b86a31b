"""What a reader wouldn't expect. Each rule states one surprise with its evidence, or stays silent."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from gpt2_prof.analysis.changes import best_combination, distinct_parts, groups_named
from gpt2_prof.analysis.diagnosis import diagnose, diagnose_host, small_grid, underfilled_matmuls
from gpt2_prof.analysis.profile import Part, Profile
from gpt2_prof.analysis.results import BASELINE, Results
from gpt2_prof.analysis.words import (
    at,
    bandwidth,
    capital,
    counted,
    duration,
    named,
    number,
    percent,
    pretty_shape,
    sentences,
    size,
    times,
)
from gpt2_prof.analysis.work import GROUPS, MATMULS, group_noun, label, noun
from gpt2_prof.workspace.assignment import Assignment

FEWEST, MOST = 3, 5
LEAST_STAKE = 0.002


@dataclass(frozen=True)
class Finding:
    key: str
    title: str
    text: str
    stake_ms: float  # in the GPU time of...
    stake_of: Profile  # ...this pass
    surprising: bool = True  # the others are told only to reach FEWEST

    @property
    def share(self) -> float:
        timeline = self.stake_of.timeline
        return self.stake_ms / (timeline.span_ms if timeline and self.key == "idle-gpu" else self.stake_of.ms)


def hidden_gain(results: Results, assignment: Assignment) -> Iterator[Finding]:
    """An optimization that looks useless against the baseline, and matters once the rest is fast."""
    for shape in results.main_shapes:
        profiles = {profile.variant: profile for profile in results.profiles_at(shape)}
        best = best_combination(results, shape)
        if best is None or BASELINE not in profiles:
            continue
        base, layers = profiles[BASELINE], best.host.variant.split("+")
        if best.borrowed:
            host, combined = best.host, best.profile
            donor = best.borrowed[max(best.borrowed, key=host.groups.__getitem__)]
            groups = [group for group, source in best.borrowed.items() if source is donor]
        elif len(layers) == 2 and all(layer in profiles for layer in layers):
            host, donor = sorted((profiles[layer] for layer in layers), key=lambda profile: profile.ms)
            combined = best.host
            groups = [group for group, ms in host.groups.items() if ms > 1.5 * combined.groups.get(group, ms)]
        else:
            continue
        names = [name for group in groups for name in GROUPS[group]]
        saved = host.ms_of(names) - combined.ms_of(names)
        alone, together = base.ms / donor.ms, host.ms / (host.ms - saved)
        if together < 1.1 or together < 1.1 * alone or alone < 0.99:
            continue
        measured = results.speedup(combined.variant, shape, over=host.variant) if not best.borrowed else None
        proof = (
            f"The stack {combined.variant} confirms it: by the timer it is {measured.phrase} than {host.variant}."
            if measured and measured.verdict == "faster"
            else f"That is arithmetic on two traces; `gpt2prof run {host.variant}+{donor.variant}` would measure it."
            if best.borrowed
            else None
        )
        text = sentences(
            f"{capital(at(shape).strip() + ', ' if shape else '')}{groups_named(groups)} "
            f"{'make' if len(groups) > 1 or groups[0].endswith('s') else 'makes'} up "
            f"{percent(base.ms_of(names) / base.ms)} of the baseline's GPU time, but "
            f"{percent(host.ms_of(names) / host.ms)} of {host.variant}'s. {donor.variant}'s kernels do that work in "
            f"{duration(combined.ms_of(names))} instead of {duration(host.ms_of(names))}, which takes "
            f"{host.variant} from {duration(host.ms)} to {duration(host.ms - saved)}.",
            proof,
            "Judging each optimization against the baseline alone would have discarded this one."
            if alone < 1.1
            else None,
        )
        title = (
            f"{donor.variant} is worth {times(alone)} alone, but {times(together)} on top of {host.variant}"
        )
        yield Finding("hidden-gain", title, text, saved, host)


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
            title = f"{capital(named(a)) if a == BASELINE else a} and {b} change places between the shapes"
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
                "Occupancy only buys the chance to hide latency: with all its warps the slower kernel issues an "
                f"instruction on {percent(full.issue_busy)} of cycles, and the faster on {percent(sparse.issue_busy)}."
            )
        registers = None
        if cap and cap[0] == "registers" and full.registers and sparse.registers:
            registers = (
                f"The faster one spends {sparse.registers:.0f} registers a thread against {full.registers:.0f}, "
                f"which leaves room for {counted(cap[1], 'block')} on an SM."
            )
        hits = None
        if full.l1_hits and sparse.l1_hits is not None and full.l1_hits > sparse.l1_hits + 0.3:
            hits = (
                f"The L1 hit rate misleads in the same way ({percent(full.l1_hits)} against "
                f"{percent(sparse.l1_hits)}): a kernel that loads each value only once has nothing left to hit."
            )
        text = sentences(
            f"For {noun(slow.name)}{at(shape)}, {named(slow.variant)} keeps {percent(full.occupancy)} of the warp "
            f"slots filled and {named(fast.variant)} only {percent(sparse.occupancy)}, in the same precision.",
            registers,
            issue,
            hits,
        )
        title = f"Less occupancy runs {times(slow.ms / fast.ms)} faster"
        yield Finding("occupancy", title, text, slow.ms - fast.ms, results.profiles[slow.variant, shape])


def _why_slower(slow: Part, fast: Part, results: Results) -> str | None:
    others = {diagnosis.cause for diagnosis in diagnose(fast, results)}
    own = next((d for d in diagnose(slow, results) if d.fault and d.cause not in others), None)
    return f"Only the slower suffers from {own.name}: {own.evidence}." if own else None


def equal_work(results: Results, assignment: Assignment) -> Iterator[Finding]:
    """fc and fcproj have the same FLOPs, and so have attention's two products."""
    for profile in (p for shape in results.main_shapes for p in results.profiles_at(shape)):
        for names in (("fc", "fcproj"), ("qk", "pv")):
            pair = sorted(profile.among(names), key=lambda part: -part.ms)
            if len(pair) < 2 or pair[0].ms < 1.3 * pair[1].ms or not (why := _why_slower(*pair[:2], results)):  # type: ignore[call-arg,arg-type]
                continue
            slow, fast = pair
            text = (
                f"In {named(profile.variant)}{at(profile.shape)}, {noun(slow.name)} takes {duration(slow.ms)} and "
                f"{noun(fast.name)} {duration(fast.ms)}, for the same FLOPs and the same bytes. {why}"
            )
            title = f"The same arithmetic takes {times(slow.ms / fast.ms)} as long in {noun(slow.name)}"
            yield Finding("equal-work", title, text, slow.ms - fast.ms, profile)


def underfilled_grid(results: Results, assignment: Assignment) -> Iterator[Finding]:
    if any(o.technique == "split-k" for v in results.sound for o in assignment.overlays_of(v)):
        return
    for profile in results.profiles_at(results.shapes[0]):
        parts = underfilled_matmuls(profile, results)
        if not (parts and results.sm_count):
            continue
        worst = max(parts, key=lambda part: part.ms)
        idle = sum(part.ms * (1 - (part.blocks or 0) / results.sm_count) for part in parts)
        barred = "split-k" in assignment.proposals.barred
        text = sentences(
            f"In {named(profile.variant)}{at(profile.shape)}, {noun(worst.name)} launches "
            f"{counted(worst.blocks or 0, 'block')} on {results.sm_count} SMs"
            + (f" and reaches {percent(worst.of_floor)} of its floor's speed." if worst.of_floor else "."),
            "Few rows make few output tiles, and each tile must walk the whole inner dimension alone.",
            "Splitting that dimension among blocks (split-K) would fill the GPU"
            + ("; it belongs to the next milestone, so it is not proposed here." if barred else "."),
        )
        yield Finding("underfilled", "A matmul has too few tiles to fill the GPU", text, idle, profile)


def beats_library(results: Results, assignment: Assignment) -> Iterator[Finding]:
    def uses_cublas(profile: Profile) -> bool:
        return any(overlay.technique == "cublas" for overlay in assignment.overlays_of(profile.variant))

    for shape in results.main_shapes:
        profiles = results.profiles_at(shape)
        for group in ("matmuls", "attention products"):
            having = sorted((p for p in profiles if group in p.groups), key=lambda p: p.groups[group])
            library = next(filter(uses_cublas, having), None)
            if library is None or library.groups[group] < 1.1 * having[0].groups[group]:
                continue
            own, names = having[0], GROUPS[group]
            gaps = {name: library.ms_of([name]) - own.ms_of([name]) for name in names}
            widest, gap = max(gaps, key=gaps.__getitem__), library.groups[group] - own.groups[group]
            launches = [sum(part.launches for part in profile.among(names)) for profile in (library, own)]
            copies = None
            if gaps.get("layout", 0) > 0.15 * gap and "layout" not in own.parts:
                copies = (
                    f"Of that gap, {duration(gaps['layout'])} is not multiplication at all: {library.variant} copies "
                    f"the heads into the layout of a strided batch and back, and {own.variant} needs no such copy."
                )
            text = sentences(
                f"{capital(group_noun(group))} take {duration(own.groups[group])} in {named(own.variant)}{at(shape)}, "
                f"and {duration(library.groups[group])} in {library.variant}.",
                copies,
                None
                if copies and widest == "layout"
                else f"The widest gap is in {noun(widest)} ({duration(gaps[widest])}).",
                f"The library route needs {launches[0]:.0f} launches a pass for them, against {launches[1]:.0f}."
                if launches[0] > 1.2 * launches[1]
                else None,
            )
            ratio = library.groups[group] / own.groups[group]
            title = f"Hand-written {group} beat cuBLAS by {times(ratio)}"
            yield Finding("beats-library", title, text, gap, library)


def tensor_cores_starve(results: Results, assignment: Assignment) -> Iterator[Finding]:
    """Tensor cores pay far less in attention than in the matmuls."""
    shape, ceilings, both = results.shapes[-1], results.ceilings, ("qk", "pv")
    profiles = [p for p in results.profiles_at(shape) if len(p.among(both)) == 2 and p.variant != BASELINE]
    by_pipe = [
        [p for p in profiles if all(x.tensor == used for x in p.among((*both, "fc")))]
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
    text = (
        f"This compares {tensor.variant} with {plain.variant}'s FP32 kernels{at(shape)}. Tensor cores need "
        f"{number(ceilings.tf32 / ceilings.dram)} FLOP for each byte of DRAM traffic to stay busy on this GPU. The fc "
        f"matmul offers {number(matmul.flops / matmul.bytes)}, but attention's products only "
        f"{number(work.flops / work.bytes)}, because every score is written to memory and read back. At DRAM's "
        f"ceiling that traffic alone takes {duration(floor)} of their {duration(tensor.ms_of(both))}, and no "
        "faster arithmetic can shorten it."
    )
    title = f"Tensor cores gain {times(gain)} in the matmuls but {times(attention_gain)} in attention"
    yield Finding("tensor-starved", title, text, tensor.ms_of(both), tensor)


def idle_gpu(results: Results, assignment: Assignment) -> Iterator[Finding]:
    shape = results.shapes[0]
    profile, base = results.fastest_profile(shape), results.profiles.get((BASELINE, shape))
    diagnosis = diagnose_host(profile) if profile else None
    if not (profile and profile.timeline and diagnosis and diagnosis.cause == "launch-gaps"):
        return
    contrast = None
    if base and base.timeline and base.timeline.idle_share < profile.timeline.idle_share / 3:
        contrast = (
            f"The baseline's {len(base.timeline.launches):,} launches leave it idle for only "
            f"{percent(base.timeline.idle_share)}: a gap costs about the same however fast the kernels beside it are."
        )
    text = sentences(
        f"In {named(profile.variant)}'s trace{at(shape)}, {diagnosis.evidence} @{{layer}}.", contrast
    )
    title = (
        f"The fastest variant leaves the GPU idle for {percent(profile.timeline.idle_share)} of a short pass"
    )
    yield Finding("idle-gpu", title, text, profile.timeline.idle_ms, profile)


def free_tokens(results: Results, assignment: Assignment) -> Iterator[Finding]:
    """A part whose time hardly grows with its work, since the small shape leaves SMs empty."""
    small, large = (
        results.profiles.get((BASELINE, shape)) for shape in (results.shapes[0], results.shapes[-1])
    )
    if not (small and large and small.clock == large.clock):
        return
    for name, few in small.parts.items():
        many, grid = large.parts.get(name), small_grid(few, results)
        if not (many and few.work and many.work and grid):
            continue
        more_work, more_time = many.work.bytes / few.work.bytes, many.ms / few.ms
        if more_work < 4 * more_time:
            continue
        text = (
            f"The baseline's {label(name)} takes {duration(few.ms)}{at(small.shape)} and {duration(many.ms)}"
            f"{at(large.shape)}. At the small shape {grid.evidence}, so much of the added work lands on SMs "
            "that had none."
        )
        title = f"{times(more_work)} the data costs {noun(name)} only {times(more_time)} the time"
        yield Finding("free-tokens", title, text, few.ms, small)


def faster_than_dram(results: Results, assignment: Assignment) -> Iterator[Finding]:
    gpu, ceilings = results.manifest.gpu, results.ceilings
    if not (gpu and gpu.l2_bytes and ceilings):
        return
    for profile in filter(None, map(results.fastest_profile, results.main_shapes)):
        for part in profile.parts.values():
            if not (part.work and (rate := part.bytes_per_s) and rate > 1.05 * ceilings.dram):
                continue
            if profile.clock == "nsys" and part.work.bytes < gpu.l2_bytes:
                text = (
                    f"In {named(profile.variant)}{at(profile.shape)} it moves {bandwidth(rate)}, and DRAM's ceiling "
                    f"is {bandwidth(ceilings.dram)}. Its {size(part.work.bytes)} fit in the {size(gpu.l2_bytes)} L2, "
                    "where the kernel before it has just left an input. ncu flushes the caches first, and can't see this."
                )
                yield Finding(
                    "in-l2",
                    f"{capital(noun(part.name))} runs faster than DRAM allows",
                    text,
                    part.ms,
                    profile,
                )


def one_launch(results: Results, assignment: Assignment) -> Iterator[Finding]:
    profile = results.fastest_profile(results.shapes[-1])
    logits = profile.parts.get("logits") if profile else None
    if not (profile and logits and logits.calls == 1 and logits.ms > 0.15 * profile.ms):
        return
    model = results.manifest.settings.model
    layers = model.layers * logits.ms / (profile.ms - logits.ms)
    text = (
        f"The logits matmul runs once and takes {percent(logits.ms / profile.ms)} of {named(profile.variant)}'s GPU "
        f"time{at(profile.shape)}. It has {model.padded_vocab:,} outputs for each token, and all four matmuls of a "
        f"layer together have {9 * model.channels:,}."
    )
    title = f"The last matmul costs as much as {number(layers, 2)} whole layers"
    yield Finding("one-launch", title, text, logits.ms, profile, surprising=False)


RULES = (
    hidden_gain,
    ranking_flip,
    occupancy_paradox,
    equal_work,
    underfilled_grid,
    beats_library,
    tensor_cores_starve,
    idle_gpu,
    free_tokens,
    faster_than_dram,
    one_launch,
)


def all_findings(results: Results, assignment: Assignment) -> list[Finding]:
    """Each rule's weightiest case, by its share of the pass that it was seen in."""
    if not results.profiles:
        return []
    cases = (
        max(rule(results, assignment), key=lambda finding: finding.share, default=None) for rule in RULES
    )
    return sorted((f for f in cases if f and f.share >= LEAST_STAKE), key=lambda finding: -finding.share)


def top_findings(results: Results, assignment: Assignment) -> list[Finding]:
    found = all_findings(results, assignment)
    surprising = [finding for finding in found if finding.surprising]
    return surprising[:MOST] if len(surprising) >= FEWEST else found
