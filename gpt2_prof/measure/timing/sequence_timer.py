"""Timing the generation of whole sequences, step by step. A slow variant's time is estimated."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median

import numpy as np

from gpt2_prof.core import Shape
from gpt2_prof.core.library import ModelLibrary, Tokens
from gpt2_prof.measure.timing.timer import SLOW_MS, is_steady, wall_clock
from gpt2_prof.runs.timings import Measurement, Scenario
from gpt2_prof.workloads.generator import PADDING, Generator

MOST_SEQUENCES = 4  # in one round. Each is already a sum of many steps.
MOST_GROUPS = 9  # of sampled steps


def interpolated_sum(samples: Mapping[float, float], positions: Iterable[int]) -> float:
    """Sum a value that is known at a few positions, is linear between them, and is level beyond them."""
    known, values = zip(*sorted(samples.items()), strict=True)
    return float(np.interp(list(positions), known, values).sum())


class SequenceTimer:
    """A sequence's time is the sum of its steps', each from an idle GPU until its tokens are on the host."""

    def __init__(self, library: ModelLibrary, tokens: Tokens, shape: Shape) -> None:
        self.shape, self.clock = shape, wall_clock(library.wait)
        self.positions = range(shape.T, shape.length - 1)  # the prompt gives the first new token
        self.generator = Generator(library, tokens[:], shape, shape.length - 2)

    def _prompt_ms(self) -> float:
        return self.clock(self.generator.prompt(self.shape.T))

    def _steps_ms(self, positions: Iterable[int]) -> dict[int, float]:
        return {position: self.clock(self.generator.step(position)) for position in positions}

    def _excess_ms(self, steps: Mapping[int, float]) -> list[float]:
        """Return how much longer each step with a new T took than the next, whose T is the same."""
        generator, first = self.generator, self.shape.T

        def changes(position: int) -> bool:
            if generator.has_cache:
                return position == first
            return generator.width(position) != generator.width(position - 1)

        return [ms - steps[at + 1] for at, ms in steps.items() if changes(at) and at + 1 in steps]

    def _groups(self, count: int, size: int) -> list[range]:
        """Return evenly spread groups of steps. One step in PADDING has a new T, as in the sequence."""
        room = len(self.positions) - size
        starts = dict.fromkeys(round(room * n / (count - 1)) for n in range(count))
        return [self.positions[start : start + size] for start in starts]

    def _sampled(self, groups: Sequence[range]) -> tuple[float, float | None]:
        """Estimate the time of all steps, and the part of it that a new T costs."""
        means, excess = {}, []
        for group in groups:
            if len(group) > 1 and group[0] > self.shape.T:
                self._steps_ms([group[0] - 1])  # or the jump itself would bring a new T
            steps = self._steps_ms(group)
            means[fmean(group)] = fmean(steps.values())
            excess += self._excess_ms(steps)
        changes = len({self.generator.width(position) for position in self.positions})
        lost = max(0.0, fmean(excess)) * changes if excess and not self.generator.has_cache else None
        return interpolated_sum(means, self.positions), lost

    def _estimate(self, step_ms: float, left_ms: float) -> tuple[float, float | None]:
        size = 1 if step_ms * (PADDING + 1) * 2 > max(left_ms, SLOW_MS) else PADDING
        count = min(MOST_GROUPS, max(2, int(left_ms / step_ms / (size + 1))))
        return self._sampled(self._groups(count, size))

    def measure(self, scenario: Scenario, budget_s: float) -> Measurement:
        budget_ms, steps, generator = 1000 * budget_s, len(self.positions), self.generator
        # The first run allocates and loads kernels. That is small beside a slow prompt, which so counts.
        prompt_ms = self._prompt_ms()
        if prompt_ms < SLOW_MS:
            self._steps_ms(self.positions[:1])
            prompt_ms = self._prompt_ms()
        if generator.has_cache:
            step_ms = min(self._steps_ms(self.positions[:2]).values(), default=0)
        else:  # a step costs about as much more than the prompt as its T is longer
            step_ms = (
                prompt_ms * generator.width(self.shape.T + steps // 2) / generator.width(self.shape.T - 1)
            )
        too_slow = steps > 2 * PADDING and prompt_ms + steps * step_ms > budget_ms
        if too_slow and generator.obeys_position(self.positions[2]):
            ms, lost = self._estimate(step_ms, budget_ms - prompt_ms)
            return Measurement(
                **scenario.model_dump(), ms=[prompt_ms + ms], estimated=True, reallocation_ms=lost
            )
        totals: list[float] = []
        losses = []
        while not totals or (
            len(totals) < MOST_SEQUENCES and sum(totals) + totals[-1] <= budget_ms and not is_steady(totals)
        ):
            first_ms, taken = self._prompt_ms(), self._steps_ms(self.positions)
            totals.append(first_ms + sum(taken.values()))
            losses.append(max(0.0, sum(self._excess_ms(taken))))
        return Measurement(**scenario.model_dump(), ms=totals, reallocation_ms=median(losses))
