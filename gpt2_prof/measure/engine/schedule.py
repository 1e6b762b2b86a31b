"""Running steps side by side. Those that measure or verify take turns with the GPU, as turns.py arranges."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpt2_prof.core.processes import side_by_side
from gpt2_prof.measure.engine.recorder import StepRecorder
from gpt2_prof.measure.engine.task import Company, Task
from gpt2_prof.measure.engine.turns import turns_folder
from gpt2_prof.runs.manifest import Step


class StepWork(NamedTuple):
    """A variant's step, or one of the whole run."""

    label: str
    step: Step
    do: Callable[[Company], Step]
    expected_s: float


def work_of(task: Task, runner: Callable[[Task], Step], expected_s: float) -> StepWork:
    step = task.variant.steps[task.step]
    return StepWork(task.label, step, lambda company: runner(replace(task, company=company)), expected_s)


def _beside_each_other(
    recorder: StepRecorder, works: Sequence[StepWork], width: int, turns: Path | None
) -> list[StepWork]:
    """Do the works, and return those that turned out to need the GPU alone."""
    ended, stopped = {work.label: threading.Event() for work in works}, threading.Event()

    def attempt(number: int, work: StepWork) -> bool:
        earlier = {other.label: ended[other.label] for other in works[:number]}
        do = partial(work.do, Company(shares_gpu=True, turns=turns, earlier=earlier))
        try:
            return stopped.is_set() or recorder.attempt(work.label, work.step, do, shares_gpu=True)
        except BaseException:
            stopped.set()
            raise
        finally:
            ended[work.label].set()

    settled = side_by_side([partial(attempt, *numbered) for numbered in enumerate(works)], width)
    return [work for work, is_settled in zip(works, settled, strict=True) if not is_settled]


def run_works(recorder: StepRecorder, works: Sequence[StepWork], width: int, in_turns: bool) -> None:
    """Do the works, `width` at a time. Each may wait for those before it, which have all begun."""
    if min(width, len(works)) > 1:
        with turns_folder() if in_turns else nullcontext() as turns:
            if turns or not in_turns:
                works = _beside_each_other(recorder, works, width, turns)
    for work in works:
        recorder.attempt(work.label, work.step, partial(work.do, Company()))
