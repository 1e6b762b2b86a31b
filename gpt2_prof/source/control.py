"""What decides whether a statement runs, and how often: the loops and conditions on the path to it."""

from collections.abc import Iterator

from gpt2_prof.core.containers import closure
from gpt2_prof.core.places import Place
from gpt2_prof.source.definitions import Function, SourceIndex, variables_of
from gpt2_prof.source.syntax import Syntax, bare, short_name
from gpt2_prof.source.values import Expression, toward_base

LOOPS = ("for_statement", "for_range_loop", "while_statement", "do_statement")
BRANCHES = ("if_statement", "conditional_expression", "while_statement")
EXITS = ("return_statement", "continue_statement", "break_statement")


def path_to(expression: Expression) -> Iterator[tuple[Syntax, Expression]]:
    """Each node on the way out to the root function, across calls, with the node that holds it."""
    current: Expression | None = expression
    while current:
        node = current.node
        while node is not current.frame.body and node.parent:
            yield node, current.at(node.parent)
            node = node.parent
        current = current.frame.caller


def loops_around(expression: Expression) -> Iterator[Expression]:
    for inner, outer in path_to(expression):
        if outer.node.kind in LOOPS and inner.role in ("body", "condition", "update"):
            condition = outer.node.child("condition")
            if not (condition and bare(condition).text in ("0", "false")):
                yield outer


def innermost_loop(expression: Expression) -> Place | None:
    return next((loop.node.place for loop in loops_around(expression)), None)


def leaves(statement: Syntax) -> bool:
    """Whether a statement is a return, a continue or a break, or a block that has one."""
    return statement.kind in EXITS or (
        statement.kind == "compound_statement" and bool(statement.of_kind(*EXITS))
    )


def branches_before(expression: Expression) -> Iterator[Expression]:
    """The branches that it lies in, and the earlier ones that can skip it."""
    for inner, outer in path_to(expression):
        if outer.node.kind in BRANCHES and inner.role in ("consequence", "alternative", "body"):
            yield outer
        elif outer.node.kind == "compound_statement":
            for earlier in outer.node.of_kind("if_statement"):
                if earlier.end <= inner.start and any(map(leaves, earlier.having("consequence"))):
                    yield outer.at(earlier)


def may_be_member(part: Expression) -> bool:
    if not part.is_name or part.variable:
        return part.node.kind == "this"
    return not part.node.text.isupper() and not part.node.text.startswith(("cuda", "cublas"))


def returns_a_static(function: Function) -> bool:
    returns = (node for node in function.node.descendants() if node.kind == "return_statement")
    variables = (function.variable(value) for node in returns for value in node.children)
    return any(variable and variable.is_static and not variable.is_constant for variable in variables)


def outlives_the_call(expression: Expression, index: SourceIndex) -> bool:
    """Whether it is a static or global variable that can change, or a member or an alias of one."""

    def step(part: Expression) -> list[Expression]:
        if part.node.kind in ("field_expression", "call_expression"):
            return part.parts("argument", "function")
        return [part.frame.receiver] if part.frame.receiver and may_be_member(part) else toward_base(part)

    def is_state(part: Expression) -> bool:
        if variable := part.variable:
            return variable.is_static and not variable.is_constant
        if not part.is_name and part.node.kind != "qualified_identifier":
            return False
        name = short_name(part.node)
        if part.node.role == "function":
            return any(map(returns_a_static, index.functions(name)))
        return (variable := index.variable(name)) is not None and not variable.is_constant

    return any(map(is_state, closure([expression], step)))


def tests_state(condition: Expression, index: SourceIndex) -> bool:
    def step(part: Expression) -> list[Expression]:
        # A test of what a library call returns is no test of the handle or buffer that it was given.
        if short_name(part.node.child("function")).startswith(("cuda", "cublas")):
            return []
        return [part.at(child) for child in part.node.children]

    return any(outlives_the_call(part, index) for part in closure([condition], step))


def runs_once(expression: Expression, index: SourceIndex) -> bool:
    """Whether it runs only the first time, or only when something that is kept must change."""
    for inner, outer in path_to(expression):
        node = outer.node
        is_static = node.kind == "declaration" and any(variable.is_static for variable in variables_of(node))
        in_call_once = inner.role == "arguments" and short_name(node.child("function")) == "call_once"
        may_be_skipped = (
            inner.role == "right" and node.kind == "binary_expression" and node.operator in ("&&", "||")
        )
        if (
            is_static
            or in_call_once
            or (may_be_skipped and any(tests_state(guard, index) for guard in outer.parts("left")))
        ):
            return True
    conditions = (part for branch in branches_before(expression) for part in branch.parts("condition"))
    return any(tests_state(condition, index) for condition in conditions)
