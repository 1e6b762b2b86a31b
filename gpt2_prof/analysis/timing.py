"""Wall-clock times, their noise, and whether two of them differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, quantiles
from typing import Literal

from gpt2_prof.analysis.words import times

# No smaller difference is believed, however steady the passes were. A lone process says nothing about
# the drift between processes, so it earns less trust.
LEAST_DIFFERENCE = 0.01
LEAST_DIFFERENCE_ONE_ROUND = 0.03

Verdict = Literal["faster", "slower", "too close to call"]


@dataclass(frozen=True)
class Timing:
    ms: float  # the median of the rounds' medians
    spread: float  # relative: the farthest round, or half a round's interquartile range if that is more
    rounds: int
    passes: int

    @classmethod
    def of(cls, rounds: Sequence[Sequence[float]]) -> "Timing":
        medians = [median(passes) for passes in rounds]
        centre = median(medians)
        between = max(abs(value - centre) for value in medians)
        within = median(_half_interquartile(passes) for passes in rounds)
        return cls(centre, max(between, within) / centre, len(rounds), sum(map(len, rounds)))


def _half_interquartile(values: Sequence[float]) -> float:
    if len(values) < 2:
        return 0.0
    low, _, high = quantiles(values, n=4, method="inclusive")
    return (high - low) / 2


@dataclass(frozen=True)
class Speedup:
    ratio: float  # before / after
    spread: float  # relative, of both sides together
    noise: float  # the relative difference that a verdict must exceed

    @classmethod
    def of(cls, before: Timing, after: Timing) -> "Speedup":
        spread = before.spread + after.spread
        least = LEAST_DIFFERENCE if min(before.rounds, after.rounds) > 1 else LEAST_DIFFERENCE_ONE_ROUND
        return cls(before.ms / after.ms, spread, max(least, 2 * spread))

    @property
    def verdict(self) -> Verdict:
        if abs(math.log(self.ratio)) <= math.log1p(self.noise):
            return "too close to call"
        return "faster" if self.ratio > 1 else "slower"

    def __str__(self) -> str:
        return times(self.ratio) if self.verdict == "faster" else f"{times(self.ratio)} ({self.verdict})"

    @property
    def phrase(self) -> str:
        if self.verdict == "too close to call":
            return self.verdict
        return f"{times(max(self.ratio, 1 / self.ratio))} {self.verdict}"
