"""Section 3: all variants side by side, in the views that explain the ranking."""

from collections.abc import Callable

from gpt2_prof.analysis.changes import distinct_parts
from gpt2_prof.analysis.counters import STALL_GROUPS
from gpt2_prof.analysis.profile import Part
from gpt2_prof.analysis.results import BASELINE, Results
from gpt2_prof.analysis.words import (
    MISSING,
    at,
    capital,
    duration,
    listed,
    named,
    number,
    percent,
    pretty_shape,
    sentences,
    size,
    times,
)
from gpt2_prof.analysis.work import MATMULS, PRODUCTS, group_noun, label, noun
from gpt2_prof.report.blocks import Block, Heading, Paragraph, Table, present
from gpt2_prof.report.charts.counters import stalls_chart
from gpt2_prof.report.charts.layer import layer_chart
from gpt2_prof.report.charts.roofline import roofline_chart
from gpt2_prof.report.charts.times import shares_chart
from gpt2_prof.report.sections.narrator import Narrator

STATES = {
    "global memory": "waiting for global loads",
    "load/store queue": "queueing to issue a load",
    "shared memory": "waiting for shared memory",
    "barrier": "waiting at barriers",
    "arithmetic": "waiting for the arithmetic pipes",
    "ready to issue": "ready to issue",
}


def _key_parts(results: Results, shape: str | None) -> list[Part]:
    """The costliest matmul, QK^T and softmax, in every variant that has its own."""
    first = next(iter(results.profiles_at(shape)), None)
    large = results.profiles_at(results.shapes[-1])
    matmul = large[0].costliest(MATMULS) if large else None
    if first is None:
        return []
    names = [*([matmul.name] if matmul else []), "qk", "attention", "softmax"]
    parts = [part for name in names for part in distinct_parts(results, name, shape)]
    return parts or [part for profile in results.profiles_at(shape) if (part := profile.costliest())]


def _moving_bottleneck(results: Results) -> str | None:
    told = []
    for shape in reversed(results.main_shapes):
        leaders: dict[str, list[str]] = {}
        for profile in results.profiles_at(shape):
            leaders.setdefault(max(profile.groups, key=profile.groups.__getitem__), []).append(
                named(profile.variant)
            )
        if len(leaders) > 1:
            told.append(
                f"the largest cost{at(shape)} is "
                + ", but ".join(f"{group_noun(g)} in {listed(v)}" for g, v in leaders.items())
            )
        elif leaders and len(next(iter(leaders.values()))) > 1:
            told.append(f"the largest cost{at(shape)} is {group_noun(next(iter(leaders)))} in every variant")
    return sentences(
        *(f"{capital(clause)}{' @{time-by-op}' if i == 0 else ''}." for i, clause in enumerate(told))
    )


def _rates(results: Results) -> tuple[Table | None, str | None]:
    rows: list[list[str]] = []
    breaks, by_shape = [], []
    names = [
        n for n in PRODUCTS if any(n in p.parts and p.parts[n].flops_per_s for p in results.profiles.values())
    ]
    for shape in results.main_shapes:
        breaks.append(len(rows))
        rates = {(p.variant, n): p.flops_per_s for n in names for p in distinct_parts(results, n, shape)}
        for variant in (
            variant for variant in results.variants if any(rates.get((variant, n)) for n in names)
        ):
            parts = results.profiles[variant, shape].parts
            cells = [
                number(rate / 1e12) if n in parts and (rate := parts[n].flops_per_s) else MISSING
                for n in names
            ]
            rows.append([pretty_shape(shape) if len(rows) == breaks[-1] else "", variant, *cells])
        by_shape.append(results.fastest_profile(shape))
    if not rows:
        return None, None
    header = [
        "Shape",
        "Variant",
        *(label(name).removeprefix("attention ").removesuffix(" matmul") for name in names),
    ]
    caption = (
        "Useful TFLOP/s of each matrix product. Attention counts only the causal half of its T×T scores."
    )
    table = Table("rates", caption, header, rows, "ll" + "r" * len(names), rule_above=breaks[1:])
    spreads = []
    for profile in filter(None, by_shape):
        matmuls = sorted(
            (p for p in profile.among(MATMULS) if p.flops_per_s), key=lambda p: p.flops_per_s or 0
        )
        if len(matmuls) > 1:
            slow, fast = matmuls[0], matmuls[-1]
            ratio = (fast.flops_per_s or 0) / (slow.flops_per_s or 1)
            spreads.append(
                f"{times(ratio)} in {named(profile.variant)}{at(profile.shape)} ({fast.name} against "
                f"{slow.name})"
            )
    text = (
        f"Within one variant the matmuls' rates differ by {listed(spreads)}, so no single figure describes "
        f"a matmul kernel @{{rates}}."
    )
    return table, text if spreads else None


def _roofline_text(results: Results) -> str | None:
    parts = [
        p
        for p in _key_parts(results, results.shapes[-1])
        if p.name in MATMULS and p.counters and p.counters.dram_bytes
    ]
    if (
        len(parts) < 2
        or parts[0].variant != BASELINE
        or not (ceilings := results.ceilings)
        or not (work := parts[0].work)
    ):
        return None
    old, new = parts[0], min(parts, key=lambda part: part.ms)
    before, after = (part.counters.dram_bytes or 0 for part in (old, new) if part.counters)
    if new is old or work.flops / before < ceilings.fp32 / ceilings.dram:
        return None
    return (
        f"The roofline shows what the gains are not made of @{{roofline}}. The baseline's "
        f"{label(old.name)} already does {number(work.flops / before)} FLOP for each DRAM byte, past the "
        f"FP32 ridge at {number(ceilings.fp32 / ceilings.dram)}, because the caches absorb its repeated "
        f"loads. {new.variant} moves {size(after)} through DRAM against its {size(before)}, and is "
        f"{times(old.ms / new.ms)} faster: what changed is the work between L1 and the arithmetic."
    )


