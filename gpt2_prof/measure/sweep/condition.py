"""A sweep's --where: an expression in C over the swept names."""

import re
from collections.abc import Mapping, Sequence

from gpt2_prof.core import InputError
from gpt2_prof.source.arithmetic import (
    DIVIDES_BY_ZERO,
    SIZES,
    SPELLED_OUT,
    Evaluator,
    NotConstant,
    Number,
    literal,
    sign_of,
)
from gpt2_prof.source.lexer import LEXEME, Token
from gpt2_prof.source.syntax import Syntax, parse

KEYWORDS = {*SIZES, *SPELLED_OUT, "true", "false", "sizeof", "static_cast", "std", "min", "max"}
CHAINS = ({"<", "<=", ">", ">="}, {"==", "!="})
# What is not C, or does not mean there what it seems to; and what to write in its place.
NOT_C = {
    r"//|/\*": "write A / B, which rounds toward zero, and no comment",
    r"\*\*": "write a power as A * A, or as 1 << A",
    r"\bin\b": "write A == 1 || A == 2 in place of `in`",
    r"\b(?:if|else)\b": "write TEST ? A : B in place of `if` and `else`",
    r"\bis\b": "write == or != in place of `is`",
    r"\b(?:True|False)\b": "write true and false in lower case",
    r"\b\d+_\d|\b0o\d": "write numbers as in C, such as 4096, 0x1000 or 010",
    r"\"|(?<!\w)'": "write a word without quotes, as in T == float4",
}
EXAMPLE = "write a condition in C, such as 'BM * BN <= 4096 && BM % TM == 0'"


class Condition(Evaluator):
    def __init__(self, text: str, swept: Mapping[str, Sequence[str]]) -> None:
        """`swept` has the values of each name."""
        self._text, self._swept = text, swept
        self._words = {value for values in swept.values() for value in values if not literal(value)}
        self._values: Mapping[str, str] = {}
        self._verdicts: dict[tuple[str, ...], bool] = {}
        self._tree = self._parse(" ".join(text.split()))
        nodes = list(self._tree.descendants())
        self._names = {node: node.text.strip('"') for node in nodes if node.kind == "string_literal"}
        self._used = [name for name in swept if name in self._names.values()]
        for node in nodes:
            self._refuse_ambiguity(node)

    def _refusal(self, why: str) -> InputError:
        return InputError(f"--where {self._text!r} can't be used; {why}")

    def _parse(self, text: str) -> Syntax:
        """Parse it with its names in quotes, lest the grammar read `A < B && C > (D)` as a template."""
        for pattern, remedy in NOT_C.items():
            if any(found not in {*self._swept, *self._words} for found in re.findall(pattern, text)):
                raise self._refusal(remedy)

        def quoted(match: re.Match[str]) -> str:
            word, before, after = match[0], text[: match.start()].rstrip(), text[match.end() :].lstrip()
            if not word.isidentifier() or (word in KEYWORDS and after.startswith("(")):
                return word
            is_compared = before.endswith(("==", "!=")) or after.startswith(("==", "!="))
            if word in self._swept or (word in self._words and (is_compared or word not in KEYWORDS)):
                return f'"{word}"'
            if word in KEYWORDS:
                return word
            if after.startswith("("):
                raise self._refusal(f"it has no function {word}; use min, max and C's operators")
            raise self._refusal(f"{word} is not swept, so give it a -D, or write its value")

        expression = f"({LEXEME.sub(quoted, text)})"
        root = parse("", [Token(f"int kept = {expression};", 1)], max_depth=len(expression) + 3)
        whole = next((node for node in root.descendants() if node.role == "value"), None)
        # Of `A) + (B`, for example, the whole is no parenthesized expression.
        is_enclosed = whole and whole.kind == "parenthesized_expression"
        if root.is_damaged or not whole or not is_enclosed or whole.end - whole.start != len(expression):
            raise self._refusal(EXAMPLE)
        return whole

    def _refuse_ambiguity(self, node: Syntax) -> None:
        """Refuse `A < B < C` and `not A == B`. C accepts them, but not as their writer means them."""
        if node.kind != "binary_expression":
            return
        left, sign, right = node.children[0], sign_of(node), _typed(node.children[-1])
        if left.kind == "binary_expression" and any({sign, sign_of(left)} <= chain for chain in CHAINS):
            both = f"{_typed(left)} && {_typed(left.children[-1])} {sign} {right}"
            raise self._refusal(
                f"C has no chained comparisons; write {both}, or ({_typed(left)}) {sign} {right}"
            )
        if left.operator == "not" and sign not in ("&&", "||"):
            operand = _typed(left.children[-1])
            raise self._refusal(f"write !({operand} {sign} {right}), or !{operand} {sign} {right}")

    def _word(self, node: Syntax) -> str | None:
        """Return the word that a node stands for, such as float4, unless it stands for a number."""
        while node.kind == "parenthesized_expression":
            node = node.children[0]
        name = self._names.get(node, "")
        return word if (word := self._values.get(name, name)) in self._words else None

    def value(self, node: Syntax) -> Number:
        if name := self._names.get(node):
            text = self._values.get(name, name)
            return literal(text) or Number(
                0, fault=f"{text} is no number; compare it with == or != to another word, or sweep numbers"
            )
        if self._words and node.kind == "binary_expression" and (sign := sign_of(node)) in ("==", "!="):
            left, right = self._word(node.children[0]), self._word(node.children[-1])
            if left and right:
                return Number(int((left == right) == (sign == "==")))
        return super().value(node)

    def holds(self, values: Mapping[str, str]) -> bool:
        key = tuple(values[name] for name in self._used)
        if key not in self._verdicts:
            self._values = values
            try:
                result = self.value(self._tree)
            except NotConstant as error:
                raise self._refusal(
                    f"{_typed(error.node)} can't be worked out; {error.why or EXAMPLE}"
                ) from error
            if result.fault not in ("", DIVIDES_BY_ZERO):
                settings = "".join(f" {name}={values[name]}" for name in self._used)
                raise self._refusal(f"with{settings}, {result.fault}" if settings else result.fault)
            self._verdicts[key] = bool(result.value) and not result.fault
        return self._verdicts[key]


def _typed(node: Syntax) -> str:
    return node.text.replace('"', "")
