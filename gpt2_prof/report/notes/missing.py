"""The parts of a report that only the team can write, and has not."""

from dataclasses import dataclass

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses.problem import Problem, Urgency, VariantCase
from gpt2_prof.report.notes.team_notes import NOTES_NAME, Notes
from gpt2_prof.report.outline import OUTLINES


@dataclass(frozen=True)
class UnwrittenNotes(Problem):
    lacking: str
    where_to_write: str
    heading: Place | None  # in the notes

    urgency = Urgency.UNWRITTEN

    @property
    def headline(self) -> str:
        return f"The notes on {self.variant} do not say {self.lacking}."

    @property
    def repair(self) -> str:
        return self.where_to_write

    @property
    def measured_place(self) -> Place | None:
        return self.heading


def unwritten_sections(results: Results, notes: Notes, milestone: int) -> list[Problem]:
    """Return a problem for each optimization whose notes lack a topic of that report."""
    required = [topic for section in OUTLINES[milestone] for topic in section.topics]
    file = notes.file or NOTES_NAME
    found: list[Problem] = []
    for variant in results.single_overlays:
        key = variant.lower()
        if not (topics := [topic for topic in required if (key, topic.key) not in notes.written]):
            continue
        headings = listed(f"`## {topic.key.capitalize()}`" for topic in topics)
        line = notes.lines.get((key, topics[0].key)) or notes.lines.get((key, ""))
        fix = f"In {file}, write under {headings}, below `# {variant}`."
        if not (found or notes.file):
            fix += f" `gpt2prof report --milestone {milestone} --scaffold` starts that file."
        case = VariantCase(results, results.manifest.record(variant))
        lacking = listed((topic.asks_for for topic in topics), "or")
        found.append(UnwrittenNotes(case, lacking, fix, Place(file, line) if line else None))
    return found
