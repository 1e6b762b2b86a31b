"""What the final report says of how each optimization was built and verified."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import parts_in
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import scientific
from gpt2_prof.core.words import brief, first_few, listed, named, pretty_shape, sentences
from gpt2_prof.ops import MODEL_OPS, OP_OF_PART
from gpt2_prof.report.blocks import Paragraph
from gpt2_prof.report.summary import Sanitized, sanitized, sanitizer_verdict
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.manifest import SANITIZERS
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE


def _code(names: Sequence[str]) -> str:
    quoted = [f"`{brief(name, 70).replace('`', chr(39))}`" for name in names]
    return listed(quoted) if len(quoted) <= 4 else first_few(quoted)


def _built(results: Results, variant: str) -> str | None:
    """Name the files and kernels that a variant brings. Why it was written so is for the team to say."""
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
    contents = [f"the kernel{'s' if len(kernels) > 1 else ''} {_code(kernels)}"] if kernels else []
    contents += ["calls to a library's kernels"] if library else []
    return f"It {files}{', with ' if contents else ''}{' and '.join(contents)}."


def _compared(checks: Sequence[Check], subject: str) -> str | None:
    if not checks:
        return None
    errors = [
        check.max_error
        for check in checks
        if check.max_error is not None and not (check.excused or check.scanned)
    ]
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
    subjects |= {GENERATE: "generation"} if results.adds_cache(variant) else {}
    matches = listed(
        filter(None, (_compared([c for c in checks if c.op == op], s) for op, s in subjects.items()))
    )
    clean = sanitized(results, variant)[0] is Sanitized.CLEAN
    sanitizers = (
        "The sanitizers are clean." if clean else f"Sanitizers: {sanitizer_verdict(results, variant)}."
    )
    if results.same_pass(variant):  # its own paragraph tells what was compared
        return sanitizers
    return sentences(f"Comparisons passed: {matches}." if matches else "It was not verified.", sanitizers)


def verification_method(results: Results) -> str:
    """Describe the checks that all variants went through, so that each needs only its figures."""
    checks = [check for check in results.all_checks if not check.scanned]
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


def _missed(results: Results, steps: Sequence[str]) -> str:
    """Name the kernels that these steps missed, with the first variant that has each."""
    first_with: dict[str, str] = {}
    for record in results.manifest.variants:
        for step in (record.steps[name] for name in steps if name in record.steps):
            first_with = dict.fromkeys(step.missed_kernels or (), record.name) | first_with
    by_variant = grouped(sorted(first_with), first_with.__getitem__)
    return "; ".join(
        f"in {named(name)}, {first_few(by_variant[name])}" for name in results.variants if name in by_variant
    )


def _scanned(results: Results) -> str | None:
    exact = (record for record in results.manifest.variants if not record.changes_output)
    passed = {record.name: record.steps["verify"] for record in exact if record.state("verify") == "passed"}
    if not (counts := [step.scanned_shapes for step in passed.values() if step.scanned_shapes]):
        return None
    others = [named(name) for name, step in passed.items() if not step.scanned_shapes]
    was_cut = any(step.shapes_left_out for step in passed.values())
    which = f", other than {listed(others)}," if others else ""
    fitting = ", but for some that were too large or too slow for this GPU" if was_cut else ""
    return (
        f"A variant that passed{which} was also right on made-up data at {min(counts)} or more shapes, on "
        f"both sides of each power of two and of the constants in its code{fitting}."
    )


def coverage(results: Results) -> str:
    """Say which shapes and kernels the checks reached, and name the kernels that they did not."""
    records = results.manifest.variants
    watching = [
        record.steps[tool] for record in records for tool in SANITIZERS if record.state(tool) == "passed"
    ]
    unlaunched, unwatched = _missed(results, ["verify"]), _missed(results, SANITIZERS)
    if results.manifest.origin == "imported" or not watching:
        watched = None
    elif any(step.missed_kernels is None for step in watching):
        watched = "The sanitizers watched small shapes, and no kernel that only larger ones launch."
    else:
        watched = "Clean sanitizers have watched each of the team's kernels that verification launched."
    return sentences(
        _scanned(results),
        any(record.verified_in for record in records)
        and "An op with the same code in several variants was checked alone once, and in each one's passes.",
        bool(unlaunched) and f"No case launched these kernels, so they are not verified: {unlaunched}.",
        watched,
        bool(unwatched) and f"Some sanitizer missed these: {unwatched}.",
    )


def built_and_verified(results: Results, variant: str) -> Paragraph:
    return Paragraph(sentences(_built(results, variant), _verified(results, variant)), "Built and verified.")
