"""Finding a team's `#define`s and constants, and giving them other values in a copy of the sources."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from gpt2_prof.core import InputError
from gpt2_prof.core.c_text import DIRECTIVE
from gpt2_prof.core.words import listed
from gpt2_prof.workspace.code.directives import LEXEME
from gpt2_prof.workspace.sources import Sources

DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)\b(?!\()((?:\\\r?\n|[^\n])*)", re.MULTILINE)
CONSTANT = re.compile(r"\bconst(?:expr)?\b")
DECLARATOR = re.compile(r"[\w\s:]*?\b(\w+)\s*(?:=(.+)|\{(.+)\}\s*)", re.DOTALL)
LONGEST_DECLARATION = 4000


class Definition(NamedTuple):
    name: str
    file: str
    start: int  # of its value, in the file's text
    end: int
    line: int
    value: str


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _code_of(text: str) -> str:
    """With blanks for comments and within literals, so that everything keeps its offset."""

    def kept(match: re.Match[str]) -> str:
        if match.lastgroup in ("string", "character"):
            return f'"{_blank(match[0][2:])}"'
        return _blank(match[0]) if match[0][:2] in ("//", "/*") else match[0]

    return LEXEME.sub(kept, text)


def _declarators(code: str, start: int) -> Iterator[tuple[int, int]]:
    """The pieces between the commas of a declaration. Nothing if it turns out to be a parameter's."""
    depth, cuts = 0, [start]
    for mark in re.compile(r"\)\s*\{|[(){}\[\],;]").finditer(code, start, start + LONGEST_DECLARATION):
        depth += (mark[0] in "({[") - (mark[0] in ")}]")
        if depth < 0 or len(mark[0]) > 1:
            return
        if depth == 0 and mark[0] in ",;":
            cuts.append(mark.end())
        if depth == 0 and mark[0] == ";":
            yield from ((left, right - 1) for left, right in pairwise(cuts))
            return


@lru_cache(maxsize=256)
def definitions_in(file: str, text: str) -> tuple[Definition, ...]:
    """Guarded or not, and in every branch of an #if."""
    code = _code_of(text)
    spans = [(match[1], *match.span(2)) for match in DEFINE.finditer(code)]
    plain = DIRECTIVE.sub(lambda match: _blank(match[0]), code)
    for keyword in CONSTANT.finditer(plain):
        pieces = (DECLARATOR.fullmatch(plain, *span) for span in _declarators(plain, keyword.end()))
        spans += [(match[1], *match.span(2 if match[2] else 3)) for match in pieces if match]
    found = []
    for name, start, end in sorted(set(spans), key=lambda span: span[1]):
        value = code[start:end].rstrip()
        start, end = start + len(value) - len(value.lstrip()), start + len(value)
        shown = " ".join(re.sub(r"\\\r?\n", " ", value).split())
        found.append(Definition(name, file, start, end, text.count("\n", 0, start) + 1, shown))
    return tuple(found)


@dataclass(frozen=True)
class Tunable:
    name: str
    definitions: Sequence[Definition]  # with none, it is given to the compiler with -D

    @property
    def value(self) -> str | None:
        """As it is written, if every definition agrees."""
        values = {one.value for one in self.definitions}
        return values.pop() or None if len(values) == 1 else None


def find_tunable(sources: Sources, name: str, file: str = "") -> Tunable:
    """`file` narrows it to the files whose names end in that."""
    files = [one for one in sources.contents if not file or f"/{one}".endswith(f"/{file.rpartition('/')[2]}")]
    if not files:
        raise InputError(f"{sources.variant.name} has no file {file!r}; name one that it includes")
    every = [found for one in sorted(files) for found in definitions_in(one, sources.text(one))]
    if own := [found for found in every if found.name == name]:
        return Tunable(name, own)
    code = "\n".join(_code_of(sources.text(one)) for one in files)
    if not re.search(rf"\b{name}\b", code):
        near = difflib.get_close_matches(name.upper(), sorted({found.name for found in every}))
        remedy = f"did you mean {listed(near, 'or')}?" if near else "name one of its #defines or constexprs"
        raise InputError(f"{file or sources.variant.name} never mentions {name}; {remedy}")
    if file or re.search(
        rf"\b{name}\s*=(?!=)|\b(?:int|bool|unsigned|size_t|typename|define)\s+{name}\b", code
    ):
        raise InputError(f"{name} is not a plain #define or a constant there; make it one, and sweep that")
    return Tunable(name, ())


def with_values(sources: Sources, values: Mapping[str, str], tunables: Sequence[Tunable]) -> Sources:
    """Every line keeps its number, so that a compiler's error points into the team's own file."""
    texts: dict[str, str] = {}
    definitions = (definition for tunable in tunables for definition in tunable.definitions)
    for one in sorted(definitions, key=lambda one: -one.start):
        text = texts.get(one.file) or sources.text(one.file)
        breaks = " \\\n" * text.count("\n", one.start, one.end)
        texts[one.file] = (
            text[: one.start] + " " * (not one.value) + breaks + values[one.name] + text[one.end :]
        )
    contents = sources.contents | {
        name: text.encode(errors="surrogateescape") for name, text in texts.items()
    }
    macros = tuple((tunable.name, values[tunable.name]) for tunable in tunables if not tunable.definitions)
    return replace(sources, contents=contents, variant=replace(sources.variant, macros=macros))
