"""How the code uses a name: as a value that it hands on, or as a call that is a statement by itself."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpt2_prof.source.definitions import definitions_in
from gpt2_prof.source.directives import readings
from gpt2_prof.source.syntax import Syntax, is_cast, last_name, short_name
from gpt2_prof.source.walk import is_plain_call

# Calls that only look after a buffer.
UPKEEP = re.compile(r"free|alloc|memset|reset|assert|printf", re.IGNORECASE)
WRAPPERS = ("parenthesized_expression", "qualified_identifier", "argument_list")  # the last, of a cast
# The grammar reads `View view(pointer);` as the declaration of a function.
RECEIVERS = ("subscript_expression", "return_statement", "initializer_list", "parameter_declaration")


class CallStatement(NamedTuple):
    name: str
    offset: int  # where the statement begins in the file's text
    has_template_arguments: bool


def hands_on(pointer: Syntax) -> bool:
    """Whether this use reaches into a buffer or passes it on, unlike one that tests, sets or frees it."""
    for user in pointer.ancestors():
        if user.kind == "argument_list" and user.parent and not is_cast(user.parent):
            return not UPKEEP.search(short_name(user.parent.child("function")))
        if user.kind not in WRAPPERS and not is_cast(user):
            is_assigned = user.kind in ("init_declarator", "assignment_expression") and pointer.role != "left"
            is_chosen = user.kind == "conditional_expression" and pointer.role != "condition"
            return is_assigned or is_chosen or user.kind in RECEIVERS or user.operator in ("+", "+=")
        pointer = user
    return False


def host_call_statements(text: str) -> Iterator[CallStatement]:
    """Yield the calls of free functions that are statements in the text's host-only functions.

    Every branch of an #if that may be live counts. A call may be yielded more than once.
    """
    for function in (found for copy in readings(text) for found in definitions_in("", copy, ()).functions):
        on_host = function.runs_on(device=False) and not function.runs_on(device=True)
        for call in filter(is_plain_call, function.node.descendants() if on_host else ()):
            target = call.children[0]
            is_statement = call.parent and call.parent.kind == "expression_statement"
            if is_statement and target.kind != "field_expression" and (name := last_name(target)):
                yield CallStatement(name.text, call.offset, target.text.endswith(">"))
