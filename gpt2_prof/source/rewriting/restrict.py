"""Marking a kernel's pointers `__restrict__`, except those that a launch may point at the same memory."""

from collections.abc import Iterable, Iterator, Sequence

from gpt2_prof.core.containers import closure
from gpt2_prof.core.words import listed
from gpt2_prof.source.definitions import Variable, variables_of
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.lexer import words
from gpt2_prof.source.queries import RESTRICT
from gpt2_prof.source.rewriting.threads import subscripts_of
from gpt2_prof.source.rewriting.written import KernelEntry, TextChange, WrittenCode, before
from gpt2_prof.source.syntax import Syntax, last_name, short_name
from gpt2_prof.source.values import CallFrame, Expression, toward_base
from gpt2_prof.source.walk import SourceWalk

UNKNOWN = "?"  # a pointer that could point anywhere


def _buffers_behind(argument: Expression) -> set[str]:
    """Return the names of the buffers that a pointer may lie in. A member goes by its last name."""
    ends = [part for part in closure([argument], toward_base) if not toward_base(part)]
    known = ("identifier", "field_expression")
    return {
        short_name(end.node) if end.node.kind in known else UNKNOWN
        for end in ends
        if end.node.text not in ("NULL", "nullptr", "0")
    }


def _pointers(entry: KernelEntry) -> list[Variable]:
    declared = (variable for parameter in entry.kernel.parameters for variable in variables_of(parameter))
    return [variable for variable in declared if variable.declarator.kind == "pointer_declarator"]


def _is_only_stored_to(use: Syntax) -> bool:
    element = subscripts_of(use)[1]
    return (
        element is not use
        and element.role == "left"
        and element.parent is not None
        and element.parent.operator == "="
    )


def _unsafe(entry: KernelEntry) -> Iterator[str]:
    """Yield the pointers that may reach memory which this launch also writes through another."""
    pointers = _pointers(entry)
    passed = {own: entry.frame.arguments.get(own.name, []) for own in pointers}
    buffers = {
        own: {name for given in passed[own] for name in _buffers_behind(given)} if passed[own] else {UNKNOWN}
        for own in pointers
    }
    for written in (own for own in pointers if "const" not in own.words):
        for other in pointers:
            both = buffers[written] | buffers[other]
            if other is not written and (buffers[written] & buffers[other] or UNKNOWN in both):
                yield from (written.name, other.name)
        # The compiler may move such a pointer's load across a barrier, ahead of another thread's store.
        uses = [part.node for part in entry.reached if part.is_name and part.node.text == written.name]
        reads = [
            use
            for use in uses
            if use.role != "declarator" and subscripts_of(use)[0] and not _is_only_stored_to(use)
        ]
        if reads and any(map(_is_only_stored_to, uses)) and "__syncthreads" in entry.names:
            yield written.name


def _marks(entries: Sequence[KernelEntry]) -> Iterator[TextChange]:
    unsafe = {name for entry in entries for name in _unsafe(entry)}
    for pointer in _pointers(entries[0]):
        name, written = last_name(pointer.declarator), entries[0].code.text(pointer.declaration)
        is_plain = (
            name and name.parent is pointer.declarator and words(written).isdisjoint((*RESTRICT, "volatile"))
        )
        if name and is_plain and pointer.name not in unsafe:
            yield before(name, "__restrict__ ")


def with_restrict(code: WrittenCode, kernels: Iterable[str], caller: str) -> list[SourceEdit]:
    """The launches are followed from `caller` too, which may run an op in place."""
    walks = (
        SourceWalk(code, device=False).through(CallFrame(own, own.node)) for own in code.functions(caller)
    )
    from_caller = [entry for walk in walks for entry in code.launched_by(walk)]
    marks = {}
    for kernel in kernels:
        entries = code.entries(kernel)
        if entries and entries[0].kernel.place.file in code.editable:
            own = [*entries, *(entry for entry in from_caller if entry.kernel is entries[0].kernel)]
            marks[kernel] = list(_marks(own))
    names = listed(f"`{kernel}`" for kernel, own in marks.items() if own)
    summary = f"In {names}, mark `__restrict__` the pointers whose memory no other one writes."
    return code.edits(summary, (mark for own in marks.values() for mark in own))
