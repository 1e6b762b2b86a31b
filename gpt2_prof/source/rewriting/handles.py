"""Making a cuBLAS handle once, where an op makes it in every call."""

import re
from collections.abc import Collection, Iterator

from gpt2_prof.core.places import Place
from gpt2_prof.core.words import capital, listed
from gpt2_prof.source.edits import Replacement, SourceEdit
from gpt2_prof.source.rewriting.kept import Resource, made_static, resources_at
from gpt2_prof.source.rewriting.statements import Layout, removals
from gpt2_prof.source.rewriting.written import TextChange, WrittenCode, after, before, callee, replacing

GLOBAL_HANDLE = "cublas_handle"  # the course's programs create it before the first pass
RELEASES = {"cublasCreate": "cublasDestroy", "cublasLtCreate": "cublasLtDestroy"}


def _can_be_the_global(handle: Resource, code: WrittenCode) -> bool:
    """A handle that the op changes, or passes to a function of the team's, stays the op's own."""
    calls = [next((callee(outer) for outer in use.ancestors() if callee(outer)), "") for use in handle.uses]
    only_used = all(re.fullmatch(r"cublas(?!Set)\w+", name) for name in calls)
    is_there = code.variable(GLOBAL_HANDLE) is not None and handle.variable.name != GLOBAL_HANDLE
    return callee(handle.call) == "cublasCreate" and only_used and is_there


def _given_the_global(handle: Resource, code: WrittenCode) -> Iterator[TextChange]:
    variable = handle.variable
    yield (
        replacing(variable.value, GLOBAL_HANDLE)
        if variable.value
        else after(variable.declarator, f" = {GLOBAL_HANDLE}")
    )
    yield from removals(code, [handle.statement], "creat")
    layout = Layout(code, variable.declaration)
    line = layout.line_start(variable.declaration.start)
    if (comment := layout.comment_above(line, "creat")) < line:
        yield TextChange(layout.file, Replacement(comment, line, ""))


def with_handles_kept(code: WrittenCode, places: Collection[Place]) -> list[SourceEdit]:
    """The variable keeps its name, so that a math mode that another edit sets on it still holds."""
    changes: list[TextChange] = []
    clauses = []
    for handle in resources_at(code, places, RELEASES):
        if _can_be_the_global(handle, code):
            changes += _given_the_global(handle, code)
            clauses.append(f"use the course's `{GLOBAL_HANDLE}` in place of a new handle")
        elif len(handle.variable.declaration.having("declarator")) == 1:
            changes += [*made_static(handle), before(handle.statement, f"if (!{handle.variable.name}) ")]
            clauses.append(
                f"keep `{handle.variable.name}` in a static variable that only the first call creates"
            )
        else:
            continue
        changes += removals(code, handle.releases, "destroy|clean|free|release")
    return code.edits(f"{capital(listed(dict.fromkeys(clauses)))}, and destroy no handle in the op.", changes)
