"""What the threads of a launch compute: whether a value differs among them, and what it is in each."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpt2_prof.core.containers import closure
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.source.arithmetic import CType, Evaluator, NotConstant, Number
from gpt2_prof.source.control import branches_before, loops_around
from gpt2_prof.source.extents import parsed_expression
from gpt2_prof.source.rewriting.written import KernelEntry, callee
from gpt2_prof.source.syntax import Syntax, arguments_of, bare
from gpt2_prof.source.values import Expression, depends_on, ingredients

ANY_SIZE = 768  # stands for a size that only a run knows, such as a row's length
TRIPS = 16  # stands for the number of times that a loop runs
DEEPEST = 60


class Triple(NamedTuple):
    x: int
    y: int = 1
    z: int = 1


def varies(expression: Expression) -> bool:
    """Whether it may differ between the threads of a block."""
    return depends_on(expression, "threadIdx")


def resolved(expression: Expression) -> Expression:
    """Follow a name to the one value that it is given, through as many names as that takes."""
    for _ in range(DEEPEST):
        expression = expression.at(bare(expression.node))
        if len(origins := expression.origins()) != 1:
            break
        expression = origins[0]
    return expression


def conditions_on(expression: Expression) -> Iterator[Expression]:
    """Yield all that decides whether a thread reaches it, and how often."""
    for control in (*branches_before(expression), *loops_around(expression)):
        yield from control.parts("condition", "update", "right")


def weight_of(expression: Expression) -> int:
    """Estimate how often it runs, from the loops around it within its kernel."""
    loops = (loop for loop in loops_around(expression) if not loop.frame.function.runs_on(device=False))
    return int(TRIPS ** sum(1 for _ in loops))


def sides_of(size: Expression) -> list[Expression]:
    """Return the sides of a grid or a block as they are written. There are none if it is changed later."""
    size = resolved(size)
    if size.variable and "dim3" in size.variable.words:
        return []
    if callee(size.node) == "dim3":
        return list(map(size.at, arguments_of(size.node)))
    listed = size.node.child("value") if size.node.kind == "compound_literal_expression" else size.node
    return list(map(size.at, listed.children)) if listed and listed.kind == "initializer_list" else [size]


def addends(node: Syntax) -> list[Syntax]:
    return _operands(node, "+")


def factors(node: Syntax) -> list[Syntax]:
    return _operands(node, "*")


def _operands(node: Syntax, sign: str) -> list[Syntax]:
    def step(part: Syntax) -> list[Syntax]:
        is_split = (inner := bare(part)).kind == "binary_expression" and inner.operator == sign
        return inner.having("left", "right") if is_split else []

    return [part for part in closure([node], step) if not step(part)]


def subscripts_of(name: Syntax) -> tuple[list[Syntax], Syntax]:
    """Return the `i` and `j` of `name[i][j]`, and that whole expression."""
    indices = []
    while (outer := name.parent) and outer.kind == "subscript_expression" and name.role == "argument":
        indices += [index for listed in outer.having("indices") for index in listed.children]
        name = outer
    return indices, name


def is_stored_to(name: Syntax) -> bool:
    """Whether a name is that of `name[i] = …`."""
    indices, element = subscripts_of(name)
    return bool(indices and element.role == "left" and element.parent and element.parent.operator == "=")


_parsed = lru_cache(maxsize=512)(parsed_expression)


class ThreadValues(Evaluator):
    """Works out whole numbers for one thread of the first block. A variable has its first value."""

    def __init__(self, entry: KernelEntry, thread: Triple | None = None, block: Triple | None = None) -> None:
        """With a thread, an unknown that is the same in all threads is taken for ANY_SIZE."""
        self.code, self.frame, self.thread = entry.code, entry.frame, thread
        self.depth = 0
        self.certain = ThreadValues(entry, block=block) if thread else None
        self.known: dict[Expression, Number] = {}
        built_in = {"threadIdx": thread, "blockDim": block, "blockIdx": thread and Triple(0, 0, 0)}
        self.built_in = {
            f"{name}.{axis}": side
            for name, sides in built_in.items()
            for axis, side in zip("xyz", sides or (), strict=False)
        }

    def of(self, expression: Expression) -> int | None:
        try:
            number = self._at(expression)
        except NotConstant:
            return None
        return int(number.value) if number.type < CType.FLOAT and not number.fault else None

    def _at(self, expression: Expression) -> Number:
        if expression not in self.known:
            outer, self.frame = self.frame, expression.frame
            try:
                self.known[expression] = self.value(expression.node)
            finally:
                self.frame = outer
        return self.known[expression]

    def value(self, node: Syntax) -> Number:
        part = Expression(node, self.frame)
        self.depth += 1
        try:
            if self.depth > DEEPEST:
                raise NotConstant(node)
            return self._worked_out(part)
        except NotConstant:
            if not self.thread or varies(part):
                raise
            return Number(ANY_SIZE)
        finally:
            self.depth -= 1

    def _worked_out(self, part: Expression) -> Number:
        node = part.node
        if node.kind == "field_expression" and node.text in self.built_in:
            return Number(self.built_in[node.text])
        if node.kind in ("type_descriptor", "initializer_list") and len(node.children) == 1:
            return self.value(node.children[0])
        if self.certain and node.operator in ("/", "%", "-") and not varies(part):
            return self.certain._at(part)  # or `C / NH`, of two unknowns, would come out as 1
        if not part.is_name:
            return super().value(node)
        if origins := part.origins():
            return self._at(origins[0])
        if node.text == "warpSize":
            return Number(WARP)
        if not part.variable and (written := self.code.constant(node.text)):
            return self._at(part.at(_parsed(written)))
        raise NotConstant(node)


def block_of(entry: KernelEntry) -> Triple | None:
    """Return the sides of a launch's block, if constants settle them."""
    sides = [ThreadValues(entry).of(side) for block in entry.configuration[1:2] for side in sides_of(block)]
    known = [side for side in sides if side and side > 0]
    return Triple(*known) if 0 < len(known) == len(sides) <= 3 else None


