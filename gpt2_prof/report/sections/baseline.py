"""The section on the baseline's costliest kernels, and how they use memory."""

from gpt2_prof.analysis.causes import AtFloor, NoBusyUnit, Printing, Saturated, Uncoalesced, main_fault
from gpt2_prof.analysis.claims import limiter
from gpt2_prof.analysis.diagnosis import NEAR_FLOOR, SATURATED, diagnose, limiter_of
from gpt2_prof.analysis.flaws import notable_flaws, topic_of
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.analysis.locating import Spot, locate
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import (
    MISSING,
    bandwidth,
    duration,
    flop_rate,
    large_count,
    number,
    percent,
    size,
    times,
)
from gpt2_prof.core.words import at, capital, listed, pretty_shape, sentences
from gpt2_prof.ops import GROUPS, MATMULS, PRODUCTS, group_noun, label, noun
from gpt2_prof.report.blocks import (
    FINDINGS_SECTION,
    Block,
    Paragraph,
    Priority,
    Table,
    present,
    with_priority,
)
from gpt2_prof.report.charts.counters import memory_chart
from gpt2_prof.report.diagnoses import NO_LIMITER, and_stall, cause_and_evidence, cause_of, evidence_of
from gpt2_prof.report.fixes import fix_for
from gpt2_prof.report.places import in_brackets, listing
from gpt2_prof.report.sections.failures import defect_blocks, flaw_list
from gpt2_prof.report.sections.narrator import Narrator, in_16_bits, largest_shares
from gpt2_prof.report.sections.section import Content

DISCUSSED = 4  # groups of kernels


