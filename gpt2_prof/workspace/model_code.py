"""What a gpt2.cuh makes of the ops: which it still has, with which parameters, and what it calls instead."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import PurePosixPath

from gpt2_prof.core import MODEL
from gpt2_prof.core.containers import reachable
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.ops.op import Op
from gpt2_prof.source.definitions import Function, SourceIndex
from gpt2_prof.source.directives import lex
from gpt2_prof.source.lexer import includes, includes_by_macro
from gpt2_prof.source.signatures import begins_with, is_callable


class ModelCode:
    def __init__(self, texts: Mapping[str, str]) -> None:
        """The keys are staged names, such as kernels/matmul.cuh."""
        self._texts = texts

    def _included_by(self, name: str) -> Iterator[str]:
        text = self._texts.get(name, "")
        if includes_by_macro(text):
            yield from self._texts
        for included in includes(text):
            beside = os.path.normpath(PurePosixPath(name).parent / included)
            tail = f"/{os.path.normpath(included)}"
            elsewhere = [other for other in self._texts if f"/{other}".endswith(tail)]
            yield from [beside] if beside in self._texts else elsewhere

    @cached_property
    def _files(self) -> dict[str, str]:
        """gpt2.cuh and all that it includes."""
        found = reachable([MODEL], self._included_by)
        return {name: text for name, text in self._texts.items() if name in found}

    @cached_property
    def _index(self) -> SourceIndex:
        return SourceIndex(self._files)

    def _on_host(self, name: str) -> list[Function]:
        return [function for function in self._index.functions(name) if function.runs_on(device=False)]

    def _names(self, op: Op) -> bool:
        return any(op.function in lex(text).words for text in self._files.values())

    def needs_header(self, op: Op) -> bool:
        """Whether the model includes the op's header, or calls the op and defines it nowhere else."""
        included = (PurePosixPath(name).name for text in self._files.values() for name in includes(text))
        return PurePosixPath(op.header).name in included or (
            self._names(op) and not self._on_host(op.function)
        )

    def can_call(self, op: Op) -> bool:
        """Whether the op takes the course's arguments. If no definition is found, the compiler decides."""
        if not (definitions := self._on_host(op.function)):
            return self._names(op) or any(op.function in lex(text).macros for text in self._files.values())
        return any(is_callable(function, op.types.values()) for function in definitions)

    def suits_macro(self, op: Op) -> bool:
        """Whether a macro can wrap the op's calls, and find their sizes among the first arguments.

        ncu sees only the first call in a macro's range. With more parameters, an op may do other work later.
        """
        most = math.inf if op.range_dims or op.cleared else len(op.types)
        fitting = (
            begins_with(function, op.types.values())
            and len(function.parameters) <= most
            and not function.scope
            and function.place.file != MODEL
            for function in self._on_host(op.function)
        )
        return all(fitting) and (self._names(op) or op.optional)

    def is_launcher(self, name: str) -> bool:
        """Whether it is an op, or a host function among the kernels, which may do the work of some."""
        is_op = any(name == op.function for op in MODEL_OPS.values())
        return any(is_op or function.place.file.startswith("kernels") for function in self._on_host(name))
