"""The block size and dynamic shared memory of each launch, where constants settle them.

The source must be preprocessed, so that no macro or #if is in doubt. What is not certain is None.
"""

import math
import operator
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from gpt2_prof.core.containers import grouped
from gpt2_prof.workspace.code.definitions import Function, Variable, definitions_in
from gpt2_prof.workspace.code.syntax import Syntax, arguments_of, bare, short_name

DEEPEST = 40
INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0|[1-9]\d*)[uUlL]*")
SIZES = {"float": 4, "int": 4, "half": 2, "__half": 2, "double": 8, "float2": 8, "float4": 16}
OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
CHANGES = ("assignment_expression", "update_expression", "pointer_expression")


class LaunchSize(NamedTuple):
    threads: int | None
    dynamic_bytes: int | None


class Constants:
    """Works out expressions within one function."""

    def __init__(self, function: Function, outer: dict[str, list[Variable]]) -> None:
        self.function, self.outer = function, outer
        changes = (node for node in function.node.descendants() if node.kind in CHANGES)
        targets = (node.child("left") or node for node in changes)
        self.unsettled = {inner.text for node in targets for inner in node.descendants()}
        calls = (node for node in function.node.descendants() if node.kind == "call_expression")
        # A function may take its argument by reference. A kernel's launch and a dim3 can't.
        calls = (call for call in calls if not call.of_kind("kernel_call_syntax") and not _sides(call))
        self.unsettled |= {argument.text for call in calls for argument in arguments_of(call)}
        self.templated = set(map(short_name, function.template_parameters))

    def _variable(self, name: Syntax) -> Variable | None:
        if local := self.function.variable(name):
            settled = local.is_constant or name.text not in self.unsettled
            return local if settled and local.declaration.kind == "declaration" else None
        # Within a class or namespace, the name could be a member's or a template parameter's.
        named = self.outer[name.text] if not self.function.scope and name.text not in self.templated else []
        return named[0] if len(named) == 1 and named[0].is_constant else None

    def value(self, node: Syntax, depth: int = 0) -> int | None:
        """A whole number that is not negative. For a dim3, the product of its sides."""
        node = bare(node)
        if depth > DEEPEST:
            return None
        if number := INTEGER.fullmatch(node.text):
            return int(number[1], 0)
        if node.kind == "sizeof_expression":
            return SIZES.get(node.text.removeprefix("sizeof").strip("( )"))
        if node.kind in ("identifier", "type_identifier"):
            variable = self._variable(node)
            if not variable or not variable.value or variable.words & {"float", "double"}:
                return None
            inside = variable.declaration in self.function.node.descendants()
            shadowed = any(map(self.function.variable, variable.value.descendants()))
            return self.value(variable.value, depth + 1) if inside or not shadowed else None
        if node.kind == "binary_expression" and node.operator in OPERATORS:
            left, right = (self.value(side, depth + 1) for side in node.having("left", "right"))
            if left is None or right is None or (not right and node.operator in ("/", "%")):
                return None
            result = OPERATORS[node.operator](left, right) if right < 64 or node.operator != "<<" else -1
            return result if 0 <= result < 1 << 31 else None
        sides = [self.value(side, depth + 1) for side in _sides(node)]
        return math.prod(side for side in sides if side is not None) if sides and all(sides) else None


def _sides(node: Syntax) -> list[Syntax]:
    if node.kind in ("call_expression", "compound_literal_expression"):
        is_dim3 = short_name(node.children[0]) == "dim3"
        return (arguments_of(node) or node.children[-1].children) if is_dim3 else []
    if node.kind == "parameter_list":  # how the grammar reads `dim3 block(x, y)`
        return [one.children[0] if len(one.children) == 1 else one for one in node.children]
    return node.children if node.kind in ("argument_list", "initializer_list") else []


def launch_sizes(source: str, kernels: Collection[str]) -> dict[str, LaunchSize]:
    """By the kernel's short name. All its launches must agree, and it must have no other use."""
    found = definitions_in("", source, ())
    outer = grouped(found.variables, lambda variable: variable.name)
    sizes: dict[str, set[LaunchSize]] = {name: set() for name in kernels}
    for function in found.functions:
        constants = Constants(function, outer)
        for body in function.node.having("body"):
            for node in body.descendants():
                if node.kind in ("identifier", "type_identifier") and node.text in kernels:
                    sizes[node.text] |= _size_at(node, constants)
    return {
        name: LaunchSize(*(column[0] if len({*column}) == 1 else None for column in zip(*own, strict=True)))
        for name, own in sizes.items()
        if own
    }


def _size_at(name: Syntax, constants: Constants) -> set[LaunchSize]:
    call = next((node for node in name.ancestors() if node.kind == "call_expression"), None)
    called = short_name(call.child("function")) if call else ""
    if called.startswith(("cudaFunc", "cudaOccupancy")):  # these launch nothing
        return set()
    written = [node for one in call.of_kind("kernel_call_syntax") for node in one.children] if call else []
    if called != name.text or len(written) < 2:  # it is launched through a pointer, or by a helper
        return {LaunchSize(None, None)}
    return {LaunchSize(constants.value(written[1]), constants.value(written[2]) if written[2:] else 0)}
