"""What is said of a variant's defects, and of the time that it loses."""

from collections.abc import Sequence

from gpt2_prof.analysis.defects import BrokenRule, Defect, SanitizerFinding, WrongResult
from gpt2_prof.analysis.flaws import Flaw
from gpt2_prof.analysis.locating import Spot
from gpt2_prof.core import BASELINE
from gpt2_prof.core.words import listed, named, sentences
from gpt2_prof.report.blocks import Block, Bullets, Paragraph, present
from gpt2_prof.report.defects import word_defect
from gpt2_prof.report.flaws import fix_of, problem_of
from gpt2_prof.report.places import listing
from gpt2_prof.report.sections.narrator import Narrator

MOST_DEFECTS, MOST_FLAWS = 4, 4


def _told(narrator: Narrator, defects: Sequence[Defect]) -> list[str]:
    worded = (
        word_defect(defect, narrator.results.sources[defect.variant]) for defect in defects[:MOST_DEFECTS]
    )
    told = list(dict.fromkeys(sentences(defect.problem, narrator.repair(defect.fix)) for defect in worded))
    return told + ([f"There are {len(defects) - MOST_DEFECTS} more."] if len(defects) > MOST_DEFECTS else [])


def _faults(narrator: Narrator, variant: str, faults: Sequence[Defect]) -> str:
    results, told = narrator.results, _told(narrator, faults)
    record = results.manifest.record(variant)
    if variant in results.sound:
        return sentences(*told)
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
        and all(isinstance(fault, SanitizerFinding) for fault in faults)
        and record.state("verify") == "passed"
    ):
        told.append("Its results were right all the same, which nothing guarantees.")
    return sentences(*told)


def defect_blocks(narrator: Narrator, variant: str) -> list[Block]:
    """Return what is said of a variant's defects. One that several share is told under the first."""
    rules = [defect for defect in narrator.defects[variant] if isinstance(defect, BrokenRule)]
    faults = [defect for defect in narrator.defects[variant] if not isinstance(defect, BrokenRule)]
    # Without a suspect, a wrong result points only at its op's first line, which shows nothing.
    shown = [fault for fault in faults[:MOST_DEFECTS] if not isinstance(fault, WrongResult) or fault.suspect]
    spots = [Spot(place) for defect in (*shown, *rules[:MOST_DEFECTS]) for place in defect.places]
    return present(
        Paragraph(_faults(narrator, variant, faults), "Faulty."),
        Paragraph(sentences(*_told(narrator, rules)), "Breaks the assignment's rules."),
        listing(spots, narrator.results.sources[variant]),
    )


def flaw_list(narrator: Narrator, variant: str, flaws: Sequence[Flaw]) -> tuple[Bullets | None, list[Spot]]:
    """Return a list of the costliest few flaws, and the lines that they name."""
    source, items = narrator.results.sources[variant], []
    flaws = [flaw for flaw in flaws if not narrator.is_a_finding(variant, flaw.topic)]
    shown = [*flaws[:MOST_FLAWS], *[flaw for flaw in flaws[MOST_FLAWS:] if flaw.is_slip][:2]]
    for flaw in shown:
        title, text = problem_of(narrator.state(flaw), source)
        narrator.told.add((variant, *flaw.topic))
        why, fix = narrator.mechanism(flaw.cause), narrator.repair(fix_of(flaw, source))
        items.append(sentences(f"{title}.", text, why, fix))
    lead = "Where else it loses time" if variant == BASELINE else "Where it loses time"
    return Bullets(lead, items) if items else None, [spot for flaw in shown for spot in flaw.spots]
