"""Likely causes that show only across cases: what differs between the calls that pass and one that fails."""

from operator import attrgetter
from typing import NamedTuple

from gpt2_prof.core import Shape
from gpt2_prof.core.mistakes import Cause
from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.ops.local_attention import FIXED_HEADS, OTHER_HEADS
from gpt2_prof.runs.checks import Check, Symptom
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
CAUSES_OF_CUDA_ERRORS = {
    "misaligned address": MISALIGNED,
    "illegal memory access": "an index out of range",
    "invalid configuration": "a block of over 1024 threads, or a grid dimension that is zero or too large",
    "invalid argument": "a launch that asks for too much shared memory or too many threads",
    "too many resources": "the block needs more registers than an SM has; use fewer threads",
}


class Hint(NamedTuple):
    """What other cases show about a failing one."""

    cause: Cause = ""
    includes: str = ""  # a cause that a single case can also suggest, and that this one states


def cause_of_crash(printed: str) -> str:
    """Return the likely cause of the CUDA error that a process printed last, or ""."""
    return next((cause for words, cause in CAUSES_OF_CUDA_ERRORS.items() if words in printed), "")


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


def _shape_contrast(shape: Shape, right: list[Shape], wrong: set[Shape]) -> Hint:
    """Return what sets a failing shape apart from the right ones, if no other shape speaks against it."""
    if (longer := Shape(shape.B, shape.T + 64)) in right and shape.is_ragged:
        return Hint(
            f"it is right at {longer}, which has the same partial tiles, so it relies on T being large"
        )
    if shape.is_ragged and not any(other.is_ragged for other in right):
        return Hint(f"it is right at {right[0]}, so look at {PARTIAL_TILE}", PARTIAL_TILE)
    if all(other.B == 1 for other in right) and all(other.B > 1 for other in wrong):
        return Hint(f"it is right at {right[0]}, a single sequence, so an index or the grid may leave out B")
    for size in (attrgetter("tokens"), attrgetter("T")):
        if size(largest := max(right, key=size)) < size(shape):
            return Hint(f"it is right at {largest}, so a buffer, block or grid of fixed size is outgrown")
    return Hint()


def _contrast(failed: Check, checks: list[Check]) -> Hint:
    """Return what the other cases say about a failing one."""
    if failed.op in WORKLOADS:
        if wrong := sorted({check.op for check in checks if not check.passed} - set(WORKLOADS)):
            return Hint(f"the fault in {' and '.join(wrong)}")
        if failed.op == GENERATE:
            return Hint(_generation_contrast(failed, checks))
        return Hint("" if failed.finished else f"{OPS_ARE_RIGHT}, so look at gpt2.cuh")
    if failed.site in OTHER_HEADS:
        return Hint(FIXED_HEADS if all(check.passed for check in checks if check.site == failed.op) else "")
    right = [check.shape for check in checks if check.passed and check.site == failed.site]
    if failed.shape in right:
        return Hint(f"it is right when aligned, so {MISALIGNED}", MISALIGNED) if failed.misaligned else Hint()
    wrong_at = {check.shape for check in checks if check.site == failed.site} - set(right)
    return _shape_contrast(failed.shape, right, wrong_at) if right else Hint()


def _explained(check: Check, checks: list[Check]) -> Check:
    """Return the check with what the other cases add to its own likely cause."""
    settled = check.mistake or check.symptom is Symptom.HANG or check.cause in (RACE, KEPT_STATE)
    if check.passed or check.hard or settled:
        return check
    checks = [other for other in checks if other.op == check.op or other.op not in STANDALONE_OPS]
    checks = [other for other in checks if not other.hard or other.may_explain(check)]
    hint, explained = _contrast(check, checks), check.model_copy()
    explained.explain(hint.cause)
    # The pattern of wrong logits says nothing new once an op is wrong.
    inherited = check.op in WORKLOADS and not all(other.passed or other.op in WORKLOADS for other in checks)
    ragged_passes = (other.passed and other.site == check.site and other.shape.is_ragged for other in checks)
    refuted = check.cause == PARTIAL_TILE and any(ragged_passes)
    if not (inherited or refuted or check.cause == hint.includes):
        # The hint goes first, since it rests on several cases.
        explained.cause = "; ".join(filter(None, [explained.cause, check.cause]))
    return explained


def with_likely_causes(checks: list[Check]) -> list[Check]:
    return [_explained(check, checks) for check in checks]
