"""Likely causes that show only across cases: what differs between the calls that pass and one that fails."""

from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.ops.local_attention import DIAGNOSES, FIXED_HEADS, OTHER_HEADS
from gpt2_prof.runs.records import Check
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


def contrast(failed: Check, checks: list[Check]) -> str:
    """What the passing cases of the same op say about a failing one."""
    if failed.op in WORKLOADS:
        if wrong := sorted({check.op for check in checks if not check.passed} - set(WORKLOADS)):
            return f"the fault in {' and '.join(wrong)}"
        if failed.op == GENERATE:
            return _generation_contrast(failed, checks)
        return "each op is right alone, so look at gpt2.cuh, at state kept between calls, or for a race"
    if failed.site in OTHER_HEADS:
        return FIXED_HEADS if all(check.passed for check in checks if check.site == failed.op) else ""
    passed = [check for check in checks if check.passed and check.site == failed.site]
    if any(check.shape == failed.shape for check in passed):
        return f"it is right when aligned, so {MISALIGNED}" if failed.alignment != 16 else ""
    shape, others = failed.shape, [check.shape for check in passed]
    if shape.is_ragged and (full := [other for other in others if not other.is_ragged]):
        return f"it is right at {full[0]}, so look at {PARTIAL_TILE}"
    if shape.B > 1 and others and all(other.B == 1 for other in others):
        return f"it is right at {others[0]}, a single sequence, so an index or the grid may leave out B"
    if others and all(other.tokens < shape.tokens for other in others):
        largest = max(others, key=lambda other: other.tokens)
        return f"it is right at {largest}, so a buffer, block or grid of fixed size is outgrown"
    return ""


def explain(check: Check, checks: list[Check]) -> str:
    if check.passed or check.cause in (HANG, *DIAGNOSES):
        return check.cause
    checks = [other for other in checks if other.op == check.op or other.op not in STANDALONE_OPS]
    hint = contrast(check, checks)
    # The pattern of wrong logits says nothing new once an op is wrong. The hint goes first, since it rests
    # on several cases.
    ops_pass = all(other.passed or other.op in WORKLOADS for other in checks)
    inherited = check.op in WORKLOADS and not ops_pass
    return hint if inherited or check.cause in hint else "; ".join(filter(None, [hint, check.cause]))


def with_likely_causes(checks: list[Check]) -> list[Check]:
    return [check.model_copy(update={"cause": explain(check, checks)}) for check in checks]
