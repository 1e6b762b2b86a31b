"""What a gpt2.cuh makes of the ops: which it still has, with which parameters, and what it calls instead."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import PurePosixPath

from gpt2_prof.core.containers import reachable
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.ops.op import Op
from gpt2_prof.source.c_text import COMMENT
from gpt2_prof.source.definitions import Function, SourceIndex, definitions_in
from gpt2_prof.source.directives import lex

MODEL = "gpt2.cuh"
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
MACRO_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)
# Types that can't take what the shim passes. Any other, such as a team's own alias, is trusted.
NO_ARGUMENT = re.compile(r"\b(?:cudaStream_t|cublas\w*Handle_t|(?:__)?half2?|\w*bfloat16\w*)\b")
SCALAR = re.compile(r"\b(?:int|long|unsigned|size_t|bool|float)\b")


def _takes(parameter: str, kind: str) -> bool:
    if NO_ARGUMENT.search(parameter):
        return False
    return "*" in kind if re.search(r"[*\[]", parameter) else "*" not in kind or not SCALAR.search(parameter)


def _begins_like(function: Function, op: Op) -> bool:
    parameters, kinds = [one.text.partition("=")[0] for one in function.parameters], op.types.values()
    return len(parameters) >= len(kinds) and all(map(_takes, parameters, kinds))


class ModelCode:
    def __init__(self, texts: Mapping[str, str]) -> None:
        """The keys are staged names, such as kernels/matmul.cuh."""
        self._texts = texts

    def _includes(self, name: str) -> list[str]:
        return INCLUDE.findall(COMMENT.sub("", self._texts.get(name, "")))

    def _included_by(self, name: str) -> Iterator[str]:
        if MACRO_INCLUDE.search(self._texts.get(name, "")):  # the macro could name any file
            yield from self._texts
        for included in self._includes(name):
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
        included = (PurePosixPath(one).name for name in self._files for one in self._includes(name))
        return PurePosixPath(op.header).name in included or (
            self._names(op) and not self._on_host(op.function)
        )

    def can_call(self, op: Op) -> bool:
        """With the course's arguments. If the parser finds no definition, the compiler decides."""
        if not (definitions := self._on_host(op.function)):
            return self._names(op) or any(op.function in lex(text).macros for text in self._files.values())
        # The shim can't guess a template's arguments.
        plain = (one for one in definitions if all(_is_deduced(t.text, one) for t in one.template_parameters))
        return any(_begins_like(one, op) and one.accepts(len(op.types)) for one in plain)

    def suits_macro(self, op: Op) -> bool:
        """Whether a macro can wrap the op's calls, and find their sizes among the first arguments.

        ncu sees only the first call in a macro's range. With more parameters, an op may do other work later.
        """
        most = math.inf if op.range_dims or op.cleared else len(op.types)
        fitting = (
            _begins_like(one, op)
            and len(one.parameters) <= most
            and not one.scope
            and one.place.file != MODEL
            for one in self._on_host(op.function)
        )
        return all(fitting) and (self._names(op) or op.optional)

    def is_launcher(self, name: str) -> bool:
        """Whether it is an op, or a host function among the kernels, which may do the work of some."""
        is_op = any(name == op.function for op in MODEL_OPS.values())
        return any(is_op or one.place.file.startswith("kernels") for one in self._on_host(name))

    @cached_property
    def host_lines(self) -> set[int]:
        """The lines of gpt2.cuh within functions that run on the host alone."""
        functions = definitions_in(MODEL, self._texts.get(MODEL, ""), ()).functions
        bodies = (one.node for one in functions if one.runs_on(device=False) and not one.runs_on(device=True))
        lines = ([node.place.line for node in body.descendants()] for body in bodies)
        return {line for own in lines for line in range(min(own), max(own) + 1)}


def _is_deduced(template_parameter: str, function: Function) -> bool:
    name = re.findall(r"\w+", template_parameter)[-1:]
    used = re.findall(r"\w+", " ".join(one.text for one in function.parameters))
    return "=" in template_parameter or set(name) <= set(used)
