"""The appendix: how the numbers were made, and how to make them again."""

import shlex
from collections import Counter
from collections.abc import Iterator

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import final_variant, stacks_of
from gpt2_prof.core import BASELINE, BUDGET_S
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.timing import LEAST_DIFFERENCE, LEAST_DIFFERENCE_ONE_ROUND
from gpt2_prof.core.units import MISSING, bandwidth, flop_rate, number, percent
from gpt2_prof.core.words import brief, counted, listed, named, opening, pretty_shape, sentences
from gpt2_prof.ops import FUSED
from gpt2_prof.report.blocks import Block, Content, Paragraph, Table, html_only
from gpt2_prof.report.sections.narrator import (
    Narrator,
    in_16_bits,
)
from gpt2_prof.report.sections.optimizations import by_kernel
from gpt2_prof.report.summary import speedup_of
from gpt2_prof.runs.manifest import Manifest, Merge, VariantRecord

MAIN_TOOLS = ("nvcc", "cuBLAS", "ncu", "torch")  # whose versions the PDF gives


def _span(values: list[int], noun: str, plural: str = "") -> str:
    most = counted(max(values), noun, plural)
    return most if min(values) == max(values) else f"{min(values):,} to {most}"


def _counter_notes(manifest: Manifest) -> Iterator[str]:
    """Yield what a reader must know of the counters that were not simply measured in their own variant."""
    whose = []
    for record in manifest.variants:
        lent = Counter(note.measured_in for note in record.counter_notes if note.measured_in)
        if parts := [f"{count} from {named(lender)}" for lender, count in lent.items()]:
            whose.append(f"{named(record.name)} has {listed(parts)}")
    if whose:
        yield f"A launch that several variants share is profiled once. Of such launches, {'; '.join(whose)}."
    notes = (note for record in manifest.variants for note in record.counter_notes if note.share < 1)
    for kernel, own in grouped(notes, lambda note: note.kernel).items():
        yield (
            f"Of the slowest launches of `{kernel}` ncu ran only the first blocks, as few as "
            f"{percent(min(note.share for note in own))}, whose counts are scaled up."
        )


def _clocks(results: Results) -> str:
    timings = list(results.timings.values())
    measured = results.manifest.origin == "measured"
    profiles = results.profiles.values()
    untuned = "untuned settings; tuning can make it faster"
    settings = "an enlarged workspace for cuBLAS" if results.peers_tuned else untuned
    earlier = {record.name for record in results.manifest.variants if record.counters_from}
    kept = [named(record.name) for record in results.manifest.variants if record.name in earlier]
    lent = any(note.measured_in in earlier for v in results.manifest.variants for note in v.counter_notes)
    timer = None
    if timings:
        spreads = [t.spread for phase in results.generation.values() for t in phase.timings.values()]
        largest = percent(max(t.spread for t in timings))
        largest += f", and {percent(max(spreads))} in generation" if spreads else ""
        drift = ", with half of the runs' drift added," if results.manifest.drift else ""
        timer = (
            "Whole passes are timed by the wall clock, after warm-up and without a profiler: "
            f"{_span([t.samples for t in timings], 'pass', 'passes')} in "
            f"{_span([t.rounds for t in timings], 'process', 'processes')} for each variant and shape. The "
            "spread is the farthest process's median from the overall one, or half the interquartile "
            f"range if that is more; the largest here{drift} is {largest}. A "
            "difference counts only beyond twice both spreads together."
        )
    return sentences(
        timer,
        f"PyTorch is timed for scale, with fused attention and {settings}." if results.peers else None,
        "Kernel times are nsys's, averaged over the traced passes and assigned to ops by NVTX ranges; within "
        "attention, products before the softmax count as QKᵀ and those after it as PV."
        if measured and any(profile.clock == "nsys" for profile in profiles)
        else None,
        "A fused part is set against the steps that it replaces, and its floor leaves out the traffic "
        "between them."
        if any(name in FUSED for profile in profiles for name in profile.parts)
        else None,
        "Under nsys, kernels can add up to a little more than the timed pass."
        if any(p.timed_ms and p.ms > 1.002 * p.timed_ms for p in profiles)
        else None,
        "Idle time is the trace's gaps, or the timed pass less its kernels if that is less."
        if any(p.timed_ms and p.timeline for p in profiles)
        else None,
        "Counters are ncu's, from the first call of each op, with caches flushed and clocks left alone. A "
        "flaw's cost is estimated from the share of the work that it wastes, and estimates for one kernel "
        "overlap."
        if measured and any(part.counters for part in results.all_parts)
        else None,
        bool(kept)
        and f"The counters of {listed(kept)} are from an earlier run of the same build, on this GPU model.",
        lent and "So are those that other variants share with them.",
        *_counter_notes(results.manifest),
        "Of an op's many alike launches ncu sees only the first few, whose counts are scaled up."
        if any(part.counters and part.counters.scaled for part in results.all_parts)
        else None,
    )


