"""Adding and removing whole statements, with the file's own indentation and line endings."""

import re
from collections.abc import Collection, Iterator, Sequence

from gpt2_prof.source.control import LOOPS
from gpt2_prof.source.definitions import variables_of
from gpt2_prof.source.edits import Replacement
from gpt2_prof.source.lexer import masked
from gpt2_prof.source.rewriting.written import TextChange, WrittenCode, after, before, callee, replacing
from gpt2_prof.source.syntax import Syntax, arguments_of, is_cast, short_name
from gpt2_prof.source.values import Expression

CHANGES = ("assignment_expression", "update_expression")
CHECKER = re.compile(r"check|chk|err|assert|safe|call|try", re.IGNORECASE)  # a macro such as cudaCheck
COMMENT_LINES = re.compile(r"(?:^[ \t]*//[^\n]*\n)+\Z", re.MULTILINE)
BLANK_LINE = re.compile(r"(?<=\n)[ \t]*\r?\n\Z")
LOOK_BACK = 2000  # characters


def statement_of(call: Syntax) -> Syntax | None:
    """Return the statement that is just this call, or the call within a macro that checks its status."""
    outer = call.parent
    checker = outer.parent if outer and outer.kind == "argument_list" else None
    if checker and CHECKER.search(callee(checker)) and arguments_of(checker) == [call]:
        outer = checker.parent
    return outer if outer and outer.kind == "expression_statement" else None


def in_block(statement: Syntax) -> bool:
    return statement.parent is not None and statement.parent.kind == "compound_statement"


def changed_in(node: Syntax) -> list[Syntax]:
    """Return what a node assigns to, increments or decrements."""
    return [
        target
        for inner in node.descendants()
        if inner.kind in CHANGES
        for target in inner.having("left", "argument")
    ]


def has_effects(node: Syntax, own_names: Collection[str] = ()) -> bool:
    """Whether it may change anything but the variables named. Any call may."""
    calls = (inner for inner in node.descendants() if inner.kind == "call_expression" and not is_cast(inner))
    return any(calls) or any(target.text not in own_names for target in changed_in(node))