def _stalls_text(parts: list[Part]) -> str | None:
    """How the baseline's matmul waits, and the fastest one of each kind of arithmetic."""
    matmuls = [part for part in parts if part.name in MATMULS]
    kinds = ([p for p in matmuls[1:] if p.tensor == tensor] for tensor in (False, True))
    told = []
    for part in matmuls[:1] + [min(kind, key=lambda part: part.ms) for kind in kinds if kind]:
        if stalls := part.counters.stalls if part.counters else {}:
            group = max(STALL_GROUPS, key=stalls.__getitem__)
            told.append(f"{percent(stalls[group])} {STATES[group]} in {named(part.variant)}")
    if len(told) < 2:
        return None
    first = told[0].replace("% ", "% of its time ", 1)
    return f"A warp of {noun(matmuls[0].name)} spends {listed([first, *told[1:]])} @{{stalls}}."


def _counters_table(parts: list[Part]) -> Table | None:
    def cell(value: float | None, write: Callable[[float], str]) -> str:
        return MISSING if value is None else write(value)

    rows: list[list[str]] = []
    breaks, last = [], ""
    for part, c in ((part, part.counters) for part in parts if part.counters):
        if part.name != last:
            breaks.append(len(rows))
        rows.append(
            [
                label(part.name).removeprefix("attention ").removesuffix(" matmul")
                if part.name != last
                else "",
                part.variant,
                cell(c.registers, "{:.0f}".format),
                cell(c.occupancy, percent),
                cell(c.sector_excess, times),
                cell(c.conflict_excess, times),
                cell(c.l2_bytes, size),
                cell(c.dram_bytes, size),
                cell(c.fma_busy, percent),
                cell(c.tensor_busy, percent),
            ]
        )
        last = part.name
    if not rows:
        return None
    caption = (
        f"Counters of one call{at(parts[0].shape)} (ncu). Sectors and shared-memory wavefronts are "
        "multiples of their ideal; a dash means none were counted."
    )
    header = [
        "Kernel",
        "Variant",
        "Registers",
        "Occupancy",
        "Sectors",
        "Wavefronts",
        "L2",
        "DRAM",
        "FP32",
        "Tensor",
    ]
    spanners = [("", 4), ("Over the ideal", 2), ("Traffic", 2), ("Pipe busy", 2)]
    return Table("counters", caption, header, rows, "ll" + "r" * 8, spanners, breaks[1:])


def _layer(narrator: Narrator) -> list[Block]:
    results = narrator.results
    small, large = results.shapes[0], results.shapes[-1]
    picks = [
        results.profiles.get((BASELINE, small)),
        results.fastest_profile(small),
        results.fastest_profile(large),
    ]
    profiles = list({(p.variant, p.shape): p for p in picks if p and p.timeline}.values())
    caption = (
        "One layer from the middle of a pass (nsys), each row on its own time scale. Black marks below a "
        "row are gaps."
    )
    text = None
    fast = [(p, p.timeline) for p in profiles if p.timeline and p.variant != BASELINE]
    if fast and fast[0][1].gaps:
        profile, timeline = fast[0]
        each = timeline.idle_ms / len(timeline.gaps)
        text = (
            f"In {profile.variant}{at(profile.shape)} the average launch lasts "
            f"{duration((timeline.span_ms - timeline.idle_ms) / len(timeline.launches))} and the average gap "
            f"{duration(each)}, so the GPU is idle for {percent(timeline.idle_share)} of the pass"
            + (
                f", against {percent(fast[1][1].idle_share)} in {fast[1][0].variant}{at(fast[1][0].shape)}"
                if len(fast) > 1
                else ""
            )
            + " @{layer}."
        )
    return present(
        Paragraph(text or "", lead="Between the kernels."), layer_chart(profiles, narrator.palette, caption)
    )


def comparison(narrator: Narrator) -> list[Block]:
    results, palette, own = narrator.results, narrator.palette, narrator.notes.text("comparison")
    heading = Heading("The variants side by side")
    if not results.profiles:
        return present(
            heading, Paragraph("Without a profile there is only the table on page 1 to compare."), own
        )
    large = results.shapes[-1]
    parts = _key_parts(results, large)
    rates, rates_text = _rates(results)
    roofline_caption = (
        "Roofline (ncu, cold caches). Arrows lead from the baseline's kernel to each variant's: upwards "
        "is faster, and to the right is less DRAM traffic for the same arithmetic."
    )
    stalls_caption = (
        f"What warps wait for{at(large)} (ncu). Cycles per instruction are those of one warp, and compare "
        "only between kernels of like occupancy."
    )
    blocks = present(
        Paragraph(sentences(_moving_bottleneck(results), rates_text), lead="Where the time goes."),
        shares_chart(results, "GPU time by op, with each variant's total on the right."),
        rates,
        Paragraph(sentences(_roofline_text(results), _stalls_text(parts)), lead="What the hardware does."),
        roofline_chart(
            [_key_parts(results, s) for s in results.main_shapes], results.ceilings, palette, roofline_caption
        ),
        _counters_table(parts),
        stalls_chart(parts, palette, stalls_caption),
        *_layer(narrator),
    )
    if not any(isinstance(block, Paragraph) for block in blocks):
        blocks.insert(
            0,
            Paragraph("This section's charts and tables show each variant that was profiled @{time-by-op}."),
        )
    return present(heading, *blocks, own)
