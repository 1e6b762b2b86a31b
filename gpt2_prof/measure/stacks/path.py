"""The last milestone's stacks: a path from the best overlay to the best stack, and that with the KV cache.

A dozen folders have too many candidates to build in advance, so these are built once the overlays are timed.
"""

from collections.abc import Sequence
from functools import cache

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Caveat, InputError, Variant
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.freezing import freeze
from gpt2_prof.measure.stacks.automatic import pass_ms
from gpt2_prof.measure.stacks.choice import Stack, StackPlanner
from gpt2_prof.measure.stacks.kept_workspace import KeptWorkspace, StackRecipe, read_recipe
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step, VariantRecord
from gpt2_prof.runs.sources import kept_texts, read_source_texts
from gpt2_prof.toolchain.build import Build, build_all
from gpt2_prof.workloads.generate import SEQUENCE
from gpt2_prof.workspace.generation import method_of

MOST_TRIES = 3  # each leaves out an overlay that did not compile with the others


def _best_cache(results: Results, overlays: Sequence[str]) -> str | None:
    """Return the sound overlay with a KV cache that generates fastest."""
    timings = results.generation[SEQUENCE].timings if SEQUENCE in results.generation else {}
    cached = [name for name in results.sound if name in overlays and results.manifest.record(name).has_cache]
    if results.manifest.record(BASELINE).has_cache:  # most overlays then merely inherit it
        cached = [name for name in cached if "kernels/attention.cuh" in results.manifest.record(name).changed]
    times = {name: [timing.ms for (own, _), timing in timings.items() if own == name] for name in cached}
    return min((name for name in cached if times[name]), key=lambda name: sum(times[name]), default=None)


def _built_path(
    results: Results, recipe: StackRecipe, workspace: KeptWorkspace, manifest: Manifest
) -> tuple[list[Stack], dict[Stack, Build]]:
    """Return the path's steps, of which the first is a single overlay, and the builds of the others."""
    merged = cache(lambda stack: workspace.merged(Variant(stack)))
    largest = max(manifest.settings.shapes, key=lambda shape: shape.tokens)
    overlays = recipe.overlays
    planner = StackPlanner(results, largest, {name: workspace.layer(name) for name in overlays})
    builds: dict[Stack, Build] = {}
    for _ in range(MOST_TRIES):
        path, kv = planner.path(overlays), _best_cache(results, overlays)
        if path and kv and not method_of(merged(path[-1])).has_cache:
            path += filter(None, [planner.with_cache(path[-1], kv)])
        if new := [stack for stack in path[1:] if stack not in builds]:
            built = build_all([merged(stack) for stack in new], recipe.options(manifest.settings))
            builds |= dict(zip(new, built, strict=True))
        broken = next((n for n, stack in enumerate(path) if n and not builds[stack].ok), None)
        if broken is None:
            return path, builds
        error = builds[path[broken]].errors[0].replace(f"{workspace.root}/", "")
        manifest.add_caveat(Caveat(f"{Variant(path[broken]).name} does not compile as one stack: {error}"))
        added = set(path[broken]) - set(path[broken - 1])
        overlays = [name for name in overlays if name not in added]
    return path[:broken], builds


def adopt_path(run: RunFolder, manifest: Manifest) -> Step:
    """Choose and build the stacks. The manifest gains all or none, so an interruption does no harm."""
    baseline, recipe = manifest.record(BASELINE), read_recipe(run)
    if baseline.steps["timing"].due:
        raise InputError("the baseline is not timed yet")
    if not pass_ms(run, manifest, BASELINE):
        return Step(state="skipped", detail="the baseline is wrong at the timed shapes, so no gain is known")
    path, builds = _built_path(load_results(run), recipe, KeptWorkspace.of(run, recipe), manifest)
    if len(path) < 2:
        if any(not build.ok for build in builds.values()):
            return Step(state="skipped", detail="the overlays that promise more do not compile together")
        return Step(state="skipped", detail="no sound overlay adds anything to the fastest one")

    texts, records = read_source_texts(run, manifest), []
    cached = [method_of(builds[stack].sources).has_cache for stack in path[1:]]
    before = manifest.record(Variant(path[0]).name)
    for number, stack in enumerate(path[1:]):
        # The step before the cache generates too, to show what the cache adds to those kernels.
        generates = recipe.all_generate or any(cached[number : number + 2])
        record = freeze(run, builds[stack], recipe.steps, recipe.root, baseline.files, generates)
        record.automatic = True
        record.against = before.name if before.generation or not cached[number] else BASELINE
        texts.by_hash |= kept_texts(record, builds[stack].sources.contents)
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
