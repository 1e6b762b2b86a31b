"""Keeping a device buffer between calls, and growing it when a call needs more."""

from collections.abc import Collection, Iterator

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.lexer import words
from gpt2_prof.source.rewriting.kept import Resource, made_static, resources_at
from gpt2_prof.source.rewriting.statements import Layout, checked_like, has_effects, removals
from gpt2_prof.source.rewriting.written import TextChange, WrittenCode
from gpt2_prof.source.syntax import arguments_of


def _grown(buffer: Resource, code: WrittenCode) -> Iterator[TextChange]:
    name, statement, size = buffer.variable.name, buffer.statement, arguments_of(buffer.call)[1]
    layout, taken = Layout(code, statement), words(code.texts[statement.place.file])
    capacity = f"{name}_capacity"
    while capacity in taken:
        capacity += "_"
    needed = " ".join(code.text(size).split())
    is_loose = size.kind == "conditional_expression" or size.operator in ("&", "|", "^")
    written = code.text(statement)
    allocation = written[: size.start - statement.start] + capacity + written[size.end - statement.start :]
    steps = [checked_like(statement, buffer.call, f"cudaFree({name})"), f"{capacity} = {needed};", allocation]
    lines = [
        f"static size_t {capacity} = 0;",
        f"if ({capacity} < {f'({needed})' if is_loose else needed}) {{",
        *(layout.step(statement) + step for step in steps),
        "}",
    ]
    yield layout.replaced_by(statement, lines)
    yield from made_static(buffer)
    yield from removals(code, buffer.releases, "free|clean|release")


def _has_plain_size(buffer: Resource, code: WrittenCode) -> bool:
    """Whether its size can be written twice."""
    sizes = arguments_of(buffer.call)[1:]
    return len(sizes) == 1 and not has_effects(sizes[0]) and "//" not in code.text(sizes[0])


def with_buffers_kept(code: WrittenCode, places: Collection[Place]) -> list[SourceEdit]:
    found = (
        own for own in resources_at(code, places, {"cudaMalloc": "cudaFree"}) if _has_plain_size(own, code)
    )
    buffers = [
        buffer
        for declaration, together in grouped(found, lambda buffer: buffer.variable.declaration).items()
        if len(together) == len(declaration.having("declarator"))
        for buffer in together
    ]
    names = listed(dict.fromkeys(f"`{buffer.variable.name}`" for buffer in buffers))
    return code.edits(
        f"Keep {names} between calls, and allocate again only when a call needs more bytes.",
        (change for buffer in buffers for change in _grown(buffer, code)),
    )
