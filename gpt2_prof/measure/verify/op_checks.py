"""Checking one op by itself: its data, its trial, and the experiments that follow a failure."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache

import torch

from gpt2_prof.core import Shape
from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.core.mistakes import Cause
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.verify.cache_trial import CacheTrial
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.guards import WeightBuffers
from gpt2_prof.measure.verify.judging import judged
from gpt2_prof.measure.verify.probes import repeat_op, source_of_nan
from gpt2_prof.measure.verify.trials import GuardedCase, OpTrial, Watch
from gpt2_prof.ops import OPS, STANDALONE_OPS
from gpt2_prof.ops.op import OpCase, Operands
from gpt2_prof.runs.checks import Accuracy, Symptom
from gpt2_prof.workloads.model import TorchGpt2

MOST_EXAMINED = 3  # of an op's failures in a scan. The rest only show how far the fault reaches.


def _is_not_finite(found: Accuracy) -> bool:
    return found.symptom is Symptom.WRONG_VALUES and found.relative_error is None


class OpChecker:
    def __init__(self, job: VerifyJob, watch: Watch, reference: TorchGpt2, library: ModelLibrary) -> None:
        self.job, self.watch, self.reference, self.library = job, watch, reference, library
        # Real tensors have outliers that random ones lack.
        self.tensors = lru_cache(8)(reference.tensors_in_block)
        self.first_weights, self.weights = reference.weights_in_block(0), WeightBuffers()
        is_cuda = job.device == "cuda"  # torch.manual_seed would take longer than a small case
        self.generator = torch.cuda.default_generators[0] if is_cuda else torch.default_generator
        self.usual_failures, self.scan_failures = Counter[str](), Counter[str]()

    def _random_operands(self, case: VerifyCase) -> Operands:
        site = case.hard.product if case.hard else case.site
        shape = Shape(case.shape.B, case.shape.length)
        return Operands(self.reference.config, shape, self.job.device, self.job.precision, site)

    def op_case(self, case: VerifyCase) -> OpCase:
        op, hard, data = OPS[case.op], case.hard, self._random_operands(case)
        self.generator.manual_seed(case.seed)
        if hard:
            known = self.tensors(data.shape, hard.layer)
            known = {**known, **hard.tensors(replace(data, known=known))}
        elif case.scanned:
            known = {**self.first_weights, **op.scan_tensors(data, case.seed)}
        elif case.op in STANDALONE_OPS and case.site != case.op:  # its sizes are not the model's
            return op.make_case(data)
        else:
            return op.make_case(replace(data, known=self.tensors(case.shape, 0)))
        data = replace(data, known=known)
        if case.shape.new:  # so that a cache of 16-bit floats holds them exactly
            known["qkv"] = data.tensor("qkv", data.shape.B, data.shape.T, 3 * data.model.channels).bfloat16()
        return replace(op.make_case(data), strict_limit=None)

    def _trial(self, case: VerifyCase, op_case: OpCase) -> OpTrial | CacheTrial:
        if case.shape.new:
            return CacheTrial(op_case, self.reference.config, self.library, self.job.precision)
        data = GuardedCase(op_case, case.alignment or 16, self.weights)
        return OpTrial(OPS[case.op], data, self.library, self.job.precision)

    def _judged(self, case: VerifyCase, trial: OpTrial | CacheTrial) -> Accuracy:
        return judged(case, trial, self.watch, self.job.changes_output)

    def _cause_of_overflow(self, case: VerifyCase) -> Cause:
        """Return why an op overflows on its ordinary input, as it can with real weights, or "".

        If it is right on small random numbers, the first hard input on which it overflows again tells why.
        """
        op = OPS[case.op]
        telling = [replace(case, site=hard.name) for hard in op.hard_inputs if hard.cause and hard.possible]
        if case.site != case.op or case.scanned or not telling:
            return ""
        if not self._judged(case, self._trial(case, op.make_case(self._random_operands(case)))).passed:
            return ""
        results = (self._judged(hard, self._trial(hard, self.op_case(hard))) for hard in telling)
        first = next((found for found in results if not found.passed), None)
        return (first.mistake or first.cause) if first and _is_not_finite(first) else ""

    def check(self, case: VerifyCase, op_case: OpCase) -> Accuracy:
        failures = self.scan_failures if case.scanned else self.usual_failures
        is_examined = not case.scanned or failures[case.op] < MOST_EXAMINED
        trial = self._trial(case, op_case if is_examined else replace(op_case, mistakes={}))
        if (found := self._judged(case, trial)).passed:
            return found
        failures[case.op] += 1
        if failures[case.op] <= MOST_EXAMINED and found.symptom is not Symptom.STRAY_WRITE:
            repeat_op(found, trial, lambda: self._trial(case, replace(op_case, mistakes={})), self.watch)
        if (
            is_examined
            and _is_not_finite(found)
            and isinstance(trial, OpTrial)
            and not (case.hard or found.varies)
        ):
            found.explain(source_of_nan(trial, self.watch) or self._cause_of_overflow(case) or found.cause)
        return found
