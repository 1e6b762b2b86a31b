"""The extents of arrays, worked out through the macros and constants of a team's files."""

import re
from collections.abc import Mapping, Sequence

from gpt2_prof.source.arithmetic import Evaluator, NotConstant
from gpt2_prof.source.constants import constants_in
from gpt2_prof.source.lexer import LEXEME, Token
from gpt2_prof.source.syntax import Syntax, bare, parse

MOST_ROUNDS, LONGEST = 4, 2000  # a macro may name itself


def parsed_expression(expression: str) -> Syntax:
    root = parse("", [Token(f"int extent = ({expression});", 1)])
    return bare(next((node for node in root.descendants() if node.role == "value"), root))


def _value(node: Syntax) -> int | None:
    try:
        number = Evaluator().value(node)
    except NotConstant:
        return None
    return number.value if isinstance(number.value, int) and not number.fault else None


def _addends(node: Syntax) -> list[int | None]:
    if node.kind != "binary_expression" or node.operator != "+":
        return [_value(node)]
    return [addend for side in node.having("left", "right") for addend in _addends(bare(side))]


class Extents:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts.values()

    def _meaning(self, token: re.Match[str]) -> str:
        """Return a name's value if all its definitions agree. A template's default may be overridden."""
        name = token[0]
        texts = (text for text in self._texts if name.isidentifier() and name in text)
        constants = (constant for text in texts for constant in constants_in(text) if constant.name == name)
        values = {constant.value for constant in constants if constant.value and not constant.is_default}
        return f"({values.pop()})" if len(values) == 1 else name

    def _written_out(self, expression: str) -> Syntax:
        for _ in range(MOST_ROUNDS):
            if len(expression) < LONGEST:
                expression = LEXEME.sub(self._meaning, expression)
        return parsed_expression(expression)

    def row_addends(self, extents: Sequence[str]) -> list[int | None]:
        """Return what is added up to give a row's length: [32, 1] for `32 + 1`, with None for an unknown.

        In an array of one dimension, the row is the last factor. The list is empty if no row is declared.
        """
        if len(extents) != 1:
            return _addends(self._written_out(extents[-1])) if extents else []
        size = parsed_expression(extents[0])
        if size.operator == "+":
            size = size.children[-1]
        return _addends(self._written_out(size.children[-1].text)) if size.operator == "*" else []

    def may_add(self, extents: Sequence[str]) -> bool:
        """Whether anything but zero may be added anywhere in these extents."""
        nodes = (node for extent in extents for node in self._written_out(extent).descendants())
        return any(
            (node.operator == "+" and _value(node.children[-1]) != 0)
            or (node.is_damaged and "+" in node.text)
            for node in nodes
        )

    def may_be_padded(self, extents: Sequence[str]) -> bool:
        """Whether the last extent adds something, or is odd."""
        return self.may_add(extents[-1:]) or any((term or 0) % 2 for term in self.row_addends(extents))
