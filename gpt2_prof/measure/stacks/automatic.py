"""The stack that a default run adds at milestone 2: the team's overlays that promise the most together.

Every candidate is built in advance, since a job has nothing but the run folder.
"""

from collections.abc import Mapping, Sequence

from gpt2_prof.core import BASELINE, InputError, Timing, Variant
from gpt2_prof.core.processes import Say
from gpt2_prof.runs.checks import logits_right_at
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step, VariantRecord
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.timings import Rounds
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.sources import Sources

MAX_CANDIDATES = 6


def candidate_stacks(sources: Mapping[Variant, Sources], assignment: Assignment) -> list[Variant]:
    """Return the largest sets of overlays in which no two optimize the same thing."""
    singles = {v.overlays[0]: own for v, own in sources.items() if len(v.overlays) == 1}
    if any(len(variant.overlays) > 1 for variant in sources):
        return []  # the team has chosen its own

    changed = {name: set(own.changed_from(sources[Variant()])) for name, own in singles.items()}

    targets = {
        name: set(assignment.overlays[name].applies_to) if name in assignment.overlays else set()
        for name in singles
    }

    def combine(a: str, b: str) -> bool:
        touched = targets if targets[a] and targets[b] else changed
        return touched[a].isdisjoint(touched[b])

    def largest_with(first: str, names: Sequence[str]) -> Variant:
        members = [first]
        for other in names:
            if other not in members and all(combine(other, member) for member in members):
                members.append(other)
        return Variant(tuple(name for name in names if name in members))

    # The sets without the extra overlays are there in case one of those turns out to be wrong.
    pools = [name for name in singles if targets[name]], list(singles)
    stacks = dict.fromkeys(largest_with(first, names) for names in pools for first in names)
    return [stack for stack in stacks if len(stack.overlays) > 1][:MAX_CANDIDATES]


def worth_measuring(stacks: Sequence[Variant], sources: Mapping[Variant, Sources], say: Say) -> list[Variant]:
    """Return the stacks without those that equal their last overlay, and warn of each of those."""
    kept = []
    for stack in stacks:
        last = stack.overlays[-1]
        if sources[stack].contents != sources[Variant((last,))].contents:
            kept.append(stack)
        else:
            say(
                f"warning: {stack.name} is not measured, since kernels_{last} hides all that the rest of it "
                "changes; remove the files there that are copies of the baseline's"
            )
    return kept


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
    usable = [
        stack
        for stack in manifest.stacks
        if stack.state("build") == "passed" and all(times[name] for name in stack.variant.overlays)
    ]
    manifest.stacks = []
    if not usable:
        return Step(state="skipped", detail="no overlays that combine are right at the timed shapes")
    base = times.get(BASELINE) or max(filter(None, times.values()))

    def promise(stack: VariantRecord) -> tuple[bool, float]:
        members = stack.variant.overlays
        gain = sum(base - (times[name] or base) for name in members)
        return all(manifest.record(name).sound for name in members), gain

    manifest.variants.append(best := max(usable, key=promise))
    return Step(state="passed", detail=best.name)
