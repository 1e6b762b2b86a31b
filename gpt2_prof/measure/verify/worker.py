"""The child process that takes one variant through its verification cases."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial

from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.core.mistakes import Cause
from gpt2_prof.core.precision import hard_limits
from gpt2_prof.measure.engine.bare_call import call_of
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.generation_trial import GenerationTrial
from gpt2_prof.measure.verify.large_scores import with_large_scores
from gpt2_prof.measure.verify.probes import cause_of_wrong_pass, source_of_nan
from gpt2_prof.measure.verify.trials import (
    GuardedCase,
    OpTrial,
    PhaseTrial,
    Trial,
    Watch,
    WrongPass,
    verify_changed_output,
)
from gpt2_prof.ops import OPS, STANDALONE_OPS
from gpt2_prof.ops.op import HardInput, OpCase, Operands
from gpt2_prof.runs.checks import Accuracy, Check, Symptom
from gpt2_prof.workloads import PHASES, WORKLOADS
from gpt2_prof.workloads.generate import GENERATE
from gpt2_prof.workloads.model import TorchGpt2


def _on_hard_input(found: Accuracy, hard: HardInput) -> Accuracy:
    """Give a result the hard input's cause, and drop the course's measures and any repeated warning."""
    explained = found.symptom is Symptom.WRONG_VALUES or (found.only_differs and not hard.possible)
    if explained and hard.cause:
        found.explain(hard.cause)
    return found.model_copy(update={"max_error": None, "rmse": None, "warning": ""})


def _is_not_finite(found: Accuracy) -> bool:
    return found.symptom is Symptom.WRONG_VALUES and found.relative_error is None


class Verifier:
    def __init__(
        self,
        job: VerifyJob,
        watch: Watch = nullcontext,
        reference: TorchGpt2 | None = None,
        library: ModelLibrary | None = None,
    ) -> None:
        """A process that has already loaded the reference or the library passes them in."""
        self.job, self.watch, self.done = job, watch, list(job.done)
        self.reference = reference or TorchGpt2.reference(job.checkpoint, job.device)
        self.library = library or ModelLibrary(job.library)
        self.tensors = cache(self.reference.tensors_in_block)  # real ones have outliers that random ones lack

    def _judged(self, case: VerifyCase, trial: Trial) -> Accuracy:
        """Verify a trial. Even where the output may change, an op beside the model must not differ."""
        if case.hard:
            trial.limits = hard_limits(trial.limits, case.hard.limit)
        may_differ = self.job.changes_output and case.op not in STANDALONE_OPS
        found = verify_changed_output(trial, self.watch) if may_differ else trial.verify(self.watch)
        return _on_hard_input(found, case.hard) if case.hard else found

    def _random_operands(self, case: VerifyCase) -> Operands:
        return Operands(self.reference.config, case.shape, self.job.device, self.job.precision, case.site)

    def _op_case(self, case: VerifyCase) -> OpCase:
        op, hard, data = OPS[case.op], case.hard, self._random_operands(case)
        if case.op in STANDALONE_OPS and case.site != case.op and not hard:  # its sizes are not the model's
            return op.make_case(data)
        data = replace(data, known=(known := self.tensors(case.shape, hard.layer if hard else 0)))
        if not hard:
            return op.make_case(data)
        return replace(op.make_case(replace(data, known={**known, **hard.tensors(data)})), strict_limit=None)

    def _trial(self, case: VerifyCase, op_case: OpCase) -> OpTrial:
        return OpTrial(
            OPS[case.op], GuardedCase(op_case, case.alignment or 16), self.library, self.job.precision
        )

    def _cause_of_overflow(self, case: VerifyCase) -> Cause:
        """Return why an op overflows on its ordinary input, as it can with real weights, or "".

        If it is right on small random numbers, the first hard input on which it overflows again tells why.
        """
        op = OPS[case.op]
        telling = [hard for hard in op.hard_inputs if hard.cause and hard.possible]
        if case.site != case.op or not telling:
            return ""
        if not self._judged(case, self._trial(case, op.make_case(self._random_operands(case)))).passed:
            return ""
        results = (self._of_op(replace(case, site=hard.name)) for hard in telling)
        first = next((found for found in results if not found.passed), None)
        return (first.mistake or first.cause) if first and _is_not_finite(first) else ""

    def _of_op(self, case: VerifyCase) -> Accuracy:
        trial = self._trial(case, self._op_case(case))
        found = self._judged(case, trial)
        if _is_not_finite(found) and not case.hard:
            found.explain(source_of_nan(trial, self.watch) or self._cause_of_overflow(case) or found.cause)
        return found

    @contextmanager
    def _on_new_model(self, case: VerifyCase) -> Iterator[GenerationTrial | PhaseTrial]:
        checkpoint, reference = self.job.checkpoint, self.reference
        phase = case.op if case.hard else case.site
        kind = GenerationTrial if case.op == GENERATE else partial(PhaseTrial, PHASES[phase])
        with ExitStack() as opened:
            if case.hard:
                checkpoint, reference = opened.enter_context(
                    with_large_scores(checkpoint, reference, case.shape)
                )
            opened.enter_context(self.library.model(checkpoint))
            yield kind(case.shape, reference, self.library, self.job.precision)
            with self.watch():  # gpt2_free is the team's code too
                opened.close()

    def _is_right_at_first(self, case: VerifyCase) -> bool:
        with self._on_new_model(case) as trial:
            return isinstance(trial, PhaseTrial) and trial.verify_timed_tokens(self.watch).passed

    def _passes(self, case: VerifyCase) -> tuple[Accuracy, WrongPass | None]:
        with self._on_new_model(case) as trial:
            found = self._judged(case, trial)
        return found, trial.wrong if isinstance(trial, PhaseTrial) and not found.passed else None

    def _of_workload(self, case: VerifyCase) -> Accuracy:
        found, wrong = self._passes(case)
        ops_pass = all(check.passed or check.op in (*WORKLOADS, *STANDALONE_OPS) for check in self.done)
        if wrong and ops_pass and not case.hard:
            is_right_at_first = partial(self._is_right_at_first, case)
            found.explain(cause_of_wrong_pass(wrong.call, lambda: self._passes(case)[1], is_right_at_first))
        return found

    def checks(self) -> Iterator[Check]:
        for case in self.job.cases:
            if case.is_due(self.done):
                found = self._of_workload(case) if case.op in WORKLOADS else self._of_op(case)
                self.done.append(case.result(found))
                yield self.done[-1]


def verify_cases(job: VerifyJob, channel: Channel) -> None:
    verifier = Verifier(job, channel.in_kernels)
    if cublas := Cublas.called_by(verifier.library):
        channel.post(cublas)
    for op, site, shape, model in job.calls:
        channel.post(
            call_of(
                op, site, shape, OPS[op].make_case(Operands(model, shape, job.device, job.precision, site))
            )
        )
    for check in verifier.checks():
        channel.post(check)


if __name__ == "__main__":
    serve(VerifyJob, verify_cases)
