"""What a run's trials of repairs say about its problems."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.results import Results
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.problem import Problem, Urgency, VariantCase
from gpt2_prof.diagnoses.slowdown import HostProblem, Slowdown
from gpt2_prof.runs.trials import TOGETHER, RepairTrial, TrialState, TriedProblem


def identity_of(problem: Problem) -> TriedProblem:
    return TriedProblem(
        name=type(problem).__name__,
        place=next((spot.place for spot in problem.spots), None),
        parts=[part.name for part in problem.parts] if isinstance(problem, Slowdown) else [],
    )


def trials_of(problem: Problem) -> list[RepairTrial]:
    records = (record for record in problem.case.results.manifest.variants if record.name == problem.variant)
    # A host call's lines are ranked by their counts, which differ between shapes.
    others = [spot.place for spot in problem.spots] if isinstance(problem, HostProblem) else []
    return [
        trial
        for record in records
        for trial in record.trials
        if trial.problem and trial.problem.name == type(problem).__name__
        if trial.problem.place in (identity_of(problem).place, *others)
    ]


@dataclass(frozen=True)
class KeptRepair(Problem):
    """A repair that helped, and that answers no problem in the advice: `__restrict__`, or several at once."""

    case: VariantCase
    trial: RepairTrial

    @property
    def headline(self) -> str:
        if self.trial.kind == TOGETHER:
            count = len(self.trial.members)
            return f"{count} of its repairs in one patch, to apply in place of their own."
        return "An edit removes a defect." if self.trial.cures else "An edit makes it faster."

    def locate(self) -> list[Spot]:
        return [] if self.trial.kind == TOGETHER else [Spot(place) for place in self.trial.places]

    @property
    def urgency(self) -> Urgency:
        if self.trial.cures:
            return Urgency.WRONG if self.trial.cures == "verify" else Urgency.SANITIZER
        return Urgency.TIME if self.trial.saved_ms > 0 else Urgency.REMARK


def kept_trial(problem: Problem) -> RepairTrial | None:
    if isinstance(problem, KeptRepair):
        return problem.trial
    return max((t for t in trials_of(problem) if t.kept), key=lambda trial: trial.saved_ms, default=None)


def measured_ms(problem: Problem) -> float | None:
    """Return what its repair saved, at the shape where it saved most."""
    trial = kept_trial(problem)
    return gain.saved_ms if trial and (gain := trial.main_gain) and gain.saved_ms > 0 else None


def is_refuted(problem: Problem) -> bool:
    """Whether its repair was tried and did not help. No gain at another shape shows nothing."""
    shape = problem.profile.shape if isinstance(problem, Slowdown) else None
    telling = (
        trial.state is not TrialState.NO_GAIN or not shape or any(gain.shape == shape for gain in trial.gains)
        for trial in trials_of(problem)
    )
    return any(telling) and not kept_trial(problem)


def with_trials(problems: Sequence[Problem], results: Results) -> list[Problem]:
    """Return the advice with the other kept repairs. A measured saving ranks in place of an estimate."""
    shown = list(map(kept_trial, problems))
    others = [
        KeptRepair(VariantCase(results, record), trial)
        for record in results.manifest.variants
        for trial in record.trials
        if trial.kept and all(trial is not other for other in shown)
    ]

    def rank(problem: Problem) -> tuple[Urgency, float]:
        saving_ms = 0 if is_refuted(problem) else measured_ms(problem) or problem.saving_ms or 0
        return problem.urgency, -saving_ms if problem.urgency is Urgency.TIME else 0

    return sorted([*problems, *others], key=rank)
