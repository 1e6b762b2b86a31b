"""The child process that runs whole passes for the timer, the sanitizer and the profilers.

It imports no torch, so the tools see the team's CUDA calls and nothing else.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import nvtx
from pydantic import BaseModel

from gpt2_prof.core.model import Shape
from gpt2_prof.core.processes import python_module
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.library import KernelFault, ModelLibrary, Tracing
from gpt2_prof.measure.tokens import seeded_tokens
from gpt2_prof.runs.records import Round, Timing

WARM_UP_S = 0.15  # long enough for an idle GPU to raise its clocks
SLOW_PASS_MS = 1000
MAX_TIMED_PASSES = 60
MAX_TRACED_PASSES = 3


class Passes(BaseModel):
    purpose: Literal["timing", "sanitizer", "nsys", "ncu"]
    library: str
    checkpoint: str
    vocab: int
    shapes: list[str]
    budget_s: float = 0  # per shape
    prefill: bool = False
    result: str  # a file: empty once the kernels have begun, and a Timing once every pass was made

    def command(self) -> list[str]:
        return python_module("gpt2_prof.measure.passes", self.model_dump_json())


def repeat(one_pass: Callable[[], object], seconds: float, at_most: int) -> list[float]:
    """Each pass's wall-clock time in ms: at least one, and no more than fit in `seconds`."""
    times: list[float] = []
    while not times or (len(times) < at_most and sum(times) + times[-1] <= 1000 * seconds):
        began = time.perf_counter()
        one_pass()
        times.append(1000 * (time.perf_counter() - began))
    return times


def time_passes(one_pass: Callable[[], object], budget_s: float) -> list[float]:
    repeat(one_pass, WARM_UP_S, 1000)
    return repeat(one_pass, budget_s, MAX_TIMED_PASSES)


def run_shape(job: Passes, library: ModelLibrary, shape: Shape) -> list[float]:
    tokens = seeded_tokens(shape, job.vocab)

    def one_pass() -> None:
        library.forward(tokens, shape)
        library.wait()

    def labelled_pass(label: str) -> None:
        with nvtx.annotate(f"{label} {shape}"):
            one_pass()

    # The first pass allocates and loads kernels, so it is never measured.
    (first_ms,) = repeat(lambda: labelled_pass("warmup"), 0, 1)
    if job.purpose == "timing":
        slow = first_ms > SLOW_PASS_MS  # that pass was warm-up enough
        return (
            repeat(one_pass, job.budget_s, MAX_TIMED_PASSES) if slow else time_passes(one_pass, job.budget_s)
        )
    if job.purpose == "nsys":
        library.trace(Tracing.RANGES)
        if first_ms <= SLOW_PASS_MS:
            repeat(lambda: labelled_pass("warmup"), WARM_UP_S, 2)
        repeat(lambda: labelled_pass("forward"), job.budget_s, MAX_TRACED_PASSES)
    elif job.purpose == "ncu":
        library.trace(Tracing.FIRST_CALLS)
        labelled_pass("forward")
    library.trace(Tracing.OFF)
    return []


def main() -> None:
    job = Passes.model_validate_json(sys.argv[1])
    library = ModelLibrary(Path(job.library))
    if job.prefill:
        library.prefill_products()
    rounds = []
    for shape in job.shapes:
        try:
            with library.model(Path(job.checkpoint)):
                Path(job.result).touch()
                rounds.append(Round(shape=shape, ms=run_shape(job, library, Shape.parse(shape))))
        except KernelFault as fault:
            sys.exit(f"CUDA error at {shape}: {fault}")
    # Written last: a kernel file that calls exit(0) must not look like success.
    write_record(Path(job.result), Timing(rounds=rounds))


if __name__ == "__main__":
    main()
