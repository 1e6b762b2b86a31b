"""Timing several calls against each other, on the GPU's clock or the wall's."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gpt2_prof.measure.peers import captured

Call = Callable[[], object]
Clock = Callable[[Call], float]  # runs a call once and returns its milliseconds

BUDGET_MS = 200.0  # of timed work for the slowest call, within these counts:
FEWEST_SAMPLES, MOST_SAMPLES = 5, 121
SHORTEST_SPIN, LONGEST_SPIN = 1 << 17, 1 << 23  # GPU cycles: about 0.07 to 5 ms


@dataclass(frozen=True)
class Timing:
    ms: float  # the median
    spread: float  # the interquartile range over the median
    samples: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return cls(median, (high - low) / median, len(samples))


def wall_clock(call: Call) -> float:
    """From an idle GPU to an idle GPU, launches and all."""
    torch.cuda.synchronize()
    began = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1000


class ColdClock:
    """Events around one call, with nothing of its data in L2 and none of the host's time."""

    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self.filler = torch.rand(max(l2_bytes, 1 << 24), device="cuda")  # four times L2
        self.start, self.end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        self.spins: dict[Call, int] = {}

    def __call__(self, call: Call) -> float:
        spin = self.spins.get(call, SHORTEST_SPIN)
        self.filler.sum()  # reading leaves no dirty lines for the call to write back
        torch.cuda._sleep(spin)  # type: ignore[no-untyped-call]
        self.start.record()
        call()
        self.end.record()
        # If the GPU is already past the first event, it may have waited for the host.
        host_was_late = self.start.query()  # type: ignore[no-untyped-call]
        self.end.synchronize()
        if host_was_late and spin < LONGEST_SPIN:  # a call that waits for the GPU is late at any length
            self.spins[call] = 2 * spin
            return self(call)
        return float(self.start.elapsed_time(self.end))


def race(calls: Sequence[Call], clock: Clock, reset: Call = lambda: None) -> list[Timing]:
    """The calls take turns, so that clocks and temperature drift for all alike.

    Their order is shuffled, since what ran just before can change a short kernel's time by a few percent.
    """

    def sample(call: Call) -> float:
        reset()
        return clock(call)

    slowest = max(sample(call) for call in calls)  # also the warm-up
    rounds = min(MOST_SAMPLES, max(FEWEST_SAMPLES, int(BUDGET_MS / slowest)))
    samples: list[list[float]] = [[] for _ in calls]
    shuffler = random.Random(0)
    for _ in range(rounds):
        for index in shuffler.sample(range(len(calls)), len(calls)):
            samples[index].append(sample(calls[index]))
    return [Timing.of(times) for times in samples]


def replayed(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """The same work and result from one CUDA graph."""
    results: list[Tensor] = []
    replay = captured(lambda: results.append(work()))
    result = results[-1]
    results.clear()

    def run() -> Tensor:
        replay()
        return result

    return run
