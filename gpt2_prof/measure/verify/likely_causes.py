"""Likely causes that show only across cases: what differs between the calls that pass and one that fails."""

from operator import attrgetter

from gpt2_prof.core import Shape
from gpt2_prof.ops import DIAGNOSES, STANDALONE_OPS
from gpt2_prof.ops.local_attention import FIXED_HEADS, OTHER_HEADS
from gpt2_prof.runs.checks import Check
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE

MISALIGNED = (
    "a wide or WMMA access assumes 16-byte alignment, "
    "but the course's activations are only 4- or 8-byte aligned"
)
PARTIAL_TILE = "partial tiles: the last tile needs bounds checks and a grid rounded up"
SHARED_BY_SEQUENCES = "the sequences share one cache; its index must include the sequence"
HANG = "an endless loop, or a barrier that some threads never reach; raise --timeout if it is only slow"
PRINTING = (
    "it printed over 256 KB before it was stopped, and printing is slow; remove it, and if it still hangs, "
    "look for an endless loop or a barrier"
)
OPS_ARE_RIGHT = "the ops that can be called alone are right"
RACE = f"{OPS_ARE_RIGHT}, and the same calls give other logits each time, so look for a race between kernels"
KEPT_STATE = f"{OPS_ARE_RIGHT}, and the pass is wrong only after others, so look at state kept between calls"
WIRING = (
    f"{OPS_ARE_RIGHT}, and the pass is wrong in the same way each time, "
    "so look at gpt2.cuh, and at any kernel that only it calls"
)
FAULT_CAUSES = {
    "misaligned address": MISALIGNED,
    "illegal memory access": "an index out of range",
    "invalid configuration": "a block of over 1024 threads, or a grid dimension that is zero or too large",
    "invalid argument": "a launch that asks for too much shared memory or too many threads",
    "too many resources": "the block needs more registers than an SM has; use fewer threads",
}


def cause_of_fault(message: str) -> str:
    return next((cause for words, cause in FAULT_CAUSES.items() if words in message), "")


def _generation_contrast(failed: Check, checks: list[Check]) -> str:
    if any(check.op == FORWARD and not check.passed for check in checks):
        return "the fault in the forward pass"
    passed = [check.shape for check in checks if check.op == GENERATE and check.passed]
    if failed.finished and failed.cause:  # the trial has named the bug
        return ""
    if failed.shape.B > 1 and passed and all(shape.B == 1 for shape in passed):
        return f"it is right at {passed[0]}, a single sequence, so {SHARED_BY_SEQUENCES}"
    if passed and all(shape.length < failed.shape.length for shape in passed):
        longest = max(shape.length for shape in passed)
        return f"it is right up to {longest} tokens, so a buffer, block or loop of fixed size is outgrown"
    if failed.shape.T == 1 and passed and all(shape.T > 1 for shape in passed):
        return "it is right with longer prompts, so T = 1 may be taken for a decode step; go by g_is_prefill"
    return "the forward pass is right, so look at what is kept from one step to the next"


def _shape_contrast(shape: Shape, right: list[Shape], wrong: set[Shape]) -> str:
    """A cause is named only if no other shape speaks against it."""
    if (longer := Shape(shape.B, shape.T + 64)) in right and shape.is_ragged:
        return f"it is right at {longer}, which has the same partial tiles, so it relies on T being large"
    if shape.is_ragged and not any(other.is_ragged for other in right):
        return f"it is right at {right[0]}, so look at {PARTIAL_TILE}"
    if all(other.B == 1 for other in right) and all(other.B > 1 for other in wrong):
        return f"it is right at {right[0]}, a single sequence, so an index or the grid may leave out B"
    for size in (attrgetter("tokens"), attrgetter("T")):
        if size(largest := max(right, key=size)) < size(shape):
            return f"it is right at {largest}, so a buffer, block or grid of fixed size is outgrown"
    return ""


def contrast(failed: Check, checks: list[Check]) -> str:
    """What the passing cases of the same op say about a failing one."""
    if failed.op in WORKLOADS:
        if wrong := sorted({check.op for check in checks if not check.passed} - set(WORKLOADS)):
            return f"the fault in {' and '.join(wrong)}"
        if failed.op == GENERATE:
            return _generation_contrast(failed, checks)
        return "" if failed.finished else f"{OPS_ARE_RIGHT}, so look at gpt2.cuh"
    if failed.site in OTHER_HEADS:
        return FIXED_HEADS if all(check.passed for check in checks if check.site == failed.op) else ""
    passed = [check for check in checks if check.passed and check.site == failed.site]
    if any(check.shape == failed.shape for check in passed):
        return f"it is right when aligned, so {MISALIGNED}" if failed.alignment != 16 else ""
    others = [check.shape for check in passed]
    wrong_at = {check.shape for check in checks if check.site == failed.site} - set(others)
    return _shape_contrast(failed.shape, others, wrong_at) if others else ""


def explain(check: Check, checks: list[Check]) -> str:
    if check.passed or check.hard or check.cause in (HANG, PRINTING, RACE, KEPT_STATE, *DIAGNOSES):
        return check.cause
    checks = [other for other in checks if other.op == check.op or other.op not in STANDALONE_OPS]
    checks = [other for other in checks if not other.hard or other.may_explain(check)]
    hint = contrast(check, checks)
    # The pattern of wrong logits says nothing new once an op is wrong. The hint goes first, since it rests
    # on several cases.
    ops_pass = all(other.passed or other.op in WORKLOADS for other in checks)
    inherited = check.op in WORKLOADS and not ops_pass
    ragged_passes = (other.passed and other.site == check.site and other.shape.is_ragged for other in checks)
    refuted = check.cause == PARTIAL_TILE and any(ragged_passes)
    return (
        hint if inherited or refuted or check.cause in hint else "; ".join(filter(None, [hint, check.cause]))
    )


def with_likely_causes(checks: list[Check]) -> list[Check]:
    return [check.model_copy(update={"cause": explain(check, checks)}) for check in checks]