def _floors(results: Results, uncounted: bool) -> str | None:
    if not (results.ceilings and any(part.floor_ms for part in results.all_parts)):
        return None
    run = results.manifest.peers_run
    source = (
        "The ceilings are data-sheet values, which real kernels don't reach."
        if not results.ceilings.measured
        else "The ceilings are a large device copy, a loop of FP32 multiply-adds, and for tensor cores the "
        f"better of an `mma.sync` loop and a large cuBLAS product, all measured in {run}."
        if results.ceilings.tf32
        else f"The ceilings are a large device copy and a loop of FP32 multiply-adds, measured in {run}."
    )
    assumed = (
        "; without counters, that is judged by its name, its speed and its variant's build"
        if uncounted
        else ""
    )
    return sentences(
        f"{source} A kernel is held to the ceiling of the arithmetic that it uses{assumed}.",
        in_16_bits(results)
        and bool(results.ceilings.tf32 and not results.ceilings.fp16)
        and "FP16's is taken as twice TF32's.",
        any((part.of_floor or 0) > 1 for part in results.all_parts)
        and "Data that stays in L2 can beat a floor.",
    )


def _gpu(manifest: Manifest) -> str:
    if not (gpu := manifest.gpu):
        return "The exports don't name the GPU."
    facts = [
        gpu.compute_capability and f"compute capability {gpu.compute_capability}",
        f"{gpu.sm_count} SMs" if gpu.sm_count else None,
        f"{gpu.l2_bytes / 2**20:g} MiB of L2" if gpu.l2_bytes else None,
    ]
    return f"{gpu.name} ({listed(filter(None, facts))})." if any(facts) else f"{gpu.name}."


def _versions(manifest: Manifest) -> str:
    tools = {"gpt2prof": manifest.tool_version, **manifest.tools}
    return f"{', '.join(f'{tool} {version}' for tool, version in tools.items())}."


def _setup(results: Results) -> str:
    manifest = results.manifest
    model, weights = manifest.settings.model, brief(manifest.settings.weights)
    tools = listed(f"{tool} {manifest.tools[tool]}" for tool in MAIN_TOOLS if tool in manifest.tools)
    name, flags = next(
        ((record.name, record.flags) for record in manifest.variants if record.flags), ("", [])
    )
    subject = opening(f"{named(name)} was compiled") if manifest.merge else "Compiled"
    return sentences(
        _gpu(manifest),
        weights
        and f"GPT-2 with {counted(model.layers, 'layer')} and {model.channels} channels, "
        f"weights `{weights}`.",
        f"{subject} with `{brief(' '.join(flags))}`." if flags else None,
        tools and f"Versions: {tools}.",
    )


def _other_shapes(results: Results) -> Table | None:
    rows = [
        [
            pretty_shape(shape),
            variant,
            number(timing.ms),
            speedup_of(results.compare(variant, shape)).text(),
        ]
        for shape in results.shapes[1:-1]
        for variant in results.variants
        if (timing := results.timings.get((variant, shape)))
    ]
    caption = "The shapes between the smallest and the largest."
    header = ["Shape", "Variant", "ms", "Speedup"]
    return Table("other-shapes", caption, header, rows, "llrr", floats=False) if rows else None


def _unavailable(results: Results) -> str:
    missing = [
        (name, record.name)
        for record in results.manifest.variants
        for name, step in record.steps.items()
        if step.state == "unavailable"
    ]
    if (peers := results.manifest.peers) and peers.state in ("unavailable", "failed"):
        missing.append(("The measurement of ceilings and PyTorch", "this GPU"))
    lines = (
        f"{step} gave no result for {listed(who for _, who in alike)}."
        for step, alike in grouped(missing, lambda pair: pair[0]).items()
    )
    is_late = any(step.out_of_time for step in results.manifest.every_step)
    return " ".join([*lines, *(["A job reached its time limit before its last step."] if is_late else [])])


def _command(typed: str, budget_s: float, measured: bool) -> str:
    command = brief(typed, 1000).replace("`", "'")
    return command + (f" --budget {budget_s:g}" if measured and command and budget_s != BUDGET_S else "")


def _merge_rule(results: Results, merge: Merge) -> str:
    measured = results.manifest.origin == "measured"
    peers = next((run.name for run in merge.runs if run.gives_peers and results.peers), None)
    return sentences(
        "A variant's times, counters and verdicts all come from one run @{runs}, and none is rescaled.",
        "Where several runs have it, its newest sources count, unless those are a stub or were not measured "
        "to the end; of the runs with those, one that found a fault comes first, then the most complete, "
        "then the newest."
        if measured
        else "Where several runs have it, the newest counts.",
        bool(merge.taken) and f"The team chose the run for {listed(map(named, merge.taken))}.",
        "A speedup sets two times from one run against each other, so it need not be the ratio of two rows.",
        measured
        and bool(merge.drift)
        and f"To rank variants from different runs, half of the {percent(merge.drift)} by which the runs "
        "differ is added to each one's spread.",
        peers and f"PyTorch's times are from `{peers}`.",
    )


