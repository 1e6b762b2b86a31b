"""The section on the baseline's costliest kernels, and how they use memory."""

from gpt2_prof.analysis.limits import NEAR_FLOOR, SATURATED, kernel_of
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import (
    MISSING,
    bandwidth,
    duration,
    flop_rate,
    number,
    percent,
    size,
    times,
)
from gpt2_prof.core.words import at, capital, listed, pretty_shape, sentences
from gpt2_prof.diagnoses.lines import Spot, in_brackets
from gpt2_prof.diagnoses.speed.no_busy_unit import NO_LIMITER, NoBusyUnit
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import diagnose, limiter_of, notable_faults
from gpt2_prof.ops import GROUPS, MATMULS, PRODUCTS, group_noun, label, noun
from gpt2_prof.report.blocks import FINDINGS_SECTION, Content, Paragraph, Table
from gpt2_prof.report.charts.counters import memory_chart
from gpt2_prof.report.places import listing
from gpt2_prof.report.sections.failures import defect_blocks, slowdown_list
from gpt2_prof.report.sections.narrator import Narrator, in_16_bits, largest_shares

DISCUSSED = 4  # groups of kernels


def _overview(results: Results, profiles: list[Profile]) -> str:
    large, ceilings = profiles[-1], results.ceilings
    busy = f"{duration(large.ms)}{at(large.shape)}"
    told = [f"Under {large.clock} the baseline's kernels take {busy}: {largest_shares(large)} @{{baseline}}."]
    if len(profiles) > 1:
        small = profiles[0]
        grown = max(small.groups, key=lambda group: small.share_of(group) - large.share_of(group))
        if small.share_of(grown) > large.share_of(grown) + 0.03:
            told.append(
                f"At {pretty_shape(small.shape)} the share of {group_noun(grown)} grows from "
                f"{percent(large.share_of(grown))} to {percent(small.share_of(grown))}."
            )
    floored = [part for part in large.parts.values() if part.floor_ms]
    if ceilings and floored:
        source = f"{results.manifest.peers_run} measured" if ceilings.measured else "the data sheet gives"
        floor = sum(part.floor_ms or 0 for part in floored)
        told.append(
            f"We judge each kernel against its floor, from the ceilings that {source}: "
            f"{flop_rate(ceilings.fp32)} in FP32"
            + (f", {flop_rate(ceilings.tf32)} on TF32 tensor cores" if ceilings.tf32 else "")
            + (f", {flop_rate(ceilings.fp16)} in FP16" if ceilings.fp16 and in_16_bits(results) else "")
            + f" and {bandwidth(ceilings.dram)} from DRAM. The baseline's floors{at(large.shape)} add up to "
            f"{duration(floor)}, and its kernels take {times(sum(part.ms for part in floored) / floor)} that."
        )
    elif not large.shape:
        told.append("No floors can be given, since the shape is not known.")
    elif not ceilings:
        told.append("No floors can be given: this GPU's ceilings were not measured.")
    return sentences(*told)


def _table(narrator: Narrator, profiles: list[Profile]) -> Table:
    results, large = narrator.results, profiles[-1]
    floors = any(part.floor_ms for profile in profiles for part in profile.parts.values())
    rows, unexplained = [], False
    for part in large.by_cost:
        if part.name == "other" and part.ms < 0.0005 * large.ms:
            continue
        cells = []
        for profile in profiles:
            own = profile.parts.get(part.name)
            cells += [number(own.ms), percent(own.ms / profile.ms)] if own else [MISSING] * 2
            cells += [times(own.ms / own.floor_ms) if own and own.floor_ms else MISSING] if floors else []
        limiter = limiter_of(part, results)
        unexplained |= isinstance(limiter, NoBusyUnit) and not limiter.is_latency
        rows.append([label(part.name), *cells, limiter.label if limiter else MISSING])
    columns = ["ms", "Share", "Over floor"] if floors else ["ms", "Share"]
    per_pass = " per pass" if large.whole_pass else ""
    caption = sentences(
        f"The baseline's GPU time{per_pass} ({large.clock}), costliest first.",
        unexplained
        and f"“{capital(NO_LIMITER)}”: no major fault, and no unit averages {SATURATED:.0%} of its peak.",
    )
    header = ["Kernel", *columns * len(profiles), f"Limiter{at(large.shape)}"]
    spanners = [("", 1), *((pretty_shape(profile.shape), len(columns)) for profile in profiles), ("", 1)]
    return Table("baseline", caption, header, rows, f"l{'r' * len(columns) * len(profiles)}l", spanners)


def _reuse(part: PartProfile, uncoalesced: bool) -> str | None:
    c = part.counters
    if not (part.name in MATMULS and part.work and c and (loads := c.requests())):
        return None
    per_product = 32 * loads / (part.work.flops / 2)
    if per_product < 0.5:
        return None
    loads_made = f"thread makes {number(per_product, 2)} global loads for each multiply-add"
    reused = "it keeps no value for a second use" if per_product > 1.9 else "it reuses little"
    if uncoalesced:
        return f"Coalescing alone would not cure it, because a {loads_made}: {reused}."
    return f"A {loads_made}: {reused}."


def _sibling(part: PartProfile, profile: Profile) -> str | None:
    other = profile.parts.get({"qk": "pv", "pv": "qk"}.get(part.name, ""))
    if not (other and other.counters and part.counters and part.ms > 1.3 * other.ms):
        return None
    own, theirs = part.counters.sectors_per_request(), other.counters.sectors_per_request()
    if not (own and theirs and own > 1.5 * theirs):
        return None
    return (
        f"{capital(noun(other.name))} is a ready-made control: it has the same FLOPs, touches "
        f"{number(theirs)} sectors a load, and runs {times(part.ms / other.ms)} faster."
    )


