"""What is said of a variant's defects, and of the time that it loses."""

from collections.abc import Sequence
from dataclasses import replace

from gpt2_prof.analysis.stacking import new_failures
from gpt2_prof.core import BASELINE
from gpt2_prof.core.words import listed, named, sentences
from gpt2_prof.diagnoses.correctness.bad_access import BadAccess
from gpt2_prof.diagnoses.correctness.race import Race
from gpt2_prof.diagnoses.correctness.wrong_result import WrongResult
from gpt2_prof.diagnoses.lines import Spot, in_brackets
from gpt2_prof.diagnoses.problem import Problem, Urgency
from gpt2_prof.diagnoses.slowdown import Slowdown
from gpt2_prof.ops import MODEL_OPS, OP_OF_PART, PARTS, PRODUCTS, noun
from gpt2_prof.report.blocks import Block, Bullets, Paragraph, html_only, present
from gpt2_prof.report.places import listing
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.trials import tried_repair

MOST_DEFECTS, MOST_SLOWDOWNS = 4, 4


def _at_few_shapes(defect: WrongResult) -> WrongResult:
    """Keep the first shape and the largest, if it is right at none and they tell the same story."""
    checks = defect.checks
    shapes = checks[0].shape, max((check.shape for check in checks), key=lambda shape: shape.tokens)
    few = [check for check in checks if check.shape in shapes or check.hard]
    is_same = all(check.misaligned for check in few) == all(check.misaligned for check in checks)
    return replace(defect, checks=few) if is_same and not defect.right_at else defect


def _wrong_again(defect: WrongResult, first: str) -> str:
    op, manifest = MODEL_OPS[defect.checks[0].op], defect.case.results.manifest
    own, other = manifest.record(defect.variant).files, manifest.record(first).files
    if op.header not in own or own[op.header] != other.get(op.header):
        line = in_brackets(defect.spots, defect.case.source)
        return f"`{op.function}`{line} is wrong in the same way as in {named(first)}."
    headers = {part: PARTS[part].header for part, its in OP_OF_PART.items() if its.name == op.name}
    new = listed(
        noun(part)
        for part, header in headers.items()
        if header and header != op.header and part not in PRODUCTS and own.get(header) != other.get(header)
    )
    either = new and f" with either folder's {new}"
    file = op.header.removeprefix("kernels/")
    return f"Its `{file}` is {named(first)}'s, and is wrong in the same way{either}."


def _statement(narrator: Narrator, defect: Problem) -> str:
    """A known mistake that an earlier variant also makes is not told again."""
    if isinstance(defect, WrongResult) and (check := defect.checks[0]).op in MODEL_OPS:
        cause = check.mistake or defect.suspect
        first = narrator.first_with((defect.headline, cause), defect.variant) if cause else defect.variant
        if first != defect.variant:
            return _wrong_again(defect, first)
        return _at_few_shapes(defect).short_statement
    return defect.short_statement


def _told(narrator: Narrator, defects: Sequence[Problem]) -> list[str]:
    told = list(
        dict.fromkeys(sentences(_statement(narrator, d), narrator.repair(d)) for d in defects[:MOST_DEFECTS])
    )
    return told + ([f"There are {len(defects) - MOST_DEFECTS} more."] if len(defects) > MOST_DEFECTS else [])


def _faults(narrator: Narrator, variant: str, faults: Sequence[Problem]) -> str:
    results, told = narrator.results, _told(narrator, faults)
    record = results.manifest.record(variant)
    if variant in results.sound:
        return sentences(*told)
    if steps := new_failures(results, variant):
        told.append(
            f"gpt2prof made this stack. It fails {listed(steps)}, so its overlays do not fit together."
        )
    if not told:
        layers = (name for name in (BASELINE, *record.variant.overlays) if name != variant)
        faulty = listed(
            named(name) for name in layers if name in results.variants and name not in results.sound
        )
        told.append(f"It inherits the faults of {faulty}." if faulty else "It fails a check.")
    if variant not in results.measured:
        told.append("It has no measurements.")
    elif (
        faults
        and all(isinstance(fault, BadAccess) for fault in faults)
        and record.state("verify") == "passed"
    ):
        struck = dict.fromkeys(
            name for fault in faults if isinstance(fault, Race) for name in fault.strikes_in
        )
        told.append(
            f"It passed verification, but the same code gave wrong values in {listed(map(named, struck))}."
            if struck
            else "The folder's results were right all the same, which nothing guarantees."
        )
    return sentences(*told)


def defect_blocks(narrator: Narrator, variant: str) -> list[Block]:
    """Return what is said of a variant's defects. One that several share is told under the first."""
    rules = [defect for defect in narrator.defects[variant] if defect.urgency is Urgency.RULE]
    faults = [defect for defect in narrator.defects[variant] if defect.urgency is not Urgency.RULE]
    # Without a suspect, a wrong result points only at its op's first line, which shows nothing.
    shown = [fault for fault in faults[:MOST_DEFECTS] if not isinstance(fault, WrongResult) or fault.suspect]
    spots = [spot for defect in (*shown, *rules[:MOST_DEFECTS]) for spot in defect.spots]
    return present(
        Paragraph(_faults(narrator, variant, faults), "Faulty."),
        Paragraph(sentences(*_told(narrator, rules)), "Breaks the assignment's rules."),
        *html_only(listing(spots, narrator.results.sources[variant])),
    )


def slowdown_list(
    narrator: Narrator, variant: str, faults: Sequence[Slowdown]
) -> tuple[Bullets | None, list[Spot]]:
    """Return a list of the costliest few faults, and the lines that they name.

    It is for the HTML page, so it leaves the narrator's memory of the PDF alone.
    """
    rest = [fault for fault in faults[MOST_SLOWDOWNS:] if fault.is_oversight]
    shown = [*faults[:MOST_SLOWDOWNS], *rest[:2]]
    items = [
        sentences(
            fault.statement,
            narrator.first_time(("in a list", type(fault))) and fault.mechanism,
            tried_repair(fault, lambda _: True),
        )
        for fault in shown
    ]
    lead = "Where else it loses time" if variant == BASELINE else "Where it loses time"
    return Bullets(lead, items) if items else None, [spot for fault in shown for spot in fault.spots]
