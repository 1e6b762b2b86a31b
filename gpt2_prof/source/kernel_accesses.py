"""A kernel's reads and writes of shared and global memory, in the order in which they run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from itertools import islice

from gpt2_prof.core.containers import closure
from gpt2_prof.core.places import Place
from gpt2_prof.source.control import LOOPS, branches_before, path_to
from gpt2_prof.source.definitions import Variable
from gpt2_prof.source.rewriting.threads import ThreadValues, varies
from gpt2_prof.source.rewriting.written import KernelEntry, callee
from gpt2_prof.source.syntax import Syntax, arguments_of, bare, is_cast
from gpt2_prof.source.values import Expression, toward_base

DEEPEST = 12  # an index is followed through this many variables
MOST_TERMS = 200
VECTOR_TYPE = re.compile(r"(?:float|int|half|bfloat16|x)\d+$")
CONVERSION = re.compile(r"__ldg|__float2\w+|\w*to_?tf32|make_float\d")


class AccessKind(Flag):
    READ = auto()
    WRITE = auto()
    UNKNOWN = auto()  # its address is handed on, or it is a struct


ASYNC_COPY = "__pipeline_memcpy_async"
# What a library function does through the pointer at each position.
POINTER_ARGUMENTS = {
    ("load_matrix_sync", 1): AccessKind.READ,
    ("store_matrix_sync", 0): AccessKind.WRITE,
    (ASYNC_COPY, 0): AccessKind.WRITE,
    (ASYNC_COPY, 1): AccessKind.READ,
    ("__ldg", 0): AccessKind.READ,
    ("atomicAdd", 0): AccessKind.WRITE,
}


@dataclass(frozen=True, eq=False)
class ArrayAccess:
    array: str  # as the kernel calls it
    variable: Variable  # the shared variable or the kernel's parameter that it lies in
    kind: AccessKind
    at: Expression  # the element, or the address that a function is given
    indices: tuple[Expression, ...]
    is_element: bool

    @property
    def place(self) -> Place:
        return self.at.node.place

    @property
    def function(self) -> str:
        """The function that it is an argument of, if any."""
        return callee(outer.parent) if (outer := self.at.node.parent) else ""

    @property
    def is_shared(self) -> bool:
        return "__shared__" in self.variable.words

    @property
    def choices(self) -> list[Expression]:
        """The tests such as `lane == 0` by which one thread may stand for several."""
        tests = (test for branch in branches_before(self.at) for test in branch.parts("condition"))
        parts = (
            t.at(node) for t in tests for node in t.node.descendants() if node.operator in ("==", "!", "!=")
        )
        return list(filter(varies, parts))

    @cached_property
    def _index(self) -> tuple[object, ...]:
        parts = (*self.indices, *self.choices)
        return tuple(term for part in parts for term in (*islice(_terms(part), MOST_TERMS), ","))

    def has_index_of(self, other: "ArrayAccess") -> bool:
        """Whether both use one formula of the thread's index, so that a thread meets its own element."""
        alike = self.is_element and other.is_element and self._index == other._index
        return alike and any(map(varies, self.indices))


def _terms(part: Expression, depth: int = 0) -> Iterator[object]:
    """Yield a formula's terms, with each variable's first value and step in place of its name."""
    node, variable = bare(part.node), part.at(bare(part.node)).variable
    if variable and depth < DEEPEST and len(origins := part.at(node).origins()) == 1:
        loop = variable.declaration.parent
        steps = loop.having("update") if loop else []
        yield from _terms(origins[0], depth + 1)
        yield from (step.text.replace(variable.name, "", 1) for step in steps)
    elif node.kind == "binary_expression":
        yield node.operator
        yield from (term for side in part.at(node).parts("left", "right") for term in _terms(side, depth))
    else:
        yield variable or node.text


def _dimensions(variable: Variable) -> int:
    declarators = closure([variable.declarator], lambda node: node.having("declarator"))
    return sum(node.kind in ("array_declarator", "pointer_declarator") for node in declarators)


def _use_of(name: Expression, dimensions: int) -> tuple[Syntax, list[Syntax], bool]:
    """Return the whole expression that a name is the base of, its indices, and whether it is an element."""
    node, indices = name.node, []
    while outer := node.parent:
        if outer.kind == "subscript_expression" and node.role == "argument":
            indices += [index for listed in outer.having("indices") for index in listed.children]
            dimensions -= 1
        elif outer.kind == "pointer_expression":
            dimensions += 1 if outer.operator == "&" else -1
        elif dimensions > 0 and outer.kind == "binary_expression" and outer.operator in ("+", "-"):
            indices += [side for side in outer.having("left", "right") if side is not node]
        elif outer.kind == "argument_list" and outer.parent and is_cast(outer.parent):
            outer = outer.parent
        elif outer.kind not in ("parenthesized_expression", "cast_expression", "field_expression"):
            break
        node = outer
    return node, indices, dimensions <= 0


def _kind_of(use: Syntax, is_element: bool) -> AccessKind | None:
    """Return None where the use only sets another pointer, whose own uses are followed."""
    if not (outer := use.parent):
        return None
    if is_element:
        is_target = use.role == "left" and outer.kind == "assignment_expression"
        if is_target and outer.operator == "=":
            return AccessKind.WRITE
        changes = is_target or outer.kind == "update_expression"
        return AccessKind.READ | AccessKind.WRITE if changes else AccessKind.READ
    if outer.kind == "argument_list" and (call := outer.parent):
        return POINTER_ARGUMENTS.get((callee(call), outer.children.index(use)), AccessKind.UNKNOWN)
    return None if outer.kind == "init_declarator" else AccessKind.UNKNOWN


