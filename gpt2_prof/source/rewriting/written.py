"""A variant's files as they are written, so that each node of their trees has its offsets in the text."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.source.constants import constants_in
from gpt2_prof.source.definitions import Definitions, Function, SourceIndex, Variable, definitions_under
from gpt2_prof.source.directives import lex
from gpt2_prof.source.edits import Replacement, SourceEdit, overlap, rewritten
from gpt2_prof.source.launches import launches_at
from gpt2_prof.source.lexer import LEXEME, Token, directives, masked, words
from gpt2_prof.source.macros import DECORATIONS
from gpt2_prof.source.syntax import Syntax, parse, short_name
from gpt2_prof.source.values import CallFrame, Expression
from gpt2_prof.source.walk import SourceWalk

DECORATION = re.compile(
    "|".join(
        rf"\b{name}\b" + (r" *\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)" if macro.parameters else "")
        for name, macro in DECORATIONS.items()
    )
)
DIM3_DECLARATION = re.compile(r"(?<=\bdim3 ) *\w+ *[(=][^;{}]*(?<! ) *;")


class TextChange(NamedTuple):
    file: str
    replacement: Replacement


def replacing(node: Syntax, text: str) -> TextChange:
    return TextChange(node.place.file, Replacement(node.start, node.end, text))


def before(node: Syntax, text: str) -> TextChange:
    return TextChange(node.place.file, Replacement(node.start, node.start, text))


def after(node: Syntax, text: str) -> TextChange:
    return TextChange(node.place.file, Replacement(node.end, node.end, text))


def callee(node: Syntax | None) -> str:
    """Return the name of the function that a node calls, which is empty if it is no call."""
    return short_name(node.child("function")) if node and node.kind == "call_expression" else ""


def names_in(node: Syntax) -> list[Syntax]:
    return [inner for inner in node.descendants() if inner.kind in ("identifier", "type_identifier")]


def uses_of(variable: Variable, function: Function) -> list[Syntax]:
    """Return where a function names one of its variables, except to declare it."""
    named = (node for node in names_in(function.node) if node.text == variable.name)
    return [node for node in named if node.role != "declarator" and function.variable(node) is variable]


def _braced(declaration: re.Match[str]) -> str:
    """Write `dim3 grid(a, b)` with braces, since the grammar would take it for a function's declaration."""
    letters, depth, is_assigned = list(declaration[0]), 0, False
    for position, letter in enumerate(letters):
        depth -= letter == ")"
        if depth == 0:
            is_assigned = letter == "=" or (is_assigned and letter != ",")
            letters[position] = letter if is_assigned else {"(": "{", ")": "}"}.get(letter, letter)
        depth += letter == "("
    return "".join(letters)


@lru_cache(maxsize=256)
def _definitions_as_written(file: str, text: str) -> Definitions:
    live = {token.offset for token in lex(text).tokens}
    code = LEXEME.sub(lambda word: word[0] if word.start() in live else " " * len(word[0]), masked(text))
    code = DECORATION.sub(lambda word: " " * len(word[0]), code.replace("\n", " "))
    code = DIM3_DECLARATION.sub(_braced, code) + " "
    lines = enumerate(re.finditer(r"[^\n]*\n", text + "\n"), 1)
    tokens = [Token(code[line.start() : line.end()], number, line.start()) for number, line in lines]
    return definitions_under(parse(file, tokens, exact=True))


@dataclass(frozen=True, eq=False)
class KernelEntry:
    """A kernel as one launch enters it. Without a launch, its parameters and block are unknown."""

    code: "WrittenCode"
    frame: CallFrame

    @property
    def kernel(self) -> Function:
        return self.frame.function

    @property
    def configuration(self) -> list[Expression]:
        """The grid, the block and whatever else stands between <<< and >>>."""
        if not (call := self.frame.caller):
            return []
        return [
            call.at(node) for between in call.node.of_kind("kernel_call_syntax") for node in between.children
        ]

    @cached_property
    def reached(self) -> list[Expression]:
        """Its nodes and those of the functions that it calls, in the order in which they run."""
        return list(SourceWalk(self.code, device=True).through(self.frame))

    @cached_property
    def names(self) -> set[str]:
        return {part.node.text for part in self.reached if part.is_name}

    @cached_property
    def hidden_words(self) -> set[str]:
        """The words that macros and the functions that it calls bring into the kernel."""
        functions = {part.frame.function for part in self.reached}
        called = (words(function.node.text) for function in functions - {self.kernel})
        return set().union(*called, *map(self.code.hidden_by_macros, functions))


