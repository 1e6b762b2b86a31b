"""How the variants were verified, and the one table of what the checks found."""

from collections.abc import Sequence

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.precision import LOGITS_MAX_ERROR, LOGITS_RMSE, OP_MAX_ERROR, OP_RMSE
from gpt2_prof.core.units import MISSING, scientific
from gpt2_prof.core.words import brief, first_few, listed, named, pretty_shape, sentences
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.report.blocks import Content, Paragraph, Table, html_only, present
from gpt2_prof.report.sections.narrator import Narrator, sanitizer_notes, with_sanitizer_caveat
from gpt2_prof.report.summary import sanitizer_verdict
from gpt2_prof.runs.checks import Check, Symptom, first_warnings
from gpt2_prof.runs.manifest import SANITIZERS, VariantRecord
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.forward import FORWARD


def _method(results: Results) -> str | None:
    """Describe the checks that all variants went through."""
    checks = [check for check in results.all_checks if not check.scanned]
    passes = sorted({check.shape for check in checks if check.op == FORWARD}, key=lambda shape: shape.tokens)
    if not passes:
        return None
    reached = ({c.shape for c in own if c.op == FORWARD} for own in results.checks.values() if own)
    until = "" if all(shapes.issuperset(passes) for shapes in reached) else ", unless a fault ended that"
    checked = [results.sanitizers[name] for name in results.sound]
    ran = [tool for tool in SANITIZERS if checked and all(tool in own for own in checked)]
    harder = [
        *(["misaligned buffers"] if any(check.misaligned for check in checks) else []),
        *(["inputs with extreme values"] if any(check.hard for check in checks) else []),
    ]
    return sentences(
        "Each op and the model's logits were compared with a float64 reference at "
        f"{listed(map(pretty_shape, passes))}{until} @{{accuracy}}.",
        bool(harder) and f"Ops were also tried on {listed(harder)}.",
        any(record.uncallable_ops for record in results.manifest.variants)
        and "An op that a variant drops or changes is left to the logits.",
        bool(ran) and f"The sanitizers are {listed(ran)}.",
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
    which = f", other than {listed(others)}," if others else ""
    cut = [named(name) for name, step in passed.items() if step.shapes_left_out]
    return sentences(
        f"A variant that passed{which} was also right on made-up data, at {min(counts)} or more shapes, "
        "counting all ops.",
        bool(cut) and f"Some shapes were too large or slow for {listed(cut)}.",
    )


def coverage(results: Results) -> str:
    """Say which shapes the checks reached, and name the kernels that they did not."""
    records = results.manifest.variants
    watching = [
        record.steps[tool] for record in records for tool in SANITIZERS if record.state(tool) == "passed"
    ]
    unlaunched, unwatched = _missed(results, ["verify"]), _missed(results, SANITIZERS)
    return sentences(
        _scanned(results),
        bool(unlaunched) and f"No case launched these kernels, so they are not verified: {unlaunched}.",
        results.manifest.origin != "imported"
        and any(step.missed_kernels is None for step in watching)
        and "The sanitizers watched small shapes, and no kernel that only larger ones launch.",
        any(
            check.symptom is Symptom.STRAY_WRITE and results.sanitizers[name].get("memcheck") == "clean"
            for name, checks in results.checks.items()
            for check in checks
        )
        and "memcheck can't see a stray write that stays within one allocation.",
        bool(unwatched) and f"Some sanitizer missed these: {unwatched}.",
    )


def _warning(check: Check) -> str:
    if check.hard:
        return f"{check.op} is wrong on {check.site}, which GPT-2 does not produce"
    return "attention is right only if `att` starts at zero, as in the course's model"


def _verification_warnings(results: Results) -> str:
    """A variant that fails earlier is not tried on hard inputs, so a list of the others would clear it."""
    warned = ((name, check) for name, own in results.checks.items() for check in first_warnings(own))
    told = []
    for warning, alike in grouped(warned, lambda pair: _warning(pair[1])).items():
        names, case = [name for name, _ in alike], (alike[0][1].op, alike[0][1].site)
        tried = [name for name, own in results.checks.items() if any((c.op, c.site) == case for c in own)]
        everywhere = len(names) > 2 and names == tried
        told.append(
            f"{'Wherever it was tried' if everywhere else f'In {listed(map(named, names))}'}, {warning}."
        )
    return " ".join(told)


def _precision(results: Results, record: VariantRecord) -> str:
    """Return the arithmetic of a variant's matrix products. Without a profile, only FP32 can be told."""
    used = {kind for profile in results.main_profiles(record.name) for kind in profile.arithmetic}
    return ", ".join(kind for kind in Arithmetic if kind in used) or (
        "FP32" if record.precision == "fp32" else MISSING
    )


def _lacks_error(check: Check) -> bool:
    return check.max_error is None and not (check.passed or check.hard or check.scanned)


def _worst(checks: list[Check]) -> list[str]:
    """Return the cells for the largest error and RMSE of those checks that had the model's data."""
    checks = [check for check in checks if not check.scanned]
    errors = [check.max_error for check in checks if check.max_error is not None]
    rmses = [check.rmse for check in checks if check.rmse is not None]
    error, rmse = (scientific(max(values)) if values else MISSING for values in (errors, rmses))
    return [error + ("*" if errors and any(map(_lacks_error, checks)) else ""), rmse]


def _accuracy(results: Results) -> Table | None:
    caveated, rows = with_sanitizer_caveat(results), []
    for record in results.manifest.variants:
        checks = results.checks[record.name]
        of_ops = [check for check in checks if check.op not in WORKLOADS]
        of_logits = [check for check in checks if check.op in WORKLOADS]
        excused = sum(check.excused for check in checks)
        warned = sum(check.passed and bool(check.warning) and not check.excused for check in checks)
        right = sum(check.passed for check in checks) - excused - warned
        passed = f"{right}/{len(checks)}" if checks else MISSING
        passed += f", {warned} warned" if warned else ""
        passed += f", {excused} excused" if excused else ""
        sanitizers = sanitizer_verdict(results, record.name) + ("†" if record.name in caveated else "")
        errors = [*_worst(of_ops), *_worst(of_logits)]
        rows.append([record.name, _precision(results, record), passed, *errors, sanitizers])
    if not (any(results.checks.values()) or any(results.sanitizers.values())):
        return None
    rows.append(["allowed", "", "", *map(str, (OP_MAX_ERROR, OP_RMSE, LOGITS_MAX_ERROR, LOGITS_RMSE)), ""])
    caption = sentences(
        "Worst errors on the model's own data, by the course's measure.",
        any(cell.endswith("*") for row in rows for cell in row) and "* Others crashed or gave NaN.",
        bool(caveated) and "† Outputs were cleared first, as initcheck can't see TMA stores.",
    )
    header = ["Variant", "Precision", "Passed", "Max", "RMSE", "Max", "RMSE", "Sanitizers"]
    spanners = [("", 3), ("Single ops", 2), ("Logits", 2), ("", 1)]
    return Table(
        "accuracy", caption, header, rows, "llrrrrrl", spanners, [len(rows) - 1], len(rows) > 12, floats=False
    )


def verification(narrator: Narrator) -> Content | None:
    """Return the one account of the checks, or None for a run that has none, such as an import."""
    results = narrator.results
    text = sentences(_method(results), coverage(results), _verification_warnings(results))
    detail = sentences(
        bool(results.all_checks) and "A value's error is the smaller of its absolute and relative one.",
        *(f"{brief(note, 600)}." for note in sanitizer_notes(results)),
        any(record.verified_in for record in results.manifest.variants)
        and "An op with the same code in several variants was checked alone once, and in each one's passes.",
        any(check.hard for check in results.all_checks)
        and "Checks on extreme inputs have limits of their own, and their errors are left out.",
        any(check.scanned and not check.passed for check in results.all_checks)
        and "The first failures on made-up data count as checks, and their errors are left out.",
    )
    return present(Paragraph(text), _accuracy(results), *html_only(Paragraph(detail))) or None