def _kernel_paragraph(
    narrator: Narrator, part: PartProfile, profiles: list[Profile]
) -> tuple[Paragraph | None, list[Spot]]:
    results, large, c = narrator.results, profiles[-1], part.counters
    first = limiter_of(part, results)
    if not first or (c is None and part.ms < 0.05 * large.ms):
        return None, []
    narrator.tell(first)
    is_new = narrator.first_time((BASELINE, first.name))
    limit = first.predicate("limited") if is_new else first.repeated_predicate()
    told = [
        f"{kernel_of(part)}{in_brackets(first.spots, first.case.source)} {limit}.",
        narrator.account(first),
        first.explain(narrator.first_time),
        _reuse(part, isinstance(first, Uncoalesced)),
        None if narrator.is_a_finding(first) else _sibling(part, large),
        narrator.repair(first),
    ]
    second = next((other for other in diagnose(part, results)[1:] if other.is_main_fault), None)
    moved = (c and c.dram_bytes) or 0
    if second:
        narrator.tell(second)
        told += [f"It also has {second.name}{at(part.shape)}: {second.evidence}.", narrator.mechanism(second)]
    elif (
        part.work
        and part.name not in MATMULS
        and not isinstance(first, Printing)
        and moved > 1.4 * part.work.bytes
    ):
        told.append(f"One call moves {size(moved)} through DRAM where {size(part.work.bytes)} would do.")
    small = profiles[0].parts.get(part.name) if len(profiles) > 1 else None
    worst = limiter_of(small, results) if small else None
    if worst and worst.is_main_fault and type(worst) is not type(first):
        narrator.tell(worst)
        again = type(second) is type(worst)
        problem = "that becomes the main problem" if again else f"the main problem is {worst.name}"
        why = f" (section {FINDINGS_SECTION})" if narrator.is_a_finding(worst) else f": {worst.evidence}"
        told += [f"At {pretty_shape(worst.part.shape)} {problem}{why}.", narrator.mechanism(worst)]
    name, is_site = label(part.name), part.name in results.manifest.settings.model.matmuls
    return Paragraph(sentences(*told), lead=f"The {name}." if is_site else f"{capital(name)}."), first.spots


def _already_fast(profile: Profile) -> str | None:
    """Name the parts that are near their floor, among those whose bytes always set it."""
    streaming = (part for part in profile.parts.values() if part.name not in PRODUCTS)
    fast = [part for part in streaming if part.of_floor and part.of_floor >= NEAR_FLOOR]
    if not fast:
        return None
    return (
        f"{capital(listed(noun(part.name) for part in fast))} already "
        f"{'reach' if len(fast) > 1 else 'reaches'} {listed(percent(part.of_floor or 0) for part in fast)} "
        f"of the floor's speed{at(profile.shape)}. Such a kernel gets much faster only by moving fewer "
        "bytes, which means fusing it with a neighbour."
    )


def _costliest_kernels(narrator: Narrator, profiles: list[Profile]) -> Content:
    results, large = narrator.results, profiles[-1]
    groups = large.groups_by_cost[:DISCUSSED]
    costliest = [part for group in groups if (part := large.costliest(GROUPS[group]))]
    untraced = large.clock == "ncu" and narrator.missing("nsys", "these times are ncu's, with cold caches")
    uncounted = not any(part.counters for part in costliest) and narrator.missing(
        "ncu", "the access patterns can't be described"
    )
    discussed = [_kernel_paragraph(narrator, part, profiles) for part in costliest]
    kernels = {part.main.kernel for part in costliest}
    untold = (fault for fault in notable_faults(results, BASELINE) if not narrator.is_told(fault))
    faults = [f for f in untold if f.is_oversight or kernels.isdisjoint(part.main.kernel for part in f.parts)]
    told, spots = slowdown_list(narrator, BASELINE, faults)
    lines = listing([*(spot for _, own in discussed for spot in own), *spots], results.sources[BASELINE])
    shown = [p for p in large.by_cost if p.name not in MATMULS or p is large.costliest(MATMULS)]
    quiet = [part for part in shown if not isinstance(limiter_of(part, results), Printing)]
    caption = sentences(
        f"The baseline's memory accesses{at(large.shape)} (ncu). A coalesced load of one float a thread "
        "touches 4 sectors: 5 if its buffer is misaligned, and fewer if threads share an address.",
        quiet != shown and "A kernel that prints is left out, as its counters are `printf`'s.",
    )
    chart = memory_chart(quiet, narrator.palette, caption)
    return [
        Paragraph(untraced or ""),
        Paragraph(uncounted or ""),
        *(paragraph for paragraph, _ in discussed),
        told,
        lines,
        Paragraph(_already_fast(large) or ""),
        chart,
    ]


def baseline(narrator: Narrator) -> Content:
    """Say where its time goes. The final report then discusses only the costliest kernel."""
    results = narrator.results
    if BASELINE not in results.variants:
        return [Paragraph(f"This {results.manifest.noun} has no baseline, so nothing can be set against it.")]
    defects = defect_blocks(narrator, BASELINE)
    if not (profiles := results.main_profiles(BASELINE)):
        if BASELINE not in results.sound and BASELINE not in results.measured:
            return defects
        text = narrator.missing("nsys", "the baseline's time can't be split among its kernels")
        return [*defects, Paragraph(text)]

    large, overview = profiles[-1], Paragraph(_overview(results, profiles))
    table = _table(narrator, profiles)
    if not narrator.is_final:
        return [*defects, overview, table, *_costliest_kernels(narrator, profiles)]
    part = large.costliest(GROUPS[large.largest_group])
    paragraph = _kernel_paragraph(narrator, part, profiles)[0] if part else None
    return [*defects, overview, table, paragraph]
