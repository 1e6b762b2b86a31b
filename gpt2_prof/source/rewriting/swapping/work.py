"""Whether a piece of work may be given to another thread."""

import re

from gpt2_prof.source.lexer import words
from gpt2_prof.source.rewriting.statements import changed_in
from gpt2_prof.source.rewriting.threads import subscripts_of
from gpt2_prof.source.rewriting.written import names_in
from gpt2_prof.source.syntax import Syntax
from gpt2_prof.source.values import Expression

BY_THE_WARP = re.compile(r"\w+_sync|__shfl\w*|__syncwarp|asm|tiled_partition")  # these mind a thread's lane
INTERRUPTIONS = ("return", "break", "goto", "__syncthreads")


class NotIndependent(Exception):
    """The work can't be given to other threads, or it is not clear that it can."""


def keeps_nothing(piece: Expression) -> bool:
    """Whether a statement changes only memory and its own variables, so that any thread could do it."""

    def is_memory_or_own(target: Syntax) -> bool:
        name = next(iter(names_in(target)), target)
        if not (variable := piece.at(name).variable):
            return False
        is_element = bool(subscripts_of(name)[0]) and (variable.is_indirect or "__shared__" in variable.words)
        return is_element or piece.node in variable.declaration.ancestors()

    is_plain = not any(
        word in INTERRUPTIONS or BY_THE_WARP.fullmatch(word) for word in words(piece.node.text)
    )
    return is_plain and all(map(is_memory_or_own, changed_in(piece.node)))
