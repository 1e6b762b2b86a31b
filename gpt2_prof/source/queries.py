"""The questions that can be asked of a variant's source. An unknown name has empty answers."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from pathlib import PurePosixPath
from typing import TypeVar

from gpt2_prof.core.containers import reachable
from gpt2_prof.core.places import Place
from gpt2_prof.source.call_kinds import plain_name
from gpt2_prof.source.control import innermost_loop, runs_once
from gpt2_prof.source.definitions import CLASSES, Function, SourceIndex
from gpt2_prof.source.device import SharedArray, brings_double, is_short_fragment, shared_arrays_in
from gpt2_prof.source.extents import Extents
from gpt2_prof.source.launches import LaunchSite, WrittenLaunch, launches_at
from gpt2_prof.source.lexer import includes, includes_by_macro, tokens
from gpt2_prof.source.patterns import Statement, is_tree, uses_by_one_index
from gpt2_prof.source.rounding import divisions_behind, loop_bound, rounds_to_multiple
from gpt2_prof.source.running.expanded import ExpandedSource
from gpt2_prof.source.stores import first_branch_twin, is_guarded, parameters_behind, stored_address
from gpt2_prof.source.syntax import short_name
from gpt2_prof.source.uses import hands_on
from gpt2_prof.source.values import CallFrame, Expression
from gpt2_prof.source.walk import SourceWalk, callees, is_plain_call, preferring

Item = TypeVar("Item", bound=Hashable)
RESTRICT = ("__restrict__", "__restrict")


@dataclass(frozen=True)
class HostCall:
    name: str
    place: Place
    loop: Place | None  # the innermost one on the path from the root function
    once: bool  # it runs only the first time, or when a buffer must grow


def distinct(items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))


def texts_included_from(root: str, texts: Mapping[str, str]) -> Mapping[str, str]:
    """Return the files that one brings in. Another file may define other kernels under the same names."""

    def included(file: str) -> list[str]:
        names = {PurePosixPath(name).name for name in includes(texts[file])}
        return [other for other in texts if PurePosixPath(other).name in names]

    files = reachable([root], included) if root in texts else set()
    if any(includes_by_macro(texts[file]) for file in files):
        return texts
    return {file: text for file, text in texts.items() if file in files}


class Code:
    def __init__(self, texts: Mapping[str, str], macros: Mapping[str, str] | None = None) -> None:
        """The keys are staged names, such as kernels/matmul.cuh. `macros` were given to the compiler."""
        self._texts, self._index = texts, SourceIndex(texts)
        self.extents = Extents(texts)
        self.expanded = ExpandedSource(texts, macros or {})
        self._reached_from = cache(self._walk)
        self._macros = macros
        self.included_from = cache(self._included_from)

    def _included_from(self, root: str) -> "Code":
        texts = texts_included_from(root, self._texts) or self._texts
        return self if len(texts) == len(self._texts) else Code(texts, self._macros)

    def definition(self, name: str) -> Place | None:
        named = preferring(
            self._index.functions(name), lambda found: found.is_kernel, lambda found: not found.scope
        )
        return named[0].place if named else None

    def calls(self, function: str) -> list[HostCall]:
        """The calls that a host function reaches of functions that the team does not define."""
        return distinct(self._library_calls(self._on_host(function), device=False))

    def launches(self, function: str) -> list[LaunchSite]:
        return distinct(launch.site for launch in self._launches(function))

    def device_calls(self, kernel: str) -> list[HostCall]:
        return distinct(self._library_calls(self._on_device(kernel), device=True))

    def files_reached(self, function: str) -> set[str]:
        """The files whose code a host function runs, itself or in its kernels."""
        return {part.node.place.file for part in chain(self._on_host(function), self._launched(function))}

    def doubles(self, kernel: str) -> list[Place]:
        """The lines that bring double precision into a kernel."""
        return distinct(
            part.node.place for part in self._on_device(kernel) if brings_double(part, self._index)
        )

    def short_fragments(self, kernel: str) -> list[Place]:
        """The declarations of wmma fragments of 16-bit floats."""
        nodes = (part.node for part in self._on_device(kernel))
        return distinct(node.place for node in nodes if is_short_fragment(node, self._index))

    def shared_arrays(self, kernel: str) -> list[SharedArray]:
        return distinct(array for part in self._on_device(kernel) for array in shared_arrays_in(part.node))

    def shared_stores(self, kernel: str) -> list[Place]:
        """The assignments to an element of a shared array."""
        elements = tuple(f"{array.name}[" for array in self.shared_arrays(kernel))
        addresses = map(stored_address, self._on_device(kernel))
        return distinct(at.node.place for at in addresses if at and at.node.text.startswith(elements))

    def twin_stores(self, kernel: str) -> dict[Place, Place]:
        """For each store in an `else`, the first branch's store to that array, if it has one."""
        elements = (at.node for at in map(stored_address, self._on_device(kernel)) if at)
        return {node.place: twin.place for node in elements if (twin := first_branch_twin(node))}

    def trees(self, kernel: str) -> list[Statement]:
        return distinct(Statement.of(part.node) for part in self._on_device(kernel) if is_tree(part))

    def tiles_with_one_index(self, kernel: str) -> dict[str, list[Place]]:
        names = [array.name for array in self.shared_arrays(kernel)]
        return dict(uses_by_one_index(self._on_device(kernel), names))

    def rounded_down(self, function: str) -> list[Place]:
        """The divisions that may drop a partial tile: those behind a grid, then those behind a loop."""
        counts = [(launch.grid, False) for launch in self._launches(function)]
        counts += [(bound, True) for part in self._launched(function) for bound in loop_bound(part)]
        return distinct(at for count, device in counts for at in divisions_behind(count, self._index, device))

    def unguarded_stores(self, function: str) -> list[Place]:
        """The stores through a launched kernel's pointers that no test of a bound precedes."""
        kernels = distinct(launch.kernel for launch in self._launches(function))
        addresses = (stored_address(part) for kernel in kernels for part in self._on_device(kernel))
        return distinct(
            at.node.place for at in addresses if at and parameters_behind(at) and not is_guarded(at)
        )

    def stores_to(self, function: str, parameter_index: int) -> list[Place]:
        """Where the kernels that a function launches write through one of its pointers."""
        addresses = map(stored_address, self._launched(function))
        return distinct(at.node.place for at in addresses if at and parameter_index in parameters_behind(at))

    def parameters(self, function: str) -> list[list[str]]:
        """The parameters of each definition of a function, such as `float* out`."""
        return [[node.text for node in found.parameters] for found in self._index.functions(function)]

    def restricted_parameters(self, kernel: str) -> int:
        """How many of a kernel's parameters are written with `__restrict__`."""
        heads = (
            self._texts[found.place.file][found.signature.offset : found.node.children[-1].offset]
            for found in self._index.kernels(kernel)
        )
        return max((sum(token in RESTRICT for token in tokens(head)) for head in heads), default=0)

    def restricted_names(self, kernel: str) -> list[str]:
        """The parameters that are written with `__restrict__`, if the kernel has one definition."""
        kernels = self._index.kernels(kernel)
        heads = (self._texts[k.place.file][k.signature.offset : k.node.children[-1].offset] for k in kernels)
        pairs = pairwise(tokens(next(heads)) if len(kernels) == 1 else [])
        return [name for word, name in pairs if word in RESTRICT and name.isidentifier() and name != "const"]

    def constants_read(self, kernel: str) -> dict[str, Place]:
        """The `__constant__` variables that a kernel reads, and where they are declared."""
        names = {part.node.text for part in self._on_device(kernel) if part.is_name and not part.variable}
        declared = self._index.variables_with("__constant__")
        return {variable.name: variable.declarator.place for variable in declared if variable.name in names}

    def assembly(self, kernel: str) -> dict[Place, str]:
        """The `asm` statements that a kernel reaches, as they are written."""
        nodes = (part.node for part in self._on_device(kernel) if part.node.kind == "gnu_asm_expression")
        return dict(map(self.expanded.assembly, nodes))

    def template_parameters(self, name: str) -> list[list[str]]:
        """The names of the parameters of each class template or function template of this name."""
        nodes = (node for node in self._index.uses(name) if node.role == "name")
        owners = [node.parent for node in nodes if node.parent and node.parent.kind in CLASSES]
        owners += (function.node for function in self._index.functions(name))
        lists = (listed for owner in owners if owner.parent for listed in owner.parent.having("parameters"))
        return [[short_name(parameter) for parameter in listed.children] for listed in lists]

    def constant_memory(self) -> list[str]:
        """The names of the `__constant__` variables."""
        return distinct(variable.name for variable in self._index.variables_with("__constant__"))

    def roundings_to_multiples(self, file: str) -> int:
        """How many expressions in a file round a number to a multiple of another."""
        return len(self.roundings(file))

    def roundings(self, file: str) -> list[Place]:
        return [
            node.place for node in self._index.in_file(file).root.descendants() if rounds_to_multiple(node)
        ]

    def uses(self, name: str) -> list[Place]:
        """The lines that have a name, except to declare it."""
        return distinct(node.place for node in self._index.uses(name))

    def buffer_uses(self, pointer: str) -> list[Place]:
        """The lines that reach into a buffer or pass it on, unlike those that test, allocate or free it."""
        return distinct(node.place for node in self._index.uses(pointer) if hands_on(node))

    def _walk(self, root: Function) -> list[Expression]:
        return list(SourceWalk(self._index, device=root.is_kernel).through(CallFrame(root, root.node)))

    def _on_host(self, function: str) -> Iterator[Expression]:
        named = [found for found in self._index.functions(function) if found.runs_on(device=False)]
        return chain.from_iterable(map(self._reached_from, preferring(named, lambda found: not found.scope)))

    def _on_device(self, kernel: str) -> Iterator[Expression]:
        return chain.from_iterable(map(self._reached_from, self._index.kernels(kernel)))

    def _launches(self, function: str) -> list[WrittenLaunch]:
        return [launch for part in self._on_host(function) for launch in launches_at(part)]

    def _launched(self, function: str) -> Iterator[Expression]:
        """All that its kernels reach, with their parameters tied to the arguments of each launch."""
        walk = SourceWalk(self._index, device=True)
        frames = (frame for launch in self._launches(function) for frame in launch.frames(self._index))
        return chain.from_iterable(map(walk.through, frames))

    def _library_calls(self, reached: Iterable[Expression], device: bool) -> Iterator[HostCall]:
        for call in (part for part in reached if is_plain_call(part.node)):
            target = call.node.child("function")
            name = short_name(target)
            if not target or not name or target.kind == "field_expression" or call.at(target).variable:
                continue
            is_type = name == "dim3" or self._index.is_class(name) or self._index.alias(name)
            if not is_type and not callees(call, self._index, device):
                once = not device and runs_once(call, self._index)
                yield HostCall(plain_name(name), call.node.place, innermost_loop(call), once)
