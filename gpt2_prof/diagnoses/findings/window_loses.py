"""Windowed attention that loses to full attention on short sequences, and wins on long ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.window import WindowSweep, scores_saved, window_sweep
from gpt2_prof.core import Shape
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import faster_or_slower, named
from gpt2_prof.diagnoses.finding import Finding, Surprise
from gpt2_prof.diagnoses.problem import VariantCase
from gpt2_prof.ops.local_attention import WINDOW
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class WindowLoses(Finding):
    sweep: WindowSweep
    worst: Shape
    crossover: Shape

    interest = Surprise.REVERSAL

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        """A window that never wins is its own section's heading."""
        for record in results.manifest.variants:
            if record.sound and (sweep := window_sweep(results, record.name)) and sweep.crossover:
                lost = {s: gain.ratio for s, gain in sweep.speedups.items() if gain.verdict == "slower"}
                if lost:
                    worst = min(lost, key=lost.__getitem__)
                    yield cls(VariantCase(results, record), sweep, worst, sweep.crossover)

    @property
    def share(self) -> float:
        return 1 - self.sweep.speedups[self.worst].ratio

    @property
    def headline(self) -> str:
        wins = f"wins from {self.crossover.T:,} on"
        return f"The window loses to full attention at T = {self.worst.T:,}, and {wins}"

    @property
    def detail(self) -> str:
        sweep, worst, length = self.sweep, self.worst, self.crossover.T
        skipped = (
            "none of the scores"
            if worst.T <= WINDOW + 1
            else f"{percent(1 - 1 / scores_saved(worst.T))} of the scores"
        )
        later = (
            f" At {length:,} it drops {percent(1 - 1 / scores_saved(length))} of them, enough to make up for "
            "that."
            if length > WINDOW + 1
            else ""
        )
        return (
            f"At T = {worst.T:,} the window drops {skipped}, and {named(self.variant)}'s code is "
            f"{faster_or_slower(sweep.speedups[worst])}: {duration(sweep.windowed[worst].ms)} against "
            f"{duration(sweep.full[worst].ms)} @{{window-{self.variant}}}.{later}"
        )
