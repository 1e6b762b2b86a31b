"""Why some runs can't be merged, and what a reader must be told of those that are."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gpt2_prof.compare.runs import WHOSE
from gpt2_prof.compare.selection import Copy, Repeat, Selection, Source
from gpt2_prof.core import BASELINE, Caveat, InputError, Topic, cublas
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, brief, first_few, listed, named, pretty_shape
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.pack import packed_name
from gpt2_prof.workloads.forward import FORWARD

Fact = Callable[[Source], str | None]  # None where a run does not say


def _code(*sources: Source) -> str:
    return listed(f"`{source.name}`" for source in sources)


def _differing(sources: Sequence[Source], fact: Fact, quote: str = "") -> str | None:
    """Return a fact's values as `x in a, and y in b`, or None if the runs agree."""
    groups = grouped((source for source in sources if fact(source)), fact)
    told = [f"{value} in {listed(quote + run.name + quote for run in own)}" for value, own in groups.items()]
    return ", and ".join(told) if len(told) > 1 else None


def _sms(source: Source) -> str | None:
    return f"{source.results.sm_count} SMs" if source.results.sm_count else None


def refuse_unlike_runs(sources: Sequence[Source]) -> None:
    for source in sources:
        if source.stored.kind == "sweep":
            raise InputError(f"{source.name} is a sweep, which a final report finds by itself; leave it out")
        if ops := source.stored.settings.ops:
            raise InputError(
                f"{source.name} covers only {listed(ops)}, so it can't be merged; name a full run"
            )
        if not source.stored.gpu or source.stored.gpu.unnamed:
            remedy = "resume it" if source.is_measured else "import one GPU's files, with --gpu NAME"
            raise InputError(f"{source.name} does not name its GPU, so it can't be merged; {remedy}")
    if told := _differing(sources, lambda source: source.results.gpu_name) or _differing(sources, _sms):
        raise InputError(f"the runs are from different GPUs ({told}); merge only runs from one GPU model")
    if told := _differing(sources, lambda source: source.stored.origin):
        raise InputError(f"the runs' times are of different kinds ({told}); measure all, or import all")
    models = {source: vars(source.stored.settings.model) for source in sources}
    keys = [key for key, value in models[sources[0]].items() if any(m[key] != value for m in models.values())]
    if told := _differing(sources, lambda source: ", ".join(f"{k} {models[source][k]}" for k in keys)):
        raise InputError(f"the runs' models differ in size ({told}); measure all with the same --weights")
    if told := _differing(sources, lambda source: WHOSE[source.stored.bundled_kernels]):
        raise InputError(f"the runs' kernels are {told}; leave out those that were made outside a workspace")


def _times(repeat: Repeat, quote: str = "") -> str:
    sides = (
        f"{duration(ms)} in {quote}{s.name}{quote}" for ms, s in zip(repeat.ms, repeat.sources, strict=True)
    )
    return f"{named(repeat.variant)}{at(repeat.shape)} takes {listed(sides)}"


def _shapes(source: Source) -> str | None:
    in_order = sorted(source.shapes, key=lambda shape: (shape.tokens if shape else 0, str(shape)))
    return "/".join(map(pretty_shape, in_order)) or None


def _sequences(source: Source) -> str | None:
    return first_few(sorted(map(pretty_shape, source.sequences))) or None


def refuse_misleading_times(selection: Selection) -> None:
    used = selection.used
    for a, b, files in selection.other_baselines:
        raise InputError(
            f"{a.name} and {b.name} have different baselines ({first_few(files) or 'in included files'}), so "
            "their speedups can't be compared; measure again from the same plain kernels"
        )
    if (told := _differing(used, _shapes)) and not (selection.shapes and used[0].is_measured):
        problem = "have no shape in common" if used[0].is_measured else "differ in shape"
        raise InputError(f"the runs {problem} ({told}); repeat one with the other's --shape")
    if not selection.sequences and (told := _differing(used, _sequences)):
        raise InputError(
            f"the runs generate at no common shape ({told}); repeat one with the other's --generate"
        )
    for source, record in selection.other_bases:
        raise InputError(
            f"{record.name} is measured against {record.against}, of which {source.name} has other sources "
            f"than those that would be reported; give --take {record.against}={source.name}, or measure "
            f"{record.name} again"
        )
    for repeat in (repeat for repeat in selection.controls if repeat.is_far_off):
        raise InputError(
            f"{_times(repeat)}, so a ranking across the runs would be off by {percent(repeat.drift)}; "
            "repeat the slower run on an idle GPU, or measure all variants in one run"
        )


def _provenance(selection: Selection) -> Iterator[str]:
    used = selection.used
    yield (
        f"This report merges {len(selection.sources)} runs from one GPU model. Each variant comes whole from "
        "one, by the appendix's rule, and each speedup is over a time from the same run"
    )
    for source in selection.sources:
        taken = listed(map(named, selection.variants_from(source))) or "nothing"
        yield f"From {_code(source)}, {source.stored.origin} {source.stored.created[:10]}: {taken}"
    shipped = {example.load().created for example in RunFolder.examples() if example.manifest_file.is_file()}
    if recorded := [source for source in used if source.stored.created in shipped]:
        yield f"What comes from {_code(*recorded)} ships with gpt2prof, and is not the team's work"


