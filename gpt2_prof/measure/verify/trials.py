"""Trials: a team's kernels on known data, judged against the float64 reference."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Protocol

import torch
from torch import Tensor

from gpt2_prof.core import Shape
from gpt2_prof.core.library import Action, Call, Library, ModelLibrary
from gpt2_prof.core.mistakes import Cause
from gpt2_prof.core.precision import ANY_NUMBER, Limits, Precision, logit_limits, op_limits
from gpt2_prof.measure.verify.accuracy import centred_error, count_strict_misses, measure_errors
from gpt2_prof.measure.verify.guards import Guarded, WeightBuffers
from gpt2_prof.measure.verify.symptoms import imprecise_row, mismatch, stray_write
from gpt2_prof.ops.op import Mistakes, Op, OpCase
from gpt2_prof.runs.checks import Accuracy, Fault, Symptom
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.workload import Phase, seeded_tokens

Watch = Callable[[], AbstractContextManager[None]]  # marks the time in which the team's code runs
NARROW_TYPE_ERROR = 0.02  # the most that rounding to TF32, FP16 or BF16 is taken to put a row off by
# How many times the logits' limit their centred error may be. A pass is judged by the worst of thousands of
# rows, which reached 1.5e-2 in truncated TF32 on the real weights.
CENTRED_ALLOWANCE = 4


class Trial(Protocol):
    """Kernels with their data, which can be verified against limits that the caller may replace."""

    limits: Limits

    def verify(self, watch: Watch) -> Accuracy: ...


def verify_changed_output(trial: Trial, watch: Watch) -> Accuracy:
    """Verify a variant that changes the output on purpose: its values may differ, and nothing else may.

    A trial stops at its first failure, so it is repeated without limits to reach its later calls.
    """
    if not (found := trial.verify(watch)).only_differs:
        return found
    trial.limits = ANY_NUMBER
    again = trial.verify(watch)
    return again.model_copy(update={"relative_limit": found.relative_limit, "excused": again.passed})


def _known_mistake(output: Tensor, off_by: float, limits: Limits, mistakes: Mistakes) -> Cause:
    """Return the mistake whose output is closest to this one, the last of equals, or "" if none is close.

    A mistake that gives the right output at this shape explains nothing.
    """
    fits = []
    for name, make in reversed([*mistakes.items()]) if math.isfinite(off_by) else ():
        forms = [made] if isinstance(made := make(), Tensor) else made
        fits += [(measure_errors(output, form).relative, name) for form in forms]
    fit, name = min(fits, key=itemgetter(0), default=(math.inf, ""))
    return name if fit <= limits.relative and fit < off_by / 2 else ""


def assess(output: Tensor, expected: Tensor, limits: Limits, mistakes: Mistakes | None = None) -> Accuracy:
    errors = measure_errors(output, expected)
    limit = limits.relative if limits.relative < ANY_NUMBER.relative else None
    found = Accuracy(passed=errors.within(limits), relative_limit=limit)
    if math.isfinite(errors.rmse):
        found.max_error, found.rmse, found.relative_error = errors.max_error, errors.rmse, errors.relative
    if not found.passed:
        found.fail(mismatch(output, expected, errors, limits))
        found.explain(_known_mistake(output, errors.relative, limits, mistakes or {}) or found.cause)
    return found


def assess_logits(logits: Tensor, expected: Tensor, limits: Limits, allowance: float) -> Accuracy:
    """Compare logits as `assess` does, and again without each row's mean.

    Real logits share an offset of some forty times their spread, which would hide a large error.
    """
    found, limit = assess(logits, expected, limits), allowance * limits.relative
    if found.passed:
        found.centred_error = error = centred_error(logits, expected)
        if error > limit:
            found.fail(imprecise_row(error, "spread about its mean", limit, limits))
    return found


def _apply_strict_limit(found: Accuracy, output: Tensor, op_case: OpCase, limits: Limits) -> None:
    if not op_case.strict_limit or found.max_error is None:
        return
    allowed, usual_cause = op_case.strict_limit
    found.strict_misses, found.rounding_misses = count_strict_misses(output, op_case.expected, allowed)
    # A larger error is a wrong formula or index, which the symptom that was found already describes better.
    if found.strict_misses and (off_by := found.relative_error or 0) <= NARROW_TYPE_ERROR:
        missed = (
            f"the course's strict limit is missed by {found.strict_misses:,} of {output.numel():,} values, "
            f"each by more than FP32's rounding (the worst row is off by {off_by:.1e})"
        )
        cause = _known_mistake(output, off_by, limits, op_case.mistakes) or usual_cause
        found.fail(Fault(missed, Symptom.IMPRECISE, cause))


def _run(action: Action, library: Library, watch: Watch) -> None:
    """Run an action with the whole GPU idle before and after, since a team may use streams of its own."""
    library.wait()
    with watch():
        action.prepare()
        library.wait()
        action.run()
        library.wait()


class GuardedCase:
    """An op case's buffers, each between guard bands. Several trials can share them."""

    def __init__(self, op_case: OpCase, alignment: int = 16, weights: WeightBuffers | None = None) -> None:
        self.op_case, device = op_case, op_case.expected.device
        dtype = torch.float16 if op_case.half_limits else torch.float32
        self.guarded = {
            **(
                {} if op_case.in_place else {"out": Guarded(op_case.expected.shape, device, alignment, dtype)}
            ),
            **{name: Guarded([n], device, alignment) for name, n in op_case.scratch.items()},
            **{name: Guarded.holding(x, alignment) for name, x in op_case.inputs.items()},
            **{name: (weights or Guarded).holding(x) for name, x in op_case.weights.items()},
        }
        self.buffers = {name: buffer.values for name, buffer in self.guarded.items()}

    def refill(self) -> None:
        for name, values in self.op_case.overwritten.items():
            self.buffers[name][: values.numel()] = values.flatten()

    def take_faults(self) -> list[Fault]:
        """Return each stray write and changed input, and repair them for the next trial.

        The kernels must have finished, on every stream.
        """
        found: list[Fault] = []
        originals = {**self.op_case.inputs, **self.op_case.weights}
        changes = [(self.buffers[name] != values).any() for name, values in originals.items()]
        if not torch.stack([*changes, *(buffer.is_touched() for buffer in self.guarded.values())]).any():
            return []
        for name, buffer in self.guarded.items():
            if any(strays := buffer.strays()):
                fault = stray_write(name, *strays)
                if strays[1] and name in self.op_case.overruns:
                    fault = fault._replace(cause=self.op_case.overruns[name](strays[1]))
                found.append(fault)
                buffer.restore_bands()
            if name in originals and not torch.equal(buffer.values, originals[name]):
                found.append(
                    Fault(
                        f"it overwrites its input `{name}`",
                        Symptom.STRAY_WRITE,
                        "the model reads it again",
                        name,
                    )
                )
                buffer.values.copy_(originals[name])
        return found


