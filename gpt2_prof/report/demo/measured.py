"""Questions that a run answers: whether a folder is right, how fast it is, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from gpt2_prof.analysis.changes import Change, changes_of
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.generation import GenerationResults
from gpt2_prof.analysis.profile import SPLIT_ATTENTION, PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.window import window_sweep
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import (
    at,
    faster_or_slower,
    faster_or_slower_than,
    listed,
    named,
    sentences,
)
from gpt2_prof.diagnoses.problem import Problem, Urgency
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.diagnoses.tried import is_refuted, kept_trial
from gpt2_prof.ops import GROUPS, group_noun, group_of, noun
from gpt2_prof.ops.op import Group
from gpt2_prof.report import speedups
from gpt2_prof.report.advice import fix_of, lines_of
from gpt2_prof.report.demo.question import Question
from gpt2_prof.report.generation_tables import rate_cell
from gpt2_prof.report.summary import correctness, sanitizer_verdict
from gpt2_prof.techniques.effects import fell, time_ratio
from gpt2_prof.workloads.generate import DECODE

MOST_DEFECTS, MOST_LIMITS, MOST_LOSSES, MOST_COUNTERS = 3, 2, 2, 3
CLEAR_CHANGE = 1.2
TELLING = (
    *(Counters.instructions, Counters.l2_bytes, Counters.dram_bytes),
    *(Counters.sector_excess, Counters.conflict_excess, Counters.occupancy),
)


def _repair(problem: Problem) -> str:
    if kept_trial(problem) or is_refuted(problem):
        return f"A repair was tried on a copy: {fix_of(problem)}"
    return f"A suggestion, not measured: {problem.repair}" if problem.repair else ""


def _counters(old: PartProfile, new: PartProfile) -> str | None:
    """Return the counters that changed most. If the time clearly did, only those that went the same way."""
    if not (old.counters and new.counters):
        return None
    readings = ((metric, metric.of(old.counters), metric.of(new.counters)) for metric in TELLING)
    gains = [(b / a if m is Counters.occupancy else a / b, m, a, b) for m, a, b in readings if a and b]
    changed = [own for own in gains if max(own[0], 1 / own[0]) >= CLEAR_CHANGE]
    if gains and not changed:
        return f"Its {listed(metric.label for _, metric, _, _ in gains[:MOST_COUNTERS])} hardly changed."
    clauses = [
        f"{metric.label} from {metric.write(before)} to {metric.write(after)}"
        for gain, metric, before, after in sorted(changed, key=lambda own: min(own[0], 1 / own[0]))
        if not fell(*((new.ms, old.ms) if gain > 1 else (old.ms, new.ms)))
    ]
    return f"For {noun(new.name)}, the change took {listed(clauses[:MOST_COUNTERS])}." if clauses else None


def _changed_groups(change: Change) -> list[tuple[list[PartProfile], list[PartProfile]]]:
    """Return each changed group's parts before and after, the costliest first.

    If the change splits a fused attention, its steps are taken together.
    """
    pairs = grouped(change.pairs or change.edited_pairs, lambda pair: group_of(pair[1].name))
    groups = {group: ([old for old, _ in own], [new for _, new in own]) for group, own in pairs.items()}
    old, new = change.before.among(["attention"]), change.after.among(SPLIT_ATTENTION)
    if old and new and not (change.set_aside or any(part.wrong for part in (*old, *new))):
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
            for group in profile.groups_by_cost[:MOST_LIMITS]:
                if part := profile.costliest(GROUPS[group]):
                    yield from self._limit(part, self.results)

    def _speed(self) -> Iterator[Question]:
        basis = self.results.variant(self.variant).against
        if basis not in self.results.variants:
            return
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
        results = self.results
        for change in (
            [] if results.leaves_pass_alone(self.variant) else changes_of(results, self.variant)[-1:]
        ):
            for old, new in _changed_groups(change)[: MOST_LIMITS if change.touched else 1]:
                before, after = (sum(part.ms for part in parts) for parts in (old, new))
                many = "attention" if old[0].name == "attention" else group_noun(group_of(new[0].name))
                name = listed(noun(part.name) for part in new) if len(new) < 3 else many
                was = None if old[0].pieces else limiter_of(old[0], results)
                same = next((part for part in new if part.name == old[0].name), None)
                share = f" ({percent(before / change.before.ms)} of all)" if change.before.right else ""
                answer = sentences(
                    f"The GPU time{at(change.shape)} went from {duration(before)}{share} to "
                    f"{duration(after)}: {time_ratio(before, after)}.",
                    f"In {named(was.variant)}, {noun(was.part.name)} {was.predicate('limited')}."
                    if was
                    else "",
                    _counters(old[0], same) if same else None,
                )
                yield Question(f"What did the change do to {name}, and why?", answer)
                yield from self._limit(new[0], results)

    def _limit(self, part: PartProfile, phase: Results, where: str = "") -> Iterator[Question]:
        if not part.wrong and (limit := limiter_of(part, phase)):
            answer = sentences(f"It {limit.predicate('limited')}.", limit.mechanism)
            yield Question(
                f"What limits {noun(part.name)}{where or at(part.shape)}?", answer, lines_of(limit)
            )

    def _window(self) -> Iterator[Question]:
        sweep = window_sweep(self.results, self.variant)
        if sweep and sweep.speedups:
            shape, gain = list(sweep.speedups.items())[-1]
            answer = (
                f"A call{at(shape)} takes {duration(sweep.windowed[shape].ms)}, against "
                f"{duration(sweep.full[shape].ms)} for full attention: {faster_or_slower(gain)}. "
                "The two are different kernels, so not all of that need be the window's doing."
            )
            yield Question("Is the window faster than full attention?", answer)
        if window := self.results.window:
            for profile in window.main_profiles(self.variant)[-1:]:
                yield from self._limit(profile.by_cost[0], window)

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
        for step in generation.profiles(self.variant, DECODE)[-1:]:
            if step.shape:
                where = f" in a step at {step.shape.length:,} tokens"
                yield from self._limit(step.by_cost[0], results.generation[DECODE], where)

    def _losses(self) -> Iterator[Question]:
        losses = [p for p in self.problems if p.urgency is Urgency.TIME and p.detail and not is_refuted(p)]
        for number, loss in enumerate(losses[:MOST_LOSSES]):
            text = "And after that?" if number else "What would you improve first?"
            yield Question(text, sentences(loss.statement, _repair(loss)), lines_of(loss))

    def all(self) -> list[Question]:
        speed = [self._shares] if self.variant == BASELINE else [self._speed, self._causes]
        return [
            q
            for kind in (self._correctness, self._generation, self._window, *speed, self._losses)
            for q in kind()
        ]
