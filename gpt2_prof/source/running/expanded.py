"""A variant's definitions with every macro expanded whose meaning is beyond doubt."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

from gpt2_prof.core.containers import grouped, reachable
from gpt2_prof.core.places import Place
from gpt2_prof.source.definitions import Definitions, Function, SourceIndex, Variable, definitions_in
from gpt2_prof.source.directives import Macro, lex
from gpt2_prof.source.lexer import directives, masked
from gpt2_prof.source.macros import DECORATIONS
from gpt2_prof.source.running.values import Untraceable
from gpt2_prof.source.syntax import Syntax


class ExpandedSource(SourceIndex):
    def __init__(self, texts: Mapping[str, str], flags: Mapping[str, str]) -> None:
        """`flags` are the macros that the compiler was given."""
        super().__init__(texts)
        self.texts = texts
        self._flags = lex("".join(f"#define {name} {value}\n" for name, value in flags.items())).macros
        self.alias = cache(self.alias)  # type: ignore[method-assign]
        self.functions = cache(self.functions)  # type: ignore[method-assign]

    @cached_property
    def _meanings(self) -> dict[str, dict[str, set[str]]]:
        """Each macro's definitions, by the file that has them."""
        found: dict[str, dict[str, set[str]]] = {}
        for file, text in self.texts.items():
            for define in directives(text, "define"):
                name = define.argument.replace("(", " ").partition(" ")[0]
                found.setdefault(name, {}).setdefault(file, set()).add(define.argument.replace(" ", ""))
        return found

    def _is_in_doubt(self, name: str, macro: Macro, file: str) -> bool:
        by_file = self._meanings.get(name, {})
        return macro.parameters is None and len(by_file.get(file) or set().union(*by_file.values())) > 1

    def _parse(self, file: str) -> Definitions:
        lexed = lex(self.texts[file])
        defined = (self._macros | lexed.macros).items()
        sure = {name: macro for name, macro in defined if not self._is_in_doubt(name, macro, file)}
        macros = sure | self._flags | DECORATIONS
        used = reachable(lexed.words & macros.keys(), lambda name: macros.keys() & set(macros[name].body))
        return definitions_in(file, self.texts[file], tuple((name, macros[name]) for name in sorted(used)))

    def assembly(self, statement: Syntax) -> tuple[Place, str]:
        """Return an `asm` statement as it is written, with its literals, or else the macro that holds it."""
        file, start = statement.place.file, statement.offset
        text, code = self.texts[file], masked(self.texts[file])
        name = re.compile(r"\w*").match(code, start)
        if define := name and re.search(rf"# *define +{name[0]}\b.*", code):
            return Place(file, text.count("\n", 0, define.start()) + 1), text[slice(*define.span())]
        return statement.place, text[start : code.find(";", start)]

    def only_variable(self, name: str) -> Variable | None:
        """Return the global variable of this name, unless it has definitions that differ."""
        named = (v for file in self._mentioning(name) for v in file.variables if v.name == name)
        by_text = grouped(named, lambda variable: variable.declarator.text)
        return next(iter(by_text.values()))[0] if len(by_text) == 1 else None

    def only_one(self, overloads: Sequence[Function], is_device: bool) -> Function:
        """Return the function that a call means. On the device it may have no #if, or all would run."""
        if len({function.node.text for function in overloads}) > 1:
            raise Untraceable
        function = overloads[0]
        start, end = function.node.offset, self.end_of(function)
        conditionals = directives(self.texts[function.place.file], "if", "ifdef", "ifndef")
        if is_device and (function.node.is_damaged or any(start < line.end < end for line in conditionals)):
            raise Untraceable
        return function

    @staticmethod
    def end_of(function: Function) -> int:
        last = function.node
        while last.children:
            last = last.children[-1]
        return last.offset
