"""Questions that a run answers: whether a folder is right, how fast it is, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from gpt2_prof.analysis.changes import Change, changes_of
from gpt2_prof.analysis.generation import GenerationResults
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, capital, faster_or_slower_than, listed, named, sentences
from gpt2_prof.diagnoses.problem import Problem, Urgency
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.diagnoses.tried import is_refuted, kept_trial
from gpt2_prof.ops import FUSED, GROUPS, group_noun, group_of, noun
from gpt2_prof.ops.op import Group
from gpt2_prof.report import speedups
from gpt2_prof.report.advice import fix_of, lines_of
from gpt2_prof.report.demo.question import Question
from gpt2_prof.report.generation_tables import rate_cell
from gpt2_prof.report.summary import correctness, sanitizer_verdict
from gpt2_prof.techniques.effects import time_ratio
from gpt2_prof.workloads.generate import DECODE

MOST_DEFECTS, MOST_LIMITS, MOST_LOSSES = 3, 2, 2


def _repair(problem: Problem) -> str:
    if kept_trial(problem) or is_refuted(problem):
        return f"A repair was tried on a copy: {fix_of(problem)}"
    return f"A suggestion, not measured: {problem.repair}" if problem.repair else ""


def _cause(limit: KernelProblem) -> str:
    return f"{limit.name}: {limit.evidence}"


def _changed_groups(change: Change) -> list[tuple[list[PartProfile], list[PartProfile]]]:
    """Return each changed group's parts before and after, the costliest first.

    Attention is taken whole, since the two sides may divide it differently.
    """
    pairs = grouped(change.pairs or change.edited_pairs, lambda pair: group_of(pair[1].name))
    groups = {group: ([old for old, _ in own], [new for _, new in own]) for group, own in pairs.items()}
    old, new = (profile.among(GROUPS[Group.ATTENTION]) for profile in (change.before, change.after))
    is_plain = not any(part.wrong or part.name in FUSED for part in (*old, *new))
    if Group.ATTENTION in change.groups and old and new and is_plain and not change.set_aside:
        groups[Group.ATTENTION] = old, new
    for parts in chain(*groups.values()):
        parts.sort(key=lambda part: -part.ms)
    return sorted(
        groups.values(), key=lambda two: -abs(sum(p.ms for p in two[0]) - sum(p.ms for p in two[1]))
    )


@dataclass(frozen=True)
class MeasuredQuestions:
    results: Results
    variant: str
    problems: Sequence[Problem]  # the run's advice on this variant

    def _correctness(self) -> Iterator[Question]:
        results, variant = self.results, self.variant
        defects = [problem for problem in self.problems if problem.is_defect]
        if results.checks[variant] or defects:
            answer = sentences(
                f"Verification against a reference: {correctness(results, variant)}.",
                f"Sanitizers: {sanitizer_verdict(results, variant)}.",
                variant not in results.sound and not defects and "`gpt2prof advise` has the cause.",
            )
            yield Question("Is it correct?", answer)
        for number, defect in enumerate(defects[:MOST_DEFECTS]):
            text = "What else is wrong with it?" if number else "What is wrong with it?"
            yield Question(text, sentences(defect.statement, _repair(defect)), lines_of(defect))

    def _shares(self) -> Iterator[Question]:
        for profile in [own for own in self.results.main_profiles(self.variant) if own.right][-1:]:
            shares = (f"{group_noun(g)} {percent(profile.share_of(g))}" for g in profile.groups_by_cost[:3])
            answer = f"Of {duration(profile.ms)} in kernels{at(profile.shape)}: {listed(shares)}."
            yield Question("Where does the time go?", answer)
            yield from self._limits(profile.by_cost)

    def _speed(self) -> Iterator[Question]:
        basis = self.results.variant(self.variant).against
        pairs = [self.results.compare(self.variant, shape, basis) for shape in self.results.main_shapes]
        verdicts = [f"{found}{at(pair.shape)}" for pair in pairs if (found := speedups.verdict(pair))]
        if pairs:
            answer = sentences(
                f"The whole pass is {listed(verdicts)}." if verdicts else speedups.why_no_speedup(pairs[-1]),
                bool(verdicts)
                and bool(pairs[-1].faulty)
                and f"But the run found {listed(speedups.names_of(pairs[-1], pairs[-1].faulty))} faulty.",
            )
            yield Question(f"Is it faster than {named(basis)}?", answer)

    def _causes(self) -> Iterator[Question]:
        """Yield what became of the changed kernels, the largest change first, and what limits them now."""
        for change in changes_of(self.results, self.variant)[-1:]:
            for old, new in _changed_groups(change)[:MOST_LIMITS]:
                before, after = (sum(part.ms for part in parts) for parts in (old, new))
                name = (
                    listed(noun(p.name) for p in new) if len(new) < 3 else group_noun(group_of(new[0].name))
                )
                was = None if old[0].pieces else limiter_of(old[0], self.results)
                answer = sentences(
                    f"The GPU time{at(change.shape)} went from {duration(before)} to {duration(after)}, "
                    f"{time_ratio(before, after)}.",
                    change.before.right
                    and f"That work had been {percent(before / change.before.ms)} of the kernels' time.",
                    was and f"{capital(noun(old[0].name))} had been limited by {_cause(was)}.",
                )
                yield Question(f"What did the change do to {name}?", answer)
                yield from self._limits(new)

    def _limits(self, parts: Sequence[PartProfile]) -> Iterator[Question]:
        by_group = grouped((part for part in parts if not part.wrong), lambda part: group_of(part.name))
        for part, *_ in list(by_group.values())[:MOST_LIMITS]:
            if limit := limiter_of(part, self.results):
                answer = sentences(f"{capital(_cause(limit))}.", limit.mechanism)
                yield Question(f"What limits {noun(part.name)}{at(part.shape)}?", answer, lines_of(limit))

    def _generation(self) -> Iterator[Question]:
        results, generation = self.results, GenerationResults(self.results)
        if not (results.generation and results.manifest.record(self.variant).has_cache):
            return
        said = []
        for shape in generation.sequences[:1]:
            own, plain = (generation.rate(who, shape) for who in (self.variant, BASELINE))
            if own and plain:
                said.append(
                    f"For {shape.new} new tokens after a prompt of {shape.B}×{shape.T}, it makes "
                    f"{rate_cell(own)} tokens a second, and the baseline {rate_cell(plain)}."
                )
        steps = generation.planned(DECODE)
        for shape in dict.fromkeys(steps[:1] + steps[-1:]):
            if gain := results.generation[DECODE].speedup(self.variant, shape):
                said.append(
                    f"At {shape.length:,} tokens, a step is {faster_or_slower_than(gain)} the baseline's."
                )
        if said:
            yield Question("How fast does it generate text?", sentences(*said))

    def _losses(self) -> Iterator[Question]:
        losses = [p for p in self.problems if p.urgency is Urgency.TIME and p.detail and not is_refuted(p)]
        for number, loss in enumerate(losses[:MOST_LOSSES]):
            text = "And after that?" if number else "What would you improve first?"
            yield Question(text, sentences(loss.statement, _repair(loss)), lines_of(loss))

    def all(self) -> list[Question]:
        speed = [self._shares] if self.variant == BASELINE else [self._speed, self._causes]
        return [q for kind in (self._correctness, self._generation, *speed, self._losses) for q in kind()]
