"""Problem: what every diagnosis yields, and what `advise`, `compare` and both reports show."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cache, cached_property
from inspect import getmembers, isclass
from types import ModuleType
from typing import Any, Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import modules_in
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import sentences
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.offers import Offer
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.source.rewriting.written import WrittenCode
from gpt2_prof.workspace.assignment import Assignment

TopicKey = tuple[object, ...]


class Urgency(IntEnum):
    """The order in which `advise` lists problems: first what loses marks, then what loses time."""

    BUILD = auto()
    WRONG = auto()
    RULE = auto()
    SANITIZER = auto()
    UNWRITTEN = auto()
    WARNING = auto()
    TIME = auto()
    REMARK = auto()


@dataclass(frozen=True, eq=False)
class Case(ABC):
    """What a diagnosis examines: a variant, one of its passes, or one part of a pass."""

    results: Results = field(repr=False)

    @property
    @abstractmethod
    def variant(self) -> str: ...

    @property
    def source(self) -> TeamSource:
        return self.results.sources[self.variant]

    @cached_property
    def written(self) -> WrittenCode:
        """The code to edit. An inherited file is the baseline's to repair, and the course replaces utils/."""
        record, texts = self.source.record, self.source.texts
        kernels = [file for file in texts if file.startswith("kernels/")]
        if record.name == BASELINE:
            return WrittenCode(texts, kernels)
        # An overlay's copy of a file is its own, even if it is unchanged.
        inherited = self.results.sources.get(BASELINE, self.source).record.origins
        own = (f for f in kernels if f in record.changed or record.origins.get(f) != inherited.get(f))
        return WrittenCode(texts, list(own))


@dataclass(frozen=True)
class Problem(ABC):
    """Each kind of problem is a subclass, whose own fields are its evidence."""

    case: Case
    remarks: tuple[str, ...] = field(default=(), kw_only=True)  # sentences that `advise` adds
    moved_to: Place | None = field(default=None, kw_only=True)  # if its file was edited after the run

    @property
    @abstractmethod
    def headline(self) -> str:
        """One sentence on what is wrong, and where."""

    @property
    def detail(self) -> str:
        """The sentences that follow it, with the evidence."""
        return ""

    @property
    def aside(self) -> str:
        """What `advise` adds for the team, and a report leaves out."""
        return ""

    def locate(self) -> list[Spot]:
        """Return the lines at fault, the likeliest first."""
        return []

    @property
    def repair(self) -> str | None:
        """What to change. None where the team can change nothing, or we can't tell what."""
        return None

    def offer(self) -> Offer | None:
        """Return the edits that make its repair, if that is mechanical."""
        return None

    @property
    def ms(self) -> float | None:
        """What it costs in one pass."""
        return None

    @property
    def urgency(self) -> Urgency:
        return Urgency.REMARK

    @property
    def checker_output(self) -> str:
        """The words of the tool that found it."""
        return ""

    @property
    def topic(self) -> TopicKey:
        """A key that is equal for two problems that a reader would call the same."""
        return self.place, self.statement

    def is_symptom(self, others: Sequence["Problem"]) -> bool:
        """Return whether another problem of the same variant accounts for this one."""
        return False

    @property
    def variant(self) -> str:
        return self.case.variant

    @cached_property
    def spots(self) -> list[Spot]:
        return self.locate()

    @property
    def places(self) -> list[Place]:
        """Its lines at the time of the run, in the team's own folders."""
        return [self.case.source.own(spot.place) for spot in self.spots]

    @property
    def measured_place(self) -> Place | None:
        return next(iter(self.places), None)

    @property
    def place(self) -> Place | None:
        return self.moved_to or self.measured_place

    @property
    def is_defect(self) -> bool:
        """Whether it fails the variant, or breaks a rule."""
        return self.urgency <= Urgency.SANITIZER

    @property
    def saving_ms(self) -> float | None:
        """Its cost, if `advise` ranks it by that."""
        return self.ms if self.urgency is Urgency.TIME else None

    @property
    def statement(self) -> str:
        return sentences(self.headline, self.detail)

    @property
    def short_statement(self) -> str:
        """One or two sentences, for a report."""
        return self.statement

    @property
    def advice_detail(self) -> str:
        return sentences(self.detail, *self.remarks, self.aside)

    @property
    def advice(self) -> str:
        return sentences(self.headline, self.advice_detail)


@dataclass(frozen=True, eq=False)
class VariantCase(Case):
    record: VariantRecord

    @property
    def variant(self) -> str:
        return self.record.name

    @property
    def repeats_overlays(self) -> bool:
        """Whether it is a stack whose overlays were all measured by themselves too."""
        overlays = self.record.variant.overlays
        return len(overlays) > 1 and set(overlays) <= set(self.results.measured)


@dataclass(frozen=True)
class VariantProblem(Problem):
    """A problem of a variant as a whole, such as a check that it fails."""

    case: VariantCase

    @classmethod
    @abstractmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]: ...

    @property
    def step(self) -> str | None:
        """The step of the run whose failure it explains."""
        return None


@cache
def kinds_in(package: ModuleType, base: type = Problem) -> list[Any]:
    """Return the subclasses of `base` that a package's files define, in the order of their names."""
    return [
        kind
        for module in modules_in(package)
        for _, kind in getmembers(module, isclass)
        if kind.__module__ == module.__name__ and issubclass(kind, base)
    ]
