"""The section on the baseline's costliest kernels, and how they use memory."""

from gpt2_prof.analysis.limits import SATURATED, kernel_of
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.units import MISSING, duration, number, percent, times
from gpt2_prof.core.words import at, capital, listed, pretty_shape, sentences
from gpt2_prof.diagnoses.lines import in_brackets
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.bank_conflicts import BankConflicts
from gpt2_prof.diagnoses.speed.no_busy_unit import NO_LIMITER, NoBusyUnit
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import NOTABLE, faults_in, is_held_by_printing, limiter_of, notable_faults
from gpt2_prof.ops import GROUPS, MATMULS, group_noun, label, noun
from gpt2_prof.report.blocks import Block, Chart, Content, Paragraph, Table, citing, html_only
from gpt2_prof.report.charts.counters import memory_chart
from gpt2_prof.report.charts.times import exhibit_name
from gpt2_prof.report.designs.describe import design_text, drawings
from gpt2_prof.report.places import listing
from gpt2_prof.report.sections.failures import defect_blocks, slowdown_list
from gpt2_prof.report.sections.gaps import gaps_chart
from gpt2_prof.report.sections.kernel_limits import held_back
from gpt2_prof.report.sections.narrator import Narrator

DISCUSSED = 4  # groups of kernels
LEAST_LISTED = 0.0005  # of the GPU time, for work outside the ops
MOST_PATTERNS = 2  # kernels whose uncoalesced accesses are told
COALESCED = 1.3  # times the ideal sectors. A misaligned buffer alone makes 1.25.


def _overview(results: Results, profiles: list[Profile]) -> str:
    large, small = profiles[-1], profiles[0]
    main = listed(
        f"{percent(large.share_of(group))} in {group_noun(group)}"
        for group in large.groups_by_cost[:2]
        if large.share_of(group) >= NOTABLE
    )
    time = duration(large.ms) + at(large.shape)
    told = [f"Under {large.clock} the baseline takes {time}, {main} @{{baseline-costs}}."]
    if results.ceilings and (floored := [part for part in large.parts.values() if part.floor_ms]):
        floor = sum(part.floor_ms or 0 for part in floored)
        told.append(
            f"Together its kernels take {times(sum(part.ms for part in floored) / floor)} their floor."
        )
    elif not large.shape:
        told.append("No floors can be given, since the shape is not known.")
    elif not results.ceilings:
        told.append("No floors can be given: this GPU's ceilings were not measured.")
    grown = max(small.groups, key=lambda group: small.share_of(group) - large.share_of(group))
    if small.share_of(grown) > large.share_of(grown) + 0.03:
        told.append(
            f"At {pretty_shape(small.shape)} the share of {group_noun(grown)} grows from "
            f"{percent(large.share_of(grown))} to {percent(small.share_of(grown))}."
        )
    return sentences(*told)


def _costs(profile: Profile) -> Table:
    """Return the time of each group of kernels, for the PDF."""
    rows = []
    for group in profile.groups_by_cost:
        floored = [part for part in profile.among(GROUPS[group]) if part.floor_ms]
        gap = ratio(sum(part.ms for part in floored), sum(part.floor_ms or 0 for part in floored))
        if floored or profile.share_of(group) >= LEAST_LISTED:
            cells = [number(profile.groups[group]), percent(profile.share_of(group))]
            rows.append([group.value, *cells, times(gap) if gap else MISSING])
    caption = f"The baseline's GPU time{at(profile.shape)} ({profile.clock})."
    return Table(
        "baseline-costs", caption, ["Kernels", "ms", "Share", "Over floor"], rows, "lrrr", narrow=True
    )


def _table(narrator: Narrator, profiles: list[Profile]) -> Table:
    """Return each kernel's time and limiter, for the HTML page."""
    results, large = narrator.results, profiles[-1]
    floors = any(part.floor_ms for profile in profiles for part in profile.parts.values())
    rows, unexplained = [], False
    for part in large.by_cost:
        if part.name == "other" and part.ms < LEAST_LISTED * large.ms:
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


def _main_cause(narrator: Narrator, cause: KernelProblem, drawing: Chart | None) -> str:
    """Tell the costliest kernel's limit through."""
    limit = citing(held_back(cause), drawing)
    narrator.tell(cause)
    if narrator.is_final:
        return sentences(limit, narrator.mechanism(cause), narrator.repair(cause))
    return sentences(
        limit,
        cause.explain(narrator.first_time),
        _reuse(cause.part, isinstance(cause, Uncoalesced)),
        narrator.repair(cause),
    )


def _other_causes(narrator: Narrator, first: KernelProblem, profiles: list[Profile]) -> str:
    """Name the next kernels that share the first one's fault, and tell the faults of the others."""
    costliest = (
        part
        for profile in reversed(profiles)
        for group in profile.groups_by_cost[:DISCUSSED]
        if (part := profile.costliest(GROUPS[group]))
    )
    causes = filter(None, (limiter_of(part, narrator.results) for part in costliest))
    fresh = [cause for cause in causes if cause.is_main_fault and narrator.tell(cause)]
    alike = [cause for cause in fresh if type(cause) is type(first)]
    names = listed(noun(cause.part.name) + in_brackets(cause.spots[:1], cause.case.source) for cause in alike)
    others = sorted((cause for cause in fresh if cause not in alike), key=lambda cause: -cause.share)[:2]
    return sentences(
        names and f"{capital(names)} {'have' if len(alike) > 1 else 'has'} the same fault.",
        *(
            sentences(held_back(c, f"{capital(noun(c.part.name))}{at(c.part.shape)}"), narrator.repair(c))
            for c in others
        ),
    )


