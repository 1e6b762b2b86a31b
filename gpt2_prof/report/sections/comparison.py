"""All variants side by side, in the views that explain the ranking."""

from collections.abc import Iterator
from statistics import fmean

from gpt2_prof.analysis.changes import distinct_parts
from gpt2_prof.analysis.counters import Counters, WarpState
from gpt2_prof.analysis.limits import SATURATED
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import MISSING, duration, flop_rate, number, percent, size, times
from gpt2_prof.core.words import at, listed, named, pretty_shape, sentences
from gpt2_prof.core.work import SIXTEEN_BITS
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.findings.idle_gpu import IdleGpu
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.ops import MATMULS, PRODUCTS, group_noun, label, noun, short_label
from gpt2_prof.report.blocks import (
    Block,
    Content,
    Paragraph,
    Table,
    grouped_rows,
    html_only,
    present,
)
from gpt2_prof.report.charts.counters import stalls_chart
from gpt2_prof.report.charts.end_to_end import end_to_end_chart
from gpt2_prof.report.charts.layer import layer_chart
from gpt2_prof.report.charts.roofline import roofline_chart
from gpt2_prof.report.charts.times import shares_chart
from gpt2_prof.report.sections.gaps import gaps_chart
from gpt2_prof.report.sections.narrator import Narrator

COUNTER_COLUMNS = (
    Counters.registers,
    Counters.occupancy,
    Counters.sector_excess,
    Counters.conflict_excess,
    Counters.l2_bytes,
    Counters.dram_bytes,
    Counters.fma_busy,
    Counters.tensor_busy,
)
STATES = {
    WarpState.GLOBAL_MEMORY: "waiting for memory",
    WarpState.QUEUE: "queueing to issue a load",
    WarpState.SHARED_MEMORY: "waiting for shared memory",
    WarpState.BARRIER: "waiting at barriers",
    WarpState.ARITHMETIC: "waiting for the arithmetic pipes",
    WarpState.READY: "ready to issue",
}


def _mostly_prints(results: Results, part: PartProfile) -> bool:
    fault = Printing.first_in(PartCase.of(results, part))
    return fault is not None and fault.weight >= 0.5


def _key_parts(results: Results, shape: Shape | None) -> list[PartProfile]:
    """Return the costliest matmul, QK^T and softmax, of every variant that has its own.

    A kernel that mostly prints is left out, since its counters are those of printf.
    """
    large = results.profiles_at(results.shapes[-1])
    matmul = large[0].costliest(MATMULS) if large else None
    names = [*([matmul.name] if matmul else []), "qk", "attention", "softmax"]
    parts = [part for name in names for part in distinct_parts(results, name, shape)]
    parts = parts or [part for profile in results.profiles_at(shape) if (part := profile.costliest())]
    return [part for part in parts if not _mostly_prints(results, part)]


def _passes(narrator: Narrator) -> list[Block]:
    """Draw each variant's whole pass, and say where the fastest has most left to gain."""
    results, shape = narrator.results, narrator.results.shapes[-1]
    profiles = [
        profile
        for profile in results.all_profiles_at(shape)
        if profile.whole_pass and profile.timed_ms and not results.leaves_pass_alone(profile.variant)
    ]
    chart = end_to_end_chart(results, profiles, narrator.palette) if len(profiles) > 1 else None
    best, text = results.fastest_profile(shape), ""
    if best and (most := best.most_above_floor):
        text = (
            f"The fastest variant @{{end-to-end}}, {named(best.variant)}, has most kernel time above a "
            f"floor in {group_noun(most.group)} ({duration(most.ms)})."
        )
    return present(Paragraph(text), chart)


