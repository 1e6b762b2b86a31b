"""A section of a report: its title, what the team is asked to write there, and how its content is made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpt2_prof.report.blocks import NOTES_GO_HERE, Block, Content, Heading, present
from gpt2_prof.report.sections.narrator import Narrator


@dataclass(frozen=True)
class NoteTopic:
    """What the team must write about each optimization, under a subheading of the notes."""

    key: str  # capitalized, it is that subheading
    prompt: str  # the question in the scaffold of the notes
    asks_for: str  # completes `The notes do not say ...` in the advice
    pattern: str  # matches the start of a subheading in the team's own words, in lower case


@dataclass(frozen=True)
class Section:
    key: str  # its heading in the notes; in generated text, `#{key}` becomes the section's number
    title: str | Callable[[Narrator], str]  # empty for a section without a heading
    content: Callable[[Narrator], Content | None]  # returns None if the run has no such section
    prompt: str = ""  # the question in the scaffold of the notes, which leaves out a section without one
    numbered: bool = True
    variant_prompt: str = ""  # the question under each variant's own heading in the notes
    topics: Sequence[NoteTopic] = ()  # the subheadings under each optimization's heading in the notes

    def blocks(self, narrator: Narrator) -> list[Block]:
        """Return the heading, the generated content and the team's text."""
        if (content := self.content(narrator)) is None:
            return []
        title = self.title if isinstance(self.title, str) else self.title(narrator)
        notes = narrator.notes.text(self.key)
        slots = content if NOTES_GO_HERE in content else [*content, NOTES_GO_HERE]
        return present(
            Heading(title, numbered=self.numbered) if title else None,
            *(notes if block is NOTES_GO_HERE else block for block in slots),
        )
