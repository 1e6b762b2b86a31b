"""What a function's launches of a kernel are given between <<< and >>>, whatever its variables are called."""

from collections.abc import Iterator, Mapping

from gpt2_prof.source.definitions import SourceIndex
from gpt2_prof.source.launches import launches_at
from gpt2_prof.source.lexer import tokens
from gpt2_prof.source.values import CallFrame, Expression
from gpt2_prof.source.walk import SourceWalk

MAX_DEPTH = 24  # a variable may be assigned from itself


def _terms(expression: Expression, depth: int = 0) -> Iterator[str]:
    """Yield an expression's operators and operands, with each variable replaced by what it is set to."""
    node = expression.node
    origins = expression.origins() if expression.is_name else []
    inner = origins or [expression.at(child) for child in node.children]
    if not inner or depth == MAX_DEPTH:
        yield from tokens(node.text)
        return
    if node.kind == "binary_expression":
        yield node.operator
    for part in inner:
        yield from _terms(part, depth + 1)


def launch_settings(texts: Mapping[str, str], function: str, kernel: str) -> set[tuple[str, ...]]:
    """Return a key for each launch. Equal keys mean the same arithmetic on the function's parameters."""
    index = SourceIndex(texts)
    roots = (found for found in index.functions(function) if found.runs_on(device=False))
    reached = (
        part for root in roots for part in SourceWalk(index, False).through(CallFrame(root, root.node))
    )
    return {
        tuple(term for node in settings for term in _terms(launch.call.at(node)))
        for part in reached
        for launch in launches_at(part)
        if launch.kernel == kernel
        for settings in [launch.call.node.of_kind("kernel_call_syntax") or [launch.call.node]]
    }
