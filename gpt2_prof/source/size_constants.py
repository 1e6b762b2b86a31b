"""The constants at which a function's code may take another path: those that it may compare a size with.

The source must be preprocessed. A constant too many costs only a few more cases, so a name is taken to keep
the value that it is declared with, whatever its scope.
"""

import re
from collections.abc import Iterator

from gpt2_prof.core.containers import closure
from gpt2_prof.source.arithmetic import CType, Evaluator, NotConstant, Number
from gpt2_prof.source.definitions import Function, SourceIndex
from gpt2_prof.source.syntax import NAMES, Syntax, short_name

TESTS = ("<", "<=", ">", ">=", "==", "!=", "%")
BOUNDS = ("case_statement", "array_declarator")
SPACE = re.compile(r"__attribute__\(\((global|device|host)\)\)")  # what __global__ and its like expand to
MOST_OTHERS = 8  # beside those that the host compares with
MOST = 40


class DeclaredValues(Evaluator):
    def __init__(self, function: Function, index: SourceIndex) -> None:
        self.function, self.index = function, index
        self.open: list[str] = []  # the names that are being worked out

    def value(self, node: Syntax) -> Number:
        if node.kind not in ("identifier", "qualified_identifier"):
            return super().value(node)
        name = short_name(node)
        variable = self.function.variable(node) or self.index.variable(name)
        if not (variable and variable.value) or name in self.open:
            raise NotConstant(node)
        self.open.append(name)
        try:
            braced = variable.value.children if variable.value.kind == "initializer_list" else []
            return self.value(braced[0] if braced else variable.value)
        finally:
            self.open.pop()

    def constants(self) -> Iterator[tuple[int, Syntax]]:
        """Yield each whole number above 1 in the function's body, with the largest expression for it."""
        pending = self.function.node.having("body")
        while pending:
            node = pending.pop()
            try:
                number = self.value(node)
            except NotConstant:
                pending += reversed(node.children)
            else:
                if number.type < CType.FLOAT and number.value > 1:
                    yield number.value, node


def _is_compared(constant: Syntax) -> bool:
    owner = constant.parent or constant
    is_clamp = owner.parent and short_name(owner.parent.child("function")) in ("min", "max")
    return bool(owner.operator in TESTS or owner.kind in BOUNDS or is_clamp)


def _is_for_a_message(constant: Syntax) -> bool:
    """Whether it is passed beside a string, as __LINE__ is."""
    return bool(constant.parent and constant.parent.of_kind("string_literal", "concatenated_string"))


def with_space_keywords(preprocessed: str) -> str:
    return SPACE.sub(r"__\1__", preprocessed)


def size_constants(preprocessed: str, function: str) -> list[int]:
    """Return the constants of a function and of all that it names, kernels included.

    First come those that host code compares with. Then come a few that kernels compare with or size an array
    by, and any others of the host's, which a helper may be handed.
    """
    index = SourceIndex({"": with_space_keywords(preprocessed)})

    def named_in(caller: Function) -> Iterator[Function]:
        names = dict.fromkeys(node.text for node in caller.node.descendants() if node.kind in NAMES)
        return (callee for name in names for callee in index.functions(name))

    by_host, by_kernels, others = list[int](), list[int](), list[int]()
    for reached in closure(index.functions(function), named_in):
        on_host = reached.runs_on(device=False)
        for value, node in DeclaredValues(reached, index).constants():
            if on_host and _is_compared(node):
                by_host.append(value)
            elif value.bit_count() == 1 or _is_for_a_message(node):  # powers of two are tried anyway
                continue
            elif on_host or _is_compared(node):
                (others if on_host else by_kernels).append(value)
    rest = [value for value in dict.fromkeys([*by_kernels, *others]) if value not in by_host]
    return [*dict.fromkeys(by_host), *rest[:MOST_OTHERS]][:MOST]
