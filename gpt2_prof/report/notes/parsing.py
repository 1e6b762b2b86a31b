"""Reading the notes file, and sorting its text into the report's sections by its headings."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import zip_longest
from pathlib import Path

from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.report.blocks import Node
from gpt2_prof.report.notes.markdown import Markdown, first_remarks, read_markdown
from gpt2_prof.report.notes.pictures import Pictures
from gpt2_prof.report.notes.team_notes import NOTES_NAME, Notes, OwnSection, TeamProposal
from gpt2_prof.report.outline import HOW, NOTES_KEYS, OPTIMIZATIONS, SUMMARY, TOPICS

MAX_NOTES_BYTES = 200_000
MAX_TITLE = 200  # characters; a longer heading is set as text
MAX_OWN_SECTIONS = 100  # with the proposals
PARENT_SECTIONS = (SUMMARY.key, OPTIMIZATIONS.key)  # other sections may stand under these as subheadings
DEEPEST = 6  # Markdown's last level of headings
PROPOSAL = re.compile(r"proposal\s*:\s*(?P<title>.+?)(\s*\(replaces\s+(?P<key>[^()]+)\))?", re.IGNORECASE)
NO_HEADING = re.compile(r"(?:of|include|define|pragma)\b|$")  # as in `# of threads is 256`


def _topic(title: str) -> str | None:
    """Return the key of the topic that a subheading such as `How we did it` names."""
    return next((topic.key for topic in TOPICS if re.match(topic.pattern, title.lower())), None)


def _labelled(label: str, blocks: list[Node]) -> list[Node]:
    lead = {"text": f"{label.rstrip('.:')}{'' if label.endswith('?') else '.'} ", "style": "strong"}
    first, *rest = blocks
    if first["kind"] == "paragraph":
        return [first | {"spans": [lead, *first["spans"]]}, *rest]
    return [{"kind": "paragraph", "spans": [lead]}, *blocks]


def _squeezed(title: str) -> str:
    return re.sub(r"[^a-z\d+]", "", title.lower())


def _near_miss(title: str, level: int, variants: Sequence[str]) -> str | None:
    """Return a hint for an unknown heading that looks like a known one."""
    names = {_squeezed(name): name for name in variants}
    if level > 1:  # a subheading may say anything, such as `## req_1 at 4x64`
        meant = names.get(_squeezed(title))
        return meant and f"did you mean `{meant}`?"
    if re.match(r"propos\w*\W+\w", title, re.IGNORECASE):
        return "for a proposal, write `# Proposal: Its title`"
    # Close in spelling is not close enough for a variant: req_7 is no typo for req_1.
    if numbered := re.search(r"\b(?:req|op)[\s_-]?\d+(?:\s?\+\s?(?:req|op)[\s_-]?\d+)*", title, re.I):
        meant = names.get(_squeezed(numbered[0]))
        return f"did you mean `# {meant}`?" if meant else f"this run has no variant {numbered[0]}"
    names |= {name: name.capitalize() for name in NOTES_KEYS}
    words = [_squeezed(title), *map(_squeezed, title.split())]
    alike = (name for word in words for name in get_close_matches(word, names, 1, 0.8))
    return next((f"did you mean `# {names[name]}`?" for name in alike), None)


def _as_typed(title: str) -> Node:
    return {"kind": "paragraph", "spans": [{"text": f"# {title}", "style": ""}]}


def _settle_own_sections(notes: Notes) -> None:
    """Turn each of the team's own sections that has no text back into a line of the section above."""
    kept = []
    for own in reversed(notes.own_sections):
        heading = f"line {own.line} of the notes, `# {own.title}`,"
        if not own.nodes:
            own.above.insert(own.position, _as_typed(own.title))
            fate = f"{heading} has no text of its own, so it stays in the section above"
            notes.remarks.append(f"{fate}; {own.hint}" if own.hint else fate)
            continue
        kept.append(own)
        if own.hint:
            notes.remarks.append(f"{heading} becomes a section of its own; {own.hint}")
    notes.own_sections = kept[::-1]


