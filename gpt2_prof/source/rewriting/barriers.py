"""Adding the barriers that order two accesses to shared memory, where every thread reaches them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from gpt2_prof.core.containers import closure
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.source.control import LOOPS, branches_before, path_to
from gpt2_prof.source.definitions import variables_of
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.rewriting.statements import Layout, in_block
from gpt2_prof.source.rewriting.threads import ThreadValues, conditions_on, varies, varies_in_a_warp
from gpt2_prof.source.rewriting.written import KernelEntry, TextChange, WrittenCode, before, callee
from gpt2_prof.source.syntax import Syntax
from gpt2_prof.source.values import Expression, toward_base

BLOCK_BARRIER, WARP_BARRIER = "__syncthreads()", "__syncwarp()"
WAITS = re.compile(r"__syncthreads\w*|sync")  # the last is a cooperative group's


class RacingLines(NamedTuple):
    first: Place
    second: Place  # the same, for a race within one line
    within_warp: bool


class NoPlace(Exception):
    """No barrier that all threads reach would order two accesses."""


def _is_shared(name: Expression) -> bool:
    return any(part.variable and "__shared__" in part.variable.words for part in closure([name], toward_base))


class BarrierPlan:
    """The barriers to add to one kernel. A position counts its nodes in the order in which they run."""

    def __init__(self, entry: KernelEntry) -> None:
        self.entry, self.code = entry, entry.code
        self.position = {part: position for position, part in enumerate(entry.reached)}
        self.changes: list[TextChange] = []
        self.clauses: list[str] = []
        waits = (part for part in entry.reached if WAITS.fullmatch(callee(part.node)))
        self.barriers = [self.position[part] for part in waits if not any(map(varies, conditions_on(part)))]

    @cached_property
    def accesses(self) -> list[Expression]:
        names = (part for part in self.entry.reached if part.is_name and part.node.role != "declarator")
        return [name for name in names if _is_shared(name) and self._reaches_memory(name)]

    @staticmethod
    def _reaches_memory(name: Expression) -> bool:
        """Unlike a name that only gives a pointer its value."""
        owner = next((outer for outer in name.node.ancestors() if outer.kind == "init_declarator"), None)
        declared = variables_of(owner.parent) if owner and owner.parent else ()
        return not any(variable.declarator is owner and variable.is_indirect for variable in declared)

    def _has_barrier(self, start: int, end: int) -> bool:
        return any(start <= position < end for position in self.barriers)

    def _barrier_at(self, statement: Expression, within_warp: bool) -> str:
        """Return the barrier for a place. A warp's own is enough only if no other warp can take part."""
        conditions = list(conditions_on(statement))
        if self.code.is_conditional(statement.node, statement.frame.function):
            raise NoPlace
        if not any(map(varies, conditions)):
            return WARP_BARRIER if within_warp and self._stays_in_a_warp(statement) else BLOCK_BARRIER
        if within_warp and not any(varies_in_a_warp(condition, self.entry) for condition in conditions):
            return WARP_BARRIER
        raise NoPlace

    def _stays_in_a_warp(self, body: Expression) -> bool:
        """Whether it is in a loop whose stride falls from 32 or less. Other sizes may race across warps."""
        loop = next((outer for _, outer in path_to(body) if outer.node.kind in LOOPS), None)
        if not loop or not any(update.operator in ("/=", ">>=") for update in loop.node.having("update")):
            return False
        declared = (variable for first in loop.node.having("initializer") for variable in variables_of(first))
        starts = [ThreadValues(self.entry).of(loop.at(own.value)) for own in declared if own.value]
        return len(starts) == 1 and 0 < (starts[0] or 0) <= WARP

    def _record(self, statement: Expression, changes: Iterable[TextChange], clause: str) -> None:
        """The barrier holds in every call of its function."""
        self.barriers += [at for part, at in self.position.items() if part.node is statement.node]
        self.changes += changes
        self.clauses.append(clause)

    def order(self, first: Expression, second: Expression, within_warp: bool) -> None:
        """Order two accesses, and if they lie in one loop, also the second and the first's next turn."""
        later = {outer: inner for inner, outer in path_to(second)}
        common = [
            (inner, outer) for inner, outer in path_to(first) if outer in later and outer in self.position
        ]
        start, end = self.position[first], self.position[second]
        inner, outer = common[0] if common else (first.node, first)
        if outer.node.kind == "compound_statement" and not self._has_barrier(start, end):
            self._add_between(outer.at(inner), outer.at(later[outer]), within_warp)
        elif outer.node.kind in LOOPS and not self._has_barrier(start, end):
            raise NoPlace
        loops = (outer for inner, outer in common if outer.node.kind in LOOPS and inner.role == "body")
        for loop in loops:
            body = loop.parts("body")[0]
            opening = min(
                self.position[body.at(node)]
                for node in body.node.descendants()
                if body.at(node) in self.position
            )
            if self._has_barrier(opening, start) or self._has_barrier(end, self.position[loop]):
                return
            if not any(varies_in_a_warp(condition, self.entry) for condition in conditions_on(body)):
                if first is second and not _is_step_of_a_tree(first, loop):
                    raise NoPlace
                barrier = self._barrier_at(body, within_warp)
                changes = Layout(self.code, loop.node).added_last(loop.node, f"{barrier};")
                self._record(
                    body, changes, f"`{barrier}` at the end of the loop of line {loop.node.place.line}"
                )
                return

    def _add_between(self, first: Expression, second: Expression, within_warp: bool) -> None:
        """Add a barrier after the last statement that uses shared memory before the second."""
        end = self.position[second]
        used = (access for access in self.accesses if self.position[first] < self.position[access] < end)
        steps = (outer.at(inner) for access in used for inner, outer in path_to(access))
        between = [
            step for step in steps if step.node.parent is first.node.parent and step.frame is first.frame
        ]
        last = max([first, *(step for step in between if step != second)], key=self.position.__getitem__)
        barrier = self._barrier_at(second, within_warp and any(map(varies, conditions_on(second))))
        if self.code.is_conditional(last.node, last.frame.function):
            raise NoPlace
        change = Layout(self.code, last.node).added_after(last.node, f"{barrier};")
        line = last.node.place.line + self.code.text(last.node).count("\n")
        self._record(last, [change], f"`{barrier}` after line {line}")

    def guard_unrolled_steps(self, access: Expression) -> bool:
        """Repair `a[t] += a[t + 16]; a[t] += a[t + 8]; …`, where lanes overwrite what others must read."""
        statement = next((n for n in access.node.ancestors() if n.kind == "expression_statement"), None)
        if not statement or not statement.parent or not in_block(statement) or not _unrolled_step(statement):
            return False
        steps = [(node, step) for node in statement.parent.children if (step := _unrolled_step(node))]
        strides = [stride for _, (_, stride) in steps]
        if len(steps) < 2 or strides != [2**power for power in range(len(steps))][::-1] or strides[0] > WARP:
            return False
        if any(varies_in_a_warp(test, self.entry) for test in conditions_on(access)):
            raise NoPlace
        layout = Layout(self.code, statement)
        for node, (index, stride) in steps:
            self.changes += [before(node, f"if ({index} < {stride}) ")] if stride < WARP else []
            self.changes.append(layout.added_after(node, f"{WARP_BARRIER};"))
        first, last = (node.place.line for node, _ in (steps[0], steps[-1]))
        self.clauses.append(
            f"`{WARP_BARRIER}` after each step of lines {first} to {last}, with the upper lanes left out"
        )
        return True