def _overview(results: Results, profiles: list[Profile]) -> str:
    large, ceilings = profiles[-1], results.ceilings
    shares = largest_shares(large)
    busy = f"{duration(large.ms)}{at(large.shape)}"
    told = [f"Under {large.clock} the baseline's kernels take {busy}: {shares} @{{baseline}}."]
    if len(profiles) > 1:
        small = profiles[0]
        grown = max(small.groups, key=lambda group: small.share_of(group) - large.share_of(group))
        shares_of = large.share_of(grown), small.share_of(grown)
        if shares_of[1] > shares_of[0] + 0.03:
            told.append(
                f"At {pretty_shape(small.shape)} the share of {group_noun(grown)} grows from "
                f"{percent(shares_of[0])} to {percent(shares_of[1])}."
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
    for part in sorted(large.parts.values(), key=lambda part: -part.ms):
        if part.name == "other" and part.ms < 0.0005 * large.ms:
            continue
        cells = []
        for profile in profiles:
            own = profile.parts.get(part.name)
            cells += [number(own.ms), percent(own.ms / profile.ms)] if own else [MISSING] * 2
            cells += [times(own.ms / own.floor_ms) if own and own.floor_ms else MISSING] if floors else []
        found = narrator.state(limiter(part, results))
        unexplained |= bool(found and isinstance(found.cause, NoBusyUnit) and not found.cause.is_latency)
        rows.append(
            [label(part.name), *cells, cause_of(found.cause).removeprefix("the ") if found else MISSING]
        )
    columns = ["ms", "Share", "Over floor"] if floors else ["ms", "Share"]
    per_pass = " per pass" if large.whole_pass else ""
    caption = f"The baseline's GPU time{per_pass} ({large.clock}), costliest first."
    if unexplained:
        caption += (
            f" “{capital(NO_LIMITER)}”: no major fault, and no unit averages {SATURATED:.0%} of its peak."
        )
    header = ["Kernel", *columns * len(profiles), f"Limiter{at(large.shape)}"]
    spanners = [("", 1), *((pretty_shape(profile.shape), len(columns)) for profile in profiles), ("", 1)]
    return Table("baseline", caption, header, rows, f"l{'r' * len(columns) * len(profiles)}l", spanners)


def _pattern(part: PartProfile) -> str | None:
    """Say where a warp's threads point, judging by the count of sectors and the op's layout."""
    c = part.counters
    per_load = c.sectors_per_request() if c else None
    if not (c and per_load and c.sector_excess and c.sector_excess >= 2):
        return None
    if part.name in MATMULS and not c.shared_wavefronts:
        return (
            "Both operands are stored with the inner dimension contiguous, so threads that compute "
            "neighbouring outputs read addresses a whole row apart."
        )
    if part.name in ("softmax", "layernorm") and per_load > 24:
        return (
            "That is close to a sector for each thread, the mark of threads that each walk along their "
            "own row."
        )
    return None


def _where_it_queues(part: PartProfile) -> str | None:
    c = part.counters
    if not (c and c.l1_busy and c.dram_busy is not None and c.l1_busy > 0.7 and c.dram_busy < 0.15):
        return None
    hits = f", as {percent(c.l1_hits)} of the sectors hit in L1" if c.l1_hits and c.l1_hits > 0.5 else ""
    stall = and_stall(c.main_stall)
    return (
        f"The queue is at L1, which is {percent(c.l1_busy)} busy{stall}. DRAM is only {percent(c.dram_busy)} "
        f"busy{hits} @{{memory}}."
    )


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


def _sector_model(part: PartProfile, sms: int | None) -> str | None:
    """Say that the count of sectors alone gives the kernel's duration, if it does."""
    c = part.counters
    if not (c and sms and c.ms and c.clock_hz and (sectors := c.sectors())):
        return None
    predicted = 1000 * sectors / sms / c.clock_hz
    if not 0.85 < predicted / c.ms < 1.1:
        return None
    return (
        f"That fits the time: one call loads {large_count(sectors)} sectors, and if each takes a step of one "
        f"cycle on its SM they need {duration(predicted)}. ncu measured {duration(c.ms)}."
    )


def _uncoalesced_detail(narrator: Narrator, part: PartProfile, diagnosis: Uncoalesced) -> list[str | None]:
    pattern = _pattern(part) if diagnosis.access == "load" else None
    told = [pattern if pattern and narrator.first_time(pattern) else None, narrator.mechanism(diagnosis)]
    if (queue := _where_it_queues(part)) and narrator.first_time("l1-bound"):
        told += [_sector_model(part, narrator.results.sm_count), queue]
    return told


def _kernel_paragraph(
    narrator: Narrator, part: PartProfile, profiles: list[Profile]
) -> tuple[Paragraph | None, list[Spot]]:
    results, large, c = narrator.results, profiles[-1], part.counters
    claim, source = narrator.state(limiter(part, results)), results.sources[BASELINE]
    if not claim or (c is None and part.ms < 0.05 * large.ms):
        return None, []
    first = claim.cause
    spots = [] if isinstance(first, AtFloor) else locate(first, part, source)
    narrator.told.add((BASELINE, *topic_of(first, part)))
    if isinstance(first, Saturated):
        limit = f"runs with {evidence_of(first)}"
    elif isinstance(first, NoBusyUnit) and not first.is_latency:
        limit = f"shows no single limit: {evidence_of(first)}"
    elif narrator.first_time((BASELINE, cause_of(first))):
        limit = f"is limited by {cause_and_evidence(first)}"
    elif isinstance(first, Uncoalesced) and first.access == "load":
        limit = f"also has {cause_of(first)}, at {number(first.sectors)} sectors each"
    else:
        limit = f"is also limited by {cause_and_evidence(first)}"
    detail = _uncoalesced_detail(narrator, part, first) if isinstance(first, Uncoalesced) else []
    told = [
        f"{kernel_of(part)}{in_brackets(spots, source)} {limit}.",
        *(detail or [narrator.mechanism(first)]),
    ]
    told.append(_reuse(part, isinstance(first, Uncoalesced)))
    if not narrator.is_a_finding(BASELINE, topic_of(first, part)):
        told.append(_sibling(part, large))
    told.append(narrator.repair(fix_for(first, part, spots, source)))
    second, moved = main_fault(diagnose(part, results)[1:]), (c and c.dram_bytes) or 0
    if second:
        told.append(f"It also has {cause_of(second)}{at(part.shape)}: {evidence_of(second)}.")
        told.append(narrator.mechanism(second))
        narrator.told.add((BASELINE, *topic_of(second, part)))
    elif (
        part.work
        and part.name not in MATMULS
        and not isinstance(first, Printing)
        and moved > 1.4 * part.work.bytes
    ):
        told.append(f"One call moves {size(moved)} through DRAM where {size(part.work.bytes)} would do.")
    small = profiles[0].parts.get(part.name) if len(profiles) > 1 else None
    at_small = narrator.state(limiter(small, results)) if small else None
    worst = at_small.cause if at_small and at_small.cause.is_main_fault else None
    if small and worst and type(worst) is not type(first):
        again = type(second) is type(worst)
        narrator.told.add((BASELINE, *topic_of(worst, small)))
        problem = "that becomes the main problem" if again else f"the main problem is {cause_of(worst)}"
        why = (
            f" (section {FINDINGS_SECTION})"
            if narrator.is_a_finding(BASELINE, topic_of(worst, small))
            else f": {evidence_of(worst)}"
        )
        told += [f"At {pretty_shape(small.shape)} {problem}{why}.", narrator.mechanism(worst)]
    name, is_site = label(part.name), part.name in results.manifest.settings.model.matmuls
    return Paragraph(sentences(*told), lead=f"The {name}." if is_site else f"{capital(name)}."), spots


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
    blocks: list[Block] = []
    if large.clock == "ncu":
        blocks.append(Paragraph(narrator.missing("nsys", "these times are ncu's, with cold caches")))
    if not any(part.counters for part in costliest):
        blocks.append(Paragraph(narrator.missing("ncu", "the access patterns can't be described")))
    discussed = [_kernel_paragraph(narrator, part, profiles) for part in costliest]
    blocks += present(*(paragraph for paragraph, _ in discussed))
    kernels = {part.main.kernel for part in costliest}
    untold = [
        flaw for flaw in notable_flaws(results, BASELINE) if (BASELINE, *flaw.topic) not in narrator.told
    ]
    flaws = [
        flaw for flaw in untold if flaw.is_slip or not any(part.main.kernel in kernels for part in flaw.parts)
    ]
    told, spots = flaw_list(narrator, BASELINE, flaws)
    blocks += present(
        told, listing([*(spot for _, own in discussed for spot in own), *spots], results.sources[BASELINE])
    )
    shown = [p for p in large.parts.values() if p.name not in MATMULS or p is large.costliest(MATMULS)]
    quiet = [part for part in shown if not isinstance(limiter_of(part, results), Printing)]
    caption = (
        f"The baseline's memory accesses{at(large.shape)} (ncu). A coalesced load of one float a thread "
        "touches 4 sectors: 5 if its buffer is misaligned, and fewer if threads share an address."
    )
    caption += " A kernel that prints is left out, as its counters are `printf`'s." if quiet != shown else ""
    chart = memory_chart(sorted(quiet, key=lambda part: -part.ms), narrator.palette, caption)
    return [*blocks, Paragraph(_already_fast(large) or ""), with_priority(Priority.EVIDENCE, chart)]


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
    return [*defects, overview, with_priority(Priority.OVERVIEW, table), paragraph]
