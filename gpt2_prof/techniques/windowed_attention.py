"""Windowed attention: an op beside the model, judged by its own times and not by the forward pass."""

import math

from gpt2_prof.analysis.window import WindowSweep, scores_saved, window_sweep
from gpt2_prof.core import Ceilings, ModelConfig, Shape
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import at, faster_or_slower, first_few, sentences
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops.local_attention import NAME, OP, WINDOW, visible_scores, work
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique
from gpt2_prof.toolchain.traits import traits

IDEA = (
    f"With a window, each query scores {WINDOW + 1} keys at most, so the work grows with T and not with its "
    "square."
)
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


def _at_longest(sweep: WindowSweep, longest: Shape) -> str:
    took = f"A call{at(longest)} takes {duration(sweep.windowed[longest].ms)}"
    if not (speedup := sweep.speedups.get(longest)):
        return f"{took}."
    full = f"against {duration(sweep.full[longest].ms)} for full attention ({faster_or_slower(speedup)})"
    if longest.T <= WINDOW + 1:
        return f"{took} {full}."
    square = longest.T**2 / visible_scores(longest.T)
    return (
        f"{took} {full}. That computes {times(scores_saved(longest.T))} as many scores if it skips the "
        f"masked ones, and {times(square)} if it does not."
    )


def _within_window(sweep: WindowSweep) -> str | None:
    """The two need the same sums there, which separates the window's effect from the kernels' own quality."""
    if not (short := [shape for shape in sweep.speedups if shape.T <= WINDOW + 1]):
        return None
    speedup, same = sweep.speedups[short[-1]], f"At T = {short[-1].T} the two need the same scores"
    if speedup.verdict == "too close to call":
        return f"{same}, and their times are too close to call."
    return (
        f"{same}, and the windowed code is {faster_or_slower(speedup)}; that difference comes from how the "
        "kernels are written, and not from the window."
    )


def _growth(sweep: WindowSweep) -> str | None:
    if not (pair := sweep.last_doubling):
        return None
    half, longest = pair
    growth = sweep.windowed[longest].ms / sweep.windowed[half].ms
    text = f"From T = {half.T:,} to {longest.T:,} its time grows {times(growth)}"
    if half in sweep.full and longest in sweep.full:
        text += f", and full attention's {times(sweep.full[longest].ms / sweep.full[half].ms)}"
    masking = (
        "That is nearer the square than the line, as when keys outside the window are visited and masked."
    )
    return sentences(f"{text}.", math.log2(growth) >= QUADRATIC and masking)


def _floor(ms: float, shape: Shape, model: ModelConfig, ceilings: Ceilings | None) -> str | None:
    if not (ceilings and (floor := ceilings.floor_ms(work(shape, model), Arithmetic.FP32))):
        return None
    return f"Its floor in FP32{at(shape)} is {duration(floor)}, or {percent(floor / ms)} of its time."


def paragraph(evidence: Evidence) -> str | None:
    results = evidence.results
    beside = results.same_pass(evidence.variant) and (
        "The model does not call it, so this variant's forward pass is the baseline's and is no result."
    )
    if not (sweep := window_sweep(results, evidence.variant)):
        return sentences(IDEA, beside)
    longest, timing = list(sweep.windowed.items())[-1]
    floor = _floor(timing.ms, longest, results.manifest.settings.model, results.ceilings)
    return sentences(IDEA, beside, _at_longest(sweep, longest), _growth(sweep), _within_window(sweep), floor)


TECHNIQUE = Technique(
    "windowed-attention", (), paragraph, build_rule=rule, may_keep_kernels=True, in_forward_pass=False
)