class OpTrial:
    def __init__(
        self, op: Op, data: GuardedCase, library: Library, precision: Precision, run: Call | None = None
    ) -> None:
        """`run` takes the place of a call of the op's generated entry point."""
        self.data, self.op_case, self.library, self.fresh = data, data.op_case, library, True
        self.limits = self.op_case.half_limits or op_limits(precision if op.multiplies else "fp32")
        given = {**self.op_case.scalars, **data.buffers}
        run = run or partial(library.call, op.symbol, *(given[name] for name in op.types))
        self.action = Action(run, data.refill)

    def output(self, watch: Watch) -> Tensor:
        _run(self.action, self.library, watch)
        return self.latest

    @property
    def latest(self) -> Tensor:
        return self.op_case.in_place(self.data.buffers) if self.op_case.in_place else self.data.buffers["out"]

    def _attempt(self, watch: Watch) -> Accuracy:
        data, op_case = self.data, self.op_case
        self.library.wait()  # an earlier call may still be writing `out`, on a stream of its own
        if not op_case.in_place:
            data.guarded["out"].poison()
        output = self.output(watch)
        found = assess(output, op_case.expected, self.limits, op_case.mistakes)
        _apply_strict_limit(found, output, op_case, self.limits)
        return found.fail(faults[0]) if (faults := data.take_faults()) else found

    def verify(self, watch: Watch = nullcontext) -> Accuracy:
        """Call the op and judge it. Its scratch is NaN at first, and later holds what the kernels left."""
        found, fresh, self.fresh = self._attempt(watch), self.fresh, False
        if found.passed or not (fresh and self.op_case.lenient_scratch):
            return found
        values, warning = self.op_case.lenient_scratch
        for name, value in values.items():
            self.data.buffers[name].fill_(value)
        for _ in range(2):  # the second call sees what the first left
            if not (found := self._attempt(watch)).passed:
                return found
        return found.model_copy(update={"warning": warning})


