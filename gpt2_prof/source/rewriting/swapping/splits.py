"""Turning `r = i % R, c = i / R` into `r = i / C, c = i % C`, where `i` runs up to `R * C`."""

from collections.abc import Iterator, Sequence

from gpt2_prof.core.containers import grouped
from gpt2_prof.source.definitions import variables_of
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.rewriting.swapping.work import BY_THE_WARP, keeps_nothing
from gpt2_prof.source.rewriting.threads import ThreadValues, Triple, block_of, factors, resolved
from gpt2_prof.source.rewriting.written import KernelEntry, names_in, replacing, uses_of
from gpt2_prof.source.syntax import Syntax, bare
from gpt2_prof.source.values import Expression

OTHER_SIGN = {"%": "/", "/": "%"}


def _pairs(entry: KernelEntry) -> list[list[Syntax]]:
    """Return each `i % R` and `i / R` that give two variables of one block their values."""
    declarations = (node for node in entry.kernel.node.descendants() if node.kind == "declaration")
    splits = (
        ((node.parent, value.children[0].text, value.children[-1].text), value)
        for node in declarations
        for variable in variables_of(node)
        if (value := variable.value) and value.operator in OTHER_SIGN
    )
    alike = ([value for _, value in own] for own in grouped(splits, lambda split: split[0]).values())
    return [pair for pair in alike if sorted(value.operator for value in pair) == sorted(OTHER_SIGN)]


def _rest_of_bound(test: Expression, index: Syntax, divisor: Syntax, entry: KernelEntry) -> str | None:
    """Return the `C` of `i < R * C`."""
    if test.node.operator not in ("<", ">=") or test.node.children[0].text != index.text:
        return None
    sides = factors(resolved(test.at(test.node.children[-1])).node)
    found = next((side for side in sides if bare(side).text == bare(divisor).text), None)
    rest = [entry.code.text(side) for side in sides if side is not found]
    if not (found and rest):
        return None
    return rest[0] if len(rest) == 1 and rest[0].replace("_", "").isalnum() else f"({' * '.join(rest)})"


def _other_side(pair: list[Syntax], entries: Sequence[KernelEntry]) -> str | None:
    """Return the index's range over the divisor, if the index serves only to be split and bounded."""
    entry, (index, *_, divisor) = entries[0], pair[0].children
    variable = (named := Expression(index, entry.frame)).variable
    others = [use for use in uses_of(variable, entry.kernel) if use.parent not in pair] if variable else []
    if variable and (loop := variable.declaration.parent) and loop.kind == "for_statement":
        in_header = all(use.end <= loop.children[-1].start for use in others)
        tests = loop.having("condition") if in_header and keeps_nothing(named.at(loop)) else []
        bounds = [
            use.parent for use in others if use.parent and any(test in use.ancestors() for test in tests)
        ]
        is_plain = len(bounds) == 1 and all(outer.operator in ("", "&&") for outer in bounds[0].ancestors())
        return _rest_of_bound(named.at(bounds[0]), index, divisor, entry) if is_plain else None
    # Otherwise the threads are numbered anew, so the index must be all that tells them apart.
    numbering = [variable.declarator] if variable else pair
    threads = (name for name in names_in(entry.kernel.node) if name.text == "threadIdx")
    if not all(any(outer in numbering for outer in name.ancestors()) for name in threads):
        return None
    if "threadIdx" in entry.hidden_words or any(map(BY_THE_WARP.fullmatch, entry.names)):
        return None
    if not others and resolved(named).node.text == "threadIdx.x":
        sides = (
            (block_of(own), ThreadValues(own).of(Expression(divisor, own.frame)) or 0) for own in entries
        )
        return entry.code.text(divisor) if all(block == Triple(side**2) for block, side in sides) else None
    if len(others) == 1 and others[0].parent and "__syncthreads" not in entry.names:
        return _rest_of_bound(named.at(others[0].parent), index, divisor, entry)
    return None


def with_splits_swapped(entries: Sequence[KernelEntry]) -> Iterator[SourceEdit]:
    for pair in _pairs(entries[0]):
        index, divisor = pair[0].children[0].text, pair[0].children[-1].text
        if other := _other_side(pair, entries):
            changes = [replacing(split.children[1], OTHER_SIGN[split.operator]) for split in pair]
            changes += [replacing(split.children[-1], other) for split in pair if other != divisor]
            yield from entries[0].code.edits(
                f"In `{entries[0].kernel.name}`, write `{index} / {other}` for `{index} % {divisor}`, "
                f"and `{index} % {other}` for `{index} / {divisor}`.",
                changes,
            )
