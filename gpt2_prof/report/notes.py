"""The team's own words: a Markdown file whose headings name the report's sections."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.core.files import decode, read_limited
from gpt2_prof.report.blocks import Node, TeamText
from gpt2_prof.workspace.config import FINAL

NOTES_NAME = "report-notes.md"
MAX_NOTES_BYTES = 200_000

SECTIONS = {
    "summary": "What should a reader of page 1 know?",
    "baseline": "How do your plain kernels divide the work among threads?",
    "optimizations": "What do your optimizations have in common?",
    "comparison": "Which variant would you ship, and why?",
    "findings": "What surprised you? What did you try that failed?",
    "proposals": "Text here follows the proposals.",
    "appendix": "Who did what, and anything else for the record.",
}
FINAL_SECTIONS = {
    **{name: SECTIONS[name] for name in ("summary", "baseline", "optimizations")},
    "generation": "What did generating text teach you?",
    "combinations": "Which optimizations did you combine, and what got in the way?",
    "comparison": "Which kernels are your final ones, and why?",
    "findings": SECTIONS["findings"],
    "reproducing": "What else does someone need who repeats your work?",
    "appendix": SECTIONS["appendix"],
}
# What the final report needs of each optimization: the subheading's word, its label, and the question.
TOPICS = {
    "how": ("How", "How did you implement it, and why in that way?"),
    "difficulties": ("Difficulties", "What went wrong or took long, and how did you solve it?"),
}
FINAL_HELP = """\
<!-- Text under a heading joins that section of the report, marked as yours. Comments are left out.
     The report gives each optimization's files, checks and times. Only you know the rest. -->
"""
SCAFFOLD_HELP = """\
<!-- Text under a heading joins that section of the report, marked as yours. Comments are left out.
     To add a proposal, start a section with:  # Proposal: Its title
     To replace a generated one:               # Proposal: Its title (replaces bf16) -->
