"""Measured times, their spread, and whether two of them differ."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median, quantiles
from typing import Literal

# A smaller difference never counts, however steady the samples were. A single round shows nothing of the
# drift between processes, so it needs a larger difference.
LEAST_DIFFERENCE = 0.01
LEAST_DIFFERENCE_ONE_ROUND = 0.03

LEAST_MS, MOST_MS = 1e-6, 1e9  # a stored time outside these is a damaged one

BUDGET_S = 6  # the default time to spend on one variant at one shape

SpeedVerdict = Literal["faster", "slower", "too close to call"]
# `wall`: the host's, from an idle GPU to an idle GPU. `gpu`: CUDA events around one call, with a cold L2.
ClockName = Literal["wall", "gpu"]


@dataclass(frozen=True)
class Timing:
    ms: float  # the median of the rounds' medians
    spread: float  # relative: the farthest round, or half a round's interquartile range if that is more
    rounds: int
    samples: int
    clock: ClockName | None = None  # given where a subject may be timed by either

    @classmethod
    def of(cls, rounds: Sequence[Sequence[float]], clock: ClockName | None = None) -> "Timing":
        """Summarize samples in ms. A round holds the samples of one process."""
        medians = [median(samples) for samples in rounds]
        centre = median(medians)
        between = max(abs(value - centre) for value in medians)
        within = median(_half_interquartile(samples) for samples in rounds)
        return cls(centre, max(between, within) / centre, len(rounds), sum(map(len, rounds)), clock)

    @classmethod
    def total(cls, parts: Sequence[tuple[int, "Timing"]]) -> "Timing":
        """Add up pairs of a number of calls and one call's time. Spreads add, as if all erred one way."""
        timings = [timing for _, timing in parts]
        clock = common_clock(timing.clock for timing in timings)
        ms = sum(calls * timing.ms for calls, timing in parts)
        spread = sum(calls * timing.ms * timing.spread for calls, timing in parts) / ms
        rounds, samples = min(timing.rounds for timing in timings), sum(timing.samples for timing in timings)
        return cls(ms, spread, rounds, samples, clock)


def common_clock(clocks: Iterable[ClockName | None]) -> ClockName | None:
    """Return the clock of times that are to be combined. Raise ValueError if there are several."""
    if len(distinct := set(clocks)) > 1:
        raise ValueError("times of different clocks can't be combined")
    return distinct.pop()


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
    def verdict(self) -> SpeedVerdict:
        if abs(math.log(self.ratio)) <= math.log1p(self.noise):
            return "too close to call"
        return "faster" if self.ratio > 1 else "slower"
