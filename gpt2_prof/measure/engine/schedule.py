"""Which steps may run at the same time. Checks can share the GPU, and a measurement has it alone."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.processes import side_by_side
from gpt2_prof.measure.engine.recorder import StepRecorder
from gpt2_prof.measure.engine.task import StepRunner, Task
from gpt2_prof.runs.manifest import PROFILE_STEPS

LATER_SANITIZERS = ("racecheck", "initcheck", "synccheck")  # they go by what the first two checks found


@dataclass
class Schedule:
    recorder: StepRecorder
    runner: StepRunner
    workers: int
    settled: set[tuple[str, str]] = field(default_factory=set)

    def in_turn(self, tasks: Sequence[Task], shares_gpu: bool = False) -> None:
        for task in tasks:
            step = task.variant.steps[task.step]
            work = partial(self.runner, replace(task, shares_gpu=shares_gpu, say=self.recorder.say))
            self.recorder.attempt(f"{task.variant.name} {task.step}", step, work, shares_gpu)
            if step.unfinished:  # it needs the GPU alone, so it and this variant's later checks wait
                return
            self.settled.add((task.variant.name, task.step))

    def _share(self, groups: Sequence[Sequence[Task]]) -> None:
        if len(groups) == 1:
            self.in_turn(groups[0])
        elif groups:
            side_by_side([partial(self.in_turn, own, shares_gpu=True) for own in groups], self.workers)

    def _left(self, tasks: Sequence[Task]) -> list[Task]:
        return [task for task in tasks if (task.variant.name, task.step) not in self.settled]

    def check_and_time(self, tasks: Sequence[Task], later: Sequence[str]) -> list[Task]:
        """Run the checks and the timing, and return the tasks of the `later` steps.

        Measurements go step by step rather than variant by variant, so that the times to be compared are
        taken close together.
        """
        checks = [task for task in tasks if task.step not in PROFILE_STEPS]
        has_room = len({task.variant.name for task in checks}) * len(LATER_SANITIZERS) <= self.workers
        last = [task for task in checks if has_room and task.step in LATER_SANITIZERS]
        first = [task for task in checks if not (has_room and task.step in LATER_SANITIZERS)]
        if self.workers > 1:
            self._share(list(grouped(first, lambda task: task.variant.name).values()))
            self.in_turn(self._left(first))
            self._share([[task] for task in last])
        left = self._left(tasks)
        self.in_turn([task for task in left if task.step not in later])
        return [task for task in left if task.step in later]

    def profile(self, tasks: Sequence[Task]) -> None:
        """Run the profilers in turn. While ncu exports one variant's report, the next one's may begin."""
        self.in_turn([task for task in tasks if task.step != "ncu"])
        counted = [task for task in tasks if task.step == "ncu"]
        left_gpu = [threading.Event() for _ in range(len(counted) + 1)]
        left_gpu[0].set()
        stopped = threading.Event()

        def count(number: int) -> None:
            left_gpu[number].wait()
            try:
                if not stopped.is_set():
                    self.in_turn([replace(counted[number], leave_gpu=left_gpu[number + 1].set)])
            except BaseException:
                stopped.set()
                raise
            finally:
                left_gpu[number + 1].set()

        side_by_side([partial(count, number) for number in range(len(counted))], workers=2)