"""
PROPOSAL = re.compile(r"proposal\s*:\s*(?P<title>.+?)(\s*\(replaces\s+(?P<key>[^()]+)\))?", re.IGNORECASE)
CODE_OR_COMMENT = re.compile(r"(^```.*?^```|`[^`\n]+`)|<!--.*?-->", re.DOTALL | re.MULTILINE)

# Whatever a report can't show, such as HTML, links and images, stays the text that was typed.
SYNTAX = ["heading", "list", "fence", "table", "backticks", "emphasis", "newline"]
MARKDOWN = MarkdownIt("zero").enable(SYNTAX)


@dataclass
class TeamProposal:
    title: str
    replaces: str | None
    nodes: list[Node] = field(default_factory=list)


@dataclass
class Notes:
    sections: dict[str, list[Node]] = field(default_factory=dict)
    proposals: list[TeamProposal] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # for the terminal
    written: set[tuple[str, str]] = field(default_factory=set)  # each variant's TOPICS that have text
    lines: dict[tuple[str, str], int] = field(default_factory=dict)  # of headings, by section and any topic
    shown: set[str] = field(default_factory=set)  # the sections that a report has asked for

    def __bool__(self) -> bool:
        return bool(self.proposals) or any(self.sections.values())

    def text(self, section: str) -> TeamText | None:
        self.shown.add(section.lower())
        nodes = self.sections.get(section.lower())
        return TeamText(nodes) if nodes else None

    def lacking(self, variants: Sequence[str]) -> dict[str, list[str]]:
        """The topics without text, for each variant that has any."""
        absent = {
            name: [one for one in TOPICS if (name.lower(), one) not in self.written] for name in variants
        }
        return {name: topics for name, topics in absent.items() if topics}

    @property
    def unshown(self) -> list[str]:
        return [name for name, nodes in self.sections.items() if nodes and name not in self.shown]


def _spans(nodes: Sequence[SyntaxTreeNode], style: str = "") -> list[Node]:
    spans: list[Node] = []
    for node in nodes:
        if node.type in ("em", "strong"):
            # In `__restrict__` and `B*T*C` the marks belong to the word.
            inside_word = bool(spans) and re.search(r"[A-Za-z0-9)]$", spans[-1]["text"]) is not None
            if node.markup.startswith("_") or inside_word:
                mark = {"text": node.markup, "style": style}
                spans += [mark, *_spans(node.children, style), mark]
            else:
                spans += _spans(node.children, node.type)
        elif node.type == "inline":
            spans += _spans(node.children, style)
        elif text := " " if node.type.endswith("break") else node.content:
            spans.append({"text": text, "style": "code" if node.type == "code_inline" else style})
    return spans


def _block(node: SyntaxTreeNode) -> Node:
    if node.type in ("bullet_list", "ordered_list"):
        items = [[_block(child) for child in item.children] for item in node.children]
        start = node.attrs.get("start", 1) if node.type == "ordered_list" else None
        return {"kind": "list", "items": items, "start": start}
    if node.type == "fence":
        return {"kind": "code", "text": node.content.rstrip("\n")}
    if node.type == "table":
        rows = [row for part in node.children for row in part.children]
        return {"kind": "grid", "rows": [[_spans(cell.children) for cell in row.children] for row in rows]}
    return {"kind": "paragraph", "spans": _spans(node.children, "strong" if node.type == "heading" else "")}


def _topic(title: str) -> str | None:
    """Of a subheading such as `How we did it`."""
    words = title.lower()
    if re.match(r"how\b(?!.*\b(?:verif|test))|implementation\b", words):
        return "how"
    return "difficulties" if re.match(r"difficult|challenges?\b", words) else None


def _labelled(label: str, block: Node) -> list[Node]:
    lead = {"text": f"{label.rstrip('.:')}{'' if label.endswith('?') else '.'} ", "style": "strong"}
    if block["kind"] == "paragraph":
        return [block | {"spans": [lead, *block["spans"]]}]
    return [{"kind": "paragraph", "spans": [lead]}, block]


def _heading_lines(text: str, variants: Collection[str]) -> dict[tuple[str, str], int]:
    found: dict[tuple[str, str], int] = {}
    variant = ""
    for number, line in enumerate(text.split("\n"), 1):
        title = line.strip("# \t\r").lower() if line.startswith("#") else ""
        if title in variants or line.startswith("# "):
            found.setdefault((variant := title, ""), number)
        elif topic := _topic(title):
            found.setdefault((variant, topic), number)
    return found


def parse_notes(text: str, variants: Sequence[str]) -> Notes:
    own = {name.lower() for name in variants if name != BASELINE}
    notes = Notes(lines=_heading_lines(text, own))
    known = {*SECTIONS, *FINAL_SECTIONS, *own}
    current = notes.sections.setdefault("summary", [])
    # Text straight under a variant's heading says how. A topic's label appears only once it has text.
    variant, topic, label = "", "how", ""
    for node in SyntaxTreeNode(MARKDOWN.parse(CODE_OR_COMMENT.sub(lambda m: m[1] or "", text))).children:
        title = node.children[0].content.strip() if node.type == "heading" else ""
        if title.lower() in known:
            current = notes.sections.setdefault(title.lower(), [])
            variant, topic, label = title.lower() * (title.lower() in own), "how", ""
        elif match := PROPOSAL.fullmatch(title):
            replaces = match["key"] and match["key"].strip().lower()
            notes.proposals.append(TeamProposal(match["title"], replaces))
            current, variant, label = notes.proposals[-1].nodes, "", ""
        elif variant and (named := _topic(title)):
            topic, label = named, title
        elif node.type == "heading" and node.tag == "h1":
            remark = f"the notes' `# {title}` is no section of this report, so it stays in the one above"
            notes.remarks.append(remark)
            current.append({"kind": "paragraph", "spans": [{"text": f"# {title}", "style": ""}]})
            variant, label = "", ""
        else:
            current += _labelled(label, _block(node)) if label else [_block(node)]
            label = ""
            if variant and node.type != "heading":
                notes.written.add((variant, topic))
    return notes


def read_notes(path: Path, variants: Sequence[str]) -> Notes:
    data = read_limited(path, MAX_NOTES_BYTES, f"is over {MAX_NOTES_BYTES // 1000} kB; shorten the notes")
    try:
        text = decode(data, "strict")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from error
    return parse_notes(text, variants)


def team_notes(named: Path | None, home: Path, variants: Sequence[str]) -> Notes:
    """From the file that was named, or else from the usual one if it exists."""
    path = named or home / NOTES_NAME
    return read_notes(path, variants) if named or path.exists() else Notes()


def _section(heading: str, prompt: str) -> str:
    return f"\n{heading}\n\n<!-- {prompt} -->\n"


def write_scaffold(path: Path, variants: Sequence[str], milestone: int = 2) -> None:
    """Never replaces a file."""
    final, names = milestone == FINAL, [name for name in variants if name != BASELINE]
    own = [_section(f"# {name}", "What did you change, and what did you expect?") for name in names]
    if final:
        topics = "".join(_section(f"## {label}", prompt) for label, prompt in TOPICS.values())
        own = [f"\n# {name}\n{topics}" for name in names if "+" not in name]
    prompts = FINAL_SECTIONS if final else SECTIONS
    known = [_section(f"# {name.capitalize()}", prompt) for name, prompt in prompts.items()]
    try:
        with path.open("x", encoding="utf-8") as file:
            file.writelines([FINAL_HELP if final else SCAFFOLD_HELP, *known[:3], *own, *known[3:]])
    except FileExistsError as error:
        remedy = "edit it, or name a new file with --notes"
        raise InputError(f"{path} exists and is left as it is; {remedy}") from error