def first_threads(entry: KernelEntry, count: int) -> list[ThreadValues]:
    """An unknown block is taken for one row, if the kernel needs no more. Otherwise there are none."""
    has_rows = any(part.node.text == "threadIdx.y" for part in entry.reached if part.node.operator == ".")
    if not (block := block_of(entry) or (None if has_rows else Triple(max(count, 256)))):
        return []
    places = (
        Triple(n % block.x, n // block.x % block.y, n // (block.x * block.y))
        for n in range(min(count, math.prod(block)))
    )
    return [ThreadValues(entry, place, block) for place in places]


class FirstWarp:
    def __init__(self, entry: KernelEntry) -> None:
        self.lanes = first_threads(entry, WARP)

    def values(self, expression: Expression) -> list[int] | None:
        values = [value for lane in self.lanes if (value := lane.of(expression)) is not None]
        return values if 0 < len(values) == len(self.lanes) else None


def varies_in_a_warp(expression: Expression, entry: KernelEntry) -> bool:
    """Like `varies`, but `threadIdx.x / 32` and `threadIdx.x < 32` are the same throughout a warp."""
    block, constants = block_of(entry), ThreadValues(entry)
    whole_warps = not block or block.x % WARP == 0

    def step(part: Expression) -> list[Expression]:
        if whole_warps and part.node.kind == "binary_expression":
            left, right = part.parts("left", "right")
            sign, number = part.node.operator, constants.of(right)
            by_warps = number and (
                number >= 5 if sign == ">>" else sign in ("/", "<", ">=") and number % WARP == 0
            )
            if by_warps and resolved(left).node.text == "threadIdx.x":
                return []
        return ingredients(part)

    return any(part.is_name and part.node.text == "threadIdx" for part in closure([expression], step))
