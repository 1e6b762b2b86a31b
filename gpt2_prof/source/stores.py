"""A kernel's stores: which pointer they go through, and whether anything bounds them."""

from gpt2_prof.core.containers import closure
from gpt2_prof.source.control import branches_before, loops_around
from gpt2_prof.source.syntax import Syntax, bare, short_name
from gpt2_prof.source.values import Expression, depends_on, depends_on_parameters, toward_base
from gpt2_prof.source.walk import passed_by

STORING_CALLS = ("store_matrix_sync", "atomicAdd", "atomicExch", "atomicMax", "atomicMin", "__stcs", "__stcg")


def stored_address(statement: Expression) -> Expression | None:
    node = statement.node
    if node.kind == "call_expression" and short_name(node.child("function")) in STORING_CALLS:
        return next(iter(passed_by(statement)), None)
    if node.kind != "assignment_expression":
        return None
    target = bare(node.children[0])
    while target.kind == "field_expression":
        if target.operator == "->":
            return statement.at(target.children[0])
        target = bare(target.children[0])
    return statement.at(target) if target.kind in ("subscript_expression", "pointer_expression") else None


def parameters_behind(address: Expression) -> set[int]:
    """The positions of the root function's pointers that an address may lie in."""
    positions = (part.root_parameter for part in closure([address], toward_base))
    return {position for position in positions if position is not None}


def is_guarded(address: Expression) -> bool:
    """Whether a branch precedes a store, or a loop that stops at a size that the kernel is given.

    If the address differs from thread to thread, the loop's test must too: a loop along a row does not keep
    a thread from having a row too many.
    """
    branches = (branch.node for branch in branches_before(address) if branch.node.kind != "while_statement")
    if any(not branch.text.startswith("if constexpr") for branch in branches):
        return True
    tests = [test for loop in loops_around(address) for test in loop.parts("condition")]
    by_thread = depends_on(address, "threadIdx")
    return any(
        depends_on_parameters(test) and (depends_on(test, "threadIdx") or not by_thread) for test in tests
    )


def first_branch_twin(element: Syntax) -> Syntax | None:
    """For a store to an array in an `else`, return the store to that array in the first branch."""
    array = element.text.partition("[")[0]
    clauses = (outer for outer in element.ancestors() if outer.kind == "else_clause")
    firsts = [first for clause in clauses if clause.parent for first in clause.parent.having("consequence")]
    targets = (node for first in reversed(firsts) for node in first.descendants() if node.role == "left")
    stores = (node for node in targets if node.parent and node.parent.kind == "assignment_expression")
    return next((node for node in stores if node.text.startswith(f"{array}[")), None)
