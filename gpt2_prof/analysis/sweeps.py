"""What a sweep shows: its winner, any tie, and how much each setting matters."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpt2_prof.core import Speedup, Timing
from gpt2_prof.core.occupancy import Occupancy
from gpt2_prof.runs.sweeps import Configuration, Parameter, Sweep

MOST_LEADERS, NEAR_THE_BEST, MOST_TIMED_AGAIN = 6, 1.1, 12


def first_ms(config: Configuration) -> float:
    return config.first.ms if config.first else float("inf")


def _ms(config: Configuration) -> float:
    return config.timing.ms if config.timing else float("inf")


def leaders(sweep: Sweep) -> list[Configuration]:
    """Return the configurations to time again: the fastest two, any near them, and the source as written.

    Once some have a second time, any that the best of those does not clearly beat are added.
    """
    timed = sorted(sweep.timed, key=first_ms)
    near = [
        config for config in timed[2:MOST_LEADERS] if first_ms(config) <= NEAR_THE_BEST * first_ms(timed[0])
    ]
    chosen = [
        config for config in timed if config in (*timed[:2], *near) or config.as_written or config.again
    ]
    best = min((config.again for config in timed if config.again), key=lambda timing: timing.ms, default=None)
    rivals = [
        config
        for config in timed
        if config not in chosen
        and best
        and config.first
        and Speedup.of(config.first, best).verdict != "faster"
    ]
    return chosen + rivals[: max(0, MOST_TIMED_AGAIN - len(chosen))]


def ranked(sweep: Sweep) -> list[Configuration]:
    """Return the winner, then the others by time, then the dropped. Only a repeated time can win."""
    winner = min((config for config in sweep.configurations if config.again), key=_ms, default=None)
    return sorted(sweep.configurations, key=lambda config: (config is not winner, _ms(config)))


def occupancy_of(config: Configuration, sweep: Sweep) -> Occupancy | None:
    return config.kernel.occupancy(sweep.arch) if config.kernel else None


class ValueEffect(NamedTuple):
    """A parameter's worst value, and the winner's speedup over the best configuration that has it."""

    name: str
    value: str
    speedup: Speedup


@dataclass(frozen=True)
class Outcome:
    sweep: Sweep
    winner: Configuration
    timing: Timing

    @classmethod
    def of(cls, sweep: Sweep) -> "Outcome | None":
        winner = ranked(sweep)[0]
        return cls(sweep, winner, winner.again) if winner.again and sweep.finished else None

    @cached_property
    def others(self) -> list[Configuration]:
        return [config for config in ranked(self.sweep)[1:] if config.timing]

    def over(self, other: Configuration) -> Speedup:
        """Return the winner's speedup over another configuration."""
        return Speedup.of(other.timing or self.timing, self.timing)

    @cached_property
    def tied(self) -> list[Configuration]:
        return [config for config in self.others if self.over(config).verdict != "faster"]

    @property
    def as_written(self) -> Configuration:
        return next((config for config in self.sweep.configurations if config.as_written), self.winner)

    def _effect(self, parameter: Parameter) -> ValueEffect | None:
        timed = [
            config
            for config in (self.winner, *self.others)
            if config.values.get(parameter.name) in parameter.values
        ]
        best = {config.values[parameter.name]: config for config in reversed(timed)}
        if len(best) < 2:
            return None
        value = max(best, key=lambda value: (self.over(best[value]).verdict == "faster", _ms(best[value])))
        return ValueEffect(parameter.name, value, self.over(best[value]))

    @property
    def effects(self) -> list[ValueEffect]:
        """The effects of the parameters that have several working values, the largest first."""
        found = filter(None, map(self._effect, self.sweep.parameters))
        return sorted(found, key=lambda effect: -effect.speedup.ratio)

    @property
    def fullest(self) -> Configuration | None:
        """The fastest configuration with the highest occupancy, if all are known and some differ."""
        timed = [self.winner, *self.others]
        shares = [
            found.share for config in timed if (found := occupancy_of(config, self.sweep)) and found.exact
        ]
        return (
            timed[shares.index(max(shares))] if len(shares) == len(timed) and len(set(shares)) > 1 else None
        )

    @property
    def spilling(self) -> list[Configuration]:
        return [
            config for config in (self.winner, *self.others) if config.kernel and config.kernel.spilled_bytes
        ]
