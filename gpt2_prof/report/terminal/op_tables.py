"""A run with --op, as tables and sentences for the terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.limits import UNIT_NAMES
from gpt2_prof.analysis.op_runs import OpResult, time_in_pass, unjudged_ops
from gpt2_prof.core import Speedup
from gpt2_prof.core.units import FAULT_MARK, MISSING, bandwidth, duration, flop_rate, percent, times
from gpt2_prof.core.words import (
    TextTable,
    faster_or_slower,
    faster_or_slower_than,
    first_few,
    listed,
    sentences,
)
from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, Manifest, VariantRecord
from gpt2_prof.runs.timings import Measurement

METHOD = "Each call is timed alone by the GPU's clock, on random values and with a cold L2."
BY_HOST = "The host's clock times a variant that has streams of its own, with its launches and a warm L2."
SHOWN_IN_FULL = ("verify", "failed")  # op by op, ahead of these lines
EXCESS = "Sectors and wavefronts are multiples of the ideal; 1.00× is coalesced, or free of bank conflicts."


def _name(result: OpResult) -> str:
    mark = "" if result.variant.sound else FAULT_MARK
    return result.variant.name + mark + ("" if result.judged else " (not judged)")


def method(results: Sequence[OpResult]) -> str:
    by_host = any(site.clock == "wall" for result in results for site in result.sites)
    return f"{METHOD} {BY_HOST}" if by_host else METHOD


def _rate(measured: Measurement) -> str:
    if not (work := measured.work):
        return MISSING
    seconds = measured.timing.ms / 1000
    return flop_rate(work.flops / seconds) if work.flops else bandwidth(work.bytes / seconds)


def times_table(results: Sequence[tuple[OpResult, OpResult | None]]) -> TextTable:
    rows = []
    for result, earlier in results:
        before = {site.site: site.timing for site in earlier.sites} if earlier else {}
        for site in result.sites:
            own, old, peer = site.timing, before.get(site.site), result.peers.get(site.site)
            row = [_name(result), str(site.shape), site.site or result.op, duration(own.ms), _rate(site)]
            row.append(f"{times(Speedup.of(peer.timing, own).ratio)} {peer.peer}" if peer else MISSING)
            rows.append(row + ([duration(old.ms), faster_or_slower(Speedup.of(old, own))] if old else []))
    header = ["Variant", "Shape", "Call", "Time", "Rate", "Speed against a peer", "Last time", "Change"]
    width = max(map(len, rows))
    return header[:width], [row + [MISSING] * (width - len(row)) for row in rows]


def change(result: OpResult, earlier: OpResult | None) -> str:
    total = time_in_pass(result.sites)
    within = f"for {result.sites[0].calls} calls" if result.op in STANDALONE_OPS else "in a pass"
    now = f"{_name(result)} {result.op} at {result.shape}: {duration(total.ms)} {within}"
    if not earlier:
        return f"{now}. No earlier run has timed it on this GPU, by the same clock."
    old, edited = time_in_pass(earlier.sites), result.edited_since(earlier)
    faulty = "" if earlier.variant.sound else ", which was faulty"
    return sentences(
        f"{now}, {faster_or_slower_than(Speedup.of(old, total))} the {duration(old.ms)} of "
        f"{earlier.run.path.name}{faulty}.",
        f"Edited since: {first_few(edited)}." if edited else "No source was edited since.",
        earlier.variant.flags != result.variant.flags and "The compiler's flags differ.",
    )


def verdicts(run: RunFolder, manifest: Manifest) -> list[str]:
    """Return lines that say what each variant passed, and then each warning, failure and missing verdict."""
    lines = []
    for variant in manifest.variants:
        if unjudged := unjudged_ops(run, variant):
            lines.append(
                f"{variant.name} differs from the reference in {listed(unjudged)}. It may do so on "
                "purpose, but only the perplexity in a whole run can tell that from a bug."
            )
        steps = (name for name in CORRECTNESS_STEPS if not (unjudged and name == "verify"))
        if passed := [name for name in steps if variant.state(name) == "passed"]:
            lines.append(
                f"{variant.name} passed {listed(passed)}, for {listed(manifest.settings.ops)} alone."
            )
        for name, step in variant.steps.items():
            never_built = step.state == "skipped" and variant.state("build") == "failed"
            if name == "verify" and step.state == "passed":
                lines += [f"{variant.name}: warning: {warning}" for warning in step.warnings]
            elif step.state != "passed" and not never_built and (name, step.state) != SHOWN_IN_FULL:
                lines.append(f"{variant.name} {name}: {step.state}. {step.detail}")
            if step.missed_kernels:
                missed = first_few(step.missed_kernels).replace("`", "")
                lines.append(f"{variant.name} {name} did not reach {missed}.")
    if any(variant.state("timing") == "passed" and not variant.sound for variant in manifest.variants):
        lines.append(f"{FAULT_MARK} marks a faulty variant. It is timed only where its values are right.")
    return lines


def _busiest_line(counters: Counters, variant: VariantRecord) -> str:
    samples: Counter[str] = Counter()
    for line in counters.lines:
        samples[f"{variant.origins.get(line.file, line.file)}:{line.line}" if line.file else ""] += (
            line.samples
        )
    own = [(place, count) for place, count in samples.most_common() if place and count]
    return f"{own[0][0]}, {percent(own[0][1] / samples.total())}" if own else MISSING


def counters_table(found: Mapping[tuple[str, str], Counters], variant: VariantRecord) -> TextTable:
    rows, metrics = [], (Counters.occupancy, Counters.sector_excess, Counters.conflict_excess)
    for (call, kernel), counters in found.items():
        unit, stall = counters.busiest, counters.main_stall
        busiest = unit and f"{UNIT_NAMES[unit].removeprefix('the ')}, {percent(counters.units[unit])}"
        stalled = f"{stall.reason}, {percent(stall.share)}" if stall else MISSING
        cells = [metric.cell(counters) for metric in metrics]
        rows.append([call, kernel, busiest or MISSING, *cells, stalled, _busiest_line(counters, variant)])
    header = ["Call", "Kernel", "Busiest unit", *(metric.short for metric in metrics), "Main stall"]
    return [*header, "Most sampled line"], rows
