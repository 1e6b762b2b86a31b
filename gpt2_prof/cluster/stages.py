"""The two jobs of a run, and the steps that each one takes."""

from typing import Literal

from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, PROFILE_STEPS, Manifest, Step

Stage = Literal["correctness", "profiling"]
STAGES: dict[Stage, tuple[str, ...]] = {"correctness": CORRECTNESS_STEPS, "profiling": PROFILE_STEPS}


def steps_of(manifest: Manifest, stage: Stage) -> list[Step]:
    """The stage's steps, leaving out the variants that were found to be wrong."""
    sound = [variant for variant in manifest.variants if variant.sound]
    steps = [step for variant in sound for name, step in variant.steps.items() if name in STAGES[stage]]
    return [*steps, manifest.peers] if stage == "profiling" and sound and manifest.peers else steps


def is_unfinished(manifest: Manifest, stage: Stage) -> bool:
    return any(step.unfinished for step in steps_of(manifest, stage))


def has_work(manifest: Manifest, stage: Stage) -> bool:
    """A job would also try again the steps that reached no verdict."""
    return any(step.due for step in steps_of(manifest, stage))