def _unrolled_step(statement: Syntax) -> tuple[str, int] | None:
    """Return the `t` and the 8 of `a[t] += a[t + 8];` or `a[t] = f(a[t], a[t + 8]);`."""
    step = re.fullmatch(
        r"(\w+) ?\[ ?([\w.]+) ?\] ?[+*]?=[^;]*?\b\1 ?\[ ?\2 ?\+ ?(\d+) ?\] ?\)? ?;", statement.text
    )
    return (step[2], int(step[3])) if step else None


def _is_step_of_a_tree(access: Expression, loop: Expression) -> bool:
    """Whether a test such as `tid < stride` lets only some threads write, while they read others' words."""
    inside = (branch for branch in branches_before(access) if loop.node in branch.node.ancestors())
    tests = [test for branch in inside for test in branch.parts("condition") if varies(test)]
    return any(node.operator in ("<", "%", "&") for test in tests for node in test.node.descendants())


def _pairs(plan: BarrierPlan, race: RacingLines) -> Iterator[tuple[Expression, Expression]]:
    """Yield the accesses on two lines in the order in which they run, for each call of their function."""

    def on(place: Place) -> list[Expression]:
        statements = {}
        for access in plan.accesses:
            statement = next(
                outer
                for outer in access.node.ancestors()
                if outer.kind.endswith(("statement", "declaration"))
            )
            lines = range(statement.place.line, access.node.place.line + 1)
            if access.node.place.file == place.file and place.line in lines:
                statements[access.at(statement)] = access
        return list(statements.values())

    for pair in product(on(race.first), on(race.second)):
        first, second = sorted(pair, key=plan.position.__getitem__)
        yield first, second


def _planned(entry: KernelEntry, races: Sequence[RacingLines]) -> BarrierPlan:
    plan = BarrierPlan(entry)
    pairs = [(*pair, race.within_warp) for race in races for pair in _pairs(plan, race)]
    # A barrier that comes as late as it can for one race also serves those that end after it.
    for first, second, within_warp in sorted(pairs, key=lambda pair: (plan.position[pair[1]], pair[2])):
        if not (within_warp and plan.guard_unrolled_steps(second) and plan.guard_unrolled_steps(first)):
            plan.order(first, second, within_warp)
    return plan


def with_barriers(code: WrittenCode, function: str, races: Sequence[RacingLines]) -> list[SourceEdit]:
    """Return one edit for all races of the kernels that run a function, or none if one can't be repaired."""
    entries = (entry for kernel in code.kernel_names for entry in code.entries(kernel)[:1])
    try:
        plans = [_planned(entry, races) for entry in entries if function in entry.names]
    except NoPlace:
        return []
    clauses = dict.fromkeys(clause for plan in plans for clause in plan.clauses)
    return code.edits(
        f"In `{function}`, add {listed(clauses)}.", (change for plan in plans for change in plan.changes)
    )
