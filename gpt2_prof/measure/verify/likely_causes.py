"""Likely causes that show only across cases: what differs between the calls that pass and one that fails."""

from operator import attrgetter
from typing import NamedTuple

from gpt2_prof.core import Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.mistakes import Cause
from gpt2_prof.measure.verify.extent import Extent
from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.ops.local_attention import FIXED_HEADS, OTHER_HEADS
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE

MISALIGNED = "a wide or WMMA access meets a row that is not 16-byte aligned"
PACKED = "the course's activations are only 4- or 8-byte aligned"
PARTIAL_TILE = (
    "partial tiles: the grid must cover the last one, and the kernel compute the part within bounds"
)
SHARED_BY_SEQUENCES = "the sequences share one cache, or fill theirs from one; an index lacks the sequence"
HANG = "an endless loop, or a barrier that some threads never reach; raise --timeout if it is only slow"
PRINTING = (
    "it printed over 256 KB before it was stopped, and printing is slow; remove it, and if it still hangs, "
    "look for an endless loop or a barrier"
)
OPS_ARE_RIGHT = "the ops that can be called alone are right at this shape"
A_RACE = "so look for a race, or for memory that is read before it is written"
RACE = f"{OPS_ARE_RIGHT}, and the same calls give other logits each time, {A_RACE}"
UNSTEADY = f"the same call gives other values each time, {A_RACE}"
OUTGROWN = "so a fixed size is outgrown, or larger inputs take another path"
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
        return f"it is right up to {longest} tokens, {OUTGROWN}"
    if failed.shape.T == 1 and passed and all(shape.T > 1 for shape in passed):
        return "it is right with longer prompts, so T = 1 may be taken for a decode step; go by g_is_prefill"
    return "the forward pass is right, so look at the code that only generation runs"


def _shape_contrast(shape: Shape, extent: Extent) -> Hint:
    """Return what sets a failing shape apart from the right ones, if no other shape speaks against it."""
    right, wrong = sorted(extent.right, key=lambda other: other.tokens), extent.wrong
    if extent.is_scanned and extent.has_partial_tiles:
        return Hint(f"it is right wherever the tiles are whole, so look at {PARTIAL_TILE}", PARTIAL_TILE)
    if not extent.is_scanned and shape.is_ragged:  # a crash or a stray write has cut the cases short
        if (longer := Shape(shape.B, shape.T + 64)) in right:
            return Hint(
                f"it is right at {longer}, which has the same partial tiles, so it relies on T being large"
            )
        if not any(other.is_ragged for other in right):
            return Hint(f"it is right at {right[0]}, so look at {PARTIAL_TILE}", PARTIAL_TILE)
    if extent.suspects:
        return Hint()
    if all(other.B == 1 for other in right) and all(other.B > 1 for other in wrong):
        return Hint(f"it is right at {right[-1]}, a single sequence, so an index or the grid may leave out B")
    for size in (attrgetter("tokens"), attrgetter("T")):
        if size(largest := max(right, key=size)) < min(map(size, wrong)):
            return Hint(f"it is right up to {largest}, {OUTGROWN}")
    return Hint()


def _contrast(failed: Check, checks: list[Check], extent: Extent) -> Hint:
    """Return what the other cases say about a failing one."""
    if failed.op == GENERATE:
        return Hint(_generation_contrast(failed, checks))
    if failed.op in WORKLOADS:
        return Hint("" if failed.finished else f"{OPS_ARE_RIGHT}, so look at gpt2.cuh")
    if failed.site in OTHER_HEADS:
        return Hint(FIXED_HEADS if all(check.passed for check in checks if check.site == failed.op) else "")
    at_site = (check for check in checks if (check.site, check.shape) == (failed.site, failed.shape))
    if failed.misaligned and any(check.passed for check in at_site):
        if failed.finished:
            return Hint("it is right when aligned, so look at the code for buffers that are not")
        return Hint(f"it is right when aligned, so {MISALIGNED}; {PACKED}", MISALIGNED)
    return _shape_contrast(failed.shape, extent) if extent.right else Hint()


def _explained(check: Check, checks: list[Check], extent: Extent) -> Check:
    """Return a failed check with what the other cases add to its own likely cause."""
    explained, failures = check.model_copy(), [other for other in checks if not other.passed]
    # The course's limits are no comfort if anything else is wrong.
    explained.within_course_limits &= all(
        other.within_course_limits or (other.symptom is Symptom.IMPRECISE and (other.hard or other.scanned))
        for other in failures
    )
    is_steady = not any(other.varies for other in failures if other.op == check.op)
    if check.hard or check.symptom is Symptom.HANG:
        return explained
    beneath = (other for other in failures if other.op not in (*WORKLOADS, *STANDALONE_OPS))
    if check.op in WORKLOADS and (
        wrong := sorted({other.op for other in beneath if other.may_explain(check)})
    ):
        explained.explain(f"the fault in {' and '.join(wrong)}")  # the logits' pattern says nothing new
        return explained
    if check.finished and check.symptom is not Symptom.STRAY_WRITE:  # either ends a scan
        explained.extent = extent.describe(is_steady)
        explained.in_partial_tiles = extent.is_scanned and extent.has_partial_tiles
        explained.suspects = extent.suspects if extent.is_scanned else []
    if check.varies or check.mistake or check.cause == KEPT_STATE:
        return explained
    if not is_steady:
        explained.explain("")
        return explained
    checks = [other for other in checks if other.op == check.op or other.op not in STANDALONE_OPS]
    hint = _contrast(check, [other for other in checks if not other.hard or other.may_explain(check)], extent)
    explained.explain(hint.cause)
    could_be_tiles = not any(shape.is_ragged for shape in extent.right) and check.op not in WORKLOADS
    if check.cause != hint.includes and (check.cause != PARTIAL_TILE or could_be_tiles):
        # The hint goes first, since it rests on several cases.
        explained.cause = "; ".join(filter(None, [explained.cause, check.cause]))
    return explained


def with_likely_causes(checks: list[Check]) -> list[Check]:
    def place(check: Check) -> tuple[str, str, bool]:
        return check.op, check.site, check.misaligned

    extents = {key: Extent(alike) for key, alike in grouped(checks, place).items()}
    return [check if check.passed else _explained(check, checks, extents[place(check)]) for check in checks]
