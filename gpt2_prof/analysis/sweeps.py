"""What a sweep shows: its winner, any tie, and how much each setting matters."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpt2_prof.core import Speedup, Timing
from gpt2_prof.core.occupancy import Occupancy
from gpt2_prof.runs.sweeps import Configuration, Parameter, Sweep

MOST_LEADERS, NEAR_THE_BEST, MOST_TIMED_AGAIN = 6, 1.1, 12


def first_ms(one: Configuration) -> float:
    return one.first.ms if one.first else float("inf")


def _ms(one: Configuration) -> float:
    return one.timing.ms if one.timing else float("inf")


def leaders(sweep: Sweep) -> list[Configuration]:
    """The fastest two, any near them, and the source as written. Later, also the winner's rivals."""
    timed = sorted((one for one in sweep.configurations if one.first), key=first_ms)
    near = [one for one in timed[2:MOST_LEADERS] if first_ms(one) <= NEAR_THE_BEST * first_ms(timed[0])]
    chosen = [one for one in timed if one in (*timed[:2], *near) or one.as_written or one.again]
    best = min((one.again for one in timed if one.again), key=lambda timing: timing.ms, default=None)
    rest = (one for one in timed if one not in chosen)
    rivals = [one for one in rest if best and one.first and Speedup.of(one.first, best).verdict != "faster"]
    return chosen + rivals[: max(0, MOST_TIMED_AGAIN - len(chosen))]


def ranked(sweep: Sweep) -> list[Configuration]:
    """The winner first, since a time that was not repeated can't take its place; the dropped ones last."""
    winner = min((one for one in sweep.configurations if one.again), key=_ms, default=None)
    return sorted(sweep.configurations, key=lambda one: (one is not winner, _ms(one)))


def occupancy_of(one: Configuration, sweep: Sweep) -> Occupancy | None:
    return one.kernel.occupancy(sweep.arch) if one.kernel else None


class Effect(NamedTuple):
    """The best that a setting's worst value can do, against the winner."""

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
        return [one for one in ranked(self.sweep)[1:] if one.timing]

    def over(self, other: Configuration) -> Speedup:
        return Speedup.of(other.timing or self.timing, self.timing)

    @cached_property
    def tied(self) -> list[Configuration]:
        return [one for one in self.others if self.over(one).verdict != "faster"]

    @property
    def as_written(self) -> Configuration:
        return next((one for one in self.sweep.configurations if one.as_written), self.winner)

    def _effect(self, parameter: Parameter) -> Effect | None:
        timed = [
            one for one in (self.winner, *self.others) if one.values.get(parameter.name) in parameter.values
        ]
        best = {one.values[parameter.name]: one for one in reversed(timed)}
        if len(best) < 2:
            return None
        value = max(best, key=lambda value: (self.over(best[value]).verdict == "faster", _ms(best[value])))
        return Effect(parameter.name, value, self.over(best[value]))

    @property
    def effects(self) -> list[Effect]:
        """The largest first. A setting with only one value that works has none."""
        found = filter(None, map(self._effect, self.sweep.parameters))
        return sorted(found, key=lambda effect: -effect.speedup.ratio)

    @property
    def fullest(self) -> Configuration | None:
        """The fastest of those with the most occupancy, if every configuration's is known."""
        timed = [self.winner, *self.others]
        shares = [found.share for one in timed if (found := occupancy_of(one, self.sweep)) and found.exact]
        return (
            timed[shares.index(max(shares))] if len(shares) == len(timed) and len(set(shares)) > 1 else None
        )

    @property
    def spilling(self) -> list[Configuration]:
        return [one for one in (self.winner, *self.others) if one.kernel and one.kernel.spilled_bytes]
