"""The child process that runs a workload for the timer, the sanitizer and the profilers.

It imports no torch, so the tools see the team's CUDA calls and nothing else.
"""

import ctypes
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import IO

import nvtx

from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.library import Action, Call, KernelFault, ModelLibrary, Tokens, Tracing
from gpt2_prof.measure.engine.bare_call import prepared
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import Launched, PassesJob
from gpt2_prof.measure.timing.sequence_timer import SequenceTimer
from gpt2_prof.measure.timing.timer import SLOW_MS, WARM_UP_S, Effort, race, take_turns, wall_clock
from gpt2_prof.runs.checks import BareCall
from gpt2_prof.runs.timings import Measurement, Scenario
from gpt2_prof.workloads import PHASES, WORKLOAD_OF_PHASE
from gpt2_prof.workloads.checkpoint import read_config
from gpt2_prof.workloads.generate import SEQUENCE
from gpt2_prof.workloads.workload import seeded_tokens

MAX_TRACED_PASSES = 3


def run_in_range(
    library: ModelLibrary, run: Call, label: str, tracing: Tracing, passed_over: Sequence[str] = ()
) -> None:
    """Make a call in an NVTX range that ends once the GPU is idle."""
    library.trace(tracing, passed_over)
    with nvtx.annotate(label):
        run()
        library.wait()
    library.trace(Tracing.OFF)


def run_for_tool(job: PassesJob, library: ModelLibrary, action: Action, scenario: Scenario) -> None:
    def repeat(phase: str, effort: Effort, tracing: Tracing) -> float:
        """Run passes, each in a range. Return the first one's ms."""
        label = f"{phase} {scenario.shape}"
        run = partial(run_in_range, library, action.run, label, tracing, job.passed_over.get(label, ()))
        return take_turns([Action(run, action.prepare)], wall_clock(library.wait), effort)[0][0]

    first_ms = math.inf if scenario in job.unwarmed else repeat("warmup", Effort(0), Tracing.OFF)
    if job.purpose == "nsys":
        if first_ms <= SLOW_MS:
            repeat("warmup", Effort(WARM_UP_S, most=2), Tracing.RANGES)
        repeat(scenario.phase, Effort(job.budget_s, most=MAX_TRACED_PASSES), Tracing.RANGES)
    elif job.purpose == "ncu":
        for grid in job.short_grids:  # only now, so that the warm-up has left right values everywhere
            library.shorten(*grid)
        repeat(scenario.phase, Effort(0), Tracing.FIRST_CALLS)
        for grid in job.short_grids:
            library.shorten(*grid._replace(share=1))


@contextmanager
def printing_into(file: IO[bytes]) -> Iterator[None]:
    """Send all that the host and the kernels print to a file."""
    libc, streams = ctypes.CDLL(None), {number: os.dup(number) for number in (1, 2)}
    libc.fflush(None)
    for number in streams:
        os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        libc.fflush(None)
        for number, original in streams.items():
            os.dup2(original, number)
            os.close(original)


def timed_round(job: PassesJob, library: ModelLibrary, tokens: Tokens, scenario: Scenario) -> Measurement:
    if scenario.phase == SEQUENCE:
        return SequenceTimer(library, tokens, scenario.shape).measure(scenario, job.budget_s)
    action = PHASES[scenario.phase].driver(library, tokens, scenario.shape)
    effort = Effort(
        job.budget_s, warm_up_s=min(WARM_UP_S, job.budget_s / 4), wall_s=job.budget_s, until_steady=True
    )
    clock, runs = wall_clock(library.wait), count(1)
    with tempfile.TemporaryFile() as printed:

        def counting_clock(action: Action) -> float:
            """The first pass may print what no other does, so the second one's lines are counted."""
            action.prepare()
            with printing_into(printed) if job.count_printing and next(runs) == 2 else nullcontext():
                return clock(Action(action.run))

        (ms,) = race([action], counting_clock, effort)
        printed.seek(0)
        lines = sum(1 for _ in printed) if job.count_printing else None
    return Measurement(**scenario.model_dump(), ms=ms, printed_lines=lines)


def run_scenario(
    job: PassesJob, library: ModelLibrary, scenario: Scenario, checkpoint: Path, channel: Channel
) -> None:
    tokens = seeded_tokens(scenario.shape, read_config(checkpoint).vocab)
    try:
        with ExitStack() as opened:
            opened.enter_context(library.model(checkpoint))
            with channel.gpu_alone():
                with channel.in_kernels():
                    if job.purpose == "timing":
                        channel.post(timed_round(job, library, tokens, scenario))
                    else:
                        action = PHASES[scenario.phase].driver(library, tokens, scenario.shape)
                        run_for_tool(job, library, action, scenario)
                opened.close()  # the next process needs the memory
    except KernelFault as fault:
        sys.exit(f"CUDA error at {scenario.shape}: {fault}")


def run_call(job: PassesJob, library: ModelLibrary, call: BareCall, channel: Channel) -> None:
    with prepared(library, call) as run, channel.gpu_alone(), channel.in_kernels():
        run()
        library.wait()
        if job.purpose == "ncu":  # the first call may have set things up
            run_in_range(library, run, f"{call.site} {call.shape}", Tracing.FIRST_CALLS)


def _set_up(job: PassesJob, library: ModelLibrary) -> ModelLibrary:
    if job.clear_outputs:
        library.clear_outputs()
    if job.purpose == "sanitizer":
        library.launched()
    return library


def run_visits(job: PassesJob, library: ModelLibrary, channel: Channel) -> None:
    """Make the visits that launch something new, and post all that the process has launched."""
    launched, deadline = set(library.launched()), time.monotonic() + job.visits_s
    library_for = cache(lambda checkpoint: _set_up(job, ModelLibrary.anew(job.library)))
    for visit, checkpoint in job.visits:
        if launched.issuperset(visit.kernels) or time.monotonic() > deadline:
            continue
        if visit.call:
            run_call(job, library, visit.call, channel)
            launched.update(library.launched())
        elif visit.shape:
            scenario = Scenario(workload=WORKLOAD_OF_PHASE[visit.phase], phase=visit.phase, shape=visit.shape)
            run_scenario(job, library_for(checkpoint), scenario, checkpoint, channel)
            launched.update(library_for(checkpoint).launched())
    channel.post(Launched(kernels=sorted(launched)))


def run_passes(job: PassesJob, channel: Channel) -> None:
    library = _set_up(job, job.open_library())
    if cublas := Cublas.called_by(library):
        channel.post(cublas)
    if job.purpose == "ncu":  # so each process ends in its turn, and its export runs beside the next one's
        channel.keep_gpu()
    for scenario in job.scenarios:
        run_scenario(job, library, scenario, job.checkpoint, channel)
    for call in job.calls:
        run_call(job, library, call, channel)
    if job.purpose == "sanitizer":
        run_visits(job, library, channel)


if __name__ == "__main__":
    serve(PassesJob, run_passes)
