"""The order of the measuring steps. `gpt2prof run` and the Slurm jobs both come through here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from gpt2_prof.core import InputError
from gpt2_prof.core.processes import Say, ending_within, seconds_to_deadline
from gpt2_prof.measure import estimate
from gpt2_prof.measure.engine.machine import adopt_gpu
from gpt2_prof.measure.engine.memory import Widths, fit_run, widths
from gpt2_prof.measure.engine.recorder import StepRecorder, recording, sole_use_of
from gpt2_prof.measure.engine.schedule import StepWork, run_works, work_of
from gpt2_prof.measure.engine.task import Shared, StepRunner, Task
from gpt2_prof.measure.repairs.scratch_run import Machinery
from gpt2_prof.measure.repairs.step import run_repairs
from gpt2_prof.measure.resume import require_runnable
from gpt2_prof.measure.stacks.automatic import adopt_best_stack
from gpt2_prof.measure.stacks.path import adopt_path, needs_counters
from gpt2_prof.measure.steps import RUNNERS, run_peers
from gpt2_prof.runs.checks import Symptom
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import (
    ALL_REPAIRS,
    CORRECTNESS_STEPS,
    PROFILE_STEPS,
    REPAIRS,
    SANITIZERS,
    SWEEP,
    Manifest,
    Step,
)
from gpt2_prof.toolchain.gpu import free_bytes, require_gpu
from gpt2_prof.workspace.config import FINAL

SHORT_OF_TIME = 1.5  # a job with less than so many times its estimate takes the most needed steps first


def _reason_to_skip(task: Task) -> str | None:
    """Return why a step is skipped, if it is. Faulty kernels take every step that they can."""
    variant = task.variant
    if task.step in PROFILE_STEPS and not task.manifest.can_profile(variant):
        return f"{variant.failed_steps[-1]} failed" if not variant.crashes_at else "no pass runs to its end"
    failed = task.step in SANITIZERS and variant.state("verify") == "failed"
    if failed and any(check.symptom is Symptom.HANG for check in task.run.checks(variant.name)):
        return "the kernels hang"
    on_path = variant.automatic and task.manifest.settings.milestone == FINAL
    if on_path and task.step == "ncu" and not needs_counters(task.run, task.manifest, variant):
        return "only the fastest stack gets counters"
    return None


def run_step(runners: Mapping[str, StepRunner], task: Task) -> Step:
    if reason := _reason_to_skip(task):
        return Step(state="skipped", detail=reason)
    follows_verify = task.step in (*SANITIZERS, *PROFILE_STEPS)  # the sanitizers watch what it launched
    if follows_verify and "verify" in task.variant.steps and task.variant.steps["verify"].due:
        raise InputError("the variant is not verified yet")
    task.output.unlink(missing_ok=True)
    return runners[task.step](task)


@dataclass
class Pipeline:
    """One go at a run's steps, in which each is tried once."""

    recorder: StepRecorder
    steps: Collection[str]
    runners: Mapping[str, StepRunner]
    widths: Widths
    tried: set[str] = field(default_factory=set)
    shared: Shared = field(default_factory=Shared)

    def __post_init__(self) -> None:
        self.run, self.manifest = self.recorder.run, self.recorder.manifest
        self.as_path = self.manifest.settings.milestone == FINAL and not self.manifest.stacks

    def due(self, *names: str) -> list[StepWork]:
        """Return the work for these steps. It goes step by step, so compared times lie close together."""
        # A stack is chosen after the timing, so its checks belong to the job that times.
        for_stacks = CORRECTNESS_STEPS if "timing" in self.steps else ()
        tasks = [
            Task(self.run, self.manifest, variant, name, say=self.recorder.say, shared=self.shared)
            for name in names
            for variant in self.manifest.variants
            if name in variant.steps and variant.steps[name].due
            if name in self.steps or (variant.automatic and name in for_stacks)
        ]
        runner = partial(run_step, self.runners)
        works = [work_of(t, runner, estimate.step_s(self.manifest, t.variant, t.step)) for t in tasks]
        works += self._of_whole_run(names) if "timing" in self.steps else []
        return [work for work in works if work.label not in self.tried]

    def _of_whole_run(self, names: Collection[str]) -> list[StepWork]:
        run, manifest, works = self.run, self.manifest, []
        if "peers" in names and (peers := manifest.peers) and peers.due:
            works.append(
                StepWork("ceilings and PyTorch", peers, partial(run_peers, run), estimate.FIXED_S["peers"])
            )
        if "stacking" in names and (stacking := manifest.stacking) and stacking.due:
            label = "choosing and building stacks" if self.as_path else "choosing a stack"
            adopt = adopt_path if self.as_path else adopt_best_stack
            works.append(
                StepWork(
                    label, stacking, lambda _: adopt(run, manifest), estimate.stacking_s(manifest, self.steps)
                )
            )
        return works

    def _left(self) -> list[StepWork]:
        return self.due(*CORRECTNESS_STEPS, *PROFILE_STEPS, SWEEP, "peers", "stacking")

    def _is_short_of_time(self) -> bool:
        expected_s = self.recorder.pace * sum(work.expected_s for work in self._left())
        return seconds_to_deadline() < SHORT_OF_TIME * expected_s

    def _repairs_are_due(self) -> bool:
        return REPAIRS in self.steps and bool(self.manifest.repairs and self.manifest.repairs.due)

    def _try_repairs(self) -> None:
        """A run that a deadline has cut short leaves them until it is resumed."""
        every, say = ALL_REPAIRS in self.steps, self.recorder.say
        is_whole = not any(step.cut_short for step in self.manifest.every_step)
        if every or (self._repairs_are_due() and is_whole and seconds_to_deadline() > 0):
            self.manifest.repairs = step = Step()
            runner = partial(run_step, self.runners)
            machinery = Machinery(runner, self.widths, self.shared, say if every else lambda _: None)
            self.recorder.attempt(
                REPAIRS, step, partial(run_repairs, self.run, self.manifest, machinery, say, every)
            )

    def _do(self, *names: str, width: int = 1, in_turns: bool = False) -> None:
        last = {REPAIRS: estimate.repairs_s(self.manifest)} if self._repairs_are_due() else {}
        self.recorder.expect({work.label: work.expected_s for work in self._left()} | last)
        works = self.due(*names)
        self.tried.update(work.label for work in works)
        run_works(self.recorder, works, width, in_turns)

    def _measure(self, *names: str) -> None:
        """Steps that run side by side also end together, so near a deadline they go one by one."""
        one_by_one = self.manifest.settings.ops or self._is_short_of_time()
        self._do(*names, width=1 if one_by_one else self.widths.measuring, in_turns=True)

    def _check(self) -> None:
        self._do("verify", width=self.widths.verifying, in_turns=True)
        self._do(*SANITIZERS, width=self.widths.sanitizing)

    def _finish_variants(self) -> None:
        self._check()
        self._measure("timing", "peers")
        self._measure("nsys")
        self._do("perplexity", "window", SWEEP)
        self._measure("ncu")

    def work(self) -> None:
        """Take the steps in the order in which a report needs them. With time enough, stacks come early.

        Their steps can then run beside those of the other variants.
        """
        self._check()
        self._measure("timing")
        if self._is_short_of_time():
            self._finish_variants()
        elif self.as_path:  # a path is chosen by the traces, and without the overlays that ruin the text
            self._measure("nsys")
            self._do("perplexity")
        else:
            self._do("perplexity")
        self._do("stacking")
        self._finish_variants()
        self._try_repairs()


def execute(
    run: RunFolder,
    steps: Sequence[str],
    say: Say,
    runners: Mapping[str, StepRunner] = RUNNERS,
    seconds_left: float | None = None,
) -> Manifest:
    """Do those of `steps` that have no verdict yet. Any that outlast `seconds_left` are left unavailable."""
    require_runnable(run.load())
    gpu = require_gpu()
    with sole_use_of(run), ending_within(seconds_left):
        manifest, memory_bytes = run.load(), free_bytes() or gpu.memory_bytes
        adopt_gpu(manifest, gpu)
        if caveat := fit_run(manifest, memory_bytes):
            manifest.add_caveat(caveat)
            say(caveat.text)
        run.save(manifest)
        with recording(run, manifest, say) as recorder:
            Pipeline(recorder, steps, runners, widths(manifest.settings, memory_bytes)).work()
        return manifest
