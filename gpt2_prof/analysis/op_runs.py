"""What a run with --op measured, and what the last such run had."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core import InputError, Shape, Timing
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.metrics import with_our_names
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, VariantRecord
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.profiles import read_counters, read_line_counters
from gpt2_prof.runs.timings import SiteSamples, SiteTimings
from gpt2_prof.runs.verdicts import JudgedRun


def time_in_pass(samples: Sequence[SiteSamples]) -> Timing:
    """Of all the calls that a pass makes. Each site has a round for each process that timed it."""
    sites = grouped(samples, lambda one: one.site).values()
    return Timing.total([(rounds[0].calls, Timing.of([one.ms for one in rounds])) for rounds in sites])


@dataclass(frozen=True)
class OpResult:
    run: RunFolder
    variant: VariantRecord
    op: str
    shape: Shape
    sites: Sequence[SiteSamples]
    judged: bool  # or else its values differ on purpose, which only a whole run's perplexity can judge

    @property
    def key(self) -> object:
        """Times of the GPU's clock are never set against the host's."""
        return self.variant.name, self.op, self.shape, self.variant.own_streams

    def edited_since(self, earlier: "OpResult") -> list[str]:
        return [self.variant.origins.get(name, name) for name in self.variant.files_unlike(earlier.variant)]


def unjudged_ops(run: RunFolder, variant: VariantRecord) -> list[str]:
    return list(dict.fromkeys(check.op for check in run.checks(variant.name) if check.excused))


def op_results(run: RunFolder, manifest: Manifest) -> Iterator[OpResult]:
    for variant in manifest.variants:
        if variant.state("timing") == "passed":
            timings = read_stored(run.record(variant.name, "ops"), SiteTimings).timings
            for (op, shape), sites in grouped(timings, lambda one: (one.op, one.shape)).items():
                yield OpResult(run, variant, op, shape, sites, op not in unjudged_ops(run, variant))


def last_alike(result: OpResult, manifest: Manifest) -> OpResult | None:
    """From the latest earlier run that timed the same variant, op and shape on the same model of GPU."""
    runs = RunFolder.all(result.run.path.parent)
    for run in runs[runs.index(result.run) + 1 :] if result.run in runs else []:
        with suppress(InputError, OSError):  # a damaged run is no reason to withhold this one
            earlier = JudgedRun(run.path).load()
            same_gpu = earlier.gpu and manifest.gpu and earlier.gpu.name == manifest.gpu.name
            if same_gpu and earlier.settings.model == manifest.settings.model:
                for one in op_results(run, earlier):
                    if one.key == result.key:
                        return one
    return None


def op_counters(run: RunFolder, variant: VariantRecord) -> dict[tuple[str, str], Counters]:
    """The first launch of each kernel, by the name of the call's range and of the kernel."""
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
