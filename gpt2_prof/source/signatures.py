"""Whether a function can be called with arguments of given C types, such as `float*` and `int`."""

import re
from collections.abc import Collection

from gpt2_prof.source.definitions import Function, SourceIndex
from gpt2_prof.source.directives import lex
from gpt2_prof.source.lexer import words

# Types that can't take a number or a pointer to floats. Any other, such as a team's own alias, is trusted.
NO_ARGUMENT = re.compile(r"cudaStream_t|cublas\w*Handle_t|(?:__)?half2?|\w*bfloat16\w*")
NUMBERS = {"int", "long", "unsigned", "size_t", "bool", "float", "double"}


def _takes(parameter: str, argument: str) -> bool:
    named = words(parameter)
    if any(map(NO_ARGUMENT.fullmatch, named)):
        return False
    if "*" not in parameter and "[" not in parameter:
        return "*" not in argument or named.isdisjoint(NUMBERS)
    return "*" in argument and (argument.rstrip("*") in named or named.isdisjoint(NUMBERS))


def begins_with(function: Function, types: Collection[str]) -> bool:
    """Whether the function's first parameters take arguments of these types."""
    parameters = [parameter.text.partition("=")[0] for parameter in function.parameters]
    return len(parameters) >= len(types) and all(map(_takes, parameters, types))


def is_callable(function: Function, types: Collection[str]) -> bool:
    """Whether arguments of these types are all that a call needs. It gives no template arguments."""
    used = words(" ".join(parameter.text for parameter in function.parameters))
    required = (parameter.text for parameter in function.template_parameters if "=" not in parameter.text)
    deduced = all(name in used for text in required for name in re.findall(r"\w+", text)[-1:])
    return deduced and begins_with(function, types) and function.accepts(len(types))


def defines(source: str, name: str, types: Collection[str]) -> bool:
    """Whether a header has such a host function. If the parser finds only its name, the compiler decides."""
    if functions := SourceIndex({"": source}).functions(name):
        return any(function.runs_on(device=False) and is_callable(function, types) for function in functions)
    return name in lex(source).words