def parse_notes(text: str, variants: Sequence[str], pictures: Pictures | None = None) -> Notes:
    own = {name.lower() for name in variants if name != BASELINE}
    known, topics = {*NOTES_KEYS, *own}, {topic.key for topic in TOPICS}
    markdown = Markdown(text, {*known, *topics}, pictures)
    notes = Notes(remarks=markdown.remarks, charts=markdown.charts, passages=markdown.passages())
    current = notes.sections.setdefault(SUMMARY.key, [])
    # Text straight under a variant's heading counts as HOW. A topic's label appears once it has text.
    section, topic, label = "", HOW.key, ""
    depth = DEEPEST  # of the current section's heading; a deeper one is a subheading within it
    first_heading = next((node for node in markdown.nodes if node.type == "heading"), None)
    for node, following in zip_longest(markdown.nodes, markdown.nodes[1:]):
        title = node.children[0].content.strip() if node.type == "heading" else ""
        if len(title) > MAX_TITLE:
            notes.remarks.append(
                f"line {markdown.line_of(node)} of the notes is a heading of over {MAX_TITLE} characters, "
                "so it stays in the section above; shorten it"
            )
        level = int(node.tag[1]) if node.type == "heading" and len(title) <= MAX_TITLE else 0
        title = title if level else ""
        name, line = title.lower(), markdown.line_of(node) if level else 0
        if name in own or (name in known and level <= depth):
            current = notes.sections.setdefault(name, [])
            section, topic, label, depth = name, HOW.key, "", DEEPEST if name in PARENT_SECTIONS else level
            notes.lines.setdefault((section, ""), line)
        elif match := PROPOSAL.fullmatch(title):
            markdown.remark_on_title(node)
            replaces = match["key"] and match["key"].strip().lower()
            notes.proposals.append(TeamProposal(match["title"], replaces, line=line))
            current, section, label, depth = notes.proposals[-1].nodes, "", "", level
        elif section in own and (named := _topic(title)):
            topic, label = named, title
            notes.lines.setdefault((section, topic), line)
            has_no_text = following is None or following.type == "heading"
            if has_no_text and name.strip(".:?") not in topics:
                current += markdown.blocks(node)
                label = ""
            else:
                markdown.remark_on_title(node)
        elif level == 1 and NO_HEADING.match(title):
            current.append(_as_typed(title))
        elif level == 1:
            markdown.remark_on_title(node)
            hint = _near_miss(title, level, variants)
            notes.own_sections.append(OwnSection(title, line, hint, current, len(current)))
            current, section, label = notes.own_sections[-1].nodes, "", ""
            depth = DEEPEST if node is first_heading else level  # the first may be the whole file's title
        elif blocks := markdown.blocks(node):
            if level and (hint := _near_miss(title, level, variants)):
                notes.remarks.append(f"line {line} of the notes, `{title}`, stays in its section; {hint}")
            current += _labelled(label, blocks) if label else blocks
            label = ""
            if section in own and not level:
                notes.written.add((section, topic))
        if len(notes.own_sections) + len(notes.proposals) > MAX_OWN_SECTIONS:
            raise InputError(f"the notes start over {MAX_OWN_SECTIONS} sections; write ## for a subheading")
    _settle_own_sections(notes)
    notes.remarks = first_remarks(notes.remarks, Markdown.source)
    return notes


def read_notes(path: Path, variants: Sequence[str], workspace: Path | None = None) -> Notes:
    """Read a notes file. Its pictures are read only if the workspace is given."""
    text = read_markdown(path, MAX_NOTES_BYTES, Markdown.source)
    return parse_notes(text, variants, Pictures(path.parent, workspace) if workspace else None)


def team_notes(named: Path | None, home: Path, variants: Sequence[str], with_pictures: bool = True) -> Notes:
    """Read the notes from the named file, or else from the usual one if it exists."""
    path = named or home / NOTES_NAME
    if not (named or path.exists()):
        return Notes()
    notes = read_notes(path, variants, home if with_pictures else None)
    return replace(notes, file=str(named or NOTES_NAME))
