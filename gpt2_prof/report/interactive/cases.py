"""The passes that a run has profiled, and what the HTML report shows of each op in them."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.generation import GenerationResults
from gpt2_prof.analysis.profile import PartKey, PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import at, counted
from gpt2_prof.diagnoses.time_lost import is_held_by_printing, limiter_of
from gpt2_prof.workloads.generate import DECODE, PREFILL

COUNTERS = (
    *(Counters.registers, Counters.occupancy, Counters.sector_excess, Counters.conflict_excess),
    *(Counters.l2_bytes, Counters.dram_bytes),
    *(Counters.l1_busy, Counters.dram_busy, Counters.fma_busy, Counters.tensor_busy),
)


@dataclass(frozen=True)
class ShownCase:
    """One phase at one shape."""

    title: str
    results: Results  # of that phase
    profiles: Sequence[Profile]
    unit: str = "pass"
    phase: str = ""  # of generation

    def key(self, part: PartProfile) -> PartKey:
        return part.key._replace(phase=self.phase)


def generation_title(phase: str, shape: Shape) -> str:
    sequences = counted(shape.B, "sequence")
    if phase == PREFILL:
        return f"prefill of {sequences} of {shape.T:,} tokens"
    return f"decode step for {sequences} at a context of {shape.length:,}"


def cases_of(results: Results) -> list[ShownCase]:
    """Return the profiled cases, the largest forward pass first."""
    cases = [
        ShownCase(f"forward pass{at(shape)}", results, profiles)
        for shape in reversed(results.shapes)
        if (profiles := results.all_profiles_at(shape))
    ]
    for phase in (phase for phase in (PREFILL, DECODE) if phase in results.generation):
        found = (p for v in results.variants for p in GenerationResults(results).profiles(v, phase))
        for shape, profiles in grouped(found, lambda profile: profile.shape).items():
            assert shape
            title, unit = generation_title(phase, shape), "step" if phase == DECODE else "pass"
            cases.append(ShownCase(title, results.generation[phase], profiles, unit, phase))
    return cases


def telling_counters(part: PartProfile, results: Results) -> Counters | None:
    """Return its counters, unless the op is wrong, or the kernel prints so that they are printf's."""
    return None if part.wrong or is_held_by_printing(part, results) else part.counters


def limiter_text(part: PartProfile, results: Results) -> str | None:
    found = None if part.wrong else limiter_of(part, results)
    return found.label if found else None


def measured_on(results: Results) -> str:
    return results.gpu_name or "a GPU that the run does not name"
