"""Findings within one variant."""

from collections.abc import Iterator

from gpt2_prof.analysis.changes import distinct_parts
from gpt2_prof.analysis.diagnosis import diagnose, diagnose_host, main_fault, small_grid, underfilled_matmuls
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.analysis.profile import Part
from gpt2_prof.analysis.results import BASELINE, Results
from gpt2_prof.analysis.words import (
    at,
    bandwidth,
    capital,
    counted,
    duration,
    large_count,
    named,
    number,
    percent,
    sentences,
    size,
    times,
)
from gpt2_prof.analysis.work import label, noun, short_label
from gpt2_prof.core.model import Shape
from gpt2_prof.workspace.assignment import Assignment


def _why_slower(slow: Part, fast: Part, results: Results) -> str | None:
    others = {diagnosis.cause for diagnosis in diagnose(fast, results)}
    own = main_fault(d for d in diagnose(slow, results) if d.cause not in others)
    return f"Only the slower suffers from {own.name}: {own.evidence}." if own else None


def equal_work(results: Results, assignment: Assignment) -> Iterator[Finding]:
    """fc and fcproj have the same FLOPs, and so have attention's two products."""
    for profile in (p for shape in results.main_shapes for p in results.profiles_at(shape)):
        for names in (("fc", "fcproj"), ("qk", "pv")):
            if len(pair := profile.among(names)) < 2:
                continue
            fast, slow = sorted(pair, key=lambda part: part.ms)
            inherited = not any(slow is part for part in distinct_parts(results, slow.name, slow.shape))
            if inherited or slow.ms < 1.3 * fast.ms or not (why := _why_slower(slow, fast, results)):
                continue
            text = (
                f"In {named(profile.variant)}{at(profile.shape)}, {noun(slow.name)} takes "
                f"{duration(slow.ms)} and {noun(fast.name)} {duration(fast.ms)}, though both need the same "
                f"FLOPs and bytes. {why}"
            )
            title = (
                f"In {named(profile.variant)}, {short_label(slow.name)} takes {times(slow.ms / fast.ms)} as "
                f"long as {short_label(fast.name)} for the same work"
            )
            yield Finding("equal-work", title, text, slow.ms - fast.ms, profile)


def underfilled_grid(results: Results, assignment: Assignment) -> Iterator[Finding]:
    if any("split-k" in assignment.techniques_of(variant) for variant in results.sound):
        return
    for profile in results.profiles_at(results.shapes[0]):
        parts = underfilled_matmuls(profile, results)
        library = "cublas" in assignment.techniques_of(profile.variant)
        if library or not (parts and results.sm_count):
            continue
        worst = max(parts, key=lambda part: part.ms)
        idle = sum(part.ms * (1 - (part.blocks or 0) / results.sm_count) for part in parts)
        barred = "split-k" in assignment.proposals.barred
        text = sentences(
            f"In {named(profile.variant)}{at(profile.shape)}, {noun(worst.name)} launches "
            f"{counted(worst.blocks or 0, 'block')} on {results.sm_count} SMs"
            + (f" and reaches {percent(worst.of_floor)} of its floor's speed." if worst.of_floor else "."),
            "Fewer outputs for each block would fill the GPU at the cost of reuse; splitting the inner "
            "dimension among blocks (split-K) would keep the reuse"
            + (", but belongs to the next milestone and is not proposed here." if barred else "."),
        )
        yield Finding(
            "underfilled",
            f"In {named(profile.variant)}, {noun(worst.name)} leaves "
            f"{results.sm_count - (worst.blocks or 0):.0f} SMs empty",
            text,
            idle,
            profile,
        )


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
            f"{percent(base.timeline.idle_share)}: a gap costs about the same however fast the kernels "
            "beside it are."
        )
    text = sentences(
        f"In {named(profile.variant)}'s trace{at(shape)}, {diagnosis.evidence} @{{layer}}.", contrast
    )
    title = (
        f"In {named(profile.variant)}, the GPU is idle for {percent(profile.timeline.idle_share)} of a "
        f"pass{at(shape)}"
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
        if not (many and few.work and many.work and grid and (many.blocks or 0) > (few.blocks or 0)):
            continue
        more_work = Shape.parse(large.shape or "").tokens / Shape.parse(small.shape or "").tokens
        more_time = many.ms / few.ms
        if more_work < 4 * more_time:
            continue
        text = (
            f"The baseline's {label(name)} takes {duration(few.ms)}{at(small.shape)} and {duration(many.ms)}"
            f"{at(large.shape)}. At the small shape {grid.evidence}, so the added blocks find SMs with "
            "nothing to do."
        )
        if many.blocks and results.sm_count and many.blocks <= results.sm_count:
            text += (
                f" Even {many.blocks:.0f} blocks get an SM each, so both times are those of a single block."
            )
        title = f"{capital(noun(name))} handles {more_work:.3g}× the tokens in {times(more_time)} the time"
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
                    f"In {named(profile.variant)}{at(profile.shape)} it moves {bandwidth(rate)}, and "
                    f"DRAM's ceiling is {bandwidth(ceilings.dram)}. Its {size(part.work.bytes)} fit in the "
                    f"{gpu.l2_bytes / 2**20:g} MiB L2, so not all of them need to come from DRAM. "
                    "ncu flushes the caches first, and can't see this."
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
    if layers < 2:
        return
    text = (
        f"The logits matmul runs once and takes {percent(logits.ms / profile.ms)} of "
        f"{named(profile.variant)}'s GPU time{at(profile.shape)}. Each token meets "
        f"{large_count(model.padded_vocab * model.channels)} weights in it, and "
        f"{large_count(12 * model.channels**2)} in all four matmuls of a layer."
    )
    title = f"The last matmul costs as much as {number(layers, 2)} whole layers"
    yield Finding("one-launch", title, text, logits.ms, profile, surprising=False)
