"""Marking a kernel's pointers `__restrict__`, except those that a launch may point at the same memory."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from gpt2_prof.core.containers import closure
from gpt2_prof.core.words import listed
from gpt2_prof.source.definitions import Variable, variables_of
from gpt2_prof.source.edits import Replacement, SourceEdit
from gpt2_prof.source.lexer import words
from gpt2_prof.source.queries import RESTRICT
from gpt2_prof.source.rewriting.statements import Layout
from gpt2_prof.source.rewriting.threads import is_stored_to, subscripts_of
from gpt2_prof.source.rewriting.written import KernelEntry, TextChange, WrittenCode, before, uses_of
from gpt2_prof.source.syntax import last_name, short_name
from gpt2_prof.source.values import CallFrame, Expression, toward_base
from gpt2_prof.source.walk import SourceWalk

UNKNOWN = "?"  # a pointer that could point anywhere
LINE_LENGTH = 100  # unless the file has longer lines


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
        uses = [use for use in uses_of(written, entry.kernel) if subscripts_of(use)[0]]
        if len(set(map(is_stored_to, uses))) > 1 and "__syncthreads" in entry.names:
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


def _wrapped(entry: KernelEntry, marks: Sequence[TextChange]) -> Iterator[TextChange]:
    """Break the parameters' lines anew if the marks make one too long. They line up under the first."""
    code, parameters = entry.code, entry.kernel.parameters
    layout = Layout(code, entry.kernel.node)
    gaps = [(earlier.end, later.start) for earlier, later in pairwise(parameters)]
    if not marks or any(layout.text[start:end].strip() != "," for start, end in gaps):
        return
    longest = max(LINE_LENGTH, *map(len, layout.text.splitlines()))
    lead = layout.text[layout.line_start(parameters[0].start) : parameters[0].start]
    texts = [
        code.text(own, [m for m in marks if own.start <= m.replacement.start < own.end]) for own in parameters
    ]
    written = "".join(text + layout.text[start:end] for text, (start, end) in zip(texts, gaps, strict=False))
    if all(len(line) <= longest for line in f"{lead}{written}{texts[-1]}) {{".splitlines()):
        return
    column = len(lead + texts[0])
    for text, (start, end) in zip(texts[1:], gaps, strict=True):
        has_room = column + len(f", {text}) {{") <= longest
        gap = ", " if has_room else "," + layout.newline + re.sub(r"\S", " ", lead)
        column = (column + len(gap) if has_room else len(lead)) + len(text)
        if gap != layout.text[start:end]:
            yield TextChange(layout.file, Replacement(start, end, gap))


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
            marks[kernel] += list(_wrapped(entries[0], marks[kernel]))
    names = listed(f"`{kernel}`" for kernel, own in marks.items() if own)
    summary = f"In {names}, mark `__restrict__` the pointers whose memory no other one writes."
    return code.edits(summary, (mark for own in marks.values() for mark in own))
