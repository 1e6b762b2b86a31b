"""The timer. It works with either clock: the wall clock here, or the GPU's in cold_clock.py."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpt2_prof.core import Timing
from gpt2_prof.core.library import Action, Call

Clock = Callable[[Action], float]  # prepares and runs an action once, and returns its milliseconds

WARM_UP_S = 0.15  # long enough for an idle GPU to raise its clocks
SLOW_MS = 1000  # one run this long is warm-up enough
STEADY_SAMPLES, STEADY_MS, STEADY_SPREAD = 12, 400, 0.0025


@dataclass(frozen=True)
class Effort:
    """How many samples to take: as many as the slowest action fits into `seconds`, within two bounds."""

    seconds: float
    fewest: int = 1
    most: int = 60
    warm_up_s: float = WARM_UP_S
    wall_s: float = math.inf  # with the time for `prepare`, which may have to fill a cache
    until_steady: bool = False  # it stops sooner once more samples would not move the median


def wall_clock(wait: Call) -> Clock:
    """Return a clock that runs from an idle GPU to an idle GPU, and so includes the host's launches."""

    def clock(action: Action) -> float:
        action.prepare()
        wait()
        began = time.perf_counter()
        action.run()
        wait()
        return 1000 * (time.perf_counter() - began)

    return clock


def _is_steady(ms: Sequence[float]) -> bool:
    return len(ms) >= STEADY_SAMPLES and sum(ms) >= STEADY_MS and Timing.of([ms]).spread <= STEADY_SPREAD


def take_turns(actions: Sequence[Action], clock: Clock, effort: Effort) -> list[list[float]]:
    """Return each action's samples in ms. Taking turns exposes all to the same drift in clocks and heat.

    The order is shuffled, since what ran just before can change a short kernel's time by a few percent.
    """
    samples: list[list[float]] = [[] for _ in actions]
    shuffler, deadline = random.Random(0), time.monotonic() + effort.wall_s
    while len(samples[0]) < effort.fewest or (
        len(samples[0]) < effort.most
        and time.monotonic() < deadline
        and not (effort.until_steady and all(map(_is_steady, samples)))
        and all(sum(ms) + ms[-1] <= 1000 * effort.seconds for ms in samples)
    ):
        for index in shuffler.sample(range(len(actions)), len(actions)):
            samples[index].append(clock(actions[index]))
    return samples


def race(actions: Sequence[Action], clock: Clock, effort: Effort) -> list[list[float]]:
    """Warm up, then take turns. The first run allocates and loads kernels, so it never counts."""
    if max(map(clock, actions)) <= SLOW_MS and effort.warm_up_s:
        take_turns(actions, clock, Effort(effort.warm_up_s, most=1000, wall_s=effort.wall_s))
    return take_turns(actions, clock, effort)
