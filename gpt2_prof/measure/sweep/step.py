"""A sweep on the GPU: verify and time each configuration, time the leaders again, and check the winner."""

import random
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gpt2_prof.analysis.op_runs import time_in_pass
from gpt2_prof.analysis.sweeps import leaders, ranked
from gpt2_prof.core import InputError
from gpt2_prof.core.progress import counting
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import brief, counted
from gpt2_prof.measure.engine.blame import NeedsGpuAlone, outside_cause
from gpt2_prof.measure.engine.child import ChildOutcome, run_in_child
from gpt2_prof.measure.engine.jobs import TimedGroup, TimingJob, TimingRequest, TimingResult
from gpt2_prof.measure.engine.task import TIMING_ROUNDS, Task
from gpt2_prof.measure.timing.op_timing import effort_for, site_groups
from gpt2_prof.measure.verify.cases import VerifyCase, plan_cases
from gpt2_prof.measure.verify.sanitize import run_sanitizer
from gpt2_prof.measure.verify.step import run_verify
from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, Step, VariantRecord
from gpt2_prof.runs.sweeps import Configuration, Fate, build_record, lost_libraries, read_sweep
from gpt2_prof.runs.timings import Measurement

MOST_IN_PROCESS = 24  # since no library is ever unloaded
FIRST_BUDGET_S = 0.3
MOST_WINNERS = 3  # if so many fail in turn, the fault is hardly in their values
# CUDA's own words. The team's cudaCheck prints them and exits, so no error code reaches us.
REFUSED_LAUNCH = re.compile("invalid configuration argument|too many resources requested|invalid argument")
STAGING_FOLDER = re.compile(r"/\S*/sources/")

OnMeasured = Callable[[Configuration, list[Measurement]], None]


def _drop(config: Configuration, fate: Fate, reason: str) -> None:
    config.fate, config.reason, config.first, config.again = fate, brief(reason, 400), None, None


