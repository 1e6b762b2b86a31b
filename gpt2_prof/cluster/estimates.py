"""How long a job's work will take, whether or not its run has been built."""

from collections.abc import Sequence

from gpt2_prof import __version__
from gpt2_prof.cluster.stages import STAGES, Stage
from gpt2_prof.core import Variant
from gpt2_prof.measure.estimate import expected_s
from gpt2_prof.measure.prepare import RunRequest
from gpt2_prof.measure.repairs.plan import RepairPlan
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.sweeps import Configuration, Fate, read_sweep
from gpt2_prof.workloads.generate import COURSE_GENERATION, GENERATE
from gpt2_prof.workspace.config import FINAL
from gpt2_prof.workspace.generation import method_of

BUILD_S = 6  # of one variant or configuration, among others
SWEEP_LEADERS = 7  # the configurations that are usually timed again


def unbuilt_manifest(request: RunRequest) -> Manifest:
    """Return enough of a manifest for an estimate, with neither a compiler nor the weights.

    Only a build shows which kernels are tuned, so all count as plain.
    """
    baseline = request.sources[Variant()]

    def record(variant: Variant) -> VariantRecord:
        sources = request.sources[variant]
        return VariantRecord(
            name=variant.name,
            changed=sources.changed_from(baseline),
            generation=method_of(sources) if request.generates(sources) else None,
            steps={step: Step() for step in request.steps},
        )

    variants, milestone = list(map(record, request.variants)), request.project.config.milestone
    settings = Settings(
        shapes=request.parsed_shapes(),
        workloads={GENERATE: request.asked_generation() or [COURSE_GENERATION]},
        ops=list(request.ops),
        milestone=milestone,
        arch=request.arch,
        budget_s=request.budget_s,
        ncu_set=request.ncu_set,
    )
    may_stack = not request.ops and len(variants) > 2 and (milestone == FINAL or not request.typed)
    return Manifest(
        tool_version=__version__,
        created=now(),
        settings=settings,
        variants=variants,
        peers=None if request.ops else Step(),
        repairs=Step() if request.tries_repairs and not request.ops else None,
        stacking=Step() if may_stack else None,
    )


def sweep_s(manifest: Manifest, configurations: Sequence[Configuration]) -> float:
    """Return the time to try the configurations that are left, time the leaders and check the winner."""

    def once_s(*steps: str) -> float:
        variant = manifest.variants[0].model_copy(update={"steps": {step: Step() for step in steps}})
        alone = manifest.model_copy(update={"variants": [variant], "peers": None, "stacking": None})
        return expected_s(alone, steps)

    left = sum(configuration.fate is Fate.PENDING for configuration in configurations)
    return (left + min(SWEEP_LEADERS, len(configurations))) * once_s("timing") + once_s(*CORRECTNESS_STEPS)


def job_s(work: RunRequest | RunFolder, stage: Stage) -> float:
    """Return the time of the stage's due steps."""
    if isinstance(work, RunRequest):
        return expected_s(unbuilt_manifest(work), STAGES[stage])
    if stage == "repairs":  # about as long again goes to their gauges, and to trying them together
        plan = RepairPlan.of(work)
        return 2 * plan.expected_s([copy for own in plan.untried(work.load()) for copy in own])
    if stage == "sweep":
        return sweep_s(work.load(), read_sweep(work).configurations)
    return expected_s(work.load(), STAGES[stage])
