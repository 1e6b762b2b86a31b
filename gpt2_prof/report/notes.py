"""The team's own words: a Markdown file whose headings name the report's sections."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.core.files import decode, read_limited
from gpt2_prof.report.blocks import Node, TeamText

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

    def __bool__(self) -> bool:
        return bool(self.proposals) or any(self.sections.values())

    def text(self, section: str) -> TeamText | None:
        nodes = self.sections.get(section.lower())
        return TeamText(nodes) if nodes else None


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


def parse_notes(text: str, variants: Sequence[str]) -> Notes:
    notes = Notes()
    known = {name.lower() for name in (*SECTIONS, *variants)}
    current = notes.sections.setdefault("summary", [])
    for node in SyntaxTreeNode(MARKDOWN.parse(CODE_OR_COMMENT.sub(lambda m: m[1] or "", text))).children:
        title = node.children[0].content.strip() if node.type == "heading" else ""
        if title.lower() in known:
            current = notes.sections.setdefault(title.lower(), [])
        elif match := PROPOSAL.fullmatch(title):
            replaces = match["key"] and match["key"].strip().lower()
            notes.proposals.append(TeamProposal(match["title"], replaces))
            current = notes.proposals[-1].nodes
        elif node.type == "heading" and node.tag == "h1":
            remark = f"the notes' `# {title}` is no section of this report, so it stays in the one above"
            notes.remarks.append(remark)
            current.append({"kind": "paragraph", "spans": [{"text": f"# {title}", "style": ""}]})
        else:
            current.append(_block(node))
    return notes


def read_notes(path: Path, variants: Sequence[str]) -> Notes:
    data = read_limited(path, MAX_NOTES_BYTES, f"is over {MAX_NOTES_BYTES // 1000} kB; shorten the notes")
    try:
        text = decode(data, "strict")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from error
    return parse_notes(text, variants)


def write_scaffold(path: Path, variants: Sequence[str]) -> None:
    """Never replaces a file."""
    own = [(name, "What did you change, and what did you expect?") for name in variants if name != BASELINE]
    known = [(name.capitalize(), prompt) for name, prompt in SECTIONS.items()]
    sections = (f"\n# {name}\n\n<!-- {prompt} -->\n" for name, prompt in [*known[:3], *own, *known[3:]])
    try:
        with path.open("x", encoding="utf-8") as file:
            file.writelines([SCAFFOLD_HELP, *sections])
    except FileExistsError as error:
        remedy = "edit it, or name a new file with --notes"
        raise InputError(f"{path} exists and is left as it is; {remedy}") from error
