"""The child process that times ops alone. For a sweep it takes many libraries, one after another."""

from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import Entrant, EntrantResult, OpTimingJob, VerifyJob
from gpt2_prof.measure.timing.op_timer import OpTimer
from gpt2_prof.measure.verify.likely_causes import with_likely_causes
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.runs.checks import Check, Symptom


def _result_of(entrant: Entrant, timer: OpTimer) -> EntrantResult:
    job = timer.job
    with timer.watch():  # a library's static initialisers are the team's code
        library = ModelLibrary(entrant.library)
    if job.cases:
        verification = VerifyJob(
            library=entrant.library,
            checkpoint=job.checkpoint,
            precision=entrant.precision,
            cases=job.cases,
            device=job.device,
        )
        verifier = Verifier(verification, timer.watch, timer.reference, library)
        if not all(check.passed for check in verifier.checks()):
            return EntrantResult(failure=with_likely_causes(verifier.done)[-1])
    timings = []
    for found in timer.measure(entrant, library):
        if isinstance(found, Check):
            return EntrantResult(failure=found)
        timings.append(found)
    return EntrantResult(timings=timings)


def time_ops(job: OpTimingJob, channel: Channel) -> None:
    timer = OpTimer(job, channel.in_kernels)
    for entrant in job.entrants:
        channel.post(result := _result_of(entrant, timer))
        if result.failure and result.failure.symptom is Symptom.STRAY_WRITE:
            return  # it may have hit the reference, so the rest need a new process


if __name__ == "__main__":
    serve(OpTimingJob, time_ops)
