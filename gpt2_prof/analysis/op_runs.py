"""What a run with --op measured, and what the last such run had."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core import InputError, Size, Timing
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.metrics import with_our_names
from gpt2_prof.core.timing import LEAST_MS, MOST_MS
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, VariantRecord
from gpt2_prof.runs.migration.timings import read_op_timings
from gpt2_prof.runs.profiles import read_counters, read_line_counters
from gpt2_prof.runs.timings import Measurement, timing_of
from gpt2_prof.runs.verdicts import JudgedRun


def time_in_pass(timings: Sequence[Measurement]) -> Timing:
    """Add up all the calls that a pass makes. Each site has a measurement from each process that timed it."""
    sites = grouped(timings, lambda measured: measured.site).values()
    return Timing.total([(rounds[0].calls, timing_of(rounds)) for rounds in sites])


@dataclass(frozen=True)
class OpResult:
    run: RunFolder
    variant: VariantRecord
    op: str
    shape: Size
    sites: Sequence[Measurement]
    peers: Mapping[str | None, Measurement]  # by site
    judged: bool  # or else its values differ on purpose, which only a whole run's perplexity can judge

    @property
    def key(self) -> object:
        """What two results must share to be compared. Times of different clocks never are."""
        return self.variant.name, self.op, self.shape, self.sites[0].clock

    def edited_since(self, earlier: "OpResult") -> list[str]:
        return [self.variant.origins.get(name, name) for name in self.variant.files_unlike(earlier.variant)]


def unjudged_ops(run: RunFolder, variant: VariantRecord) -> list[str]:
    return list(dict.fromkeys(check.op for check in run.checks(variant.name) if check.excused))


def _read_calls(run: RunFolder, variant: VariantRecord) -> list[Measurement]:
    path = run.record(variant.name, "ops")
    timings = read_op_timings(path, variant.own_streams).timings
    if not all(call.op and call.ms and all(LEAST_MS <= ms <= MOST_MS for ms in call.ms) for call in timings):
        raise InputError(f"{path} is damaged (a call's times are missing or impossible); copy the run again")
    return timings


def op_results(run: RunFolder, manifest: Manifest) -> Iterator[OpResult]:
    for variant in manifest.variants:
        timings = _read_calls(run, variant) if variant.state("timing") == "passed" else []
        for (op, shape), own in grouped(timings, lambda measured: (str(measured.op), measured.shape)).items():
            peers = {measured.site: measured for measured in own if measured.peer}
            if sites := [measured for measured in own if not measured.peer]:
                yield OpResult(run, variant, op, shape, sites, peers, op not in unjudged_ops(run, variant))


def last_alike(result: OpResult, manifest: Manifest) -> OpResult | None:
    """Return the latest earlier result of the same variant, op, shape, clock and model of GPU."""
    runs = RunFolder.all(result.run.path.parent)
    for run in runs[runs.index(result.run) + 1 :] if result.run in runs else []:
        with suppress(InputError, OSError):  # a damaged run is no reason to withhold this one
            earlier = JudgedRun(run.path).load()
            same_gpu = earlier.gpu and manifest.gpu and earlier.gpu.name == manifest.gpu.name
            if same_gpu and earlier.settings.model == manifest.settings.model:
                for old in op_results(run, earlier):
                    if old.key == result.key:
                        return old
    return None


def op_counters(run: RunFolder, variant: VariantRecord) -> dict[tuple[str, str], Counters]:
    """Return the counters of each kernel's first launch, by the names of its call and of the kernel."""
    if variant.state("ncu") != "passed":
        return {}
    export = read_counters(run, variant)
    lines = read_line_counters(run, variant, export)
    found: dict[tuple[str, str], Counters] = {}
    for number, launch in enumerate(export.launches):
        values = {name: value for name, value in launch.metrics.items() if value is not None}
        counters = Counters(launch.kernel, with_our_names(values), lines.get(number, ()))
        name = short_name(launch.kernel)
        arguments = re.search(rf"{re.escape(name)}(<.*>)\(", launch.kernel)  # a template's
        found.setdefault(("".join(launch.ranges[:1]), name + (arguments[1] if arguments else "")), counters)
    return found
