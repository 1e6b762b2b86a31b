"""Numbering what an edited draft has kept, in its new order, and filling in the references to it."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gpt2_prof.core.units import NBSP
from gpt2_prof.report.blocks import Node
from gpt2_prof.report.draft.syntax import REFERENCE
from gpt2_prof.report.notes.team_notes import Passage
from gpt2_prof.report.render.nodes import Label
from gpt2_prof.report.render.printed import are_spans, plain, within

KINDS = {"chart": "Figure", "picture": "Figure", "table": "Table"}
EXHIBIT_LABEL = re.compile(r"(?:(?:figure|fig\.|table)\s*[\d?]*|\s*)", re.IGNORECASE)
# The number in a reference's words. Any other, as in `the times at T = 1024`, is the team's.
ITS_NUMBER = re.compile(
    r"(?P<word>\b(?:figures?|figs?\.?|tables?|sections?|sec\.?)\s*|§\s*|^(?=[\d.?]+$))(?:\d+(?:\.\d+)?|\?)"
    r"|^(?P<alone>section|\s*)$",
    re.IGNORECASE,
)
TYPED_NUMBER = re.compile(
    r"\b(?:Figures?|Figs?\.|Tables?|[Ss]ections?)\s\d+(?:\.\d+)?\b(?!\.\d|\s(?:of|in)\b)"
)


def labels_of(nodes: Sequence[Node]) -> dict[str, Label]:
    labels, counts = {}, dict.fromkeys(KINDS.values(), 0)
    for node in within(nodes):
        if isinstance(node, dict) and (kind := KINDS.get(node.get("kind", ""))):
            counts[kind] += 1
            labels[node["name"]] = Label(kind, counts[kind])
    return labels


def _section_numbers(nodes: Sequence[Node]) -> dict[str, str]:
    """Return the numbers that typst gives the headings. One without a number goes by its title."""
    numbers, counts = {}, [0, 0]
    for node in (node for node in within(nodes) if isinstance(node, dict) and "numbered" in node):
        if node["numbered"]:
            counts = [counts[0] + 1, 0] if node["level"] == 1 else [counts[0], counts[1] + 1]
            numbers[node["name"]] = ".".join(map(str, counts[: node["level"]]))
        else:
            numbers[node["name"]] = f"“{plain(node['spans'])}”"
    return numbers


def _with_number(typed: str, number: str) -> str:
    def renumbered(old: re.Match[str]) -> str:
        return f"{old['alone']} {number}".lstrip() if old["word"] is None else old["word"] + number

    return ITS_NUMBER.sub(renumbered, typed, count=1)


def _leave_out(spans: Sequence[Node], index: int) -> None:
    """Take out a reference in brackets of its own, and give any other a question mark for its number."""
    before, after = spans[index - 1] if index else {"text": ""}, (*spans, {"text": ""})[index + 1]
    if before["text"].endswith("(") and after["text"].startswith(")"):
        before["text"], after["text"] = before["text"][:-1].rstrip(), after["text"][1:]
        spans[index]["text"] = ""
    else:
        spans[index]["text"] = _with_number(spans[index]["text"], "?")


def fill_in_references(nodes: Sequence[Node], labels: Mapping[str, Label]) -> list[str]:
    """Give each reference its target's number, and return a warning for each whose target is gone."""
    sections, warnings = _section_numbers(nodes), []
    for spans in filter(are_spans, within(nodes)):
        for index, span in enumerate(spans):
            if (target := span.pop("refers", None)) in labels:
                is_label = EXHIBIT_LABEL.fullmatch(span["text"])
                label = labels[target]
                span["text"] = str(label) if is_label else _with_number(span["text"], str(label.number))
            elif target in sections:
                span["text"] = _with_number(span["text"], sections[target])
            elif target:
                warnings.append(
                    f"line {span['line']} of the draft refers to #{target}, which is no longer there, "
                    "so it gets no number; reword it"
                )
                _leave_out(spans, index)
    return warnings


def typed_numbers(passages: Sequence[Passage], text: str, generated: str) -> Iterator[str]:
    """Yield a warning for each number of a figure, table or section that is typed, and can't follow."""
    lines = text.split("\n")
    for number in sorted({number for passage in passages for number in passage.lines}):
        line = lines[number - 1]
        if (typed := TYPED_NUMBER.search(REFERENCE.sub("", line))) and line not in generated:
            words = typed[0].replace(NBSP, " ")
            yield (
                f'line {number} of the draft has "{words}" as plain text, which is not numbered anew; '
                f"write [{words}](#its-identifier)"
            )
