"""The final report's section on each optimization: how it was built and verified, and its effect."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from gpt2_prof.analysis.changes import changes_of
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import adds_cache, leaves_pass_alone, parts_in
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import scientific
from gpt2_prof.core.words import brief, counted, first_few, listed, pretty_shape, sentences
from gpt2_prof.ops import MODEL_OPS, OP_OF_PART
from gpt2_prof.report.blocks import Block, Heading, Paragraph, TeamText, present
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.optimizations import variant_blocks
from gpt2_prof.report.sections.verdicts import verdict_on
from gpt2_prof.report.sections.window import output_blocks
from gpt2_prof.report.summary import sanitizer_verdict
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.manifest import SANITIZERS
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE
from gpt2_prof.workspace.config import FINAL


def _code(names: Sequence[str]) -> str:
    quoted = [f"`{brief(name, 70).replace('`', chr(39))}`" for name in names]
    return listed(quoted) if len(quoted) <= 4 else first_few(quoted)


def _built(results: Results, variant: str) -> str | None:
    """Only what the build shows. Why it was written so is for the team to say."""
    record, source = results.manifest.record(variant), results.sources[variant]
    if not record.changed:
        return "Its files do not differ from the baseline's." if record.files else None
    had = results.manifest.record(BASELINE).files if BASELINE in results.variants else record.files
    verbs = grouped(record.changed, lambda file: "replaces" if file in had else "adds")
    files = listed(f"{verb} {_code([PurePosixPath(f).name for f in own])}" for verb, own in verbs.items())
    places = {kernel: source.code.definition(kernel) for kernel in record.kernels}
    kernels = [kernel for kernel, place in places.items() if place and place.file in record.changed]
    profiles = results.main_profiles(variant)
    library = any(p.in_library for profile in profiles for p in profile.among(parts_in(record.changed)))
    contents = [f"the kernel{'s' * (len(kernels) > 1)} {_code(kernels)}"] * bool(kernels)
    contents += ["calls to a library's kernels"] * library
    return f"It {files}{', with ' * bool(contents)}{' and '.join(contents)}."


def _compared(checks: Sequence[Check], subject: str) -> str | None:
    if not checks:
        return None
    errors = [check.max_error for check in checks if check.max_error is not None and not check.excused]
    passed = sum(check.passed and not check.excused for check in checks)
    worst = f" (worst error {scientific(max(errors))})" if errors else ""
    return f"{passed} of {len(checks)} for {subject}{worst}"


def _verified(results: Results, variant: str) -> str:
    record, checks = results.manifest.record(variant), results.checks[variant]
    if record.state("build") == "failed":
        return ""
    ops = {OP_OF_PART[part].name for part in parts_in(record.changed) if part in OP_OF_PART}
    own = [op for op in MODEL_OPS.values() if op.name in ops and any(c.op == op.name for c in checks)]

    subjects = {op.name: f"`{op.function}`" for op in own if len(own) <= 2} | {FORWARD: "the logits"}
    subjects |= {GENERATE: "generation"} if adds_cache(results, variant) else {}
    matches = listed(
        filter(None, (_compared([c for c in checks if c.op == op], s) for op, s in subjects.items()))
    )
    verdict = sanitizer_verdict(results, variant)
    sanitizers = "The sanitizers are clean." if verdict == "clean" else f"Sanitizers: {verdict}."
    if results.same_pass(variant):  # its own paragraph tells what was compared
        return sanitizers
    return sentences(f"Comparisons passed: {matches}." if matches else "It was not verified.", sanitizers)


def _method(results: Results) -> str:
    """What all variants went through, so that each one's own paragraph needs only its figures."""
    checks = [check for own in results.checks.values() for check in own]
    passes = sorted({check.shape for check in checks if check.op == FORWARD}, key=lambda shape: shape.tokens)
    if not passes:
        return ""
    checked = [results.sanitizers[name] for name in results.sound]
    ran = [tool for tool in SANITIZERS if checked and all(tool in own for own in checked)]
    return sentences(
        "Each variant is the baseline with one folder copied over it. Its ops alone, and then the whole "
        f"model's logits, were compared with a float64 reference at {listed(map(pretty_shape, passes))} "
        "(batch × tokens), under the course's limits.",
        any(check.misaligned for check in checks)
        and "Ops were also tried with buffers packed as the course packs them, without 16-byte alignment.",
        any(check.hard for check in checks)
        and "Hard inputs followed, such as the last block's activations and scores as large as real text's.",
        any(record.uncallable_ops for record in results.manifest.variants)
        and "An op that a variant drops or changes is left to the logits.",
        bool(ran) and f"The sanitizers are {listed(ran)}.",
        "An error below is the smaller of a value's absolute and relative one; the appendix has the rest "
        "@{accuracy}.",
    )


def _without_verdict(narrator: Narrator, variant: str, blocks: list[Block]) -> list[Block]:
    """A forward pass says nothing of a cache or a window, whatever the folder's title."""
    results, first = narrator.results, blocks[0] if blocks else None
    unused = results.same_pass(variant) or adds_cache(results, variant)
    if not (unused and isinstance(first, Paragraph)):
        return blocks
    if first.lead != verdict_on(narrator, variant, changes_of(results, variant)):
        return blocks
    lead = "The model does not call it." if results.same_pass(variant) else "The cache is off in a pass."
    if not leaves_pass_alone(results, variant):
        lead = f"With the cache off: {first.lead[:1].lower()}{first.lead[1:]}"
    return [replace(first, lead=lead), *blocks[1:]]


def _one(narrator: Narrator, variant: str) -> list[Block]:
    results = narrator.results
    heading, *rest = variant_blocks(narrator, variant)
    measured = _without_verdict(narrator, variant, [one for one in rest if not isinstance(one, TeamText)])
    facts = Paragraph(sentences(_built(results, variant), _verified(results, variant)), "Built and verified.")
    return present(heading, facts, narrator.notes.text(variant), *measured, *output_blocks(narrator, variant))


def implementations(narrator: Narrator) -> list[Block]:
    results = narrator.results
    singles = [name for name in results.variants if len(results.variant(name).overlays) == 1]
    covered = {overlay for name in results.variants for overlay in results.variant(name).overlays}
    absent = [name for name in narrator.assignment.required_at(FINAL) if name not in covered]
    stacked = sorted(covered - {overlay for name in singles for overlay in results.variant(name).overlays})
    uncounted = narrator.lacking("ncu")
    remarks = sentences(
        narrator.not_held(absent),
        bool(stacked) and f"Measured only within a stack: {listed(stacked)}.",
        bool(set(uncounted) & set(singles))
        and narrator.missing("ncu", "the counters that would prove each gain are missing"),
    )
    if lacking := narrator.notes.lacking(singles):
        narrator.notes.remarks.append(
            f"the notes lack the team's account of {counted(len(lacking), 'optimization')}; "
            "`gpt2prof advise --milestone 3` lists what to write"
        )
    return present(
        Heading("Each optimization"),
        Paragraph(_method(results), "How they were verified."),
        Paragraph(remarks),
        narrator.notes.text("optimizations"),
        *(block for variant in singles for block in _one(narrator, variant)),
    )
