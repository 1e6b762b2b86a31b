"""Integer arithmetic that rounds: down, which may drop a partial tile, or up to a multiple."""

import re
from collections.abc import Iterator

from gpt2_prof.core.containers import closure
from gpt2_prof.core.places import Place
from gpt2_prof.source.definitions import SourceIndex
from gpt2_prof.source.device import is_floating_literal
from gpt2_prof.source.syntax import Syntax, arguments_of, bare, is_cast, short_name
from gpt2_prof.source.values import Expression, depends_on, depends_on_parameters, ingredients
from gpt2_prof.source.walk import callees, is_plain_call, passed_by

# The contract makes the channels a multiple of the number of heads, and so of a head's size.
EXACT_DIVISOR = re.compile(r"nh|hs|(?:n|num)_?heads?|head_?(?:size|dim)", re.IGNORECASE)
FLOATING_CAST = re.compile(r"(?:\( ?|static_cast ?< ?)?(?:float|double)\b")
TRANSPARENT_CALLS = ("dim3", "min", "max", "ceil", "ceilf")


def meanings(expression: Expression) -> Iterator[Expression]:
    """The expression, and those that it is merely a name for."""
    for part in closure([expression], lambda part: part.at(bare(part.node)).origins()):
        yield part.at(bare(part.node))


def is_sum(node: Syntax) -> bool:
    """Whether an expression adds something, as in `M + 15` and `M + TILE - 1`."""
    while node.kind == "binary_expression" and node.operator == "-":
        node = bare(node.children[0])
    return node.kind == "binary_expression" and node.operator == "+"


def is_floating(expression: Expression) -> bool:
    return any(
        is_floating_literal(part.node)
        or (is_cast(part.node) and FLOATING_CAST.match(part.node.text))
        or (part.variable and part.variable.words & {"float", "double"})
        for part in map(expression.at, expression.node.descendants())
    )


def operands(node: Syntax) -> list[str]:
    return [bare(side).text.replace(" ", "") for side in node.having("left", "right")]


def rounds_down(division: Expression) -> bool:
    sides = division.parts("left", "right")
    if division.node.operator != "/" or len(sides) != 2 or is_floating(division):
        return False
    dividend, divisor = sides
    remainders = (node for node in division.frame.function.node.descendants() if node.operator == "%")
    return (
        depends_on_parameters(dividend)
        and not depends_on(dividend, "blockIdx", "threadIdx")
        and not any(is_sum(part.node) for part in meanings(dividend))
        and not any(EXACT_DIVISOR.fullmatch(part.node.text) for part in meanings(divisor))
        and all(operands(remainder) != operands(division.node) for remainder in remainders)
    )


def divisions_behind(count: Expression, index: SourceIndex, device: bool) -> list[Place]:
    helpers: set[Syntax] = set()

    def step(part: Expression) -> list[Expression]:
        node = part.node
        if is_sum(node) or node.operator == "/":
            return []
        if node.kind == "conditional_expression":
            return part.parts("consequence", "alternative")
        if not is_plain_call(node):
            return ingredients(part)
        if short_name(node.child("function")) in TRANSPARENT_CALLS:
            return passed_by(part)
        frames = [] if node in helpers else callees(part, index, device)
        helpers.add(node)
        inside = (Expression(inner, frame) for frame in frames for inner in frame.body.descendants())
        return [statement for statement in inside if statement.node.kind == "return_statement"]

    return [part.node.place for part in closure([count], step) if rounds_down(part)]


def loop_bound(loop: Expression) -> list[Expression]:
    """The `n` of a loop that runs while `i < n`."""
    if loop.node.kind not in ("for_statement", "while_statement"):
        return []
    tests = [loop.at(bare(node)) for node in loop.node.having("condition")]
    return [bound for test in tests if test.node.operator in ("<", "!=") for bound in test.parts("right")]


def _last_operand(node: Syntax, operator: str) -> Syntax:
    return bare(node.children[-1]) if node.operator == operator else node


def rounds_to_multiple(node: Syntax) -> bool:
    """Whether an expression rounds a number to a multiple of another.

    The forms are `(n + 31) & ~31`, `(n + 31) / 32 * 32`, `ceil_div(n, 32) * 32` and `32 - n % 32`.
    """
    if len(sides := node.having("left", "right")) != 2:
        return False
    left, right = map(bare, sides)
    if node.operator == "*":
        quotient = _last_operand(left, "*")
        divisors = quotient.having("right") if quotient.operator == "/" else arguments_of(quotient)[1:]
        return any(bare(divisor).text == right.text for divisor in divisors[-1:])
    if node.operator == "-" and right.operator == "%":
        return _last_operand(left, "+").text == _last_operand(right, "%").text
    return node.operator in ("&", "&=") and right.operator == "~"
