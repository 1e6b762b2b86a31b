"""The lines at which a kernel takes the steps of a softmax: the mask, the maximum and the rescaling."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpt2_prof.core.containers import closure, reachable
from gpt2_prof.core.places import Place
from gpt2_prof.source.bounds_checks import joined_by
from gpt2_prof.source.kernel_accesses import KernelAccesses
from gpt2_prof.source.rewriting.threads import resolved
from gpt2_prof.source.rewriting.written import callee
from gpt2_prof.source.syntax import Syntax, arguments_of, bare, short_name
from gpt2_prof.source.values import Expression, depends_on

EXPONENTIALS = ("exp", "expf", "__expf", "exp2f")
MAXIMA = ("fmaxf", "fmax")
LOWEST = ("-INFINITY", "-FLT_MAX", "-CUDART_INF_F")


class SoftmaxSteps(NamedTuple):
    masks: Sequence[Place]  # a comparison of two positions gives a score the lowest value
    short_rows: Sequence[Place]  # a loop ends at the row's own position, `row % T`
    subtractions: Sequence[Place]  # exp(score - maximum)
    rescalings: Sequence[Place]  # exp(one maximum - another)


def _base(node: Syntax) -> str:
    """Return the `a` of `a` or `a[i][j]`, and nothing for any other expression."""
    node = bare(node)
    while node.kind == "subscript_expression":
        node = node.children[0]
    return node.text if node.kind == "identifier" else ""


def _maxima(live: Sequence[Expression]) -> tuple[set[str], set[str]]:
    """Return the names that are given a maximum or a copy of one, and those of them that never hold a score.

    A reduction often overwrites the variable or the array that held the scores.
    """
    settings = [
        (short_name(node) if node.kind == "init_declarator" else _base(node.children[0]), node.children[-1])
        for node in (part.node for part in live)
        if node.kind == "init_declarator" or node.operator == "="
    ]
    computed = (name for name, value in settings if name and callee(bare(value)) in MAXIMA)
    maxima = reachable(computed, lambda known: (n for n, value in settings if n and _base(value) == known))

    def may_be_score(value: Syntax) -> bool:
        if base := _base(value):
            return base not in maxima and not (base.isupper() and bare(value).kind == "identifier")
        return bare(value).kind == "binary_expression"

    reused = reachable(
        (name for name, value in settings if may_be_score(value) and name in maxima),
        lambda known: (n for n, value in settings if known and _base(value) == known),
    )
    return maxima, maxima - reused


def _differences(exponential: Syntax) -> Iterator[Syntax]:
    """Yield the `a - b` of `exp(a - b)` or `exp(scale * (a - b))`."""
    factors = closure(
        map(bare, arguments_of(exponential)),
        lambda node: map(bare, node.having("left", "right")) if node.operator == "*" else (),
    )
    return (node for node in factors if node.kind == "binary_expression" and node.operator == "-")


def _is_mask(branch: Expression) -> bool:
    """The later position is the one that loses its score, and the query's depends on the block."""
    for role, signs, joiner in (("consequence", ("<", ">"), "||"), ("alternative", ("<=", ">="), "&&")):
        nodes = [node for side in branch.node.having(role) for node in side.descendants()]
        values = (node for node in nodes if node is nodes[0] or node.role == "right")
        if not any(node.text in LOWEST for node in values):
            continue
        for test in (part for whole in branch.parts("condition") for part in joined_by(whole, joiner)):
            if test.node.operator in signs:
                key, query = test.parts("left", "right")[:: 1 if test.node.operator in (">", "<=") else -1]
                if depends_on(key, "threadIdx") and all(
                    depends_on(query, n) for n in ("blockIdx", "threadIdx")
                ):
                    return True
    return False


def _ends_at_own_position(loop: Expression) -> bool:
    """It must count single columns, one by one or spread over the threads, and not tiles of them."""
    by_thread = any(depends_on(start, "threadIdx") for start in loop.parts("initializer"))
    if not (by_thread or any(step.operator == "++" for step in loop.node.having("update"))):
        return False
    limits = (limit for t in loop.parts("condition") if t.node.operator == "<=" for limit in t.parts("right"))
    return any(
        own.node.operator == "%" and resolved(own.parts("right")[0]).node.text == "T"
        for own in map(resolved, limits)
    )


def softmax_steps(accesses: KernelAccesses) -> SoftmaxSteps:
    live = accesses.live
    maxima, only_maxima = _maxima(live)
    exponentials = accesses.calls(*EXPONENTIALS)
    by_maximum = [
        (difference.place, _base(difference.children[0]) in only_maxima)
        for call in exponentials
        for difference in _differences(call.node)
        if _base(difference.children[-1]) in maxima
    ]
    own = live if exponentials else []
    branches = (part for part in own if part.node.kind in ("if_statement", "conditional_expression"))
    return SoftmaxSteps(
        [branch.node.place for branch in branches if _is_mask(branch)],
        [
            part.node.place
            for part in own
            if part.node.kind == "for_statement" and _ends_at_own_position(part)
        ],
        [place for place, of_maximum in by_maximum if not of_maximum],
        [place for place, of_maximum in by_maximum if of_maximum],
    )
