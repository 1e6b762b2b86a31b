"""The tests by which a kernel's threads keep within the sizes that its op is given."""

from collections.abc import Iterator
from typing import NamedTuple

from gpt2_prof.core.containers import closure
from gpt2_prof.core.places import Place
from gpt2_prof.source.control import leaves
from gpt2_prof.source.kernel_accesses import KernelAccesses
from gpt2_prof.source.rewriting.written import KernelEntry, callee
from gpt2_prof.source.syntax import bare
from gpt2_prof.source.values import Expression, depends_on, depends_on_parameters, ingredients

ZEROS = ("0", "0.0", "0.f", "0.0f", "0.")
ROUNDING_UP = ("ceil", "ceilf", "CEIL_DIV", "ceil_div", "cdiv")


class BoundsCheck(NamedTuple):
    place: Place
    fills_zero: bool  # a tile in shared memory gets a zero for what lies outside; otherwise that is skipped


def joined_by(test: Expression, sign: str) -> list[Expression]:
    """Return the operands of a chain such as `a && b && c`."""
    test = test.at(bare(test.node))
    if test.node.operator != sign:
        return [test]
    return [operand for side in test.parts("left", "right") for operand in joined_by(side, sign)]


def _tests_a_size(test: Expression, joiner: str, sign: str, by: str = "blockIdx") -> bool:
    """Whether a test compares an index that follows `by` with a size that the op is given."""
    sides = (part.parts("left", "right") for part in joined_by(test, joiner) if part.node.operator == sign)
    return any(
        depends_on(index, by, "blockIdx") and depends_on_parameters(limit)
        for index, limit in sides
        if not depends_on(limit, "threadIdx", "blockIdx", "blockDim")
    )


def _check_at(branch: Expression, accesses: KernelAccesses) -> BoundsCheck | None:
    node, test = branch.node, branch.parts("condition")[0]
    taken, other = branch.parts("consequence"), branch.parts("alternative")
    if taken and leaves(taken[0].node):
        return BoundsCheck(node.place, False) if _tests_a_size(test, "||", ">=") else None
    in_global = any(not access.is_shared for part in taken for access in accesses.within(part))
    if not (in_global and _tests_a_size(test, "&&", "<", "threadIdx" if other else "blockIdx")):
        return None
    if not other:
        return BoundsCheck(node.place, False)
    is_choice = node.kind == "conditional_expression"
    writing = branch.at(node.parent or node) if is_choice else other[0]
    values = [other[0].node] if is_choice else [n for n in other[0].node.descendants() if n.role == "right"]
    in_tile = any(access.is_shared for access in accesses.within(writing))
    return BoundsCheck(node.place, True) if in_tile and any(v.text in ZEROS for v in values) else None


def bounds_checks(accesses: KernelAccesses) -> Iterator[BoundsCheck]:
    for part in accesses.live:
        is_branch = part.node.kind in ("if_statement", "conditional_expression") and part.parts("condition")
        if is_branch and (check := _check_at(part, accesses)):
            yield check


def grid_rounds_up(entry: KernelEntry) -> bool:
    """Whether its grid has a division that is rounded up, so that the last block may reach past the end."""

    def rounds_up(part: Expression) -> bool:
        if part.node.kind == "binary_expression" and part.node.operator == "/":
            return bare(part.node.children[0]).operator in ("+", "-")
        return callee(part.node) in ROUNDING_UP

    return any(map(rounds_up, closure(entry.configuration[:1], ingredients)))
