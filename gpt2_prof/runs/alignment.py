"""Which steps of GPT-2's fixed order each call of a restructured pass performs.

Each call takes the next few steps, or none. A call in an op's range must take that op, and any other is
guided by the names of its function and kernels. The cheapest way through the pass wins. Where several ways
are equally cheap, the calls between the points that they all agree on count as one.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpt2_prof.ops import MODEL_OPS, OTHER, PARTS, replaced_by
from gpt2_prof.ops.fused import LAYER, RESTRUCTURED, order
from gpt2_prof.runs.inference import ANCHORS, ATTENTION, MATMUL, PRODUCT, PROJECTION, snake_case

SITES = ("qkv", "attproj", "fc", "fcproj", "logits")
STEPS = frozenset(order(1))
HINTS = ANCHORS | {
    "layernorm": re.compile(rf"{ANCHORS['layernorm'].pattern}|(?<![a-z])norm"),
    "attention": ATTENTION,
    MATMUL: re.compile(rf"{PRODUCT.pattern}|{PROJECTION.pattern}|linear"),
}
HELPER = re.compile(
    r"convert|cast|to_?(?:half|fp16|bf16|tf32|float)|transpos|bias|copy|fill|zero|memset", re.I
)
LONGEST = len(LAYER)  # steps in one call
# What each departure from the plain pass costs. A step goes most readily to a call whose names say nothing.
STEP_OF_NAMELESS, UNNAMED_STEP, UNMET_NAME = 2, 3, 4
EPILOGUE, STEP_OF_HELPER, PROLOGUE, SPARE_OP = 6, 7, 8, 10
NEVER = 10**6

Costs = NDArray[np.int64]


@dataclass(frozen=True)
class OpCall:
    """The launches within one range, or a single launch outside any."""

    site: str  # as its range says: a step, another site of an op, or OTHER
    names: frozenset[str]  # of its kernels, and of the team's function


def _op_of(step: str) -> str:
    return MATMUL if step in SITES else step


def _own_steps(site: str) -> tuple[str, ...]:
    return replaced_by(site) or (site,)


@cache
def _hints(name: str) -> frozenset[str]:
    words = snake_case(name)
    unprojected = PROJECTION.sub("", words)  # attproj is no attention
    return frozenset(op for op, hint in HINTS.items() if hint.search(words if op == MATMUL else unprojected))


def _cost_in_range(site: str, hints: set[str], steps: Sequence[str]) -> int:
    """Return what it costs for a call in an op's range to take these steps.

    An op can take on the steps beside it, but no second product or attention that it does not name.
    """
    own = [
        at for at, step in enumerate(steps) if _op_of(step) == (site if site in STEPS - {*SITES} else MATMUL)
    ]
    if not own:
        return NEVER if steps else SPARE_OP
    at = next((at for at in own if steps[at] == site), own[0])
    cost = EPILOGUE if site in SITES and steps[at] != site else 0  # a product that is made in several pieces
    for position, step in enumerate(steps):
        if position == at or (step not in SITES and step in hints):
            continue
        if step in (*SITES, "attention"):
            return NEVER
        cost += EPILOGUE if position == at + 1 and steps[at] in SITES and step != "layernorm" else PROLOGUE
    return cost


def _cost(call: OpCall, steps: Sequence[str]) -> int:
    hints = {hint for name in call.names for hint in _hints(name)}
    if call.site in MODEL_OPS and MODEL_OPS[call.site].optional:
        hints |= set(map(_op_of, _own_steps(call.site)))
    elif call.site != OTHER:
        return _cost_in_range(call.site, hints, steps)
    if not hints:
        is_helper = all(map(HELPER.search, filter(None, call.names)))
        return len(steps) * (STEP_OF_HELPER if is_helper else STEP_OF_NAMELESS)
    ops = list(map(_op_of, steps))
    if "attention" in ops:  # it has products of its own
        hints -= {MATMUL} - set(ops)
    # An unnamed GELU or residual add belongs to the matmul before it rather than to the call after it.
    opens_with_epilogue = ops[:1] in (["gelu"], ["residual"]) and ops[0] not in hints
    unnamed, unmet = len(ops) - len(hints & set(ops)), len(hints - set(ops))
    return UNNAMED_STEP * unnamed + UNMET_NAME * unmet + int(opens_with_epilogue)


@lru_cache(maxsize=256)
def _costs(call: OpCall, layers: int) -> list[Costs]:
    """Return a call's costs, indexed by the number of steps that it takes, and then by the first of them."""
    whole = order(layers)
    cost = cache(lambda steps: _cost(call, steps))
    return [
        np.array([cost(whole[at : at + n]) for at in range(len(whole) - n + 1)]) for n in range(LONGEST + 1)
    ]


def _cheapest(tables: Sequence[Sequence[Costs]], steps: int) -> Costs:
    """Return a table whose cell [i, j] is the least cost for the first i calls to take the first j steps."""
    least = np.full((len(tables) + 1, steps + 1), NEVER)
    least[0, 0] = 0
    for at, by_length in enumerate(tables):
        for n, costs in enumerate(by_length):
            least[at + 1, n:] = np.minimum(least[at + 1, n:], least[at, : len(costs)] + costs)
    return least


def _stretches(calls: Sequence[OpCall], layers: int) -> list[tuple[range, tuple[str, ...]]]:
    """Divide the pass into groups of calls, each with its steps. Empty if the calls can't make a pass."""
    whole, tables = order(layers), [_costs(call, layers) for call in calls]
    before = _cheapest(tables, len(whole))
    after = _cheapest([[costs[::-1] for costs in table] for table in tables[::-1]], len(whole))[::-1, ::-1]
    if before[-1, -1] >= NEVER:
        return []
    possible = before + after == before[-1, -1]
    agreed = [(at, int(row.argmax())) for at, row in enumerate(possible) if row.sum() == 1]
    return [(range(first, last), whole[start:end]) for (first, start), (last, end) in pairwise(agreed)]


def is_complete(sites: Sequence[str], layers: int) -> bool:
    return Counter(step for site in sites for step in _own_steps(site)) >= Counter(order(layers))


def _site(own: Sequence[OpCall], steps: tuple[str, ...]) -> str:
    if optional := [call.site for call in own if call.site in MODEL_OPS and MODEL_OPS[call.site].optional]:
        return optional[0]
    name = "+".join(steps) or own[0].site
    return name if name in PARTS or not steps else RESTRUCTURED


@lru_cache(maxsize=64)
def aligned(calls: tuple[OpCall, ...], layers: int) -> list[tuple[int, str]]:
    """Return, for each call in order of launch, the number and the site of the call that it counts as."""
    stretches = _stretches(calls, layers)
    if not stretches:
        # A few calls may do everything. But a trace that begins with a later op is only a piece of a pass.
        unknown = RESTRUCTURED if calls and calls[0].site in (OTHER, "encoder") else OTHER
        return [(at, unknown if call.site == OTHER else call.site) for at, call in enumerate(calls)]
    found = [(own[0], _site(calls[own.start : own.stop], steps)) for own, steps in stretches for _ in own]
    # A spare launch next to one of the team's own, such as the adding of a bias, is part of that one's work.
    working = [at for own, steps in stretches if steps for at in own]
    inner = range(working[0] + 1, working[-1])
    for side, spares in ((-1, inner), (1, inner[::-1])):
        for at in spares:
            if found[at][1] == OTHER == calls[at + side].site != found[at + side][1]:
                found[at] = found[at + side]
    return found