def _shape_sensitivity(results: Results) -> str | None:
    """Say how much of their rate each variant's matmuls keep when the rows are few."""

    def rate(variant: str, shape: Shape | None) -> float:
        profile = results.profiles.get((variant, shape))
        parts = [part for part in profile.among(MATMULS) if part.flops_per_s] if profile else []
        return fmean([p.flops_per_s or 0 for p in parts], [p.kernel_ms for p in parts]) if parts else 0

    small, large = results.shapes[0], results.shapes[-1]
    variants = [part.variant for part in distinct_parts(results, "fc", large) if rate(part.variant, small)]
    variants = [v for v in variants if rate(v, large) and results.profiles[v, small].right]
    if small == large or len(variants) < 2 or not small:
        return None
    variants.sort(key=lambda variant: rate(variant, large))
    kept = [rate(variant, small) / rate(variant, large) for variant in variants]
    shares = [percent(share) + ("" if i else " of their TFLOP/s") for i, share in enumerate(kept)]
    figures = listed(f"{share} in {named(variant)}" for variant, share in zip(variants, shares, strict=True))
    fastest = results.profiles[variants[-1], small].among(MATMULS)
    empty = [part for part in fastest if part.blocks and part.blocks < (results.sm_count or 0)]
    return sentences(
        f"Going from {pretty_shape(large)} to {pretty_shape(small)}, the matmuls keep {figures} @{{rates}}.",
        min(kept[: len(kept) // 2]) > 1.3 * max(kept[len(kept) // 2 :])
        and bool(empty)
        and f"With {small.tokens:,} rows, {len(empty)} of {named(variants[-1])}'s {len(fastest)} matmuls "
        f"{'has' if len(empty) == 1 else 'have'} fewer blocks than there are SMs.",
    )


def _rates_table(results: Results) -> Table | None:
    rated = {part.name for part in results.all_parts if part.flops_per_s}
    names = [name for name in PRODUCTS if name in rated]

    def rows_at(shape: Shape | None) -> Iterator[list[str]]:
        own = {p.variant for name in names for p in distinct_parts(results, name, shape) if p.flops_per_s}
        for variant in (variant for variant in results.variants if variant in own):
            parts = results.profiles[variant, shape].parts
            rates = (parts[name].flops_per_s if name in parts else None for name in names)
            yield [variant, *(number(rate / 1e12) if rate else MISSING for rate in rates)]

    rows, rules = grouped_rows((pretty_shape(shape), rows_at(shape)) for shape in results.main_shapes)
    header = ["Shape", "Variant", *map(short_label, names)]
    aside = ", without its helper kernels" if any(part.helpers for part in results.all_parts) else ""
    caption = (
        f"Useful TFLOP/s of each matrix product{aside}. Attention counts only the causal half of its T×T "
        "scores."
    )
    return Table("rates", caption, header, rows, "ll" + "r" * len(names), rule_above=rules) if rows else None


def _roofline_text(results: Results, parts: list[PartProfile]) -> str | None:
    """Say whether less DRAM traffic is what made the costliest matmul fast."""

    def intensity(part: PartProfile) -> float:
        moved = part.counters and part.counters.dram_bytes
        return part.work.flops / moved if part.work and moved else 0

    matmuls = [part for part in parts if part.name in MATMULS and intensity(part)]
    if len(matmuls) < 2 or matmuls[0].variant != BASELINE or not (ceilings := results.ceilings):
        return None
    old, new = matmuls[0], min(matmuls, key=lambda part: part.ms)
    if old.ms < 2 * new.ms:
        return None
    ridge = ceilings.fp32 / ceilings.dram
    text = (
        f"From the baseline to {new.variant}, {noun(old.name)}{at(old.shape)} goes from "
        f"{number(intensity(old))} to {number(intensity(new))} FLOP for each byte of DRAM traffic; the "
        f"FP32 ridge is at {number(ridge)} @{{roofline}}."
    )
    control = max(results.profiles[BASELINE, old.shape].among(MATMULS), key=intensity)
    if intensity(old) > ridge:
        return f"{text} The baseline is already past it, so less DRAM traffic can't explain the gain."
    pace, own_pace = control.flops_per_s or 0, old.flops_per_s or 0
    if min(intensity(control), intensity(new)) > ridge and 0.8 * own_pace < pace < 1.2 * own_pace:
        return (
            f"{text} That looks like the explanation, but is not: the baseline's {label(control.name)} "
            f"already does {number(intensity(control))}, and runs at the same pace "
            f"({flop_rate(pace)} against {number(own_pace / 1e12)}). A DRAM roofline "
            "can't see a bottleneck in the caches or the SM."
        )
    return text


def _traffic_text(parts: list[PartProfile]) -> str | None:
    """Describe the reuse that L2's traffic shows, and bank conflicts that remain without being the limit."""
    matmuls = [(part, part.counters) for part in parts if part.name in MATMULS and part.counters]
    told = []
    moved = sorted(((p, c.l2_bytes) for p, c in matmuls if c.l2_bytes), key=lambda pair: -pair[0].ms)
    if len(moved) > 1 and moved[0][1] > 2 * moved[-1][1]:
        amounts = listed(f"{size(count)} in {named(part.variant)}" for part, count in moved)
        short = any(part.arithmetic in SIXTEEN_BITS for part, _ in moved)
        halved = ", and by half with 16-bit operands" if short else ""
        told.append(
            f"L2 traffic falls with reuse inside the SM{halved}. For "
            f"one call of {noun(moved[0][0].name)} it is {amounts} @{{counters}}."
        )
    for part, c in matmuls:
        if c.conflict_excess and c.conflict_excess > 1.25 and c.l1_busy and (c.fma_busy or 0) > c.l1_busy:
            told.append(
                f"In {named(part.variant)} shared memory still takes {times(c.conflict_excess)} the ideal "
                f"wavefronts, but its pipeline, at {percent(c.l1_busy)}, is less busy than the FP32 pipe."
            )
    return sentences(*told)


def _stalls_text(parts: list[PartProfile]) -> str | None:
    """Say how the baseline's matmul waits, and the fastest one of each kind of arithmetic."""
    matmuls = [part for part in parts if part.name in MATMULS]
    kinds = ([p for p in matmuls[1:] if p.tensor == tensor] for tensor in (False, True))
    told: list[str] = []
    harmless = None
    for part in matmuls[:1] + [min(kind, key=lambda part: part.ms) for kind in kinds if kind]:
        if not ((c := part.counters) and c.stalls):
            continue
        waiting = 1 - c.stalls[WarpState.READY]
        if (c.tensor_busy or 0) > SATURATED and waiting > 0.5:
            harmless = (
                f"Warps of {named(part.variant)} wait for {percent(waiting)} of their time, and that is no "
                f"problem: the tensor pipe is {percent(c.tensor_busy or 0)} busy meanwhile, on work that "
                "they have handed it. A stall matters only when it leaves a pipe idle."
            )
        else:
            group = max(WarpState, key=c.stalls.__getitem__)
            share = percent(c.stalls[group]) + ("" if told else " of its time")
            told.append(f"{share} {STATES[group]} in {named(part.variant)}")
    first = f"A warp of {noun(matmuls[0].name)} spends {listed(told)} @{{stalls}}." if told else None
    return sentences(first, harmless)


def _counters_table(parts: list[PartProfile]) -> Table | None:
    counted = [(part, part.counters) for part in parts if part.counters]
    rows, rules = grouped_rows(
        (short_label(name), ([p.variant, *(metric.cell(c) for metric in COUNTER_COLUMNS)] for p, c in same))
        for name, same in grouped(counted, lambda pair: pair[0].name).items()
    )
    if not rows:
        return None
    caption = sentences(
        f"Counters of one call{at(parts[0].shape)} (ncu). Sectors and shared-memory wavefronts are "
        "multiples of their ideal; a dash means none were counted.",
        any(c.l2_bytes and c.dram_bytes is None for _, c in counted)
        and "Many small launches have no DRAM figure, as ncu flushes the caches before each.",
        any(not part.tensor and (c.tensor_busy or 0) >= 0.005 for part, c in counted)
        and "FP32 kernels show a little tensor activity, as the compiler loads constants through that pipe.",
    )
    header = ["Kernel", "Variant", *(metric.short for metric in COUNTER_COLUMNS)]
    spanners = [("", 4), ("Over the ideal", 2), ("Traffic", 2), ("Pipe busy", 2)]
    return Table("counters", caption, header, rows, "ll" + "r" * len(COUNTER_COLUMNS), spanners, rules)


def _layer(narrator: Narrator) -> list[Block]:
    """Show the idle gaps of the fastest variant, at the smallest and the largest shape."""
    results = narrator.results
    picks = [results.fastest_profile(shape) for shape in results.main_shapes]
    picks = [results.profiles.get((BASELINE, results.shapes[0])), *picks][-2:]
    profiles = list({(p.variant, p.shape): p for p in picks if p and p.timeline and p.right}.values())
    caption = "One layer's launches (nsys). Black marks are idle gaps, which tracing lengthens."
    text, fast = None, next((profile for profile in profiles if profile.variant != BASELINE), None)
    told = any(isinstance(finding, IdleGpu) for finding in narrator.findings)
    if fast and fast.timeline and fast.idle_ms and not told:
        launches = len(fast.timeline.launches)
        text = (
            f"In {fast.variant}{at(fast.shape)} the GPU is idle for {duration(fast.idle_ms)} of a "
            f"{duration(fast.pass_ms)} pass, between {launches:,} launches @{{layer}}"
        )
        names = listed(f"`{name}`" for name in fast.main_host_calls)
        text += f", mostly around its {names} calls." if names else "."
    chart = layer_chart(profiles, narrator.palette, caption)
    return present(Paragraph(text or ""), chart)


def comparison(narrator: Narrator) -> Content:
    results, palette = narrator.results, narrator.palette
    if not results.profiles:
        return [Paragraph("Without a profile there is only the table on page 1 to compare.")]
    large = results.shapes[-1]
    parts = _key_parts(results, large)
    roofline_caption = sentences(
        "Roofline (ncu, cold caches). Upwards is faster, and to the right is less DRAM traffic for the same "
        "arithmetic.",
        {part.variant == BASELINE for part in parts if part.counters} == {True, False}
        and "Arrows lead from the baseline's kernel to each variant's; labels give the best gain, if any.",
    )
    plotted = [_key_parts(results, shape) for shape in results.main_shapes]
    roofline = roofline_chart(plotted, results.ceilings, palette, roofline_caption)
    stalls_caption = (
        f"Warp states{at(large)} (ncu). On the right are the cycles from one instruction of a warp to its "
        "next."
    )
    shown = present(*_passes(narrator), gaps_chart(narrator), *_layer(narrator))
    shares = shares_chart(results, palette, "GPU time by op, with each variant's total on the right.")
    blocks = (shown or present(shares)) + html_only(
        shares if shown else None,
        Paragraph(_roofline_text(results, parts) or "", lead="The roofline."),
        roofline,
        Paragraph(_shape_sensitivity(results) or "", lead="What the shape costs."),
        _rates_table(results),
        Paragraph(_stalls_text(parts) or "", lead="What warps wait for."),
        stalls_chart(parts, palette, stalls_caption),
        Paragraph(_traffic_text(parts) or "", lead="Traffic."),
        _counters_table(parts),
    )
    if blocks and not (isinstance(blocks[0], Paragraph) and blocks[0].in_pdf):
        names = [named(profile.variant) for profile in results.profiles_at(large)] or ["each profile"]
        alone = ", with no comparable profile to set beside it" if len(names) == 1 else ""
        blocks.insert(0, Paragraph(f"The views here show {listed(names)}{alone}."))
    wrong = Paragraph("No variant gives the right logits, so no whole passes are compared.")
    any_right = any(profile.right for profile in results.profiles.values())
    return blocks if blocks or any_right else [wrong]
