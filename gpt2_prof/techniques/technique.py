"""What defines a technique: its rule on the build, the counters that prove it, and its paragraph."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gpt2_prof.analysis.changes import Change, with_summed_counters
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.like_kernels import HasMarking, LikeKernels
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.metrics import Metric
from gpt2_prof.core.words import capital, first_few, listed, named
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.toolchain.program import Reach
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.workspace.assignment import Assignment

Answer = Literal["yes", "no", "unsure"]
Judgement = tuple[Answer, str]  # whether the technique is used, and a clause that says why
KernelRule = Callable[[Kernel], Judgement]
BuildRule = Callable[[Inspection], Judgement]

USUAL_ROWS = (readings.INSTRUCTIONS, readings.SECTORS_PER_LOAD, readings.OCCUPANCY)


class HeadingRemark(NamedTuple):
    """A clause for a heading, such as "the bank conflicts are gone"."""

    clause: str
    is_as_promised: bool


class CountedPair(NamedTuple):
    """A part before and after a change, each with its counters."""

    old: PartProfile
    before: Counters
    new: PartProfile
    after: Counters

    @property
    def alone(self) -> "CountedPair":
        """The two main kernels, without those that are launched beside them."""
        return next(iter(with_counters([(self.old.alone, self.new.alone)])), self)


def with_counters(pairs: Iterable[tuple[PartProfile, PartProfile]]) -> list[CountedPair]:
    """Return the pairs of which ncu profiled both sides, the costliest first."""
    counted = [
        CountedPair(old, old.counters, new, new.counters)
        for old, new in pairs
        if old.counters and new.counters
    ]
    return sorted(counted, key=lambda pair: -max(pair.old.ms, pair.new.ms))


@dataclass(frozen=True)
class Evidence:
    """What a paragraph about one variant draws on."""

    results: Results
    assignment: Assignment
    changes: Sequence[Change]  # at each main shape, the smallest first; empty only if not `in_forward_pass`
    own_kernels: bool  # gpt2prof's, not a team's
    first_time: Callable[[str], bool]  # whether the report has yet to explain this topic
    variant: str = ""
    printed: Collection[str] = ()  # the parts that printed before, so that their counters were `printf`'s
    table: str = ""  # the citation of its table of counters, for the sentence that it bears out
    drawing: str = ""  # likewise, of the drawing of its sectors

    def using(self, technique: str) -> list[str]:
        return self.results.using(technique, self.assignment)

    def _comparable(self, pairs: Iterable[tuple[PartProfile, PartProfile]]) -> list[CountedPair]:
        """Leave out the kernels that printed, and those of the library that ran before too."""
        own = ((old, new) for old, new in pairs if not (new.in_library and old.main == new.main))
        return with_counters((old, new) for old, new in own if new.name not in self.printed)

    @property
    def counted_pairs(self) -> list[CountedPair]:
        """Each part whose code the variant edited, however little that changed. The costliest comes first."""
        return self._comparable(self.changes[-1].edited_pairs)

    def main_pair(self, names: Sequence[str] | None = None) -> CountedPair | None:
        """Return the costliest of these parts at the largest shape, of those that changed if any did."""
        pairs = (*self._comparable(self.changes[-1].pairs), *self.counted_pairs)
        return next((pair for pair in pairs if names is None or pair.new.name in names), None)

    def nearest_pair(self, names: Sequence[str]) -> CountedPair | None:
        """Like `main_pair`, but if there is none, the part may be wrong or be set against another variant's.

        That is the fastest with separate steps or another kernel, in a sound variant if there is one. A wrong
        part's time may be quoted, but gets no ratio.
        """
        if pair := self.main_pair(names):
            return pair
        change = self.changes[-1]
        if not (new := change.after.costliest(name for name in names if name in change.touched)):
            return None
        basis = change.before.variant
        folders = set(self.results.single_overlays) - {basis}
        profiles = (p for p in self.results.profiles_beside(new.variant, new.shape) if p.variant in folders)
        sides = [*profiles] if new.name in self.printed else [change.before, *profiles]
        others = (
            with_summed_counters(old) for side in sides if (old := side.counterpart(new)) and not old.wrong
        )
        pairs = [
            pair
            for pair in with_counters((old, new) for old in others)
            if pair.old.signature != new.signature
        ]

        def rank(pair: CountedPair) -> tuple[bool | float, ...]:
            old = pair.old
            is_same, is_faulty = old.main.kernel == new.main.kernel, old.variant not in self.results.sound
            return old.variant != basis, not old.pieces, is_same, is_faulty, old.ms

        return min(pairs, key=rank, default=None)


@dataclass(frozen=True)
class Technique:
    key: str  # as assignment.toml names it
    counters: tuple[str, ...]  # the ncu metrics that show whether it worked; every run collects them
    paragraph: Callable[[Evidence], str | None]  # None if the run lacks the data
    rule: KernelRule | None = None  # without one, the rules only check that the code changed
    library_calls: Callable[[Reach], Sequence[str]] = lambda _: ()  # those that count as using it
    build_rule: BuildRule | None = None  # in place of `rule`, if one kernel at a time is too little to see
    facts: Callable[[Inspection], Mapping[str, Any]] = lambda _: {}  # more fields for its rule's result
    may_keep_kernels: bool = False  # it can be applied without changing any kernel's instructions
    in_forward_pass: bool = True  # otherwise its paragraph is asked for even if the pass has no profile
    parts: Callable[[Evidence], Sequence[str]] = lambda _: ()  # that it is for; by default all that changed
    pair: Callable[[Evidence], CountedPair | None] = Evidence.main_pair  # the kernel in its table
    rows: tuple[Metric, ...] = USUAL_ROWS  # of that table, after the duration
    remark: Callable[[CountedPair], HeadingRemark | None] = lambda _: None  # on that kernel
    # For a technique that only marks a kernel: whether one has it, and what it did to those that do.
    has_marking: HasMarking | None = None
    on_like_kernels: Callable[[Evidence, Sequence[LikeKernels]], str | None] = lambda *_: None


def best_of(kernels: Sequence[Kernel], rule: KernelRule, otherwise: str) -> Judgement:
    """The most favourable answer, with the kernels that give it."""
    if not (verdicts := [(kernel, *rule(kernel)) for kernel in kernels]):
        return "no", otherwise
    _, answer, why = min(verdicts, key=lambda verdict: ("yes", "unsure", "no").index(verdict[1]))
    names = {kernel.name for kernel, *judgement in verdicts if judgement == [answer, why]}
    return answer, f"{first_few(sorted(names))}: {why}"


def in_changed_kernels(inspection: Inspection, rule: Callable[[Inspection, Kernel], Judgement]) -> Judgement:
    """Apply a rule to the changed kernels.

    A kernel counts only if the one that it replaces lacked the technique.
    """

    def judged(kernel: Kernel) -> Judgement:
        answer, why = rule(inspection, kernel)
        before = inspection.before
        if (
            answer == "yes"
            and before
            and any(rule(before, k)[0] == "yes" for k in inspection.replaced(kernel))
        ):
            return "unsure", f"{why}, but so does {named(before.build.sources.variant.name)}'s kernel"
        return answer, why

    return best_of(inspection.kernels, judged, "no kernel that runs has changed")


def moved(what: str, before: float | None, after: float | None, write: Callable[[float], str]) -> str | None:
    if before is None or after is None:
        return None
    if write(before) == write(after):
        return f"{what} stays at {write(after)}"
    return f"{what} {'falls' if after < before else 'rises'} from {write(before)} to {write(after)}"


def clauses(*clauses: str | None) -> str | None:
    return f"{capital(text)}." if (text := listed(filter(None, clauses))) else None