class KernelAccesses:
    def __init__(self, entry: KernelEntry) -> None:
        self.entry, self._constants = entry, ThreadValues(entry)

    def _is_false(self, test: Expression) -> bool:
        test = test.at(bare(test.node))
        if test.node.operator == "&&":
            return any(map(self._is_false, test.parts("left", "right")))
        return self._is_settled(test) and self._constants.of(test) == 0

    def _is_settled(self, test: Expression) -> bool:
        """Whether it has only constants. A variable may change after its first value."""
        variables = (test.at(node).variable for node in test.node.descendants())
        return all(variable.is_constant for variable in variables if variable)

    @cached_property
    def live(self) -> list[Expression]:
        """The kernel's nodes, less the branches that its constants switch off."""
        dead = set()
        for part in self.entry.reached:
            for test in part.parts("condition") if part.node.kind == "if_statement" else ():
                if self._is_false(test):
                    dead |= {*part.parts("consequence")}
                elif self._is_settled(test) and self._constants.of(test.at(bare(test.node))):
                    dead |= {*part.parts("alternative")}
        if not dead:
            return self.entry.reached
        return [p for p in self.entry.reached if dead.isdisjoint(outer for _, outer in path_to(p))]

    def calls(self, *names: str) -> list[Expression]:
        return [part for part in self.live if callee(part.node) in names]

    def _array_of(self, name: Expression) -> tuple[str, Variable] | None:
        """Follow a name to the one shared variable or pointer parameter of the kernel that it lies in."""
        kernel = self.entry.kernel
        pointers: list[Variable] = []
        for _ in range(4 * DEEPEST):
            if variable := name.variable:
                if "__shared__" in variable.words:
                    # A kernel carves its dynamic shared memory into arrays by pointers at its top.
                    carved = pointers if "extern" in variable.words else []
                    return (*carved, variable)[0].name, variable
                if name.frame is self.entry.frame and variable.declaration in kernel.parameters:
                    return (variable.name, variable) if variable.is_indirect else None
                block = variable.declaration.parent
                if block and block.parent is kernel.node and not varies(name):
                    pointers.append(variable)
            if len(bases := toward_base(name)) != 1:
                break
            name = bases[0]
        return None

    @cached_property
    def by_name(self) -> dict[Expression, ArrayAccess]:
        """Each access, by the node that names its array."""
        found = {}
        for name in self.live:
            variable = name.variable if name.node.role != "declarator" else None
            if variable and (array := self._array_of(name)):
                use, indices, is_element = _use_of(
                    name, _dimensions(variable) or int("auto" in variable.words)
                )
                # The members of a struct in shared memory are not told apart.
                has_members = not _dimensions(array[1]) and use.kind != "identifier"
                if kind := AccessKind.UNKNOWN if has_members else _kind_of(use, is_element):
                    found[name] = ArrayAccess(
                        *array, kind, name.at(use), (*map(name.at, indices),), is_element
                    )
        return found

    @property
    def all(self) -> list[ArrayAccess]:
        return list(self.by_name.values())

    @property
    def written_once(self) -> list[str]:
        """The global arrays of which each thread writes one value, if that is all that the kernel writes."""
        kinds = {part.node.kind for part in self.live}
        is_plain = kinds.isdisjoint((*LOOPS, "gnu_asm_expression")) and not any(
            map(VECTOR_TYPE.search, self.entry.names | self.entry.hidden_words)
        )
        writes = [access for access in self.all if access.kind is not AccessKind.READ]
        arrays = [access.array for access in writes if access.is_element and not access.is_shared]
        by_all = all(any(map(varies, access.indices)) and not access.choices for access in writes)
        return arrays if is_plain and by_all and len({*arrays}) == len(writes) else []

    def within(self, part: Expression) -> list[ArrayAccess]:
        """Return the accesses that are written in a node."""
        return [own for node in part.node.descendants() if (own := self.by_name.get(part.at(node)))]

    def copied_from(self, write: ArrayAccess) -> set[str] | None:
        """Return the global arrays whose values a write stores, perhaps converted or scaled.

        There are none if it stores a constant. The answer is None if it stores anything else.
        """
        outer = write.at.node.parent
        if not outer or not (outer.operator == "=" or write.function == ASYNC_COPY):
            return None
        return self._copied(write.at.at(outer.children[-1] if write.is_element else outer.children[1]))

    def _copied(self, value: Expression, depth: int = 0) -> set[str] | None:
        node = bare(value.node)
        if own := [access for access in self.within(value.at(node)) if bare(access.at.node) is node]:
            return None if own[0].is_shared else {own[0].array}
        if node.kind == "number_literal":
            return set()
        value = value.at(node)
        if node.kind == "conditional_expression":
            parts = value.parts("consequence", "alternative")
        elif node.kind == "field_expression":
            parts = value.parts("argument")
        elif CONVERSION.fullmatch(callee(node)):
            parts = list(map(value.at, arguments_of(node)))
        elif node.operator == "*":
            parts = [side for side in value.parts("left", "right") if varies(side)]
            parts = parts if len(parts) == 1 else []
        else:
            parts = [] if self._is_summed(value) else value.origins()
        found = [self._copied(part, depth + 1) for part in parts if depth < DEEPEST]
        return set().union(*filter(None, found)) if found and None not in found else None

    def _is_summed(self, name: Expression) -> bool:
        """Whether a variable is worked out from its own earlier value, as a sum or a maximum is."""
        for node in name.frame.function.node.descendants():
            if node.kind == "assignment_expression" and node.children[0].text == name.node.text:
                operands = (inner.text for inner in node.children[-1].descendants())
                if node.operator != "=" or name.node.text in operands:
                    return True
        return False