def _merged_runs(results: Results) -> list[Block]:
    if not (merge := results.manifest.merge):
        return []

    rows = [
        [name, f"`{brief(run.name, 60)}`", run.created[:16].replace("T", " "), run.tools.get("nvcc", MISSING)]
        for name in results.variants
        for run in merge.runs
        if name in run.variants
    ]
    caption, header = "The run that each variant comes from.", ["Variant", "Run", "Made (UTC)", "nvcc"]
    table = Table("runs", caption, header, rows, "llll", floats=False, dense=len(rows) > 12)
    return [Paragraph(_merge_rule(results, merge), lead="Merged runs."), table]


def _own_files(record: VariantRecord) -> list[str]:
    return [f"`{record.origins.get(file, file)}`" for file in record.changed]


def reproduction(narrator: Narrator) -> Content:
    results, manifest = narrator.results, narrator.results.manifest
    stack, measured = final_variant(results) or "", manifest.origin == "measured"
    command = _command(manifest.command, manifest.settings.budget_s, measured)
    repeats, arguments = [f"`{command}` repeats the measurements"] if command else [], ""
    if merge := manifest.merge:
        commands = ((_command(run.command, run.budget_s, measured), run.name) for run in merge.runs)
        repeats = [f"`{own}` repeats the run `{name}`" for own, name in commands if own and measured]
        arguments = f"{shlex.join(merge.arguments)} "
    folders = ", with the folders of those runs," if merge else ""
    steps = sentences(
        bool(repeats) and f"In the repository's root, {listed(repeats)}.",
        *(f"`{sweep.command}` repeats a sweep." for sweep in results.sweeps),
        not measured and "The run's figures were imported from the profilers' own files.",
        f"`gpt2prof report {arguments}--milestone 3`{folders} then writes this report.",
        "+" in stack
        and manifest.record(stack).stack.by_op
        and f"The final stack is composed by op from {listed(_own_files(manifest.record(stack)))}.",
    )
    return [Paragraph(steps, lead="Commands."), Paragraph(_setup(results), lead="Set-up.")]


def _method(narrator: Narrator) -> str:
    """Return the little that the PDF says of the clocks and the floors."""
    results, ceilings = narrator.results, narrator.results.ceilings
    compared = ((v, shape, results.variant(v).against) for v, shape in results.timings if v != BASELINE)
    speedups = (results.speedup(*sides) for sides in compared if sides[-1] in results.variants)
    is_close = [speedup.verdict == "too close to call" for speedup in speedups if speedup]
    rates = ""
    if ceilings and any(part.floor_ms for part in results.all_parts):
        named_rates = [
            f"{flop_rate(ceilings.fp32)} in FP32",
            *([f"{flop_rate(ceilings.tf32)} in TF32"] if ceilings.tf32 else []),
            *([f"{flop_rate(ceilings.fp16)} in FP16"] if ceilings.fp16 and in_16_bits(results) else []),
            f"{bandwidth(ceilings.dram)} from DRAM",
        ]
        source = "measured" if ceilings.measured else "data-sheet"
        whose = f", from {results.manifest.peers_run}" if results.manifest.merge and ceilings.measured else ""
        rates = f"Floors rest on {source} peaks{whose}: {listed(named_rates)}."
    return sentences(
        bool(results.timings) and "Passes are timed by the wall clock, without a profiler.",
        any(is_close)
        and f"Too close to call means within twice both sides' spread, or {LEAST_DIFFERENCE:.0%}.",
        not results.timings
        and bool(results.sound)
        and narrator.missing("timing", "no difference can be judged against noise"),
        any(is_close)
        and any(timing.samples == 1 for timing in results.timings.values())
        and f"After only one pass the spread is unknown, and {LEAST_DIFFERENCE_ONE_ROUND:.0%} is required.",
        any(part.counters for part in results.all_parts)
        and all(profile.clock == "nsys" for profile in results.profiles.values())
        and results.manifest.origin == "measured"
        and "Kernel times are nsys's, and counters ncu's, with cold caches. Estimated losses overlap.",
        rates,
    )


def _sources(results: Results) -> Table | None:
    rows = [[v.name, f"`{v.source_hash[:12]}`"] for v in results.manifest.variants if v.source_hash]
    caption = "A hash of each variant's sources."
    return Table("sources", caption, ["Variant", "SHA-256"], rows, "ll", narrow=True) if rows else None


def appendix(narrator: Narrator) -> Content:
    results = narrator.results
    without_section = stacks_of(results) if narrator.is_final else []
    return [
        Paragraph(_method(narrator)),
        Paragraph(_unavailable(results), lead="Missing."),
        *_merged_runs(results),
        _other_shapes(results),
        *(block for stack in without_section for block in by_kernel(narrator, stack)),
        *html_only(
            Paragraph(_clocks(results), lead="Times."),
            Paragraph(_floors(results, bool(narrator.lacking("ncu"))) or "", lead="Floors."),
            Paragraph(_setup(results), lead="Set-up.") if not narrator.is_final else None,
            Paragraph(_versions(results.manifest), lead="Versions."),
            _sources(results),
        ),
    ]
