"""Matmuls on tensor cores that are slower than another variant's in plain FP32."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import at, counted, named, sentences
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding, Surprise, with_right_parts
from gpt2_prof.diagnoses.speed.small_grid import SmallGrid
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops import MATMULS, noun
from gpt2_prof.workspace.assignment import Assignment

CLEAR_LEAD = 1.1
MANY_MORE_LOADS = 2
MOSTLY_IDLE = 0.3  # of the tensor pipe's peak


def _kernels(profile: Profile) -> set[str]:
    return {part.main.kernel for part in profile.among(MATMULS)}


def _pairs(results: Results, shape: Shape | None) -> Iterator[tuple[Profile, Profile]]:
    """Yield tensor cores with FP32, but not with their own basis: that is their section's result."""
    profiles = [p for p in with_right_parts(results, shape, MATMULS) if {"fc", "logits"} <= p.parts.keys()]
    plain = [p for p in profiles if all(part.arithmetic is Arithmetic.FP32 for part in p.among(MATMULS))]
    singles = (p for p in profiles if p.variant in results.single_overlays)
    for tensor in (p for p in singles if all(part.tensor for part in p.among(MATMULS))):
        basis = results.profiles.get((results.variant(tensor.variant).against, shape))
        for rival in (p for p in plain if not (basis and _kernels(p) == _kernels(basis))):
            if pair := results.compare(rival.variant, shape, tensor.variant).profiles:
                yield pair


@dataclass(frozen=True)
class TensorCoresLose(PassFinding):
    rival: Profile
    won: list[tuple[Profile, Profile]]  # the same two, at each shape where the tensor cores win

    interest = Surprise.REVERSAL

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        pairs = [pair for shape in results.main_shapes for pair in _pairs(results, shape)]
        lost = [(a, b) for a, b in pairs if a.ms_of(MATMULS) > CLEAR_LEAD * b.ms_of(MATMULS)]
        by_hand = [(a, b) for a, b in lost if not any(part.in_library for part in b.among(MATMULS))]
        for tensor, rival in by_hand or lost:
            same = [(a, b) for a, b in pairs if (a.variant, b.variant) == (tensor.variant, rival.variant)]
            won = [(a, b) for a, b in same if b.ms_of(MATMULS) > CLEAR_LEAD * a.ms_of(MATMULS)]
            yield cls(PassCase(results, tensor), tensor.ms_of(MATMULS) - rival.ms_of(MATMULS), rival, won)

    @property
    def headline(self) -> str:
        loss = times(self.profile.ms_of(MATMULS) / self.rival.ms_of(MATMULS))
        only = at(self.profile.shape) if self.won else ""
        return (
            f"The tensor cores of {self.variant} are {loss} slower than FP32 in "
            f"{named(self.rival.variant)}{only}"
        )

    @property
    def detail(self) -> str:
        ours, theirs = (duration(profile.ms_of(MATMULS)) for profile in (self.profile, self.rival))
        part = max(self.profile.among(MATMULS), key=lambda part: part.ms)
        busy, limiter = part.counters and part.counters.tensor_busy, limiter_of(part, self.case.results)
        why = f", held back by {limiter.name}" if limiter and limiter.is_main_fault else ""
        other = self.rival.parts.get(part.name)
        loads, fewer = (p and p.alone.counters and p.alone.counters.requests() for p in (part, other))
        if loads and fewer and loads > MANY_MORE_LOADS * fewer:
            why = f", as the kernel makes {times(loads / fewer)} as many global loads"
        return sentences(
            f"The matmuls{'' if self.won else at(self.profile.shape)} take {ours} against {theirs}.",
            f"Faster arithmetic helps only while it is fed: in {noun(part.name)} the tensor pipe is just "
            f"{percent(busy)} busy{why}."
            if busy and busy < MOSTLY_IDLE
            else None,
            *(
                f"They do win{at(a.shape)}, with {duration(a.ms_of(MATMULS))} against "
                f"{duration(b.ms_of(MATMULS))}{self._small_grid(a, b)}."
                for a, b in self.won
            ),
        )

    def _small_grid(self, tensor: Profile, rival: Profile) -> str:
        """Return a clause if the rival loses most in a matmul whose smaller grid leaves SMs empty."""
        part = max(rival.among(MATMULS), key=lambda part: part.ms - tensor.ms_of([part.name]))
        grid, own = limiter_of(part, self.case.results), tensor.parts.get(part.name)
        if not (isinstance(grid, SmallGrid) and own and (own.blocks or 0) > grid.blocks):
            return ""
        return (
            f", where {noun(part.name)} of {named(rival.variant)} has only {counted(grid.blocks, 'block')} "
            f"for {grid.sms} SMs"
        )
