"""Runs branches and loops for all threads at once, with a mask of those that take part."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from gpt2_prof.source.running.trace import Deed, LoopRun, Trip
from gpt2_prof.source.running.values import (
    DATA,
    NUMBERS,
    UNKNOWN,
    Cell,
    Data,
    Fragment,
    Mask,
    Pointer,
    TooMuchWork,
    Untraceable,
    Value,
    chosen,
)
from gpt2_prof.source.syntax import Syntax

FIRST_TRIPS, MOST_TRIPS, MOST_STEPS = 2, 4096, 200_000
IGNORED = ("alias_declaration", "type_definition", "using_declaration", "static_assert_declaration")


@dataclass
class Exits:
    """The threads that have left a loop's body or a function early, and what they returned."""

    doubts: int
    broken: Mask
    continued: Mask
    result: Value = None
    is_result_unsure: bool = False


class ControlFlow(ABC):
    def __init__(self, threads: int, is_device: bool) -> None:
        self.is_device = is_device
        self.active: Mask = np.ones(threads, dtype=bool)
        self.nobody: Mask = ~self.active
        self.names: ChainMap[str, Cell] = ChainMap()
        self.trips: tuple[Trip, ...] = ()
        self.doubts = 0  # the branches around this statement that were taken without knowing their condition
        self.function = self.loop = self.new_exits()
        self._steps = 0

    @abstractmethod
    def value(self, node: Syntax) -> Value: ...

    @abstractmethod
    def declare(self, declaration: Syntax) -> None: ...

    def new_exits(self) -> Exits:
        return Exits(self.doubts, self.nobody, self.nobody)

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise TooMuchWork

    def note(self, deed: Deed) -> None:
        for trip in self.trips:
            trip.loop.deeds.add(deed)

    def assign(self, cell: Cell, value: Value) -> None:
        if self.doubts > cell.doubts:
            value = chosen(None, value, cell.value)
        elif cell.owners is not None and cell.owners is not self.active and cell.value is not None:
            value = chosen(self.active, value, cell.value)
        cell.value = value
        for trip in self.trips:
            trip.loop.changed.add(cell)

    def passing(self, test: Value) -> Mask | None:
        """Return the active threads for which a value is true, or None if that depends on data."""
        if isinstance(test, np.ndarray):
            mask: Mask = np.asarray(self.active & (test != 0))
            count = np.count_nonzero(mask)
            return self.active if count == np.count_nonzero(self.active) else mask if count else self.nobody
        if isinstance(test, (*NUMBERS, Pointer)):
            return self.active if test else self.nobody
        if self.is_device and not isinstance(test, Data):
            raise Untraceable
        return None

    def others(self, mask: Mask) -> Mask:
        return (
            self.nobody
            if mask is self.active
            else self.active
            if mask is self.nobody
            else self.active & ~mask
        )

    def joined(self, whole: Mask, *parts: Mask) -> Mask:
        """Return the union of parts of a mask: `whole` itself if it can be, as masks go by identity."""
        some = [part for part in parts if part is not self.nobody]
        if len(some) < 2:
            return some[0] if some else self.nobody
        union: Mask = np.logical_or.reduce(some)
        return whole if np.array_equal(union, whole) else union

    @contextmanager
    def only(self, mask: Mask | None) -> Iterator[None]:
        """Narrow the active threads. With None they stay, and what they assign is in doubt."""
        before = self.active, self.doubts
        self.active, self.doubts = (self.active, self.doubts + 1) if mask is None else (mask, self.doubts)
        try:
            yield
        finally:
            self.active, self.doubts = before

    def run(self, node: Syntax | None) -> None:
        if node is None or self.active is self.nobody or node.kind in IGNORED:
            return
        self.count_step()
        names = self.names
        try:
            self._statement(node)
        except Untraceable:
            if self.is_device:
                raise
        finally:
            self.names = names

    def _statement(self, node: Syntax) -> None:
        match node.kind:
            case "compound_statement" | "else_clause" | "expression_statement":
                if node.kind == "compound_statement":
                    self.names = self.names.new_child()
                for child in node.children:
                    self.run(child)
            case "declaration":
                self.declare(node)
            case "if_statement":
                self._branch(node)
            case "for_statement" | "while_statement" | "do_statement":
                self._repeat(node)
            case "return_statement":
                self._return(self.value(node.children[0]) if node.children else UNKNOWN)
            case "break_statement" | "continue_statement":
                if self.doubts == self.loop.doubts:
                    if node.kind == "break_statement":
                        self.loop.broken = self.joined(self.nobody, self.loop.broken, self.active)
                    else:
                        self.loop.continued = self.joined(self.nobody, self.loop.continued, self.active)
                    self.active = self.nobody
            case _:
                self.value(node)

    def _return(self, value: Value) -> None:
        exits = self.function
        if exits.result is not None:
            value = chosen(None if exits.is_result_unsure else self.active, value, exits.result)
        exits.result = value
        if self.doubts > exits.doubts:
            exits.is_result_unsure = True
        else:
            self.active = self.nobody

    def _test(self, node: Syntax) -> Mask | None:
        condition = node.child("condition")
        return self.passing(self.value(condition)) if condition else self.active

    def _branch(self, node: Syntax) -> None:
        entered, taken, left = self.active, self._test(node), []
        for role, mask in (
            ("consequence", taken),
            ("alternative", None if taken is None else self.others(taken)),
        ):
            with self.only(mask):
                self.run(node.child(role))
                left.append(self.active)
        self.active = self.joined(entered, *left)

    def _repeat(self, node: Syntax) -> None:
        self.names = self.names.new_child()
        self.run(node.child("initializer"))
        loop, entered, around, outer = LoopRun(node.place), self.active, self.trips, self.loop
        exits = self.loop = self.new_exits()
        done, number = self.nobody, 0
        try:
            while self.active is not self.nobody:
                staying = self.active if node.kind == "do_statement" and not number else self._test(node)
                if staying is None or (
                    number >= FIRST_TRIPS and loop.may_be_cut and staying is not self.nobody
                ):
                    if staying is None and not number:
                        with self.only(None):
                            self.trips = (*around, Trip(loop, 0))
                            self.run(node.child("body"))
                    self.trips = around
                    self._cut(node, loop, number)
                    break
                done, self.active = self.joined(entered, done, self.others(staying)), staying
                if staying is not self.nobody:
                    self.trips, exits.continued = (*around, Trip(loop, number)), self.nobody
                    self.run(node.child("body"))
                    self.active, self.trips = self.joined(staying, self.active, exits.continued), around
                    self.run(node.child("update"))
                    loop.trips = number = number + 1
                if number > MOST_TRIPS:
                    raise Untraceable
        finally:
            self.trips, self.loop = around, outer
            self.active = self.joined(entered, done, exits.broken, self.active)

    def _cut(self, node: Syntax, loop: LoopRun, trips: int) -> None:
        """Skip the remaining trips, and forget what they would change. An outermost loop's are counted."""
        loop.is_cut, loop.trips = True, None
        _forget(loop.changed)
        counter = LoopRun(node.place)
        with self.only(self.active):
            is_outermost, self.trips = not self.trips, (*self.trips, Trip(counter, 0))
            while trips < MOST_TRIPS and (staying := self._test(node)) is not None:
                if staying is self.nobody:
                    loop.trips = trips
                    break
                self.active, trips = staying, trips + 1
                self.run(node.child("update"))
                if not is_outermost:
                    break
        _forget(counter.changed)


def _forget(cells: set[Cell]) -> None:
    for cell in cells:
        if isinstance(cell.value, Pointer):
            cell.value = cell.value.plus(DATA)
        elif not isinstance(cell.value, Data | Fragment):
            cell.value = DATA
