"""Tensor cores that pay far less in attention than in the matmuls."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, number, times
from gpt2_prof.core.words import at
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.ops import MATMULS
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class StarvedTensorCores(PassFinding):
    rival: str  # the variant with FP32 kernels
    matmul_gain: float
    attention_gain: float
    # In FLOP for each byte: what keeps the tensor cores busy, what fc offers, and what attention offers.
    intensities: tuple[float, float, float]
    floor_ms: float

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        shape, ceilings, both = results.shapes[-1], results.ceilings, ("qk", "pv")
        profiles = [
            p for p in results.profiles_at(shape) if len(p.among(both)) == 2 and p.variant != BASELINE
        ]
        by_pipe = [
            [p for p in profiles if all(x.counters and x.tensor == used for x in p.among((*both, "fc")))]
            for used in (False, True)
        ]
        if not (all(by_pipe) and ceilings):
            return
        plain, tensor = (min(found, key=lambda profile: profile.ms_of(both)) for found in by_pipe)
        if not (pair := results.compare(tensor.variant, shape, plain.variant).profiles):
            return
        plain, tensor = pair
        work, matmul = tensor.parts["qk"].work, tensor.parts["fc"].work if "fc" in tensor.parts else None
        kind = tensor.parts["qk"].arithmetic or Arithmetic.TENSOR
        if not (work and matmul and (rate := ceilings.math(kind)) and plain.ms_of(MATMULS)):
            return
        gain, attention_gain = (plain.ms_of(names) / tensor.ms_of(names) for names in (MATMULS, both))
        floor, ms = sum(part.floor_ms or 0 for part in tensor.among(both)), tensor.ms_of(both)
        differ = gain >= 1.5 * attention_gain and 1 < gain < 1.5 * rate / ceilings.fp32
        by_traffic = ceilings.memory_bound(work, kind) and not ceilings.memory_bound(matmul, kind)
        if differ and by_traffic and 0.5 < floor / ms <= 1:
            intensities = rate / ceilings.dram, matmul.flops / matmul.bytes, work.flops / work.bytes
            yield cls(PassCase(results, tensor), ms, plain.variant, gain, attention_gain, intensities, floor)

    @property
    def headline(self) -> str:
        little = f"only {times(self.attention_gain)}" if self.attention_gain > 1.05 else "nothing"
        return f"Tensor cores gain {times(self.matmul_gain)} in the matmuls but {little} in attention"

    @property
    def detail(self) -> str:
        needed, matmul, attention = map(number, self.intensities)
        return (
            f"This sets {self.variant} against {self.rival}{at(self.profile.shape)}. These tensor cores need "
            f"{needed} FLOP for each DRAM byte. The fc matmul offers {matmul}, but attention only "
            f"{attention}, as every score is stored and read back. That traffic alone takes "
            f"{duration(self.floor_ms)} of its products' {duration(self.stake_ms)}."
        )
