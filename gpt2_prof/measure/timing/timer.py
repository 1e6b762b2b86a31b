"""The timer. It works with either clock: the wall clock here, or the GPU's in cold_clock.py."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpt2_prof.core import Timing
from gpt2_prof.core.library import Action, Call

Clock = Callable[[Action], float]  # prepares and runs an action once, and returns its milliseconds

WARM_UP_S = 0.15  # long enough for an idle GPU to raise its clocks
SLOW_MS = 1000  # one run this long is warm-up enough
STEADY_SAMPLES, STEADY_MS, STEADY_SPREAD = 3, 200, 0.0025
AMPLE_SAMPLES, AMPLE_MS = 15, 400  # the median's standard error is then under half of any spread


@dataclass(frozen=True)
class Effort:
    """How many samples to take: as many as the slowest action fits into `seconds`, within two bounds."""

    seconds: float
    fewest: int = 1
    most: int = 60
    warm_up_s: float = WARM_UP_S
    wall_s: float = math.inf  # for all of it, but for the first `prepare`, which may have to fill a cache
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


def is_steady(ms: Sequence[float]) -> bool:
    if len(ms) >= AMPLE_SAMPLES and sum(ms) >= AMPLE_MS:
        return True
    return len(ms) >= STEADY_SAMPLES and sum(ms) >= STEADY_MS and Timing.of([ms]).spread <= STEADY_SPREAD


def take_turns(
    actions: Sequence[Action], clock: Clock, effort: Effort, earlier: Sequence[Sequence[float]] = ()
) -> list[list[float]]:
    """Return each action's samples in ms. Taking turns exposes all to the same drift in clocks and heat.

    The order is shuffled, since what ran just before can change a short kernel's time by a few percent.
    """
    samples = [list(ms) for ms in earlier] or [[] for _ in actions]
    shuffler, deadline = random.Random(0), time.monotonic() + effort.wall_s
    while len(samples[0]) < effort.fewest or (
        len(samples[0]) < effort.most
        and time.monotonic() + sum(ms[-1] for ms in samples) / 1000 < deadline
        and not (effort.until_steady and all(map(is_steady, samples)))
        and all(sum(ms) + ms[-1] <= 1000 * effort.seconds for ms in samples)
    ):
        for index in shuffler.sample(range(len(actions)), len(actions)):
            samples[index].append(clock(actions[index]))
    return samples


def race(actions: Sequence[Action], clock: Clock, effort: Effort) -> list[list[float]]:
    """Warm up, then take turns. The first run allocates and loads kernels, so it never counts.

    It is warm-up enough if the second run shows that its length was the kernels' own.
    """
    first_s = sum(map(clock, actions)) / 1000
    deadline = time.monotonic() + effort.wall_s - first_s
    samples = take_turns(actions, clock, Effort(0))
    if sum(ms[0] for ms in samples) < 1000 * effort.warm_up_s:
        take_turns(actions, clock, Effort(effort.warm_up_s, most=1000, wall_s=effort.wall_s / 2), samples)
        samples = []
    return take_turns(actions, clock, replace(effort, wall_s=deadline - time.monotonic()), samples)
