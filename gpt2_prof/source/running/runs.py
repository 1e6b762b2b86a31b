"""Runs a host function for its launches, and one block of a launch for its accesses."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpt2_prof.core.occupancy import WARP
from gpt2_prof.source.running.expanded import ExpandedSource
from gpt2_prof.source.running.interpreter import Interpreter
from gpt2_prof.source.running.trace import Deed, KernelLaunch, MemoryAccess, RunTrace
from gpt2_prof.source.running.values import (
    DATA,
    UNKNOWN,
    Allocation,
    Cell,
    Data,
    Dim3,
    Fragment,
    Pointer,
    Space,
    TooMuchWork,
    Untraceable,
    Value,
    is_whole,
    operate,
)
from gpt2_prof.source.syntax import Syntax, arguments_of, short_name

MOST_THREADS = 1024
MATH: dict[str, Callable[..., Any]] = {
    "ceil": lambda x: float(math.ceil(x)),
    "floor": lambda x: float(math.floor(x)),
    **{name: getattr(math, name) for name in ("sqrt", "log2", "pow")},
}
ASYNC_COPY = re.compile(r"cp\.async\.c[ag]\S* +\[%0\], *\[%1\], *(%?)(\d+)")
ASYNC_WAIT = re.compile(r"cp\.async\.(?:commit|wait)")
BARRIERS = ("__syncthreads", "__syncwarp")
LOADS = ("__ldg", "__ldcs", "__ldca", "__ldcg")
STORES = ("__stcs", "__stcg", "__stwb", "__stwt")
# Code that is wrong, or that the interpreter misreads, can raise any of these.
FAULTS = (Untraceable, TooMuchWork, ArithmeticError, LookupError, RecursionError, TypeError, ValueError)


def _calculated(name: str, arguments: list[Value]) -> Value | None:
    if name in ("min", "max") and len(arguments) == 2:
        return operate(name, *arguments)
    function = MATH.get(name) or MATH.get(name.removesuffix("f"))
    return function(*arguments) if function and all(isinstance(a, int | float) for a in arguments) else None


class HostRun(Interpreter):
    def library_call(self, name: str, call: Syntax, arguments: list[Value]) -> Value:
        if name.startswith("cudaMalloc") and len(arguments) > 1 and isinstance(cell := arguments[0], Cell):
            label = next(
                (key for key, own in (*self.names.items(), *self.globals.items()) if own is cell), ""
            )
            buffer = Allocation(label, Space.GLOBAL, call.place, size=self.uniform(arguments[1]))
            cell.value = Pointer(buffer, label).to(cell.pointee)
        elif (result := _calculated(name, arguments)) is not None:
            return result
        else:
            for written in (argument for argument in arguments if isinstance(argument, Cell)):
                written.value = UNKNOWN
        if name.startswith("cu"):
            self.note(Deed.READS)
        return UNKNOWN

    def special(self, node: Syntax) -> Value:
        settings = [
            setting for brackets in node.of_kind("kernel_call_syntax") for setting in brackets.children
        ]
        self.note(Deed.READS)
        written = arguments_of(node)
        kernels = self.source.kernels(short_name(node.children[0])) if len(settings) > 1 else []
        if not (fitting := [kernel for kernel in kernels if kernel.accepts(len(written))]):
            raise Untraceable
        kernel = self.source.only_one(fitting, is_device=False)
        grid, block = (self.converted(self.value(side), "dim3") for side in settings[:2])
        is_known = all(
            isinstance(sides, Dim3) and all(isinstance(n, int) and n > 0 for n in sides)
            for sides in (grid, block)
        )
        if is_known and not any(trip.number for trip in self.trips):
            shared = self.value(settings[2]) if settings[2:] else 0
            template, arguments = self.template_of(kernel, node.children[0]), list(map(self.value, written))
            self.trace.launches.append(
                KernelLaunch(
                    kernel,
                    node.place,
                    grid,
                    block,
                    shared,
                    template,
                    arguments,
                    self.trips[0].loop if self.trips else None,
                )
            )
        return UNKNOWN


class BlockRun(Interpreter):
    def library_call(self, name: str, call: Syntax, arguments: list[Value]) -> Value:
        pointers = [argument for argument in arguments if isinstance(argument, Pointer)]
        first = arguments[0] if arguments else None
        if name in BARRIERS:
            self.note(Deed.WAITS)
            self.barriers += 1
            self.trace.has_split_barrier |= name == "__syncthreads" and not self.active.all()
        elif name in ("load_matrix_sync", "store_matrix_sync"):
            self._move_fragment(call, arguments)
        elif name == "mma_sync":
            self.note(Deed.READS)
            self.trace.fragments += (
                f for f in arguments[:3] if isinstance(f, Fragment) and f not in self.trace.fragments
            )
        elif name == "__pipeline_memcpy_async" and len(pointers) == 2:
            self._copy(pointers[0], pointers[1], self.uniform(arguments[2]), arguments_of(call))
        elif name == "__cvta_generic_to_shared" and isinstance(first, Pointer):
            return replace(first, width=1)
        elif name in LOADS and isinstance(first, Pointer):
            self.access(first, call)
            return Data(call, first.label)
        elif (name in STORES or name.startswith("atomic")) and isinstance(first, Pointer):
            self.access(first, call, DATA)
        elif name in ("fmaf", "fma", "__fmaf_rn") and len(arguments) == 3:
            return operate("+", self.combine("*", arguments[0], arguments[1], call), arguments[2])
        elif pointers and name not in ("printf", "assert"):
            raise Untraceable
        elif (result := _calculated(name, arguments)) is not None:
            return result
        elif name.startswith(("__float2", "__half2float", "__float_to_tf32", "make_")) and isinstance(
            first, Data
        ):
            return first
        return DATA

    def special(self, node: Syntax) -> Value:
        """Run an `asm` statement that copies asynchronously, or waits for such copies."""
        text = self.source.assembly(node)[1] if node.kind == "gnu_asm_expression" else ""
        operands = [operand.children[-1] for operand in node.descendants() if operand.role == "operand"]
        if ASYNC_WAIT.search(text) and not ASYNC_COPY.search(text):
            return DATA
        values = [self.value(operand) for operand in operands]
        pointers = [value for value in values if isinstance(value, Pointer)]
        if (copy := ASYNC_COPY.search(text)) and len(pointers) == 2:
            size = int(copy[2]) if not copy[1] else self.uniform(values[int(copy[2])])
            self.trace.calls.setdefault("cp.async", node.place)
            self._copy(pointers[0], pointers[1], size, operands)
            return DATA
        raise Untraceable

    def _copy(self, to: Pointer, origin: Pointer, size: int | None, written: Sequence[Syntax]) -> None:
        self.access(replace(origin, width=size or 0), written[1])
        self.access(replace(to, width=size or 0), written[0], Data(written[1], origin.label))

    def _move_fragment(self, call: Syntax, arguments: list[Value]) -> None:
        is_store = isinstance(arguments[0], Pointer)
        pointer, fragment = arguments[:2] if is_store else arguments[1::-1]
        if not (isinstance(pointer, Pointer) and isinstance(fragment, Fragment)):
            raise Untraceable
        stride = self.uniform(arguments[2])
        self.note(
            Deed.READS
            if not is_store
            else Deed.WRITES_SHARED
            if pointer.buffer.space is Space.SHARED
            else Deed.WRITES_GLOBAL
        )
        if not (stride and is_whole(pointer.offset)):
            raise Untraceable
        m, n, k = fragment.shape
        sides = {"matrix_a": (m, k), "matrix_b": (k, n)}.get(fragment.use, (m, n))
        by_columns = fragment.is_col_major or "mem_col_major" in call.text
        lines, length = sides[::-1] if by_columns else sides
        leaders = np.flatnonzero(self.active[::WARP]) * WARP
        self.count_addresses(max(1, len(leaders)) * abs(lines * length))
        within = (np.arange(lines)[:, None] * stride + np.arange(length)).ravel() * pointer.width
        starts = np.broadcast_to(pointer.offset, self.active.shape)[leaders]
        threads, addresses = np.repeat(leaders, len(within)), (starts[:, None] + within).ravel()
        self.trace.accesses.append(
            MemoryAccess(call, pointer, threads, addresses, is_store, "", self.trips, self.barriers, True)
        )


def launches_of(
    source: ExpandedSource, function: str, arguments: Sequence[Value], variables: Mapping[str, Value]
) -> list[KernelLaunch]:
    """Return the launches of one call of a host function. `variables` sets globals."""
    run = HostRun(source, threads=1, is_device=False)
    for name, value in variables.items():
        run.globals[name] = Cell(value, pointee="float")
    named = [f for f in source.functions(function) if not f.scope and len(f.parameters) == len(arguments)]
    try:
        host = source.only_one(named, is_device=False)
        cells = {
            short_name(p): run.parameter(p, value)
            for p, value in zip(host.parameters, arguments, strict=True)
        }
        with np.errstate(all="ignore"):
            run.enter(host.node, cells)
    except FAULTS:
        return []
    return run.trace.launches


def _passed(parameter: Syntax, value: Value) -> Value:
    """Give a pointer the kernel's name for it. One that the host's code left unknown starts a new array."""
    name = short_name(parameter)
    if isinstance(value, Pointer) and is_whole(value.offset):
        return replace(value, label=name)
    is_array = "*" in parameter.text and not isinstance(value, int)
    return Pointer(Allocation(name, Space.GLOBAL), name) if is_array else value


def trace_block(source: ExpandedSource, launch: KernelLaunch, index: Dim3) -> RunTrace | None:
    """Return what one block of a launch does, or None if any of its code is not understood."""
    block, kernel = launch.block, launch.kernel
    if math.prod(block) > MOST_THREADS:
        return None
    run, number = BlockRun(source, math.prod(block), is_device=True), np.arange(math.prod(block))
    thread = Dim3(number % block.x, number // block.x % block.y, number // (block.x * block.y))
    built_in = {"threadIdx": thread, "blockIdx": index, "blockDim": block, "gridDim": launch.grid}
    run.globals |= {name: Cell(value) for name, value in built_in.items()}
    run.names.update({name: Cell(value) for name, value in launch.template.items()})
    try:
        for parameter, value in zip(kernel.parameters, launch.arguments, strict=False):
            run.names[short_name(parameter)] = run.parameter(parameter, _passed(parameter, value))
        with np.errstate(all="ignore"):
            run.enter(source.only_one([kernel], is_device=True).node, run.names)
    except FAULTS:
        return None
    for buffer in run.trace.shared.values():
        buffer.size = buffer.size if buffer.extents else run.uniform(launch.shared_bytes)
    return run.trace
