"""The order of the measuring steps. `gpt2prof run` and the Slurm jobs both come through here."""

from collections.abc import Mapping, Sequence
from functools import partial

from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.core.processes import Say
from gpt2_prof.measure.engine.machine import adopt_gpu, variants_at_once
from gpt2_prof.measure.engine.recorder import recording, sole_use_of
from gpt2_prof.measure.engine.schedule import Schedule
from gpt2_prof.measure.engine.task import StepRunner, Task
from gpt2_prof.measure.resume import require_runnable
from gpt2_prof.measure.stacks.automatic import adopt_best_stack
from gpt2_prof.measure.stacks.path import adopt_path, needs_counters
from gpt2_prof.measure.steps import RUNNERS, run_peers
from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.runs.checks import Symptom
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import (
    CORRECTNESS_STEPS,
    PROFILE_STEPS,
    SANITIZERS,
    Manifest,
    Step,
    VariantRecord,
)
from gpt2_prof.toolchain.gpu import require_gpu
from gpt2_prof.workspace.config import FINAL


def _reason_to_skip(task: Task) -> str | None:
    """Return why a step is skipped, if it is. Faulty kernels take every step that they can."""
    variant = task.variant
    if task.step in PROFILE_STEPS and not task.manifest.can_profile(variant):
        return f"{variant.failed_steps[-1]} failed" if not variant.crashes_at else "no pass runs to its end"
    failed = task.step in SANITIZERS and variant.state("verify") == "failed"
    if failed and any(check.symptom is Symptom.HANG for check in task.run.checks(variant.name)):
        return "the kernels hang"
    beside_model = {op.header for op in STANDALONE_OPS.values()}
    has_baseline = not task.manifest.settings.ops and any(v.name == BASELINE for v in task.manifest.variants)
    if task.step == "ncu" and has_baseline and variant.changed and beside_model.issuperset(variant.changed):
        return "its pass is the baseline's"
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


def _due(
    run: RunFolder, manifest: Manifest, steps: Sequence[str], variants: Sequence[VariantRecord]
) -> list[Task]:
    return [
        Task(run, manifest, v, name)
        for name in steps
        for v in variants
        if name in v.steps and v.steps[name].due
    ]


def execute(
    run: RunFolder, steps: Sequence[str], say: Say, runners: Mapping[str, StepRunner] = RUNNERS
) -> Manifest:
    """Do those of `steps` that have no verdict yet."""
    require_runnable(run.load())
    gpu = require_gpu()
    with sole_use_of(run):
        manifest = run.load()
        adopt_gpu(manifest, gpu)
        run.save(manifest)

        # A stack is chosen after the timing, so its checks belong to the job that times.
        for_stacks = list(dict.fromkeys((*CORRECTNESS_STEPS, *steps))) if "timing" in steps else steps
        due = [
            task
            for task in _due(run, manifest, for_stacks, manifest.variants)
            if task.variant.automatic or task.step in steps
        ]
        peers, stacking = (
            step if "timing" in steps and step and step.due else None
            for step in (manifest.peers, manifest.stacking)
        )
        with recording(run, manifest, say, len(due) + bool(peers) + bool(stacking)) as recorder:
            schedule = Schedule(recorder, partial(run_step, runners), variants_at_once(manifest, gpu))
            as_path = manifest.settings.milestone == FINAL and not manifest.stacks
            later = ("ncu",) if as_path else ("nsys", "ncu")  # a path is chosen by the traces
            profiling = schedule.check_and_time(due, later)
            if stacking:
                known, adopt = len(manifest.variants), adopt_path if as_path else adopt_best_stack
                recorder.attempt(
                    "choosing and building stacks" if as_path else "choosing a stack",
                    stacking,
                    partial(adopt, run, manifest),
                )
                added = _due(run, manifest, for_stacks, manifest.variants[known:])
                recorder.total += len(added)
                profiling += schedule.check_and_time(added, later)
            if peers:  # before the slowest step, since a run that is cut short has no floors without it
                recorder.attempt("ceilings and PyTorch", peers, partial(run_peers, run))
            schedule.profile(profiling)
        return manifest
