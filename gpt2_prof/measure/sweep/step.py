"""A sweep on the GPU: verify and time each configuration, then time the leaders again."""

import random
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from gpt2_prof.analysis.op_runs import time_in_pass
from gpt2_prof.analysis.sweeps import leaders
from gpt2_prof.core import InputError
from gpt2_prof.core.progress import counting
from gpt2_prof.core.records import write_record
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import brief, counted
from gpt2_prof.measure.engine.blame import Crowded, outside_cause
from gpt2_prof.measure.engine.child import Child, ChildOutcome
from gpt2_prof.measure.engine.jobs import Entrant, EntrantResult, OpTimingJob
from gpt2_prof.measure.engine.task import TIMING_ROUNDS, Task
from gpt2_prof.measure.verify.cases import VerifyCase, plan_cases
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.sweeps import Configuration, Fate, lost_libraries, read_sweep
from gpt2_prof.runs.timings import SiteSamples

MOST_IN_PROCESS = 24  # since no library is ever unloaded
FIRST_BUDGET_S = 0.3
REFUSED_LAUNCH = re.compile("invalid configuration argument|too many resources requested|invalid argument")

Settle = Callable[[Configuration, list[SiteSamples]], None]


def _drop(one: Configuration, fate: Fate, reason: str) -> None:
    one.fate, one.first, one.again = fate, None, None
    one.reason = brief(re.sub(r"/\S*/sources/", "", reason), 400)


