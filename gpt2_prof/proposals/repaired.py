"""What is left of a part's time in the repaired code: as measured where it was, and otherwise estimated."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.time_lost import after_repairs_ms, simple_faults
from gpt2_prof.ops import OP_OF_PART
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.runs.trials import RepairTrial

SLIGHT = 0.97  # a part that keeps more of its time than this was not what the repairs changed


class AfterRepairs(NamedTuple):
    ms: float
    measured: bool  # the kept repairs were traced
    untried: list[KernelProblem]  # the simple faults whose savings are estimates


def _with_same_code(part: PartProfile, results: Results) -> Iterator[VariantRecord]:
    """Yield the part's variant and the others that have the same code for its op, as a stack's parts do."""
    own = results.manifest.record(part.variant)
    op = OP_OF_PART[part.name].name if part.name in OP_OF_PART else ""
    digest = own.paths.digests.get(op)
    return (
        r for r in results.manifest.variants if r is own or (digest and r.paths.digests.get(op) == digest)
    )


def _is_for(trial: RepairTrial, fault: KernelProblem) -> bool:
    problem = trial.problem
    return bool(problem and problem.name == type(fault).__name__ and fault.part.name in problem.parts)


def after_repairs(part: PartProfile, results: Results) -> AfterRepairs:
    """A measured repair enters as a ratio of two traces that were taken together."""
    faults = simple_faults(part, results)
    traced = (
        (repaired.after_ms / repaired.before_ms, trial, record)
        for record in _with_same_code(part, results)
        for trial in record.trials
        for repaired in trial.parts
        if trial.kept and (repaired.name, repaired.shape) == (part.name, part.shape)
    )
    best = min(traced, key=lambda found: found[0], default=None)
    if not best or best[0] > SLIGHT:
        return AfterRepairs(after_repairs_ms(part, results), False, faults)
    share, trial, record = best
    settled = [t for t in record.trials if t is trial or t.digest in trial.members or not t.kept]
    untried = [fault for fault in faults if not any(_is_for(t, fault) for t in settled)]
    estimated_ms = part.ms * share * math.prod(1 - fault.part_ms / part.ms for fault in untried)
    return AfterRepairs(min(part.ms * share, max(estimated_ms, part.floor_ms or 0)), True, untried)