class Sweeper:
    def __init__(self, task: Task, device: str) -> None:
        self.task, self.settings, self.device = task, task.manifest.settings, device
        self.sweep = read_sweep(task.run)
        self.sweep.gpu = task.manifest.gpu.name if task.manifest.gpu else ""
        self.libraries = {
            id(config): task.run.library(str(n)) for n, config in enumerate(self.sweep.configurations)
        }

    def save(self) -> None:
        write_record(self.task.run.sweep, self.sweep)

    def _job(self, batch: Sequence[Configuration], cases: list[VerifyCase], budget_s: float) -> TimingJob:
        sweep, whole_pass = self.sweep, TimedGroup(self.sweep.shape, [], effort_for(budget_s))
        groups = site_groups(sweep.ops, sweep.shape, self.settings.model, budget_s) or [whole_pass]
        return TimingJob(
            requests=[
                TimingRequest(sweep.variant, self.libraries[id(config)], config.precision, groups)
                for config in batch
            ],
            model=self.settings.model,
            checkpoint=Path(self.settings.checkpoint),
            own_streams=sweep.by_host,
            cases=cases,
            ends_at_stray_write=True,
            device=self.device,
        )

    def _why_it_ended(self, config: Configuration, outcome: ChildOutcome) -> tuple[Fate, str]:
        """Return the fate and the reason of a configuration whose kernels ended their process."""
        ending, kernel = outcome.ending, config.kernel
        if ending.status is None:
            return Fate.HANGS, f"no result after {self.settings.timeout_s:g} s"
        if not (refusal := REFUSED_LAUNCH.search(ending.tail)):
            return Fate.CRASHES, f"the process {STAGING_FOLDER.sub('', ending.describe())}"
        reason = f"CUDA reports {refusal[0]!r}"
        if kernel and (occupancy := kernel.occupancy(self.sweep.arch)) and not occupancy.blocks:
            reason += f"; {kernel.kernel} exceeds the limit on its {occupancy.limit}"
        return Fate.UNLAUNCHABLE, reason

    def _run(self, job: TimingJob, take: Callable[[TimingResult], None]) -> ChildOutcome:
        """Run the job, and pass each result to `take` at once, so that an interruption loses none."""
        taken = 0

        def take_new(outcome: ChildOutcome) -> bool:
            nonlocal taken
            for result in outcome.results(TimingResult)[taken:]:
                taken += 1
                take(result)
            return False

        outcome = run_in_child(job, self.task.output, self.settings.timeout_s, stop=take_new)
        take_new(outcome)
        return outcome

    def _another_fits(self, suspect: Configuration) -> bool:
        """Whether another configuration runs, so that a lack of memory is the suspect's own fault."""
        others = [config for config in self.sweep.configurations if config.is_alive and config is not suspect]
        others.sort(key=lambda config: not config.first)
        probe = others and self._run(self._job(others[:1], [], FIRST_BUDGET_S), lambda _: None)
        return bool(probe and probe.results(TimingResult))

    def _measure(
        self, wanted: Sequence[Configuration], cases: list[VerifyCase], budget_s: float, then: OnMeasured
    ) -> None:
        """Call `then` with each configuration's measurements. One that fails is dropped, and has none.

        If a configuration ends its process, the rest get a new one.
        """
        waiting = list(wanted)

        def take(result: TimingResult) -> None:
            if result.failures:
                _drop(waiting[0], Fate.WRONG, result.failures[0].describe())
            then(waiting.pop(0), result.timings)

        while waiting:
            outcome = self._run(self._job(waiting[:MOST_IN_PROCESS], cases, budget_s), take)
            trouble = outside_cause(self.task.step, outcome.ending)
            if outcome.in_kernels and not trouble:
                _drop(waiting[0], *self._why_it_ended(waiting[0], outcome))
            elif outcome.results(TimingResult):
                continue
            elif outcome.in_kernels and isinstance(trouble, NeedsGpuAlone) and self._another_fits(waiting[0]):
                _drop(waiting[0], Fate.CRASHES, "it runs out of GPU memory, where another configuration fits")
            else:
                raise self.task.refusal(outcome.ending)
            then(waiting.pop(0), [])

    def try_each(self) -> None:
        variant, every = self.task.variant, self.sweep.configurations
        planned = plan_cases(self.settings, variant.optional_ops)
        cases = [case for case in planned if case.op not in variant.uncallable_ops]
        pending = [config for config in every if config.fate is Fate.PENDING]
        with counting(len(every), "sweeping", self.task.say, len(every) - len(pending)) as finished:

            def keep(config: Configuration, timings: list[Measurement]) -> None:
                if timings:
                    config.fate, config.first = Fate.TIMED, time_in_pass(timings)
                self.save()
                finished(f"{config.label}: {duration(config.first.ms) if config.first else config.fate}")

            self._measure(pending, cases, min(FIRST_BUDGET_S, self.settings.budget_s), keep)

    def _time_again(self, chosen: Sequence[Configuration]) -> None:
        """Time them in several rounds, each in a new process and in another order."""
        self.task.say(f"Timing {counted(len(chosen), 'configuration')} again, in {TIMING_ROUNDS} rounds")
        rounds: dict[int, list[Measurement]] = {id(config): [] for config in chosen}
        budget_s, shuffler = self.settings.budget_s / TIMING_ROUNDS, random.Random(0)
        for _ in range(TIMING_ROUNDS):
            order = [config for config in shuffler.sample(chosen, len(chosen)) if config.first]
            self._measure(order, [], budget_s, lambda config, timings: rounds[id(config)].extend(timings))
        for config in chosen:
            config.again = time_in_pass(rounds[id(config)]) if config.first else None
        self.save()

    def time_leaders_again(self) -> None:
        """Repeat until every leader has a second time. One that fails or falls behind lets in others."""
        while not all(config.again for config in leaders(self.sweep)):
            self._time_again(leaders(self.sweep))

    def _check_fully(self, config: Configuration) -> None:
        """Verify a configuration as a run would, and sanitize it. Drop it at the first check that fails."""
        number = next(n for n, other in enumerate(self.sweep.configurations) if other is config)
        record = read_record(build_record(self.task.run, number), VariantRecord)
        record.steps = {name: Step() for name in CORRECTNESS_STEPS}
        self.task.say(f"Verifying {config.label} at many shapes, and sanitizing it")
        for name in CORRECTNESS_STEPS:
            task = replace(self.task, variant=record, step=name)
            try:
                step = run_verify(task, self.device) if name == "verify" else run_sanitizer(name, task)
            except InputError as error:
                if name == "verify":
                    raise
                step = Step(state="unavailable", detail=str(error))
            record.steps[name] = step
            if step.state == "failed":
                is_wrong = name == "verify"
                reason = step.detail.removesuffix(".") if is_wrong else f"{name}: {step.detail}"
                _drop(config, Fate.WRONG if is_wrong else Fate.UNSAFE, reason)
                break
        config.checks = {name: step for name, step in record.steps.items() if not step.unfinished}
        self.save()

    def choose_winner(self) -> None:
        """Check the winner fully. If it fails, the next gets its turn, but a few failures end the search."""
        self.time_leaders_again()
        while self.sweep.timed and not (winner := ranked(self.sweep)[0]).checks:
            if sum(bool(config.checks) for config in self.sweep.configurations) >= MOST_WINNERS:
                return
            self._check_fully(winner)
            self.time_leaders_again()


def run_sweep(task: Task, device: str = "cuda") -> Step:
    sweeper = Sweeper(task, device)
    if lost_libraries(task.run, sweep := sweeper.sweep):
        raise InputError("some of its builds have been deleted")
    sweeper.try_each()
    sweeper.choose_winner()
    sweep.finished = True
    sweeper.save()
    shutil.rmtree(task.run.path / "build", ignore_errors=True)  # a library for each configuration
    detail = f"{len(sweep.timed)} of {counted(len(sweep.configurations), 'configuration')} verified and timed"
    return Step(state="passed" if sweep.timed else "failed", detail=detail)
