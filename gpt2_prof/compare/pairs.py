"""Two sides at every shape: two variants of one run, or one variant in two runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.comparison import Comparison, Side
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape
from gpt2_prof.runs.manifest import SANITIZERS, VariantRecord, is_right_at
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import SEQUENCE

Case = tuple[str, Shape | None]  # a phase or an op, and a shape


class Gap(NamedTuple):
    """What a run lacks, so that a regression could hide there."""

    results: Results
    variant: str
    step: str | None = None  # None if the run lacks the whole variant
    phase: str = FORWARD
    shape: Shape | None = None


def are_alike(old: Results, new: Results) -> bool:
    """Return whether two runs measured the same model on the same GPU."""
    return old.manifest.settings.model == new.manifest.settings.model and old.gpu_name == new.gpu_name


def _timed(results: Results, variant: str) -> list[Case]:
    """Return the cases that have a time, whole sequences before their steps."""
    phases = {FORWARD: results, **dict(reversed([*results.generation.items()]))}
    found = [
        (phase, shape) for phase, own in phases.items() for name, shape in own.timings if name == variant
    ]
    return found + [(op, shape) for name, op, shape in results.op_timings if name == variant]


def _planned(results: Results, variant: str) -> list[Case]:
    """Return the cases that the run set out to time, and in which the variant is right."""
    record, checks = results.manifest.record(variant), results.checks[variant]
    asked = results.manifest.scenarios_of(record) if record.state("timing") != "skipped" else []
    return [(case.phase, case.shape) for case in asked if is_right_at(record, checks, case.shape)]


def _missing_timings(results: Results, variant: str, wanted: list[Case]) -> list[Gap]:
    if wanted and not (timed := _timed(results, variant)):
        return [Gap(results, variant, "timing")]
    return [Gap(results, variant, "timing", *case) for case in dict.fromkeys(wanted) if case not in timed]


def _profiled_shapes(results: Results, variant: str) -> list[Shape | None]:
    return [shape for shape in results.shapes if (variant, shape) in results.profiles]


@dataclass(frozen=True)
class Pair:
    """The variant `first` of the run `old`, and `second` of `new`."""

    old: Results
    first: str
    new: Results
    second: str

    @property
    def in_one_run(self) -> bool:
        return self.old is self.new

    @property
    def names(self) -> tuple[str, str]:
        return self.first, self.second

    @property
    def records(self) -> tuple[VariantRecord, VariantRecord]:
        return self.old.manifest.record(self.first), self.new.manifest.record(self.second)

    @property
    def differing_files(self) -> list[str]:
        was, now = self.records
        return was.files_unlike(now)

    @property
    def same_sources(self) -> bool:
        was, now = self.records
        return bool(was.source_hash) and was.source_hash == now.source_hash

    def _at_each_shape(self, old: Results, new: Results) -> list[Comparison]:
        shapes = dict.fromkeys([*new.shapes, *old.shapes])
        return [Comparison(Side(old, self.first, shape), Side(new, self.second, shape)) for shape in shapes]

    @cached_property
    def passes(self) -> list[Comparison]:
        return self._at_each_shape(self.old, self.new)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Forward passes, and then generated sequences."""
        if not (self.old.generation and self.new.generation):
            return self.passes
        return self.passes + self._at_each_shape(self.old.generation[SEQUENCE], self.new.generation[SEQUENCE])

    @cached_property
    def changes(self) -> list[Change]:
        """At each shape at which the two profiles can be set against each other."""
        return [Change(*both, self.differing_files) for at in self.passes if (both := at.profiles)]

    @property
    def unpaired(self) -> list[Comparison]:
        """The right profiles that can't be: at each shape that both have, or else at the largest of each."""
        found = [at for at in self.passes if at.before.profile and at.after.profile]
        before, after = _profiled_shapes(self.old, self.first), _profiled_shapes(self.new, self.second)
        if before and after and not found:
            found = [
                Comparison(Side(self.old, self.first, before[-1]), Side(self.new, self.second, after[-1]))
            ]
        return [at for at in found if at.mismatches and all(side.has_right_profile for side in at.sides)]

    @property
    def failures(self) -> list[str]:
        """The failed steps that count against the second.

        Between two variants, a rule that both break does not. Between two runs, no old failure does.
        """
        was, now = self.records
        if self.in_one_run:
            return [step for step in now.failed_steps if step != "rules" or was.state(step) != "failed"]
        return [step for step in now.failed_steps if was.state(step) == "passed" or was.sound > now.sound]

    @property
    def newly_wrong(self) -> list[Shape]:
        """The shapes at which a variant that had failed verification elsewhere is now wrong too."""
        was, now = self.records
        timed = (at.shape for at in self.comparisons if at.before.timing and at.shape)
        asked = {case.shape for case in self.new.manifest.settings.scenarios}
        wrong = [s for s in timed if s in asked and not is_right_at(now, self.new.checks[self.second], s)]
        return wrong if was.state("verify") == now.state("verify") == "failed" else []

    @property
    def slowdowns(self) -> list[Comparison]:
        """Where the second is slower beyond the noise, whether or not a speedup is given there.

        Times on another GPU or of another model show nothing of the kernels.
        """
        comparisons = self.comparisons if are_alike(self.old, self.new) else []
        return [at for at in comparisons if at.difference and at.difference.verdict == "slower"]

    @property
    def gaps(self) -> Iterator[Gap]:
        was, now = self.records
        needed = {step: was.state(step) == "passed" for step in ("verify", *SANITIZERS, "perplexity")}
        planned = _planned(self.old, self.first)
        wanted = [*_timed(self.old, self.first), *planned]
        if self.in_one_run:  # two variants need not have the same steps and cases
            needed |= {"verify": True, "perplexity": now.changes_output}
            wanted = _planned(self.new, self.second)
        for step in filter(needed.get, needed):
            if now.state(step) not in ("passed", "failed"):
                yield Gap(self.new, self.second, step)
        yield from _missing_timings(self.new, self.second, wanted)
        yield from _missing_timings(self.old, self.first, planned)
