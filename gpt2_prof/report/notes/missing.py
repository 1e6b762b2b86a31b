"""The parts of a report that only the team can write, and has not."""

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.report.advice import Advice, Urgency
from gpt2_prof.report.notes.team_notes import NOTES_NAME, Notes
from gpt2_prof.report.outline import OUTLINES
from gpt2_prof.report.sections.narrator import single_overlays


def unwritten_sections(results: Results, notes: Notes, milestone: int) -> list[Advice]:
    """Return one piece of advice for each optimization whose notes lack a topic of that report."""
    required = [topic for section in OUTLINES[milestone] for topic in section.topics]
    file = notes.file or NOTES_NAME
    found: list[Advice] = []
    for variant in single_overlays(results):
        key = variant.lower()
        if not (topics := [topic for topic in required if (key, topic.key) not in notes.written]):
            continue
        headings = listed(f"`## {topic.key.capitalize()}`" for topic in topics)
        line = notes.lines.get((key, topics[0].key)) or notes.lines.get((key, ""))
        fix = f"In {file}, write under {headings}, below `# {variant}`."
        if not (found or notes.file):
            fix += f" `gpt2prof report --milestone {milestone} --scaffold` starts that file."
        problem = f"The notes on {variant} do not say {listed((topic.asks_for for topic in topics), 'or')}."
        found.append(Advice(Urgency.UNWRITTEN, variant, Place(file, line) if line else None, problem, fix))
    return found