def _drift(selection: Selection) -> Iterator[str]:
    if (worst := selection.worst) and worst.drift:
        yield f"Times of the same code differ by up to {percent(worst.drift)}: {_times(worst, '`')}"
    others = (r for r in selection.repeats if r.is_far_off and r not in selection.controls)
    if other := max(others, key=lambda repeat: repeat.drift, default=None):
        yield f"With the same sources, {_times(other, '`')}, so its speedup depends on the run"
    if unchecked := selection.unchecked:
        yield (
            f"No time was measured both in {_code(selection.anchor)} and in {_code(*unchecked)}, so a "
            "ranking across them includes whatever their machines differ by"
        )
    for name, (source, record) in selection.chosen.items():
        basis = record.against if len(record.variant.overlays) == 1 else BASELINE
        runs = [source, *([selection.chosen[basis].source] if basis in selection.chosen else [])]
        if len(set(runs)) > 1 and not any({name, basis} <= set(selection.shown[r].measured) for r in runs):
            yield f"{name} has no speedup, since its run did not measure {named(basis)}"
    if not selection.anchor.is_measured and len(selection.used) > 1:
        yield "Imports hold no sources, so nothing shows that these were built on the same baseline"


def _other_version(copy: Copy) -> str:
    if not copy.source.is_measured:
        return "is also"
    if copy.is_stub:
        return "runs the baseline's code"
    return "has other sources" if copy.is_finished else "has other sources that were not measured to the end"


def _passed_over(selection: Selection) -> Iterator[str]:
    for name in selection.names:
        if not (kept := selection.chosen.get(name)):
            yield f"{name} is left out, since it was built from other sources of its overlays"
            continue
        others = [copy for copy in selection.copies(name) if copy.source is not kept.source]
        differing = (copy for copy in others if not copy.is_same_as(kept) and name != BASELINE)
        for how, alike in grouped(differing, _other_version).items():
            yield f"{name} {how} in {_code(*(copy.source for copy in alike))}, and that version is not shown"
        for copy in (copy for copy in others if copy.is_same_as(kept) or not kept.source.is_measured):
            if unseen := [step for step in copy.record.failed_steps if step not in kept.record.failed_steps]:
                yield f"In {_code(copy.source)}, {named(name)} failed {listed(unseen)}, which is not shown"


def _flags(source: Source) -> str | None:
    """Return the compiler flags of the whole run, less the folders of the machine that compiled it."""
    record = next((record for record in source.stored.variants if record.flags), None)
    own = {"-rdc=true", *(record.variant.flags if record else ())}
    flags = [
        flag for flag in (record.flags if record else ()) if flag not in own and not flag.startswith("-I")
    ]
    return f"`{brief(' '.join(flags), 150)}`" if flags else None


def _version(tool: str, source: Source) -> str | None:
    return source.stored.tools.get(tool)


def _verification(source: Source) -> str | None:
    checks = [check for check in source.results.all_checks if not check.scanned]
    shapes = sorted({check.shape for check in checks if check.op == FORWARD}, key=lambda s: (s.tokens, s.B))
    easy = "" if any(check.hard for check in checks) else " without hard inputs"
    return f"at {'/'.join(map(pretty_shape, shapes))}{easy}" if shapes else None


def _conditions(selection: Selection) -> Iterator[str]:
    used = selection.used
    if told := _differing(used, _shapes, "`"):
        yield f"Only the shapes that all the runs have are shown. They measured {told}"
    silent = [source for source in used if not source.sequences]
    if selection.sequences and silent:
        yield f"No text was generated in {_code(*silent)}, so generation is ranked without those variants"
    if len({frozenset(source.sequences) for source in used if source.sequences}) > 1:
        yield "Generation is shown only at the shapes that the runs share"
    if told := _differing(used, _verification, "`"):
        yield f"Each variant was verified only as its own run did: {told}"
    if told := _differing(used, lambda source: packed_name(source.stored.settings.weights), "`"):
        yield f"The weights differ ({told}), so errors and perplexities can't be compared across the runs"
    if told := _differing(used, _flags, "`"):
        yield f"The compiler's flags differ, which can change a time: {told}"
    for tool in ("nvcc", cublas.TOOL, "driver"):
        if told := _differing(used, partial(_version, tool), "`"):
            yield f"The {tool} version differs, which can change a time: {told}"
    if len(used) > 1 and any(copy.record.automatic for copy in selection.chosen.values()):
        yield "A run that chose a stack did so among its own variants only"


def _inherited(selection: Selection) -> Iterator[Caveat]:
    """Yield each run's own caveats, with its name unless all the runs have them."""
    owned = ((caveat, source) for source in selection.used for caveat in source.stored.caveats)
    for caveat, pairs in grouped(owned, lambda pair: pair[0]).items():
        if caveat.topic is Topic.SANITIZER or len(pairs) == len(selection.used):
            yield caveat
        else:
            yield Caveat(f"In {_code(*(source for _, source in pairs))}: {caveat.text}", caveat.topic)


def merge_caveats(selection: Selection) -> list[Caveat]:
    own = (*_provenance(selection), *_drift(selection), *_passed_over(selection), *_conditions(selection))
    return [*map(Caveat, own), *_inherited(selection)]
