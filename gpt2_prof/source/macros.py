"""Expands a team's macros. A body takes the place where it is used, and an argument keeps its own."""

import re
from collections.abc import Iterable, Mapping, Sequence

from gpt2_prof.core.containers import reachable
from gpt2_prof.source.directives import Macro
from gpt2_prof.source.lexer import Token

MAX_NESTING, MAX_ADDED_TOKENS = 24, 500_000
PART_OF_A_SIZE = re.compile(r"(?!M_)[A-Z][A-Z\d_]*|\d+[uUlL]*|[-+*/()<> ]")
# These say nothing that the map needs, and the grammar accepts them only in some positions.
DECORATIONS = {
    **dict.fromkeys(
        ("__align__", "alignas", "__attribute__", "__launch_bounds__", "__cluster_dims__", "_Pragma"),
        Macro(("__VA_ARGS__",), True, ()),
    ),
    **dict.fromkeys(
        ("__restrict__", "__restrict", "__forceinline__", "__noinline__", "__inline__", "__grid_constant__"),
        Macro(None, False, ()),
    ),
}


def is_size(macro: Macro, macros: Mapping[str, Macro], depth: int = 0) -> bool:
    """Whether a macro is a size, such as TILE. Those stay unexpanded, to be quoted by name."""
    if macro.parameters is not None or depth > 4 or not "".join(macro.body).strip():
        return False
    return all(
        is_size(macros[word], macros, depth + 1) if word in macros else PART_OF_A_SIZE.fullmatch(word)
        for word in set(macro.body)
    )


def macros_to_expand(words: Iterable[str], defined: Mapping[str, Macro]) -> tuple[tuple[str, Macro], ...]:
    """Return the macros that these words use, directly or through another's body."""
    macros = {**defined, **DECORATIONS}

    def expandable(names: Iterable[str]) -> list[str]:
        return [name for name in names if name in macros and not is_size(macros[name], defined)]

    used = reachable(expandable(words), lambda name: expandable(set(macros[name].body)))
    return tuple((name, macros[name]) for name in sorted(used))


def arguments_at(tokens: Sequence[Token], start: int) -> tuple[list[list[Token]], int] | None:
    """The arguments in the parentheses that open here, and the position after them."""
    arguments: list[list[Token]] = [[]]
    depth = 0
    for position in range(start, len(tokens)):
        text = tokens[position].text
        if depth == 0 and text not in (" ", "("):
            return None
        if depth == 1 and text == ")":
            return arguments, position + 1
        if depth == 1 and text == ",":
            arguments.append([])
        elif depth:
            arguments[-1].append(tokens[position])
        depth += (text == "(") - (text == ")")
    return None


def pasted(tokens: Sequence[Token]) -> list[Token]:
    """Carries out the ## operators."""
    result: list[Token] = []
    pasting = False
    for token in tokens:
        if token.text == "##":
            while result and result[-1].text == " ":
                result.pop()
            pasting = bool(result) and result[-1].text.isidentifier()
        elif not pasting:
            result.append(token)
        elif token.text != " ":
            result[-1] = result[-1]._replace(text=result[-1].text + token.text)
            pasting = False
    return result


class Expander:
    def __init__(self, macros: Mapping[str, Macro]) -> None:
        self._macros = macros
        self._room = MAX_ADDED_TOKENS

    def expand(self, tokens: Sequence[Token], active: tuple[str, ...] = ()) -> list[Token]:
        result: list[Token] = []
        position = 0
        while position < len(tokens):
            token = tokens[position]
            position += 1
            macro = self._macros.get(token.text)
            found = None
            has_room = len(active) < MAX_NESTING and self._room > 0
            if macro and macro.holds_at(token.line) and token.text not in active and has_room:
                found = ([], position) if macro.parameters is None else arguments_at(tokens, position)
            if macro is None or found is None:
                result.append(token)
                continue
            arguments, position = found
            # A macro may appear in its own argument, so only the nesting is counted there.
            arguments = [self.expand(argument, (*active, "")) for argument in arguments]
            result += self.expand(self._body(macro, arguments, token), (*active, token.text))
        return result

    def _body(self, macro: Macro, arguments: list[list[Token]], use: Token) -> list[Token]:
        names = macro.parameters or ()
        values = dict(zip(names, arguments, strict=False))
        if macro.variadic:
            rest = (
                token
                for argument in arguments[len(names) - 1 :]
                for token in (use._replace(text=","), *argument)
            )
            values[names[-1]] = list(rest)[1:]
        body: list[Token] = []
        previous = ""
        for word in macro.body:
            if word != "#":
                text = '""' if previous == "#" and word != " " else word
                if text == "__VA_ARGS__" and not values.get(text) and previous in ("##", ","):
                    while body and body[-1].text in (" ", "##", ","):
                        body.pop()
                body += values.get(text, [Token(text, use.line, use.offset)])
            previous = previous if word == " " else word
        self._room -= len(body) + 1
        return [use._replace(text=" "), *pasted(body), use._replace(text=" ")]
