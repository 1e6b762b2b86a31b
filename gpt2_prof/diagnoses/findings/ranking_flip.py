"""Two variants that change places between the small shape and the large one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Self

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape, Speedup
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import listed, named, opening, pretty_shape, sentences
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding, Surprise
from gpt2_prof.ops import group_noun
from gpt2_prof.ops.op import Group
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class Lead:
    shape: Shape | None
    winner: str
    loser: str
    ratio: float
    group: Group | None = None  # where the trace shows the largest gain; None for the gaps between launches
    gain_ms: float = 0
    traces: tuple[Profile, Profile] | None = None  # the winner's and the loser's

    def _why(self) -> str:
        if not (self.traces and self.gain_ms):
            return ""
        won, lost = self.traces
        if self.group:
            return f", above all in {group_noun(self.group)} ({duration(self.gain_ms)})"
        despite = " despite slower kernels" if won.ms > lost.ms else ""
        calls = listed(f"`{name}`" for name in lost.main_host_calls)
        return (
            f"{despite}, as {named(self.loser)} leaves the GPU idle for {duration(lost.idle_ms)} against "
            f"{duration(won.idle_ms)}{calls and f', mostly around {calls}'}"
        )

    def sentence(self) -> str:
        faster = f"{named(self.winner)} is {times(self.ratio)} faster than {named(self.loser)}"
        return f"At {pretty_shape(self.shape)} {faster}{self._why()}."


def _lead(results: Results, shape: Shape | None, a: str, b: str, speedup: Speedup) -> Lead:
    winner, loser = (a, b) if speedup.verdict == "faster" else (b, a)
    lead = Lead(shape, winner, loser, max(speedup.ratio, 1 / speedup.ratio))
    traces = {profile.variant: profile for profile in results.run_with(a, b).profiles_at(shape)}
    if not ((slower := traces.get(loser)) and (faster := traces.get(winner))):
        return lead
    gains: dict[Group | None, float] = {g: ms - faster.groups.get(g, 0) for g, ms in slower.groups.items()}
    if slower.timeline and faster.timeline:
        gains[None] = slower.idle_ms - faster.idle_ms
    group = max(gains, key=gains.__getitem__)
    return replace(lead, group=group, gain_ms=max(0, gains[group]), traces=(faster, slower))


@dataclass(frozen=True)
class RankingFlip(PassFinding):
    variants: tuple[str, str]
    leads: list[Lead]

    interest = Surprise.REVERSAL

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        """A faulty variant counts at the shapes where it is right, and only against the fastest one."""
        fastest = [name for name in results.ranking(results.shapes[-1])[:1] if name in results.sound]
        for a, b in (*combinations(results.sound, 2), *product(results.flagged, fastest)):
            if a == results.variant(b).against or b == results.variant(a).against:
                continue  # that is the result of one's own section
            speedups = {shape: s for shape in results.main_shapes if (s := results.speedup(a, shape, over=b))}
            if {speedup.verdict for speedup in speedups.values()} != {"faster", "slower"}:
                continue
            leads = [_lead(results, shape, a, b, speedup) for shape, speedup in speedups.items()]
            gains = (lead for lead in leads if lead.gain_ms)
            if stakes := [(lead.gain_ms, results.profiles[lead.loser, lead.shape]) for lead in gains]:
                ms, profile = min(stakes, key=lambda stake: stake[0] / stake[1].ms)
                yield cls(PassCase(results, profile), ms, (a, b), leads)

    @property
    def headline(self) -> str:
        return f"{opening(listed(map(named, self.variants)))} change places between the two shapes"

    @property
    def detail(self) -> str:
        return sentences(*map(Lead.sentence, self.leads))
