"""The child process that takes one variant through its verification cases."""

from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from functools import cache, partial

from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.measure.child import Channel, serve
from gpt2_prof.measure.generation_trial import GenerationTrial
from gpt2_prof.measure.jobs import VerifyJob
from gpt2_prof.measure.verifier import (
    GuardedProblem,
    LimitedTrial,
    OpTrial,
    PhaseTrial,
    Watch,
    verify_changed_output,
)
from gpt2_prof.measure.verify_cases import VerifyCase
from gpt2_prof.ops import OPS, STANDALONE_OPS
from gpt2_prof.ops.op import Operands
from gpt2_prof.runs.records import Accuracy, Check
from gpt2_prof.workloads import PHASES, WORKLOADS
from gpt2_prof.workloads.generate import GENERATE
from gpt2_prof.workloads.model import TorchGpt2


def checks_of(job: VerifyJob, watch: Watch = nullcontext) -> Iterator[Check]:
    reference, library = TorchGpt2.reference(job.checkpoint, job.device), ModelLibrary(job.library)
    first_block = cache(reference.first_block)  # real activations have outliers that random ones lack

    def judged(case: VerifyCase, trial: LimitedTrial) -> Accuracy:
        """An op beside the model has a reference of its own, from which it must never differ."""
        may_differ = job.changes_output and case.op not in STANDALONE_OPS
        return verify_changed_output(trial, watch) if may_differ else trial.verify(watch)

    def of_op(case: VerifyCase) -> Accuracy:
        brings_data = case.op in STANDALONE_OPS and case.site != case.op  # its sizes are not the model's
        op, known = OPS[case.op], None if brings_data else first_block(case.shape)
        operands = Operands(reference.config, case.shape, job.device, job.precision, case.site, known)
        data = GuardedProblem(op.problem(operands), case.alignment or 16)
        return judged(case, OpTrial(op, data, library, job.precision))

    def of_phase(case: VerifyCase) -> Accuracy:
        with ExitStack() as opened:
            opened.enter_context(library.model(job.checkpoint))
            trial = GenerationTrial if case.op == GENERATE else partial(PhaseTrial, PHASES[case.site])
            found = judged(case, trial(case.shape, reference, library, job.precision))
            with watch():  # gpt2_free is the team's code too
                opened.close()
        return found

    for case in job.cases:
        yield case.result(of_phase(case) if case.op in WORKLOADS else of_op(case))


def verify_cases(job: VerifyJob, channel: Channel) -> None:
    for check in checks_of(job, channel.in_kernels):
        channel.post(check)


if __name__ == "__main__":
    serve(VerifyJob, verify_cases)
