"""What the sections share: the run, and a memory of what the reader has already been told."""

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Topic
from gpt2_prof.core.words import brief, listed, named
from gpt2_prof.core.work import SIXTEEN_BITS
from gpt2_prof.diagnoses.advice import defects_of
from gpt2_prof.diagnoses.finding import Finding, all_findings, top_findings
from gpt2_prof.diagnoses.findings.hidden_gain import HiddenGain
from gpt2_prof.diagnoses.problem import Problem, TopicKey, VariantProblem
from gpt2_prof.diagnoses.slowdown import Slowdown
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.trials import tried_repair
from gpt2_prof.techniques.titles import title_of
from gpt2_prof.workspace.assignment import Assignment, ProposalRules
from gpt2_prof.workspace.config import FINAL

REMEDIES = {
    "timing": "repeat `gpt2prof run`",
    "nsys": "repeat the run where `gpt2prof doctor` finds nsys",
    "ncu": "repeat the run where ncu may read the counters (on Delta, `gpt2prof submit` asks for that)",
}
IMPORT_REMEDIES = {
    "timing": "use `gpt2prof run` or `gpt2prof submit`",
    "nsys": "import an nsys export as well",
    "ncu": "import an export of `ncu --set full` as well",
}


class Example(Enum):
    OWN_KERNELS = "gpt2prof's own kernels"
    FIRST_ATTEMPT = "gpt2prof's example of a first attempt"


@dataclass
class Narrator:
    results: Results
    assignment: Assignment
    notes: Notes
    palette: Palette
    example: Example | None  # if this is a run that ships with the tool
    milestone: int = 2  # whose report this is
    prototypes: Prototypes = field(default_factory=Prototypes)
    told: set[object] = field(default_factory=set)
    causes: dict[TopicKey, str] = field(default_factory=dict)

    @property
    def is_final(self) -> bool:
        return self.milestone == FINAL

    @property
    def own_kernels(self) -> bool:
        return self.example is Example.OWN_KERNELS or self.results.manifest.bundled_kernels

    @cached_property
    def defects(self) -> dict[str, list[VariantProblem]]:
        return defects_of(self.results, self.assignment)

    @cached_property
    def findings(self) -> list[Finding]:
        if not self.is_final:
            return top_findings(all_findings(self.results, self.assignment))
        # Nothing is barred any more, and the measured stacks have a section of their own.
        assignment = self.assignment.model_copy(update={"proposals": ProposalRules()})
        found = all_findings(self.results, assignment)
        return top_findings([f for f in found if not (isinstance(f, HiddenGain) and f.loan.measured)])

    def is_a_finding(self, problem: Problem) -> bool:
        """Return whether the findings give its evidence, so that no other section should."""
        return any((f.variant, f.topic) == (problem.variant, problem.topic) for f in self.findings)

    def is_told(self, problem: Problem) -> bool:
        return (problem.variant, problem.topic) in self.told

    def tell(self, problem: Problem) -> bool:
        """Note that the reader now hears of a problem, and return whether that is for the first time."""
        return self.first_time((problem.variant, problem.topic))

    def repair(self, problem: Problem) -> str | None:
        """Say what a trial of its repair found, if there was one and the report has yet to give it."""
        if not self.first_time(("trial", problem.variant, problem.topic)):
            return None
        return tried_repair(problem, self.first_time)

    def first_with(self, cause: TopicKey, variant: str) -> str:
        """Return the variant under which the reader first met a cause. It is this one if they meet it now."""
        return self.causes.setdefault(cause, variant)

    def first_time(self, topic: object) -> bool:
        fresh = topic not in self.told
        self.told.add(topic)
        return fresh

    def mechanism(self, problem: Slowdown) -> str | None:
        """Return how this kind of cause works, unless the report has already explained it."""
        return problem.mechanism if self.first_time(type(problem)) else None

    def title(self, variant: str) -> str:
        return title_of(self.results, self.assignment, variant) if variant in self.results.variants else ""

    def credit(self, variant: str) -> str:
        """Return a variant's title with what its overlays build on, which shares in its gain."""
        results, titles = self.results, []
        for name in results.variant(variant).overlays if variant in results.variants else [variant]:
            known = self.assignment.overlays.get(name)
            title = self.title(name) or (known.title if known else "")
            basis = results.variant(name).against if name in results.variants else BASELINE
            titles.append(title and title + (f" built on {basis}" if basis != BASELINE else ""))
        return " + ".join(titles) if all(titles) else ""

    @property
    def _running(self) -> list[str]:
        return [v for v in self.results.variants if v in self.results.sound or v in self.results.measured]

    def lacking(self, step: str) -> list[str]:
        """Return the variants that ran, and have no data from `timing`, `nsys` or `ncu`."""
        having = {
            "timing": {*(variant for variant, _ in self.results.timings), *self.results.flagged},
            "nsys": {
                profile.variant for profile in self.results.profiles.values() if profile.clock == "nsys"
            },
            "ncu": {part.variant for part in self.results.all_parts if part.counters},
        }[step]
        # Of the stacks that a run chooses, only the fastest gets counters. Nor does an unchanged pass.
        spared = (v for v in self.results.manifest.variants if v.automatic or self.results.same_pass(v.name))
        having |= {v.name for v in spared if v.state(step) == "skipped"}
        if step == "ncu" and self.results.window:
            having |= set(filter(self.results.same_pass, self.results.window.measured))
        return [variant for variant in self._running if variant not in having]

    def missing(self, step: str, loss: str) -> str:
        """Say that a step's data is missing, and what that costs. Why, and the remedy, go to the terminal."""
        manifest, variants = self.results.manifest, self.lacking(step)
        if not variants:
            return ""
        steps = (manifest.record(variant).steps.get(step) for variant in variants)
        reason = next((brief(s.detail) for s in steps if s and s.detail and s.state != "passed"), "")
        whose = "" if variants == self._running else f" for {listed(map(named, variants))}"
        what = {"timing": "timings", "nsys": "nsys trace", "ncu": "ncu counters"}[step]
        remedy = (IMPORT_REMEDIES if manifest.origin == "imported" else REMEDIES)[step]
        if self.first_time(("missing", step)):
            self.notes.remarks.append(f"the run has no {what}{whose}{reason and f' ({reason})'}; {remedy}")
        return f"This {self.results.manifest.noun} has no {what}{whose}, so {loss}."


def sanitizer_notes(results: Results) -> list[str]:
    """Return the caveats that go into the appendix. All others belong on page 1."""
    return [caveat.text for caveat in results.manifest.caveats if caveat.topic is Topic.SANITIZER]


def with_sanitizer_caveat(results: Results) -> list[str]:
    """Return the variants that the caveat on TMA stores applies to."""
    records = results.manifest.variants if sanitizer_notes(results) else []
    return [record.name for record in records if record.state("initcheck") == "passed" and record.may_use_tma]


def in_16_bits(results: Results) -> bool:
    return any(part.arithmetic in SIXTEEN_BITS for part in results.all_parts)
