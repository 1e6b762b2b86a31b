"""What is said of a variant that failed, or that breaks a rule of the assignment."""

from gpt2_prof.core.words import brief, counted, sentences
from gpt2_prof.report.blocks import Paragraph
from gpt2_prof.report.sections.narrator import Narrator

STEP_NAMES = {"build": "The build", "verify": "Verification", "timing": "The timed run"}
QUOTED = 2


def failure_paragraphs(narrator: Narrator, variant: str) -> list[Paragraph]:
    results, told = narrator.results, []
    record = results.manifest.record(variant)
    wrong = [check for check in results.checks[variant] if not check.passed]
    for step in (step for step in record.failed_steps if step != "rules"):
        if step == "verify" and wrong:
            total = len(results.checks[variant])
            told.append(f"It fails {len(wrong)} of {counted(total, 'comparison')} with the reference.")
            told += [f"In {brief(check.describe(), 500)}." for check in wrong[:QUOTED]]
        else:
            detail = brief(record.steps[step].detail)
            what = STEP_NAMES.get(step, f"The run under {step}")
            told.append(f"{what} failed: {detail}." if detail else f"{what} failed.")
    told.append("The speed of a faulty kernel proves nothing, so it is left out of every comparison.")
    return [Paragraph(sentences(*told), lead="Failed.")]


def rules_paragraph(narrator: Narrator, variant: str) -> Paragraph | None:
    # That the checker has no rule for a technique says nothing about the kernels.
    verdicts = narrator.results.rules.get(variant, ())
    rows = [row for row in verdicts if row.level != "pass" and row.rule != "technique"]
    if not rows:
        return None
    broken = any(row.level == "failure" for row in rows)
    text = "; ".join(brief(row.message) for row in rows)
    lead = "Breaks the assignment's rules." if broken else "Caution."
    return Paragraph(f"`gpt2prof check` reports: {text}.", lead)
