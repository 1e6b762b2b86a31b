"""The last milestone's stacks: a path from the best overlay to the best stack, and that with the KV cache.

A dozen folders have too many candidates to build in advance, so these are built once the overlays are timed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, InputError, Variant
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.freezing import freeze
from gpt2_prof.measure.stacks.automatic import NEEDS_MERGING, pass_ms
from gpt2_prof.measure.stacks.choice import Stack, StackPlanner
from gpt2_prof.measure.stacks.kept_workspace import KeptWorkspace, StackRecipe, read_recipe
from gpt2_prof.measure.stacks.losses import BuiltStack, members_of
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step, VariantRecord
from gpt2_prof.runs.sources import kept_texts, read_source_texts
from gpt2_prof.runs.stacks import RefusedStack, StackFacts
from gpt2_prof.toolchain.build import Build, build_all
from gpt2_prof.workloads.generate import SEQUENCE
from gpt2_prof.workspace.composition import Layer, by_op
from gpt2_prof.workspace.generation import method_of

MOST_TRIES = 3  # each leaves out an overlay that did not fit with the others


def _best_cache(results: Results, overlays: Sequence[str]) -> str | None:
    """Return the sound overlay with a KV cache that generates fastest."""
    timings = results.generation[SEQUENCE].timings if SEQUENCE in results.generation else {}
    cached = [name for name in results.sound if name in overlays and results.manifest.record(name).has_cache]
    if results.manifest.record(BASELINE).has_cache:  # most overlays then merely inherit it
        cached = [name for name in cached if "kernels/attention.cuh" in results.manifest.record(name).changed]
    times = {name: [timing.ms for (own, _), timing in timings.items() if own == name] for name in cached}
    return min((name for name in cached if times[name]), key=lambda name: sum(times[name]), default=None)


@dataclass(frozen=True)
class BuiltPath:
    steps: list[Stack]  # the first is a single overlay
    built: dict[Stack, tuple[Build, StackFacts]]  # the others
    refused: list[RefusedStack]


def _built_path(results: Results, recipe: StackRecipe, workspace: KeptWorkspace) -> BuiltPath:
    manifest, overlays = results.manifest, recipe.overlays
    layers = {name: Layer.read(workspace, name, recipe.purposes.get(name, [])) for name in overlays}
    merged = cache(lambda stack: by_op(workspace, [layers[name] for name in stack]))
    planner = StackPlanner(results, max(manifest.settings.shapes, key=lambda shape: shape.tokens), layers)

    def facts(stack: Stack, build: Build) -> StackFacts:
        singles = {Variant((name,)): workspace.sources(Variant((name,))) for name in stack}
        members = members_of([layers[name] for name in stack], singles, manifest.variants)
        return BuiltStack(build, members, workspace.root).facts(workspace.sources(Variant(stack)))

    built: dict[Stack, tuple[Build, StackFacts]] = {}
    refused: list[RefusedStack] = []
    for _ in range(MOST_TRIES):
        path, kv = planner.path(overlays), _best_cache(results, overlays)
        if path and kv and not method_of(merged(path[-1])).has_cache:
            path += filter(None, [planner.with_cache(path[-1], kv)])
        if new := [stack for stack in path[1:] if stack not in built]:
            builds = build_all([merged(stack) for stack in new], recipe.options(manifest.settings))
            built |= {stack: (build, facts(stack, build)) for stack, build in zip(new, builds, strict=True)}
        unfit = (stack for stack in path[1:] if not built[stack][0].ok or built[stack][1].losses)
        if not (broken := next(unfit, None)):
            return BuiltPath(path, built, refused)
        (build, found), path = built[broken], path[: path.index(broken)]
        error = "" if build.ok else build.errors[0].replace(f"{workspace.root}/", "")
        refused.append(RefusedStack(name=Variant(broken).name, losses=found.losses, error=error))
        overlays = [name for name in overlays if name in path[-1] or name not in broken]
    return BuiltPath(path, built, refused)


def adopt_path(run: RunFolder, manifest: Manifest) -> Step:
    """Choose and build the stacks. The manifest gains all or none, so an interruption does no harm."""
    baseline, recipe = manifest.record(BASELINE), read_recipe(run)
    if baseline.steps["timing"].due:
        raise InputError("the baseline is not timed yet")
    if not pass_ms(run, manifest, BASELINE):
        return Step(state="skipped", detail="the baseline is wrong at the timed shapes, so no gain is known")
    workspace = KeptWorkspace.of(run, recipe)
    found = _built_path(load_results(run), recipe, workspace)
    path, manifest.refused_stacks = found.steps, found.refused
    if len(path) < 2:
        if found.refused:
            return Step(state="skipped", detail=NEEDS_MERGING)
        return Step(state="skipped", detail="no sound overlay adds anything to the fastest one")

    texts, records = read_source_texts(run, manifest), []
    cached = [method_of(found.built[stack][0].sources).has_cache for stack in path[1:]]
    before = manifest.record(Variant(path[0]).name)
    for number, stack in enumerate(path[1:]):
        # The step before the cache generates too, to show what the cache adds to those kernels.
        generates = recipe.all_generate or any(cached[number : number + 2])
        build, facts = found.built[stack]
        hashes = workspace.unchanged_in(build.sources, workspace.sources(Variant()))
        record = freeze(run, build, recipe.steps, recipe.root, hashes, generates)
        record.automatic, record.stack = True, facts
        record.against = before.name if before.generation or not cached[number] else BASELINE
        texts.by_hash |= kept_texts(record, build.sources.contents)
        records.append(before := record)
    write_record(run.source_texts, texts)
    manifest.variants += records
    return Step(state="passed", detail=", ".join(record.name for record in records))


def needs_counters(run: RunFolder, manifest: Manifest, stack: VariantRecord) -> bool:
    """Whether a stack is the fastest sound one of the path. ncu is slow, so no other gets it."""
    stacks = [record for record in manifest.variants if record.automatic and record.sound]
    # A forward pass does not use the cache, so a stack with one is chosen only if all have one.
    rivals = [record for record in stacks if not record.has_cache] or stacks
    times = {rival.name: ms for rival in rivals if (ms := pass_ms(run, manifest, rival.name))}
    return stack.name == min(times, key=times.__getitem__, default=None)
