"""The child process that verifies and times ops alone, or a pass: for `run --op`, `sweep` and the window."""

from contextlib import ExitStack
from functools import cache, cached_property

import torch

from gpt2_prof.core import Shape
from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import TimedGroup, TimingJob, TimingRequest, TimingResult, VerifyJob
from gpt2_prof.measure.timing.loop import Candidate, Peers, TimingLoop, rated_work
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.likely_causes import with_likely_causes
from gpt2_prof.measure.verify.trials import GuardedCase, OpTrial, PhaseTrial, Watch
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.ops import OPS, PARTS
from gpt2_prof.ops.op import Operands
from gpt2_prof.ops.torch_calls import tf32
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.runs.timings import Measurement
from gpt2_prof.workloads.forward import FORWARD, PASS
from gpt2_prof.workloads.model import TorchGpt2


class TimingWorker:
    def __init__(self, job: TimingJob, watch: Watch) -> None:
        self.job, self.watch, self.load = job, watch, cache(ModelLibrary)
        self.loop = TimingLoop(job.device, watch, job.changes_output)

    @cached_property
    def reference(self) -> TorchGpt2:
        return TorchGpt2.reference(self.job.checkpoint, self.job.device)

    def _first_failure(self, request: TimingRequest) -> Check | None:
        """Take the library through the job's verification cases, and stop at one that fails."""
        verification = VerifyJob(
            library=request.library,
            checkpoint=self.job.checkpoint,
            precision=request.precision,
            cases=self.job.cases,
            device=self.job.device,
        )
        verifier = Verifier(verification, self.watch, self.reference, self.load(request.library))
        passed = all(check.passed for check in verifier.checks())
        return None if passed else with_likely_causes(verifier.done)[-1]

    def _op_candidate(self, request: TimingRequest, name: str, site: str, shape: Shape) -> Candidate:
        op, model = OPS[name], self.job.model
        torch.manual_seed(0)
        op_case = op.make_case(Operands(model, shape, self.job.device, request.precision, site))
        trial = OpTrial(op, GuardedCase(op_case), self.load(request.library), request.precision)
        subject = Measurement(
            variant=request.variant,
            op=name,
            site=site,
            shape=shape,
            ms=[],
            calls=PARTS[site].calls(model),
            work=rated_work(op, op_case),
        )
        return Candidate(trial, subject)

    def _pass_candidate(self, request: TimingRequest, shape: Shape, opened: ExitStack) -> Candidate:
        library = self.load(request.library)
        opened.enter_context(library.model(self.job.checkpoint))
        trial = PhaseTrial(PASS, shape, self.reference, library, request.precision)
        return Candidate(trial, Measurement(variant=request.variant, shape=shape, ms=[]))

    def _measure(self, request: TimingRequest, group: TimedGroup) -> TimingResult:
        result, shape, peers = TimingResult(), group.shape, None
        with tf32(request.precision == "tf32"), ExitStack() as opened:
            ops = [self._op_candidate(request, op, site, shape) for op, site in group.calls]
            candidates = ops or [self._pass_candidate(request, shape, opened)]
            if self.job.with_peer and isinstance(trial := ops[0].trial, OpTrial) and trial.op_case.peer:
                peers = Peers.of_op(*trial.op_case.peer(), trial.op_case)
            outcomes = self.loop.run(candidates, group.effort, self.job.own_streams, peers)
            with self.watch():  # gpt2_free is the team's code too
                opened.close()
        for (op, site), outcome in zip(group.calls or [(FORWARD, FORWARD)], outcomes, strict=True):
            result.timings += outcome.timings
            if not outcome.accuracy.passed:
                case = VerifyCase(op, site, shape, 16 if ops else None)
                result.failures.append(case.result(outcome.accuracy))
        return result

    def result_of(self, request: TimingRequest) -> TimingResult:
        """Measure the request's groups, up to the first in which something is wrong."""
        with self.watch():  # a library's static initialisers are the team's code
            self.load(request.library)
        if self.job.cases and (failure := self._first_failure(request)):
            return TimingResult(failures=[failure])
        timings: list[Measurement] = []
        for group in request.groups:
            if (result := self._measure(request, group)).failures:
                return result
            timings += result.timings
        return TimingResult(timings=timings)


def run_requests(job: TimingJob, channel: Channel) -> None:
    worker = TimingWorker(job, channel.in_kernels)
    for request in job.requests:
        channel.post(result := worker.result_of(request))
        if job.ends_at_stray_write and any(check.symptom is Symptom.STRAY_WRITE for check in result.failures):
            return


if __name__ == "__main__":
    serve(TimingJob, run_requests)
