"""Windowed attention: an op beside the model, judged by its own times and not by the forward pass."""

import math

from gpt2_prof.analysis.window import WindowSweep, window_sweep
from gpt2_prof.core.units import times
from gpt2_prof.core.words import first_few, sentences
from gpt2_prof.ops.local_attention import NAME, OP, WINDOW
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique
from gpt2_prof.toolchain.traits import traits

QUADRATIC = 1.6  # time that grows with this power of T or more does not stay within a window


def rule(inspection: Inspection) -> Judgement:
    """Judge whether the op exists and has a softmax. Only verification shows the window's size."""
    if not inspection.build.sources.defines(OP):
        return "no", f"{OP.header} has no `void {OP.function}({OP.parameters})`"
    reach = inspection.build.program.ops[NAME]
    names = first_few(sorted({kernel.name for kernel in reach.kernels}))
    if not (reach.kernels or reach.cublas):
        return "no", f"{OP.function} launches no kernel"
    if not any(traits(kernel).exponentials for kernel in reach.kernels):
        return "unsure", f"{OP.function} reaches {names or 'only cuBLAS'}, with no exponential for a softmax"
    rounding = "; it may use TF32 or FP16, which meets the course's strict limit only with split operands"
    return "yes", f"{OP.function} reaches {names}{rounding if reach.may_round else ''}"


def _growth(sweep: WindowSweep) -> str | None:
    if not (pair := sweep.last_doubling):
        return None
    half, longest = pair
    growth = sweep.windowed[longest].ms / sweep.windowed[half].ms
    if math.log2(growth) < QUADRATIC:
        return None
    return (
        f"Doubling T to {longest.T:,} takes {times(growth)} the time, as when keys outside the window are "
        "visited and masked."
    )


def paragraph(evidence: Evidence) -> str | None:
    if not (sweep := window_sweep(evidence.results, evidence.variant)):
        return None
    return sentences(
        f"A query sees at most {WINDOW + 1} keys, so the arithmetic grows with T, not T².",
        evidence.results.same_pass(evidence.variant) and "The model does not call it.",
        _growth(sweep),
    )


TECHNIQUE = Technique(
    "windowed-attention", (), paragraph, build_rule=rule, may_keep_kernels=True, in_forward_pass=False
)
