"""Fused attention on tensor cores that does its arithmetic far more slowly than the same pass's matmuls."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, named, sentences
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.ops import MATMULS
from gpt2_prof.workspace.assignment import Assignment

FAR_SLOWER = 5  # for each FLOP
LARGE_SHARE = 0.25  # of the GPU time


def _flops(parts: list[PartProfile]) -> float:
    return sum(part.work.flops * part.calls for part in parts if part.work and part.calls)


@dataclass(frozen=True)
class SlowFusedAttention(PassFinding):
    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        profile = results.fastest_profile(results.shapes[-1])
        if not (profile and (fused := profile.parts.get("attention")) and fused.tensor and _flops([fused])):
            return
        matmuls = _flops(profile.among(MATMULS))
        fair_ms = matmuls and profile.ms_of(MATMULS) * _flops([fused]) / matmuls
        if fair_ms and fused.ms > max(FAR_SLOWER * fair_ms, LARGE_SHARE * profile.ms):
            yield cls(PassCase(results, profile), fused.ms - fair_ms)

    @property
    def headline(self) -> str:
        profile, fused = self.profile, self.profile.parts["attention"]
        work = percent(_flops([fused]) / _flops(list(profile.parts.values())))
        return (
            f"Attention in {named(self.variant)} has {work} of the FLOPs, but "
            f"{percent(fused.ms / profile.ms)} of the GPU time"
        )

    @property
    def detail(self) -> str:
        fused, matmuls = self.profile.parts["attention"], self.profile.among(MATMULS)
        plain = "" if any(part.tensor for part in matmuls) else " without tensor cores"
        busy = fused.alone.counters and fused.alone.counters.tensor_busy
        own = fused.alone.kernel_ms
        rest = f", and the kernels around it {duration(fused.ms - own)}" if own < 0.95 * fused.ms else ""
        return sentences(
            f"Its kernel takes {duration(own)} on tensor cores{at(fused.shape)}{rest}. At the rate that the "
            f"matmuls reach{plain}, it would take {duration(fused.ms - self.stake_ms)}.",
            f"Its tensor pipe is only {percent(busy)} busy." if busy and busy < 0.1 else None,
        )
