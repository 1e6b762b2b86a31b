"""The two jobs of a run, and the steps that each one takes."""

from typing import Literal

from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, PROFILE_STEPS, Manifest, Step

Stage = Literal["correctness", "profiling"]
STAGES: dict[Stage, tuple[str, ...]] = {"correctness": CORRECTNESS_STEPS, "profiling": PROFILE_STEPS}


def steps_of(manifest: Manifest, stage: Stage) -> list[Step]:
    """The stage's steps. Profiling leaves out the variants that can't run."""
    variants = [v for v in manifest.variants if stage == "correctness" or manifest.can_profile(v)]
    steps = [step for variant in variants for name, step in variant.steps.items() if name in STAGES[stage]]
    shared = [manifest.peers, manifest.stacking] if stage == "profiling" and variants else []
    return [*steps, *filter(None, shared)]


def is_unfinished(manifest: Manifest, stage: Stage) -> bool:
    return any(step.unfinished for step in steps_of(manifest, stage))


def has_work(manifest: Manifest, stage: Stage) -> bool:
    """A job would also try again the steps that reached no verdict."""
    return any(step.due for step in steps_of(manifest, stage))
