"""What each of a kernel's barriers stands between."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

from gpt2_prof.core.places import Place
from gpt2_prof.source.control import loops_around, path_to
from gpt2_prof.source.kernel_accesses import AccessKind, ArrayAccess, KernelAccesses
from gpt2_prof.source.rewriting.written import callee
from gpt2_prof.source.values import Expression

BLOCK, WARP = "__syncthreads", "__syncwarp"


class OrderedPair(NamedTuple):
    """Two accesses to one array, with this barrier and no other between them."""

    first: ArrayAccess
    second: ArrayAccess
    in_next_round: bool  # of a loop around the barrier


@dataclass(frozen=True)
class BarrierRole:
    place: Place
    of_warp: bool
    write_then_read: Sequence[OrderedPair]
    read_then_write: Sequence[OrderedPair]
    is_idle: bool  # up to the barriers on either side, shared memory is only read, and it orders no other


def _branches(part: Expression) -> dict[Expression, str]:
    """Return each `if` that it lies in, and on which side."""
    sides = ("consequence", "alternative")
    return {outer: inner.role for inner, outer in path_to(part) if inner.role in sides}


class BarrierScan:
    def __init__(self, accesses: KernelAccesses) -> None:
        self._accesses = accesses.by_name
        self._events = [p for p in accesses.live if p in self._accesses or callee(p.node) in (BLOCK, WARP)]
        self._loops = cache(lambda part: list(loops_around(part)))
        self._branches = cache(_branches)
        hidden = accesses.entry.hidden_words
        self._sees_all = not (
            any(part.node.kind == "gnu_asm_expression" or part.node.is_damaged for part in accesses.live)
            or any(
                accesses.entry.code.is_macro(callee(part.node)) and "=" in hidden for part in accesses.live
            )
            or any(self._branches(part) for part in self._events if part not in self._accesses)
        )

    def _beside(self, barrier: Expression, step: int) -> Iterator[tuple[ArrayAccess, bool]]:
        """Yield the accesses up to the next barrier in one direction, and whether a loop came round."""
        events, own = self._events[::step], self._branches(barrier)
        stops = (BLOCK, callee(barrier.node))

        def until_barrier(parts: Sequence[Expression]) -> tuple[list[Expression], bool]:
            parts = [p for p in parts if all(own.get(k, v) == v for k, v in self._branches(p).items())]
            end = next((n for n, part in enumerate(parts) if callee(part.node) in stops), None)
            return [part for part in parts[:end] if part in self._accesses], end is not None

        ahead, _ = until_barrier(events[events.index(barrier) + 1 :])
        yield from ((self._accesses[part], False) for part in ahead)
        for loop in self._loops(barrier):
            body = [part for part in events if loop in self._loops(part)]
            if until_barrier(body[body.index(barrier) + 1 :])[1]:
                break
            yield from ((self._accesses[part], True) for part in until_barrier(body)[0])

    def _role(self, barrier: Expression) -> BarrierRole:
        before, after = list(self._beside(barrier, -1))[::-1], list(self._beside(barrier, 1))
        pairs = [
            OrderedPair(first, second, earlier or later)
            for (first, earlier), (second, later) in product(before, after)
            if first.array == second.array and not (earlier and later)
        ]

        def among(first: AccessKind, second: AccessKind) -> list[OrderedPair]:
            """Under one index, a thread may only meet its own value. That does not prove that it does."""
            own = (pair for pair in pairs if first in pair.first.kind and second in pair.second.kind)
            return [pair for pair in own if not pair.first.has_index_of(pair.second)]

        # A line such as `a[i] += a[j]` is told of once, as a write.
        updates = {(pair.first.place, pair.first.array) for pair in among(AccessKind.WRITE, AccessKind.READ)}
        reads = [
            p
            for p in among(AccessKind.READ, AccessKind.WRITE)
            if (p.first.place, p.first.array) not in updates
        ]
        shared = [access for access, _ in (*before, *after) if access.is_shared]
        return BarrierRole(
            barrier.node.place,
            callee(barrier.node) == WARP,
            among(AccessKind.WRITE, AccessKind.READ),
            [pair for pair in reads if pair.first.is_shared],
            self._sees_all
            and callee(barrier.node) == BLOCK
            and all(access.kind is AccessKind.READ for access in shared)
            and all(pair.first.kind is pair.second.kind is AccessKind.READ for pair in pairs),
        )

    def roles(self) -> list[BarrierRole]:
        """Return a role for each time that the kernel reaches a barrier. A helper's may have several.

        There are none if a lambda is involved, since it may run elsewhere than where it is named.
        """
        nodes = (outer for part in self._events for outer in part.node.ancestors())
        if any(node.kind == "lambda_expression" for node in nodes):
            return []
        return [self._role(part) for part in self._events if part not in self._accesses]
