"""The jobs of a run, and the steps that each one takes. A whole run has two, and the others one.

`fix --submit` adds one to a finished run.
"""

from typing import Literal

from gpt2_prof.runs.manifest import (
    ALL_REPAIRS,
    CORRECTNESS_STEPS,
    PROFILE_STEPS,
    REPAIRS,
    SWEEP,
    Manifest,
    Step,
)

Stage = Literal["correctness", "profiling", "op", "op-counters", "sweep", "repairs"]
STAGES: dict[Stage, tuple[str, ...]] = {
    "correctness": CORRECTNESS_STEPS,
    "profiling": (*PROFILE_STEPS, REPAIRS),
    "op": (*CORRECTNESS_STEPS, "timing"),
    "op-counters": (*CORRECTNESS_STEPS, "timing", "ncu"),
    "sweep": (SWEEP,),
    "repairs": (ALL_REPAIRS,),
}
WITH_COUNTERS = ("profiling", "op-counters", "repairs")


def stages_for(one_op: bool, with_counters: bool) -> list[Stage]:
    return ["op-counters" if with_counters else "op"] if one_op else ["correctness", "profiling"]


def stages_of(manifest: Manifest) -> list[Stage]:
    with_counters = any("ncu" in variant.steps for variant in manifest.variants)
    return ["sweep"] if manifest.kind == "sweep" else stages_for(manifest.kind == "op", with_counters)


def steps_of(manifest: Manifest, stage: Stage) -> list[Step]:
    """Return a stage's steps. Profiling leaves out the variants that can't run."""
    variants = [v for v in manifest.variants if stage != "profiling" or manifest.can_profile(v)]
    steps = [step for variant in variants for name, step in variant.steps.items() if name in STAGES[stage]]
    shared = [manifest.peers, manifest.stacking] if stage == "profiling" and variants else []
    return [*steps, *filter(None, shared)]


def is_unfinished(manifest: Manifest, stage: Stage) -> bool:
    return any(step.unfinished for step in steps_of(manifest, stage))


def ran_out_of_time(manifest: Manifest, stage: Stage) -> bool:
    """Whether a job's deadline left any of the stage's steps undone."""
    return any(step.out_of_time for step in steps_of(manifest, stage))


def has_work(manifest: Manifest, stage: Stage) -> bool:
    """Whether a job would do anything. It also tries again the steps that reached no verdict."""
    was_trying = stage == "profiling" and bool(manifest.repairs and manifest.repairs.unfinished)
    return stage == "repairs" or was_trying or any(step.due for step in steps_of(manifest, stage))