class WrittenCode(SourceIndex):
    """No macro is expanded, so a function that the parser can't read without one is left alone."""

    def __init__(self, texts: Mapping[str, str], editable: Collection[str] | None = None) -> None:
        super().__init__(texts)
        self.texts, self.editable = self._texts, texts if editable is None else editable
        self.entries = cache(self._entries)
        self.constant = cache(self._constant)

    def _parse(self, file: str) -> Definitions:
        return _definitions_as_written(file, self.texts[file])

    def text(self, node: Syntax, changes: Iterable[TextChange] = ()) -> str:
        """Return a node as it is written, with its comments and line breaks, and with changes made in it."""
        moved = (Replacement(start - node.start, end - node.start, new) for _, (start, end, new) in changes)
        return rewritten(self.texts[node.place.file][node.start : node.end], moved)

    def _constant(self, name: str) -> str | None:
        """Return the value of a macro or a constant, if all its definitions agree."""
        found = (constant for text in self.texts.values() if name in text for constant in constants_in(text))
        values = {constant.value for constant in found if constant.name == name and not constant.is_default}
        return values.pop() if len(values) == 1 else None

    @property
    def kernel_names(self) -> list[str]:
        functions = (function for file in self._mentioning("__global__") for function in file.functions)
        return list(dict.fromkeys(function.name for function in functions if function.is_kernel))

    def is_macro(self, name: str) -> bool:
        return name in self._macros

    def hidden_by_macros(self, function: Function) -> set[str]:
        """Return the words that the macros which a function uses bring into it."""
        used = (self._macros.get(node.text) for node in names_in(function.node))
        return {word for macro in used if macro for word in set(macro.body) - set(macro.parameters or ())}

    def is_conditional(self, node: Syntax, function: Function) -> bool:
        """Whether a node of a function has an #if in it, or lies in one that the function opens."""
        depth = 0
        for directive in directives(self.texts[node.place.file], "if", "ifdef", "ifndef", "else", "endif"):
            if node.start < directive.end < node.end:
                return True
            if function.node.start < directive.end < node.start and directive.name != "else":
                depth += -1 if directive.name == "endif" else 1
        return depth != 0

    def calls_at(self, places: Iterable[Place]) -> Iterator[Expression]:
        """Yield the calls that begin on these lines, in the files that may be edited."""
        for file, own in grouped(places, lambda place: place.file).items():
            for function in self.in_file(file).functions if file in self.editable else ():
                calls = (node for node in function.node.descendants() if callee(node) and node.place in own)
                if not function.node.is_damaged:
                    yield from (Expression(node, CallFrame(function, function.node)) for node in calls)

    def launched_by(self, parts: Iterable[Expression]) -> list[KernelEntry]:
        launches = (launch for part in parts for launch in launches_at(part))
        return [KernelEntry(self, frame) for launch in launches for frame in launch.frames(self)]

    def _entries(self, kernel: str) -> list[KernelEntry]:
        """Return a kernel as each of its launches enters it. One that was not read whole has no entries."""
        if len(defined := self.kernels(kernel)) != 1 or defined[0].node.is_damaged:
            return []
        functions = (function for file in self._mentioning(kernel) for function in file.functions)
        hosts = (CallFrame(host, host.node) for host in functions if kernel in host.node.text)
        parts = (Expression(node, host) for host in hosts for node in host.body.descendants())
        entries = [entry for entry in self.launched_by(parts) if entry.kernel is defined[0]]
        return entries or [KernelEntry(self, CallFrame(defined[0], defined[0].node))]

    def edits(self, summary: str, changes: Iterable[TextChange]) -> list[SourceEdit]:
        """Return one edit, or none if the changes are none, overlap, or reach a file that must stay."""
        by_file = grouped(sorted(set(changes)), lambda change: change.file)
        replacements = {file: [change.replacement for change in own] for file, own in by_file.items()}
        allowed = replacements and all(
            file in self.editable and not overlap(own) for file, own in replacements.items()
        )
        return [SourceEdit(summary, replacements)] if allowed else []

    def edited(self, edit: SourceEdit) -> "WrittenCode":
        changed = {file: rewritten(self.texts[file], own) for file, own in edit.replacements.items()}
        return WrittenCode(self.texts | changed, self.editable)
