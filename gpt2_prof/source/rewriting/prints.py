"""Removing the calls that print, on the host or in a kernel. Those that report an error stay."""

import re
from collections.abc import Collection

from gpt2_prof.core.places import Place
from gpt2_prof.core.words import counted, listed
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.rewriting.statements import has_effects, in_block, plain_statement, removals
from gpt2_prof.source.rewriting.written import WrittenCode, callee
from gpt2_prof.source.syntax import Syntax, arguments_of

PRINTS = ("printf", "puts")
TROUBLE = re.compile(
    r"\berr|error|warn|fail|invalid|unsupported|must be|out of|too (?:large|many)|success"
    r"|\bnan\b|isnan|isinf|isfinite",
    re.IGNORECASE,
)
STOPS = re.compile(r"\b(?:exit|abort|assert|__trap|throw|return)\b")


def _reports_an_error(statement: Syntax, code: WrittenCode) -> bool:
    """Whether it lies in a branch, and its words or the rest of the branch show that something went wrong."""
    conditions = [
        test
        for outer in statement.ancestors()
        if outer.kind == "if_statement"
        for test in outer.having("condition")
    ]
    block = statement.parent if in_block(statement) else None
    stops = block and block.role != "body" and STOPS.search(block.text)
    return bool(conditions and (stops or any(TROUBLE.search(code.text(n)) for n in (statement, *conditions))))


def without_prints(code: WrittenCode, places: Collection[Place]) -> list[SourceEdit]:
    names = {
        statement: callee(call.node)
        for call in code.calls_at(places)
        if callee(call.node) in PRINTS and (statement := plain_statement(call, code))
        if not any(map(has_effects, arguments_of(call.node))) and not _reports_an_error(statement, code)
    }
    called = listed((f"`{name}`" for name in sorted(set(names.values()))), "or")
    return code.edits(
        f"Remove {counted(len(names), f'{called} call')}.", removals(code, names, "print|debug")
    )
