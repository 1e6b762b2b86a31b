"""A handle or a buffer that a function makes in a variable of its own, uses, and releases."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from gpt2_prof.core.places import Place
from gpt2_prof.source.definitions import Variable
from gpt2_prof.source.rewriting.statements import changed_in, in_block, plain_statement
from gpt2_prof.source.rewriting.written import TextChange, WrittenCode, after, before, callee, uses_of
from gpt2_prof.source.syntax import Syntax, arguments_of, bare
from gpt2_prof.source.values import Expression

NULLS = ("nullptr", "NULL", "0")


class Resource(NamedTuple):
    variable: Variable
    call: Syntax  # that makes it
    statement: Syntax  # of that call
    releases: list[Syntax]  # statements
    uses: list[Syntax]  # all others


def _within(node: Syntax, outer: Syntax) -> bool:
    return outer.start <= node.start < outer.end


def _is_tested(use: Syntax) -> bool:
    """A test of whether it was made in this call would pass in every later one."""
    user = next(outer for outer in use.ancestors() if outer.kind != "parenthesized_expression")
    return (
        user.kind == "condition_clause"
        or user.operator in ("!", "==", "!=", "&&", "||")
        or use.role == "condition"
    )


def _only_guards(use: Syntax, releases: Collection[Syntax]) -> bool:
    """Whether it is the test in `if (p) cudaFree(p);`."""
    branch = next((outer for outer in use.ancestors() if outer.kind.endswith("statement")), use)
    inside = [
        node
        for node in branch.descendants()
        if node.kind.endswith("statement") and node.kind != "compound_statement"
    ]
    return branch.kind == "if_statement" and all(node in releases for node in inside[1:])


def _resource(call: Expression, release: str, code: WrittenCode) -> Resource | None:
    function, statement = call.frame.function, plain_statement(call, code)
    address = bare(next(iter(arguments_of(call.node)), call.node))
    variable = call.at(address.children[-1]).variable if address.operator == "&" else None
    if not (statement and in_block(statement) and variable and in_block(variable.declaration)):
        return None
    if variable.is_static or (variable.value and variable.value.text not in NULLS):
        return None
    named = [use for use in uses_of(variable, function) if not _within(use, statement)]
    releasing = [outer for use in named for outer in use.ancestors() if callee(outer) == release]
    releases = [own for node in releasing if (own := plain_statement(call.at(node), code))]
    uses = [
        use
        for use in named
        if not any(_within(use, own) for own in releases) and not _only_guards(use, releases)
    ]
    changed = changed_in(function.node)
    if not releases or len(releases) < len(releasing) or variable.name in code.hidden_by_macros(function):
        return None
    if any(use in changed or _is_tested(use) or (use.parent and use.parent.operator == "&") for use in uses):
        return None
    return Resource(variable, call.node, statement, releases, uses)


def resources_at(
    code: WrittenCode, places: Collection[Place], releases: Mapping[str, str]
) -> Iterator[Resource]:
    """Yield what the calls on these lines make. `releases` has the name of the call that undoes each."""
    for call in code.calls_at(places):
        if callee(call.node) in releases and (resource := _resource(call, releases[callee(call.node)], code)):
            yield resource


def made_static(resource: Resource) -> Iterator[TextChange]:
    """This makes every variable of its declaration static."""
    yield before(resource.variable.declaration, "static ")
    if not resource.variable.value:
        yield after(resource.variable.declarator, " = nullptr")