class Sweeper:
    def __init__(self, task: Task, device: str) -> None:
        self.task, self.device, self.sweep = task, device, read_sweep(task.run)
        self.sweep.gpu = task.manifest.gpu.name if task.manifest.gpu else ""

    def save(self) -> None:
        write_record(self.task.run.sweep, self.sweep)

    def _job(self, batch: Sequence[Configuration], cases: list[VerifyCase], budget_s: float) -> OpTimingJob:
        settings, numbers = self.task.manifest.settings, list(map(id, self.sweep.configurations))
        libraries = (self.task.run.library(str(numbers.index(id(one)))) for one in batch)
        return OpTimingJob(
            entrants=[Entrant(path, one.precision) for path, one in zip(libraries, batch, strict=True)],
            ops=self.sweep.ops,
            shapes=[self.sweep.shape],
            model=settings.model,
            checkpoint=Path(settings.checkpoint),
            budget_s=budget_s,
            cases=cases,
            by_host=self.sweep.by_host,
            device=self.device,
        )

    def _blame(self, one: Configuration, outcome: ChildOutcome) -> None:
        ending, needs = outcome.ending, one.kernel
        if ending.status is None:
            return _drop(one, Fate.HANGS, f"no result after {self.task.manifest.settings.timeout_s:g} s")
        if not (refusal := REFUSED_LAUNCH.search(ending.tail)):
            return _drop(one, Fate.CRASHES, f"the process {ending.describe()}")
        room = needs and needs.occupancy(self.sweep.arch)
        why = f"; {needs.kernel} exceeds the limit on its {room.limit}" if needs and room else ""
        return _drop(
            one, Fate.UNLAUNCHABLE, f"CUDA reports {refusal[0]!r}{why * bool(room and not room.blocks)}"
        )

    def _run(self, job: OpTimingJob, take: Callable[[EntrantResult], None]) -> ChildOutcome:
        """Each result is taken as soon as the child posts it, so that an interruption loses none."""
        taken = 0

        def take_new(outcome: ChildOutcome) -> bool:
            nonlocal taken
            for result in outcome.results(EntrantResult)[taken:]:
                taken += 1
                take(result)
            return False

        with tempfile.TemporaryDirectory(prefix="gpt2prof-") as folder:
            child = Child(job, Path(folder), self.task.manifest.settings.timeout_s)
            outcome = child.run(self.task.output, stop=lambda: take_new(child.so_far()))
        take_new(outcome)
        return outcome

    def _another_fits(self, suspect: Configuration) -> bool:
        """Whether a lack of memory is that configuration's own fault, and not the GPU's."""
        usable = (one for one in self.sweep.configurations if one.fate in (Fate.TIMED, Fate.PENDING))
        others = sorted((one for one in usable if one is not suspect), key=lambda one: not one.first)
        probe = others and self._run(self._job(others[:1], [], FIRST_BUDGET_S), lambda _: None)
        return bool(probe and probe.results(EntrantResult))

    def _measure(
        self, wanted: Sequence[Configuration], cases: list[VerifyCase], budget_s: float, settle: Settle
    ) -> None:
        """One that fails is dropped, and has no samples. If it ends its process, the rest get a new one."""
        waiting = list(wanted)

        def take(result: EntrantResult) -> None:
            if result.failure:
                _drop(waiting[0], Fate.WRONG, result.failure.describe())
            settle(waiting.pop(0), result.timings)

        while waiting:
            outcome = self._run(self._job(waiting[:MOST_IN_PROCESS], cases, budget_s), take)
            trouble = outside_cause(self.task.step, outcome.ending)
            if outcome.in_kernels and not trouble:
                self._blame(waiting[0], outcome)
            elif outcome.results(EntrantResult):
                continue
            elif outcome.in_kernels and isinstance(trouble, Crowded) and self._another_fits(waiting[0]):
                _drop(waiting[0], Fate.CRASHES, "it runs out of GPU memory, where another configuration fits")
            else:
                raise self.task.refusal(outcome.ending)
            settle(waiting.pop(0), [])

    def try_each(self) -> None:
        settings, variant, every = self.task.manifest.settings, self.task.variant, self.sweep.configurations
        planned = plan_cases(settings, variant.optional_ops)
        cases = [one for one in planned if one.op not in variant.uncallable_ops]
        pending = [one for one in every if one.fate is Fate.PENDING]
        with counting(len(every), "sweeping", self.task.say, len(every) - len(pending)) as finished:

            def settle(one: Configuration, samples: list[SiteSamples]) -> None:
                if samples:
                    one.fate, one.first = Fate.TIMED, time_in_pass(samples)
                self.save()
                finished(f"{one.label}: {duration(one.first.ms) if one.first else one.fate}")

            self._measure(pending, cases, min(FIRST_BUDGET_S, settings.budget_s), settle)

    def _time_again(self, chosen: Sequence[Configuration]) -> None:
        """Each round is a new process, in another order."""
        self.task.say(f"Timing {counted(len(chosen), 'configuration')} again, in {TIMING_ROUNDS} rounds")
        rounds: dict[int, list[SiteSamples]] = {id(one): [] for one in chosen}
        budget_s, shuffler = self.task.manifest.settings.budget_s / TIMING_ROUNDS, random.Random(0)
        for _ in range(TIMING_ROUNDS):
            order = [one for one in shuffler.sample(chosen, len(chosen)) if one.first]
            self._measure(order, [], budget_s, lambda one, samples: rounds[id(one)].extend(samples))
        for one in chosen:
            one.again = time_in_pass(rounds[id(one)]) if one.first else None
        self.save()

    def time_leaders_again(self) -> None:
        """A leader that now fails, or turns out slower, makes room for others."""
        while not all(one.again for one in leaders(self.sweep)):
            self._time_again(leaders(self.sweep))


def run_sweep(task: Task, device: str = "cuda") -> Step:
    sweeper = Sweeper(task, device)
    if lost_libraries(task.run, sweeper.sweep):
        raise InputError("some of its builds have been deleted")
    sweeper.try_each()
    sweeper.time_leaders_again()
    sweeper.sweep.finished = True
    sweeper.save()
    shutil.rmtree(task.run.path / "build", ignore_errors=True)  # a library for each configuration
    timed = sum(one.fate is Fate.TIMED for one in sweeper.sweep.configurations)
    detail = f"{timed} of {counted(len(sweeper.sweep.configurations), 'configuration')} verified and timed"
    return Step(state="passed" if timed else "failed", detail=detail)
