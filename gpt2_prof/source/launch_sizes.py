"""The block size and dynamic shared memory of each launch, where constants settle them.

The source must be preprocessed, so that no macro or #if is in doubt. What is not certain is None.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from gpt2_prof.core.containers import grouped
from gpt2_prof.source.arithmetic import CType, Evaluator, NotConstant, Number, converted
from gpt2_prof.source.definitions import Function, Variable, definitions_in
from gpt2_prof.source.syntax import Syntax, arguments_of, short_name

DEEPEST = 80
CHANGES = ("assignment_expression", "update_expression", "pointer_expression")


class LaunchSize(NamedTuple):
    threads: int | None
    dynamic_bytes: int | None


class Constants(Evaluator):
    """Works out expressions within one function."""

    def __init__(self, function: Function, outer: dict[str, list[Variable]]) -> None:
        self.function, self.outer, self.depth = function, outer, 0
        self.known: dict[Variable, Number] = {}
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

    def _named(self, name: Syntax) -> Number:
        variable = self._variable(name)
        if not variable or not variable.value or not variable.type:
            raise NotConstant(name)
        inside = variable.declaration in self.function.node.descendants()
        if not inside and any(map(self.function.variable, variable.value.descendants())):
            raise NotConstant(name)  # its value has a name that means something else in this function
        if variable not in self.known:
            number, declared = self.value(variable.value), variable.type.text
            self.known[variable] = number if declared == "auto" else self.cast(name, declared, number)
        return self.known[variable]

    def cast(self, node: Syntax, to: str, number: Number) -> Number:
        """Convert a number. An unknown type, such as dim3 or a team's alias, keeps a whole number."""
        try:
            return super().cast(node, to, number)
        except NotConstant:
            if number.type >= CType.FLOAT or number.value < 0:
                raise
            return number

    def value(self, node: Syntax) -> Number:
        """Return an expression's value. That of a dim3 is the product of its sides."""
        self.depth += 1
        try:
            if self.depth > DEEPEST:
                raise NotConstant(node)
            if node.kind in ("identifier", "type_identifier"):
                return self._named(node)
            if not (sides := _sides(node)):
                return super().value(node)
            if len(sides) == 1 and node.kind != "call_expression":  # as in `int threads{256}`
                return self.value(sides[0])
            if not all(sizes := [self.size(side) for side in sides]):
                raise NotConstant(node)
            return Number(math.prod(filter(None, sizes)), CType.LONG)
        finally:
            self.depth -= 1

    def size(self, node: Syntax) -> int | None:
        try:
            number = converted(self.value(node), CType.LONG)
        except NotConstant:
            return None
        return number.value if not number.fault and 0 <= number.value < 1 << 31 else None


def _sides(node: Syntax) -> list[Syntax]:
    if node.kind in ("call_expression", "compound_literal_expression"):
        is_dim3 = short_name(node.children[0]) == "dim3"
        return (arguments_of(node) or node.children[-1].children) if is_dim3 else []
    if node.kind == "parameter_list":  # how the grammar reads `dim3 block(x, y)`
        return [side.children[0] if len(side.children) == 1 else side for side in node.children]
    return node.children if node.kind in ("argument_list", "initializer_list") else []


def launch_sizes(source: str, kernels: Collection[str]) -> dict[str, LaunchSize]:
    """Return each kernel's size by its short name, if its launches agree and it has no other use."""
    found = definitions_in("", source, ())
    outer = grouped(found.variables, lambda variable: variable.name)
    sizes: dict[str, set[LaunchSize]] = {name: set() for name in kernels}
    for function in found.functions:
        constants = Constants(function, outer)
        for node in (node for body in function.node.having("body") for node in body.descendants()):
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
    written = (
        [node for brackets in call.of_kind("kernel_call_syntax") for node in brackets.children]
        if call
        else []
    )
    if called != name.text or len(written) < 2:  # it is launched through a pointer, or by a helper
        return {LaunchSize(None, None)}
    return {LaunchSize(constants.size(written[1]), constants.size(written[2]) if written[2:] else 0)}
