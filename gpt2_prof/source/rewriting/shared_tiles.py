"""A kernel's arrays in shared memory, with their sizes and their uses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gpt2_prof.source.definitions import Variable, variables_of
from gpt2_prof.source.rewriting.threads import ThreadValues
from gpt2_prof.source.rewriting.written import KernelEntry
from gpt2_prof.source.syntax import Syntax, short_name
from gpt2_prof.source.values import CallFrame, Expression

MOST_STATIC_BYTES = 48 * 1024
ELEMENT_BYTES = {
    **dict.fromkeys(("half", "__half", "nv_bfloat16", "__nv_bfloat16", "short"), 2),
    **dict.fromkeys(("float", "int", "uint", "unsigned", "unsigned int", "uint32_t", "half2", "__half2"), 4),
    **dict.fromkeys(("double", "float2"), 8),
    "float4": 16,
}


@dataclass(frozen=True, eq=False)
class SharedTile:
    entry: KernelEntry
    variable: Variable
    frame: CallFrame  # of the function that declares it

    @property
    def name(self) -> str:
        return self.variable.name

    @cached_property
    def extents(self) -> list[Syntax]:
        arrays = [node for node in self.variable.declarator.descendants() if node.kind == "array_declarator"]
        return [size for array in reversed(arrays) for size in array.having("size")]

    @cached_property
    def uses(self) -> list[Expression]:
        named = (part for part in self.entry.reached if part.is_name and part.node.text == self.name)
        own = (
            part for part in named if part.variable and part.variable.declarator is self.variable.declarator
        )
        return [part for part in own if part.node.role != "declarator"]

    def constant(self, node: Syntax) -> int | None:
        return ThreadValues(self.entry).of(Expression(node, self.frame))

    @cached_property
    def elements(self) -> int | None:
        sides = [self.constant(extent) or 0 for extent in self.extents]
        return math.prod(sides) if sides and min(sides) > 0 else None

    @property
    def element_bytes(self) -> int:
        """A type that is not known, such as a template's parameter, is taken for a float."""
        written = self.variable.type
        name = self.entry.code.alias(short_name(written)) or (written.text if written else "")
        return ELEMENT_BYTES.get(name, 4)

    @property
    def bytes(self) -> int:
        """Zero if its size is unknown."""
        return (self.elements or 0) * self.element_bytes


def tiles_of(entry: KernelEntry) -> Iterator[SharedTile]:
    declarations = {part.node: part.frame for part in entry.reached if part.node.kind == "declaration"}
    for declaration, frame in declarations.items():
        shared = (variable for variable in variables_of(declaration) if "__shared__" in variable.words)
        yield from (SharedTile(entry, variable, frame) for variable in shared)
