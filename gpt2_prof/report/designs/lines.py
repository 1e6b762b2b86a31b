"""The few lines of source that carry a design."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from gpt2_prof.analysis.design_facts import KernelDesign, KernelRole
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core.places import Place
from gpt2_prof.exports.text import printable
from gpt2_prof.report.blocks import ListedLine, SourceListing
from gpt2_prof.source.edits import without_comments

STATEMENT, SIZE = r"[^#].{2}", r"#define \w+ +\d|(?:static )?const(?:expr)? int [A-Z_]+ = \d"
MOST_LINES, WIDEST, LONGEST_STATEMENT = 2, 90, 16


def _code_lines(source: TeamSource | None, file: str) -> list[str]:
    text = without_comments(source.texts.get(file, "")) if source else ""
    return [" ".join(line.split()) for line in text.split("\n")]


def _statement(lines: list[str], number: int) -> str:
    """Return a line, with those that close its parentheses."""
    text = ""
    for line in lines[number - 1 : number - 1 + LONGEST_STATEMENT]:
        text += line if text.endswith("(") or line.startswith(")") or not text else f" {line}"
        if text.count("(") <= text.count(")"):
            break
    return text


def _fitted(code: str) -> str:
    """Cut a long line after one of its arguments."""
    if len(code) > WIDEST and (end := code.rfind(",", WIDEST // 3, WIDEST - 3)) > 0:
        code = f"{code[:end]}, …)"
    return printable(code, WIDEST)


def telling_places(design: KernelDesign) -> Iterator[Place | None]:
    """Yield the lines that show a design, the most particular first."""
    staged = [tile for tile in design.tiles if tile.source]
    yield design.library and design.library.place
    yield design.async_copy
    yield next((tile.swizzle for tile in staged if tile.swizzle), None)
    yield design.fragment and design.fragment.loaded_at
    yield design.fragment and design.fragment.place
    if design.role is KernelRole.ATTENTION:
        yield from (design.exponential, design.multiplies_at, design.step and design.step.place)
    yield from design.combining.values()
    yield from (tile.place for tile in staged[:1] if tile.extents)
    yield from (tile.filled_at for tile in staged[-1:])
    yield design.multiplies_at
    yield design.vector_load


def edited_places(source: TeamSource, basis: TeamSource | None, file: str, pattern: str) -> list[Place]:
    """Return the lines in a file that its basis lacks, and that begin as a pattern says."""
    old, new = _code_lines(basis, file), _code_lines(source, file)
    edits = (
        range(a, b) for tag, _, _, a, b in SequenceMatcher(None, old, new).get_opcodes() if tag != "equal"
    )
    return [Place(file, at + 1) for edit in edits for at in edit if re.match(pattern, new[at])]


def listing_of(
    places: Iterable[Place | None], source: TeamSource, basis: TeamSource | None
) -> SourceListing | None:
    """Return the first few of these lines that the same file of the basis lacks."""
    chosen: dict[Place, str] = {}
    for place in filter(None, places):
        lines = _code_lines(source, place.file)
        code = _statement(lines, place.line)
        is_new = bool(code) and code.replace(" ", "") not in "".join(_code_lines(basis, place.file)).replace(
            " ", ""
        )
        if is_new and code not in chosen.values() and len(chosen) < MOST_LINES:
            chosen[place] = code
    listed = [ListedLine(source.own(at), _fitted(code), ()) for at, code in sorted(chosen.items())]
    return SourceListing(listed) if listed else None
