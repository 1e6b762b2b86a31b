"""The child process that times windowed and full attention in turns, as `bench` times an op."""

from collections.abc import Iterator

import torch

from gpt2_prof.core import Shape
from gpt2_prof.core.library import Action, ModelLibrary
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import WindowJob
from gpt2_prof.measure.timing.cold_clock import ColdClock
from gpt2_prof.measure.timing.timer import Clock, Effort, race, wall_clock
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.verifier import GuardedProblem, OpTrial, Watch
from gpt2_prof.ops import OPS
from gpt2_prof.ops.op import Operands
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.timings import OpSamples


def at_shape(
    job: WindowJob, shape: Shape, library: ModelLibrary, clock: Clock, watch: Watch
) -> Iterator[Check | OpSamples]:
    """An op keeps its time only if it is right both before and after it is timed."""
    operands = Operands(job.model, shape, job.device, job.precision)
    trials = {}
    for op in (OPS[name] for name in job.ops):
        trial = OpTrial(op, GuardedProblem(op.problem(operands)), library, job.precision)
        if (found := trial.verify(watch)).passed:
            trials[op.name] = trial
        else:
            yield VerifyCase(op.name, op.name, shape, 16).result(found)

    def watched(action: Action) -> float:
        with watch():
            return clock(action)

    effort = Effort(job.budget_s, fewest=5, most=61, warm_up_s=job.budget_s / 4, wall_s=2 * job.budget_s)
    samples = race([trial.action for trial in trials.values()], watched, effort) if trials else []
    for (name, trial), ms in zip(trials.items(), samples, strict=True):
        if (found := trial.verify(watch)).passed:
            yield OpSamples(op=name, shape=shape, ms=ms)
        else:
            yield VerifyCase(name, name, shape, 16).result(found)


def time_window(job: WindowJob, channel: Channel) -> None:
    torch.manual_seed(0)
    library = ModelLibrary(job.library)
    clock = ColdClock() if job.device == "cuda" else wall_clock(library.wait)
    for shape in job.shapes:
        for result in at_shape(job, shape, library, clock, channel.in_kernels):
            channel.post(result)


if __name__ == "__main__":
    serve(WindowJob, time_window)
