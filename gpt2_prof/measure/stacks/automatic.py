"""The stack that a default run adds at milestone 2: the team's overlays that promise the most together.

Every candidate is built in advance, since a job has nothing but the run folder.
"""

from collections.abc import Mapping, Sequence

from gpt2_prof.core import BASELINE, InputError, Timing, Variant
from gpt2_prof.core.processes import Say
from gpt2_prof.core.words import listed
from gpt2_prof.measure.stacks.losses import BuiltStack, members_of
from gpt2_prof.runs.checks import logits_right_at
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step, VariantRecord
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.stacks import RefusedStack, how_to_merge, problems_of
from gpt2_prof.runs.timings import Rounds
from gpt2_prof.toolchain.build import Build
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.composition import Layer, by_op
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.variants import Workspace

MAX_CANDIDATES = 6
NEEDS_MERGING = "the overlays that promise the most together must be merged by hand"


def candidate_stacks(layers: Sequence[Layer]) -> list[Variant]:
    """Return the largest sets of overlays in which no two optimize the same thing."""

    def combine(a: Layer, b: Layer) -> bool:
        if a.applies_to and b.applies_to:
            return set(a.applies_to).isdisjoint(b.applies_to)
        return a.optimized.isdisjoint(b.optimized)

    def largest_with(first: Layer, pool: Sequence[Layer]) -> Variant:
        members = [first]
        for other in pool:
            if other not in members and all(combine(other, member) for member in members):
                members.append(other)
        return Variant(tuple(layer.name for layer in pool if layer in members))

    written = [layer for layer in layers if layer.edited]
    # The sets without the extra overlays are there in case one of those turns out to be wrong.
    pools = [layer for layer in written if layer.applies_to], written
    stacks = dict.fromkeys(largest_with(first, pool) for pool in pools for first in pool)
    return [stack for stack in stacks if len(stack.overlays) > 1][:MAX_CANDIDATES]


def purposes(assignment: Assignment) -> dict[str, list[str]]:
    """Return the parts that each overlay's technique is for."""
    return {name: list(overlay.applies_to) for name, overlay in assignment.overlays.items()}


def _layers(workspace: Workspace, names: Sequence[str], assignment: Assignment) -> list[Layer]:
    return [Layer.read(workspace, name, purposes(assignment).get(name, [])) for name in names]


def composed_stacks(
    workspace: Workspace, variants: Sequence[Variant], assignment: Assignment
) -> dict[Variant, Sources]:
    """Return the candidates' sources, with each op from the overlay that is for it."""
    if any(len(variant.overlays) > 1 for variant in variants):
        return {}  # the team has chosen its own
    layers = _layers(workspace, [name for variant in variants for name in variant.overlays], assignment)
    return {
        stack: by_op(workspace, [layer for layer in layers if layer.name in stack.overlays])
        for stack in candidate_stacks(layers)
    }


def examine_stacks(
    manifest: Manifest, builds: Mapping[str, Build], workspace: Workspace, assignment: Assignment, say: Say
) -> None:
    """Note what each candidate and each stack that the team named leaves out and loses, and tell the team."""
    for record in (*manifest.variants, *manifest.stacks):
        if len(record.variant.overlays) < 2:
            continue
        layers = _layers(workspace, record.variant.overlays, assignment)
        singles = [Variant((layer.name,)) for layer in layers]
        try:
            sources = {
                v: builds[v.name].sources if v.name in builds else workspace.sources(v) for v in singles
            }
        except InputError:  # an overlay that is usable only within the stack
            continue
        stack = BuiltStack(
            builds[record.name], members_of(layers, sources, manifest.variants), workspace.root
        )
        record.stack = facts = stack.facts(workspace.sources(record.variant), typed=not record.automatic)
        if record.automatic:  # the report may quote its error
            record.steps["build"].detail = record.steps["build"].detail.replace(f"{workspace.root}/", "")
        if facts.losses and not record.automatic:
            problem, remedy = problems_of(facts.losses), how_to_merge(facts.losses)
            say(
                f"warning: {record.name} is its folders copied in order, so {problem}. "
                f"To keep it all, {remedy}"
            )
        elif record.automatic and (refused := _refusal(record, manifest)):
            say(
                f"warning: {record.name} can't be measured: {refused.problem}. "
                f"To combine them, {refused.remedy}"
            )
        elif facts.by_op:
            without = f", without {listed(facts.left_out)}" if facts.left_out else ""
            say(f"{record.name} takes each op from the overlay that is for it{without}")


def _refusal(stack: VariantRecord, manifest: Manifest) -> RefusedStack | None:
    """Return why overlays that compile by themselves don't make a stack."""
    if any(manifest.record(name).state("build") == "failed" for name in stack.variant.overlays):
        return None
    error = stack.steps["build"].detail if stack.state("build") == "failed" else ""
    refused = RefusedStack(name=stack.name, losses=stack.stack.losses, error=error)
    return refused if refused.losses or error else None


def pass_ms(run: RunFolder, manifest: Manifest, name: str) -> float | None:
    """Return a pass's time at the largest shape, if the logits are right at every timed shape."""
    record, shapes = manifest.record(name), manifest.settings.shapes
    if record.state("timing") != "passed" or not run.record(name, "timing").is_file() or record.unjudged:
        return None
    if record.state("verify") == "failed":
        checks = run.checks(name)
        if not all(logits_right_at(checks, shape) for shape in shapes):
            return None
    largest = max(shapes, key=lambda shape: shape.tokens)
    rounds = read_stored(run.record(name, "timing"), Rounds).rounds
    return Timing.of([timed.ms for timed in rounds if (timed.phase, timed.shape) == (FORWARD, largest)]).ms


def adopt_best_stack(run: RunFolder, manifest: Manifest) -> Step:
    """Add the stack whose overlays' gains add up to most. One of sound overlays comes first."""
    if waiting := [v.name for v in manifest.variants if v.steps.get("timing", Step(state="skipped")).due]:
        raise InputError(f"{waiting[0]} is not timed yet")
    times = {variant.name: pass_ms(run, manifest, variant.name) for variant in manifest.variants}
    usable = [stack for stack in manifest.stacks if all(times[name] for name in stack.variant.overlays)]
    manifest.stacks = []
    if not usable:
        return Step(state="skipped", detail="no overlays that combine are right at the timed shapes")
    base = times.get(BASELINE) or max(filter(None, times.values()))

    def promise(stack: VariantRecord) -> tuple[bool, float]:
        members = stack.variant.overlays
        gain = sum(base - (times[name] or base) for name in members)
        return all(manifest.record(name).sound for name in members), gain

    for stack in sorted(usable, key=promise, reverse=True):
        if not (refused := _refusal(stack, manifest)):
            manifest.variants.append(stack)
            return Step(state="passed", detail=stack.name)
        manifest.refused_stacks.append(refused)
    return Step(state="skipped", detail=NEEDS_MERGING)
