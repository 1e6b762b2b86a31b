"""The sections of the final report that only the team can write, and has not."""

from pathlib import Path

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.report.advice import Advice, Urgency
from gpt2_prof.report.notes.team_notes import NOTES_NAME, TOPICS, team_notes

LACKING = {"how": "how it was implemented", "difficulties": "what the difficulties were"}


def unwritten_sections(results: Results, named: Path | None, home: Path) -> list[Advice]:
    notes, file = team_notes(named, home, results.variants, with_pictures=False), str(named or NOTES_NAME)
    singles = [name for name in results.variants if len(results.variant(name).overlays) == 1]
    found: list[Advice] = []
    for variant, topics in notes.lacking(singles).items():
        headings = listed(f"`## {TOPICS[topic][0]}`" for topic in topics)
        line = notes.lines.get((variant.lower(), topics[0])) or notes.lines.get((variant.lower(), ""))
        fix = f"In {file}, write under {headings}, below `# {variant}`."
        if not (found or named or (home / NOTES_NAME).exists()):
            fix += " `gpt2prof report --milestone 3 --scaffold` starts that file."
        problem = f"The notes on {variant} do not say {listed((LACKING[topic] for topic in topics), 'or')}."
        found.append(Advice(Urgency.UNWRITTEN, variant, Place(file, line) if line else None, problem, fix))
    return found
