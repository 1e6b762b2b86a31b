"""Where an expression's value comes from, through local variables and the arguments of calls."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpt2_prof.core.containers import closure
from gpt2_prof.source.definitions import Function, Variable
from gpt2_prof.source.syntax import NUMBER_TYPE, Syntax, bare, short_name

# For each kind of expression that can lead to a pointer, the roles of the parts that may hold it.
BASE_ROLES = {
    **dict.fromkeys(("subscript_expression", "pointer_expression", "update_expression"), ("argument",)),
    "conditional_expression": ("consequence", "alternative"),
    "parameter_pack_expansion": ("pattern",),
}


@dataclass(frozen=True, eq=False)
class CallFrame:
    """A function, or a named lambda in it, as one call enters it."""

    function: Function
    body: Syntax
    caller: "Expression | None" = None
    arguments: Mapping[str, list["Expression"]] = field(default_factory=dict)  # a pack has several
    receiver: "Expression | None" = None  # the object whose method this is
    depth: int = 0


class Expression(NamedTuple):
    node: Syntax
    frame: CallFrame

    def at(self, node: Syntax) -> "Expression":
        return Expression(node, self.frame)

    def parts(self, *roles: str) -> list["Expression"]:
        return [self.at(node) for node in self.node.having(*roles)]

    @property
    def is_name(self) -> bool:
        return self.node.kind in ("identifier", "type_identifier")

    @property
    def variable(self) -> Variable | None:
        return self.frame.function.variable(self.node) if self.is_name else None

    @property
    def root_parameter(self) -> int | None:
        """Its position, if this names a parameter of the function that the walk began in."""
        variable, parameters = self.variable, self.frame.function.parameters
        if variable and self.frame.depth == 0 and variable.declaration in parameters:
            return parameters.index(variable.declaration)
        return None

    def origins(self) -> list["Expression"]:
        """What a name may have been given before this use."""
        if not self.is_name:
            return []
        variable, function = self.variable, self.frame.function
        passed = self.frame.arguments.get(self.node.text, [])
        if variable is None:
            return passed
        later = [node for node in function.assignments.get(variable, []) if node.end <= self.node.start]
        if variable.declaration in function.parameters:
            return [*passed, *map(self.at, later)]
        return [self.at(node) for node in (variable.value, *later) if node]


def ingredients(expression: Expression) -> list[Expression]:
    return expression.origins() or [expression.at(child) for child in expression.node.children]


def depends_on_parameters(expression: Expression) -> bool:
    return any(part.root_parameter is not None for part in closure([expression], ingredients))


def depends_on(expression: Expression, *names: str) -> bool:
    return any(part.is_name and part.node.text in names for part in closure([expression], ingredients))


def inputs_of(arguments: Iterable[Expression]) -> frozenset[int]:
    """The root function's parameters that these mention, except by way of a local number."""

    def step(expression: Expression) -> list[Expression]:
        variable = expression.variable
        is_local = variable and variable.declaration.kind == "declaration"
        if variable and is_local and not variable.is_indirect and any(map(NUMBER_TYPE.match, variable.words)):
            return []
        return ingredients(expression)

    positions = (part.root_parameter for part in closure(arguments, step))
    return frozenset(position for position in positions if position is not None)


def toward_base(expression: Expression) -> list[Expression]:
    """One step from an address, or from an element, toward the pointer that it is reached through."""
    node = expression.node
    if (inner := bare(node)) is not node:
        return [expression.at(inner)]
    if node.kind in BASE_ROLES:
        return expression.parts(*BASE_ROLES[node.kind])
    if node.kind == "binary_expression" and node.operator in ("+", "-"):
        return expression.parts("left")
    variable = expression.variable
    return expression.origins() if variable and (variable.is_indirect or "auto" in variable.words) else []


def function_names(target: Expression) -> list[str]:
    """What a call may run, also through a variable, a table, a parameter or a template's parameter."""

    def step(part: Expression) -> list[Expression]:
        if part.node.kind in ("type_descriptor", "initializer_list"):
            return [part.at(child) for child in part.node.children]
        return part.origins() or toward_base(part)

    ends = [part for part in closure([target], step) if not step(part)]
    return list(dict.fromkeys(name for part in ends if (name := short_name(part.node))))