def _distinct_kernels(results: Results, profile: Profile) -> list[PartProfile]:
    """Return the costliest matmul, the other parts and each helper kernel, but for those that print."""
    parts = [p for p in profile.by_cost if p.name not in MATMULS or p is profile.costliest(MATMULS)]
    helpers = (side for part in profile.by_cost if part.name != "layout" for side in part.side_kernels)
    kernels = [
        *(part if part.name == "layout" else part.alone for part in parts),
        *(first for first, *_ in grouped(helpers, lambda side: side.main.kernel).values()),
    ]
    return [own for own in kernels if not is_held_by_printing(own, results)]


def _access_patterns(narrator: Narrator, profile: Profile, kernels: list[PartProfile]) -> str | None:
    """Tell the costliest uncoalesced accesses that the reader has yet to meet, or say that there are none."""
    excesses = [own.counters.sector_excess for own in kernels if own.counters and own.counters.sector_excess]
    if excesses and max(excesses) <= COALESCED:
        return "Global accesses are coalesced, or nearly so, in each kernel that was measured @{memory}."
    faults = (f for f in faults_in(profile, narrator.results) if isinstance(f, Uncoalesced))
    by_kernel = grouped(sorted(faults, key=lambda fault: -fault.ms), lambda fault: fault.case.kernel)
    worst = [own[0] for own in by_kernel.values() if not any(map(narrator.is_told, own))][:MOST_PATTERNS]
    told = [
        f"{kernel_of(fault.part)}{in_brackets(fault.spots[:1], fault.case.source)} takes "
        f"{duration(sum(part.kernel_ms for part in fault.parts))} a pass, and {fault.evidence}."
        for fault in worst
    ]
    good = sum(excess <= COALESCED for excess in excesses)
    count = f"Global accesses are coalesced, or nearly so, in {good} of {len(excesses)} kernels @{{memory}}."
    return sentences(count, *told) if excesses else None


def _memory(narrator: Narrator, profile: Profile, cause: KernelProblem | None) -> Content:
    kernels = _distinct_kernels(narrator.results, profile)
    caption = sentences(
        f"The baseline's memory accesses{at(profile.shape)} (ncu).",
        bool(profile.printed_lines) and "A kernel that prints is left out.",
    )
    chart = memory_chart(kernels, narrator.palette, caption)
    is_told = isinstance(cause, Uncoalesced) or not chart
    return [None if is_told else Paragraph(_access_patterns(narrator, profile, kernels) or ""), chart]


def _all_faults(narrator: Narrator) -> list[Block]:
    told, spots = slowdown_list(narrator, BASELINE, notable_faults(narrator.results, BASELINE))
    return html_only(told, listing(spots, narrator.results.sources[BASELINE]))


def baseline(narrator: Narrator) -> Content:
    """Say where its time goes, and why. The final report discusses only the costliest kernel."""
    results = narrator.results
    if BASELINE not in results.variants:
        return [Paragraph(f"This {results.manifest.noun} has no baseline, so nothing can be set against it.")]
    defects = defect_blocks(narrator, BASELINE)
    if not (profiles := results.main_profiles(BASELINE)):
        if BASELINE not in results.sound and BASELINE not in results.measured:
            return defects
        text = narrator.missing("nsys", "the baseline's time can't be split among its kernels")
        return [*defects, Paragraph(text)]

    large = profiles[-1]
    overview = sentences(
        _overview(results, profiles),
        large.clock == "ncu" and narrator.missing("nsys", "these times are ncu's, with cold caches"),
        not any(part.counters for part in large.parts.values())
        and narrator.missing("ncu", "the access patterns can't be described"),
    )
    part = large.costliest(GROUPS[large.largest_group])
    cause = limiter_of(part, results) if part else None
    charts = drawings(results, BASELINE, [], narrator.palette)
    kind = (
        "sectors" if isinstance(cause, Uncoalesced) else "banks" if isinstance(cause, BankConflicts) else ""
    )
    drawing = next((chart for chart in charts if chart.name == exhibit_name(kind, BASELINE)), None)
    story = sentences(
        design_text(results, BASELINE, []), _main_cause(narrator, cause, drawing) if cause else None
    )
    others = "" if narrator.is_final or not cause else _other_causes(narrator, cause, profiles)
    memory = _memory(narrator, large, cause)
    return [
        *defects,
        Paragraph(overview),
        Paragraph(story),
        *(html_only(_costs(large)) if narrator.is_final else [_costs(large)]),
        drawing,
        Paragraph(others),
        *(html_only(*memory) if narrator.is_final else memory),
        gaps_chart(narrator) if narrator.is_final else None,
        *html_only(*(chart for chart in charts if chart is not drawing), _table(narrator, profiles)),
        *_all_faults(narrator),
    ]