class Layout:
    """How the statements of one file lie on its lines."""

    def __init__(self, code: WrittenCode, node: Syntax) -> None:
        self.file = node.place.file
        self.text = code.texts[self.file]
        self.newline = "\r\n" if "\r\n" in self.text else "\n"

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def _begins_line(self, node: Syntax) -> bool:
        return not self.text[self.line_start(node.start) : node.start].strip()

    def _next_line(self, node: Syntax) -> int | None:
        """Return where the next line begins, if at most a comment follows the node on its own."""
        rest = re.compile(r"[ \t]*(?://[^\n]*(?<!\\)(?<!\\\r)|/\*(?:(?!\*/)[^\n])*\*/[ \t]*\r?|\r?)\n")
        return found.end() if (found := rest.match(self.text, node.end)) else None

    def _back_over(self, pattern: re.Pattern[str], offset: int) -> int:
        found = pattern.search(self.text, max(0, offset - LOOK_BACK), offset)
        return found.start() if found else offset

    def _insertion(self, offset: int, indent: str, lines: Sequence[str]) -> TextChange:
        text = "".join(indent + line + self.newline for line in lines)
        return TextChange(self.file, Replacement(offset, offset, text))

    def indent(self, node: Syntax) -> str:
        line = self.text[self.line_start(node.start) : node.start]
        return line[: len(line) - len(line.lstrip())]

    def step(self, node: Syntax) -> str:
        """Return one level of indentation, as it is in the function's body."""
        blocks = [outer for outer in node.ancestors() if outer.kind == "compound_statement"]
        inner = self.indent(blocks[-1].children[0]).removeprefix(self.indent(blocks[-1])) if blocks else ""
        return inner if 0 < len(inner) <= 8 else "    "

    def added_after(self, statement: Syntax, line: str) -> TextChange:
        """Add a statement after one that stands in a block."""
        if offset := self._next_line(statement):
            return self._insertion(offset, self.indent(statement), [line])
        return after(statement, f" {line}")

    def added_before(self, statement: Syntax, line: str) -> TextChange:
        """Add a statement before one that stands in a block, and before that one's comment."""
        if not self._begins_line(statement):
            return before(statement, f"{line} ")
        offset = self._back_over(COMMENT_LINES, self.line_start(statement.start))
        return self._insertion(offset, self.indent(statement), [line])

    def added_last(self, loop: Syntax, line: str) -> list[TextChange]:
        """Add a statement at the end of a loop's body, which gets braces if it has none."""
        body = loop.having("body")[0]
        if body.kind == "compound_statement":
            return [self.added_after(body.children[-1], line)]
        if not (offset := self._next_line(body)):
            return [before(body, "{ "), after(body, f" {line} }}")]
        header_end = len(masked(self.text)[: body.start].rstrip())
        if self._begins_line(body):
            opening = Replacement(header_end, header_end, " {")
            step = self.indent(body).removeprefix(self.indent(loop))
        else:
            step = self.step(loop)
            opening = Replacement(header_end, body.start, f" {{{self.newline}{self.indent(loop)}{step}")
        closing = self._insertion(offset, self.indent(loop), [step + line, "}"])
        return [TextChange(self.file, opening), closing]

    def replaced_by(self, statement: Syntax, lines: Sequence[str]) -> TextChange:
        return replacing(statement, (self.newline + self.indent(statement)).join(lines))

    def comment_above(self, start: int, subject: str) -> int:
        """Return where a one-line comment on this subject begins above the line at `start`, or `start`."""
        comment = self._back_over(COMMENT_LINES, start)
        text = self.text[comment:start]
        return comment if text.count("\n") == 1 and re.search(subject, text, re.IGNORECASE) else start

    def removed(self, statement: Syntax, subject: str) -> TextChange:
        """Remove a statement, with its comment if that matches `subject`, and leave no extra blank line."""
        if not in_block(statement):
            return replacing(statement, "{}")
        if not self._begins_line(statement):
            start = len(self.text[: statement.start].rstrip(" \t"))
            return TextChange(self.file, Replacement(start, statement.end, ""))
        if not (end := self._next_line(statement)):
            end = len(self.text) - len(self.text[statement.end :].lstrip(" \t"))
            return TextChange(self.file, Replacement(statement.start, end, ""))
        start = self.line_start(statement.start)
        if self.text[self.line_start(start - 1) : start].lstrip().startswith("#pragma unroll"):
            start = self.line_start(start - 1)
        start = self.comment_above(start, subject)
        if re.compile(r"[ \t]*[\r\n}]").match(self.text, end):
            start = self._back_over(BLANK_LINE, start)
        return TextChange(self.file, Replacement(start, end, ""))


def _is_emptied(node: Syntax, gone: Collection[Syntax]) -> bool:
    """Whether a block, a branch or a `for` loop does nothing once these statements are gone."""
    if node in gone:
        return True
    if node.kind in ("compound_statement", "else_clause"):
        return bool(node.children) and all(_is_emptied(child, gone) for child in node.children)
    if node.kind not in ("if_statement", "for_statement"):
        return False
    own = [variable.name for first in node.having("initializer") for variable in variables_of(first)]
    return all(
        _is_emptied(child, gone)
        if child.role in ("consequence", "alternative", "body")
        else not has_effects(child, own)
        for child in node.children
    )


def removals(code: WrittenCode, statements: Collection[Syntax], subject: str) -> Iterator[TextChange]:
    """Remove statements, with the branches and loops that hold nothing else."""
    for statement in statements:
        emptied = (outer for outer in statement.ancestors() if _is_emptied(outer, statements))
        whole = [outer for outer in emptied if outer.kind in ("if_statement", *LOOPS) or in_block(outer)]
        yield Layout(code, statement).removed(whole[-1] if whole else statement, subject)


def plain_statement(call: Expression, code: WrittenCode) -> Syntax | None:
    """Return the statement that is just this call, unless an #if decides on it."""
    statement = statement_of(call.node)
    return None if not statement or code.is_conditional(statement, call.frame.function) else statement


def checked_like(statement: Syntax, call: Syntax, new_call: str) -> str:
    """Return a statement for a new call, within the macro that checks the status of `call`, if one does."""
    outer = statement.children[0]
    return f"{new_call};" if outer is call else f"{short_name(outer.child('function'))}({new_call});"
