"""A measuring step that is kept to what a trial needs: some of the scenarios, and for ncu one call."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from gpt2_prof.core import InputError
from gpt2_prof.measure.engine.child import ChildOutcome
from gpt2_prof.measure.engine.jobs import PassesJob, Purpose
from gpt2_prof.measure.engine.task import StepRunner, Task
from gpt2_prof.measure.profile.first_calls import traced_launches
from gpt2_prof.measure.profile.shortcuts import ranges_by_site
from gpt2_prof.ops import OTHER
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.restructuring import needs_trace
from gpt2_prof.runs.timings import Scenario


class Stalled(Exception):
    """A copy's passes took many times as long as its variant's."""


@dataclass(frozen=True)
class NarrowTask(Task):
    only: Collection[Scenario] = ()
    site: str | None = None
    patience_s: float = float("inf")  # for the timing of one scenario

    def scenarios(self, purpose: Purpose) -> list[Scenario]:
        return [case for case in self.manifest.scenarios_of(self.variant) if case in self.only]

    def run_passes(self, job: PassesJob, slowdown: float = 1, **how: Any) -> ChildOutcome:
        if self.site:
            ranges = ranges_by_site(self.manifest.settings.model)
            others = [name for site, names in ranges.items() if site != self.site for name in names]
            job.passed_over = {f"{case.phase} {case.shape}": others for case in job.scenarios}
        if job.purpose != "timing":
            return super().run_passes(job, slowdown, **how)
        news, since = 0, time.monotonic()

        def stalls(so_far: ChildOutcome) -> bool:
            """A copy is timed before it is verified, and while one hangs it keeps the others off the GPU."""
            nonlocal news, since
            if len(so_far.entries) != news:
                news, since = len(so_far.entries), time.monotonic()
            return so_far.in_kernels and time.monotonic() - since > self.patience_s

        outcome = super().run_passes(job, slowdown, stop=stalls, **how)
        if outcome.ending.status is None and outcome.in_kernels:
            raise Stalled
        return outcome


def _at_site(task: NarrowTask) -> NarrowTask:
    """Cut the trace down to the launches that ncu will meet, since its shortcuts are checked by that."""
    if (traced := traced_launches(task)) is None:
        raise InputError("without a trace, ncu might have to profile hundreds of launches")
    own = traced[traced["site"].isin([task.site, OTHER])]
    if needs_trace(traced) or own.empty:
        return replace(task, site=None)
    task.shared.traces[task.variant.name] = own
    return task


def run_narrowly(runner: StepRunner, task: Task) -> Step:
    if not isinstance(task, NarrowTask):
        return runner(task)
    try:
        return runner(_at_site(task) if task.site else task)
    except Stalled:
        return Step(
            state="failed", detail=f"it hangs or is far slower: no time after {task.patience_s:.0f} s"
        )