@dataclass(frozen=True)
class WrongPass:
    call: int  # of a trial's three, or the position in generation
    logits: Tensor
    off_by: float | None  # None if they are not finite


class PhaseTrial:
    """One phase of a workload, judged by its logits. The library must have its model open."""

    def __init__(
        self,
        phase: Phase,
        shape: Shape,
        reference: TorchGpt2,
        library: ModelLibrary,
        precision: Precision,
        repeat_within_s: float = math.inf,
    ) -> None:
        """If its first pass takes longer than `repeat_within_s`, no other is made."""
        self.repeat_within_s, self.latest_s = repeat_within_s, 0.0
        self.phase, self.shape, self.reference, self.library = phase, shape, reference, library
        self.limits, self.action = logit_limits(precision), self._driven(seed=0)
        self.wrong: WrongPass | None = None  # the latest

    def _driven(self, seed: int) -> Action:
        return self.phase.driver(
            self.library, seeded_tokens(self.shape, self.reference.config.vocab, seed), self.shape
        )

    def _attempt(self, call: int, action: Action, expected: Tensor, watch: Watch) -> Accuracy:
        logits, vocab = torch.full_like(expected, math.nan, dtype=torch.float32), self.reference.config.vocab
        self.library.wait()
        began = time.monotonic()
        _run(action, self.library, watch)
        self.latest_s = time.monotonic() - began
        with watch():
            self.library.copy_logits(logits, logits.numel())
        found = assess_logits(logits[..., :vocab], expected[..., :vocab], self.limits, CENTRED_ALLOWANCE)
        if found.passed and (blank := int((logits[..., :vocab] == 0).all(-1).sum())):  # only without limits
            found.fail(Fault(f"the logits of {blank:,} tokens were never written", Symptom.UNWRITTEN))
        if not found.passed:
            self.wrong = WrongPass(call, logits[..., :vocab], found.relative_error)
        return found

    def _expected(self, seed: int) -> Tensor:
        return self.phase.reference(self.reference, self.reference.tokens(self.shape, seed), self.shape)

    def verify_timed_tokens(self, watch: Watch) -> Accuracy:
        return self._attempt(0, self.action, self._expected(seed=0), watch)

    def verify(self, watch: Watch = nullcontext) -> Accuracy:
        """Judge three passes: on other tokens, on the timed ones, and on those again.

        So logits that are left over from an earlier pass never pass.
        """
        found = self._attempt(0, self._driven(seed=1), self._expected(seed=1), watch)
        if self.latest_s > self.repeat_within_s or not found.passed:
            return found
        if not (found := self._attempt(1, self.action, expected := self._expected(seed=0), watch)).passed:
            return found
        # Not NaN, since the course's model also gives this buffer to attention as scratch.
        self.library.overwrite_logits(torch.zeros_like(expected, dtype=torch.float32), expected.numel())
        return self._attempt(2, self.action, expected, watch)
