"""What an edit can't hide: who wrote the text, whose kernels these are, and which variants are faulty."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from gpt2_prof.core.units import FAULT_MARK
from gpt2_prof.core.words import brief, listed, named, sentences
from gpt2_prof.report.blocks import Node, marked
from gpt2_prof.report.draft.facts import DraftFacts
from gpt2_prof.report.notes.claims.statements import NUMBER, rounds_to
from gpt2_prof.report.render.nodes import curled
from gpt2_prof.report.render.printed import are_spans, plain, span, within

PHRASE = 4  # so many words in a row are taken to be copied
NOT_PRINTED = re.compile(
    r"<!--.*?-->|\]\([^()\s]*\)|\{#[^{}]*\}|^ *(?::::|```).*?$", re.DOTALL | re.MULTILINE
)
OUTCOME = re.compile(r"\b(?:passed|failed|clean)\b", re.IGNORECASE)
WORD = re.compile(r"[^\W_]+(?:[.,_]\w+)*")


def _words(markdown: str) -> list[str]:
    return WORD.findall(NOT_PRINTED.sub(" ", markdown).lower())


def _texts(nodes: Sequence[Node]) -> str:
    return " ".join(map(plain, filter(are_spans, within(nodes))))


def teams_share(markdown: str, generated: str) -> float:
    """Return the share of a text's words that stand in no phrase or line that gpt2prof wrote."""
    ours, lines = _words(generated), {tuple(_words(line)) for line in generated.split("\n")}
    phrases = {tuple(ours[start : start + PHRASE]) for start in range(len(ours))}
    words, copied = list[str](), set[int]()
    for line in map(_words, NOT_PRINTED.sub(" ", markdown).split("\n")):
        copied.update(range(len(words), len(words) + len(line)) if tuple(line) in lines else ())
        words += line
    for start in range(len(words)):
        copied.update(range(start, start + PHRASE) if tuple(words[start : start + PHRASE]) in phrases else ())
    return sum(index not in copied for index in range(len(words))) / max(1, len(words))


def edited_authorship(text: str, facts: DraftFacts) -> str:
    share = teams_share(text, facts.generated)
    amount = "under 1%" if share < 0.01 else f"about {share:.0%}"
    faulty = listed(named(variant) + FAULT_MARK for variant in facts.flagged)
    return sentences(
        f"gpt2prof drafted this report from its measurements, and the team edited it: {amount} of the words "
        "are the team’s.",
        faulty and f"Faulty: {faulty}.",
    )


def without_false_marks(nodes: Sequence[Node], facts: DraftFacts, warnings: list[str]) -> Iterator[Node]:
    """Yield the nodes, with "Written by the team" only over text that is mostly theirs."""
    for node in nodes:
        text = _texts(node["nodes"]) if node["kind"] == "team" else ""
        if _words(text) and teams_share(text, facts.generated) < 0.5:
            warnings.append(
                f'line {node["line"]} of the draft marks text as "Written by the team" that is mostly '
                "gpt2prof's, so the mark is left out"
            )
            yield from node["nodes"]
        else:
            yield node


def opening_notices(nodes: Sequence[Node]) -> list[str]:
    opening = takewhile(lambda node: node["kind"] != "heading", nodes)
    return [plain(line) for node in opening if node["kind"] == "notice" for line in node["lines"]]


def lost_notices(nodes: Sequence[Node], facts: DraftFacts, warnings: list[str]) -> list[Node]:
    """Return a notice with the lines that no longer open the report."""
    kept = list(map(_words, opening_notices(nodes)))
    lost = [line for line in facts.notices if _words(line) not in kept]
    warnings += (
        f'the draft no longer opens with "{brief(line, 70)}", so page 1 has it again' for line in lost
    )
    return [{"kind": "notice", "lines": [[span(line)] for line in lost]}] if lost else []


def mark_faults(nodes: Sequence[Node], facts: DraftFacts) -> None:
    """Mark each name of a faulty variant and curl each apostrophe, as in generated text."""
    for spans in filter(are_spans, within([n for n in nodes if n["kind"] not in ("team", "notice")])):
        for item in (item for item in spans if item["style"] != "code" and "url" not in item):
            item["text"] = curled(marked(item["text"], facts.flagged).replace(2 * FAULT_MARK, FAULT_MARK))


def changed_cells(nodes: Sequence[Node], facts: DraftFacts) -> Iterator[str]:
    """Yield a warning for each row of a generated table whose numbers or checks were not in that row."""

    def follows(row: str, drafted: str) -> bool:
        left = iter(re.findall(NUMBER, drafted))
        names = set(facts.run.vocabulary.named_in(row.lower()).variants)
        same_names = names <= facts.run.vocabulary.named_in(drafted.lower()).variants
        same_checks = {*OUTCOME.findall(row.lower())} <= {*OUTCOME.findall(drafted.lower())}
        same_numbers = all(any(rounds_to(old, new) for old in left) for new in re.findall(NUMBER, row))
        return same_names and same_checks and same_numbers

    for table in (node for node in nodes if node["kind"] == "table" and node["name"] in facts.exhibits):
        drafted = [" | ".join(row) for row in facts.exhibits[table["name"]].rows]
        for line, cells in zip(table["row_lines"], table["rows"], strict=True):
            row = " | ".join(plain(cell["spans"]) for cell in cells)
            if not any(follows(row, old) for old in drafted):
                yield f"line {line} of the draft has results that the run's table does not have in that row"
