"""What a kernel's own text shows: double precision, short fragments and shared arrays."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpt2_prof.core.places import Place
from gpt2_prof.source.definitions import SourceIndex, variables_of
from gpt2_prof.source.syntax import Syntax, is_cast, short_name
from gpt2_prof.source.values import Expression

FLOATING = re.compile(r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:e[-+]?\d+)?|\d+e[-+]?\d+)(f?)l?", re.IGNORECASE)
MATH_CONSTANT = re.compile(r"M_(?:E|PI(?:_[24])?|[12]_(?:SQRT)?PI|SQRT(?:1_)?2|LN(?:2|10)|LOG(?:2|10)E)")
ARITHMETIC = ("+", "-", "*", "/", "+=", "-=", "*=", "/=")
# The compiler turns a literal that is passed to one of these into a float.
TAKES_FLOATS = re.compile(r"(?!erf$|modf$)\w+f|fill_fragment|make_float\d|__float2\w+")
SHORT_TYPE = re.compile(r"(?:__)?(?:half|nv_bfloat16)|bf16")


@dataclass(frozen=True)
class SharedArray:
    name: str
    place: Place
    extents: tuple[str, ...]  # as they are written; none if the launch sets the size


def is_floating_literal(node: Syntax) -> bool:
    return node.kind == "number_literal" and bool(FLOATING.fullmatch(node.text))


def is_double_constant(expression: Expression, index: SourceIndex) -> bool:
    node = expression.node
    if node.kind != "identifier":
        return is_floating_literal(node) and not node.text.lower().endswith("f")
    if expression.variable:
        return False
    variable = index.variable(node.text)
    return "double" in variable.words if variable else bool(MATH_CONSTANT.fullmatch(node.text))


def brings_double(expression: Expression, index: SourceIndex) -> bool:
    node = expression.node
    if node.kind == "primitive_type":
        return node.text == "double"
    if not is_double_constant(expression, index):
        return False
    signs = ("parenthesized_expression", "unary_expression", "conditional_expression")
    user = next((outer for outer in node.ancestors() if outer.kind not in signs), node)
    if user.kind == "argument_list" and user.parent and user.parent.kind == "call_expression":
        callee = short_name(user.parent.child("function"))
        return not (is_cast(user.parent) or TAKES_FLOATS.fullmatch(callee))
    return user.operator in ARITHMETIC


def is_short_fragment(declaration: Syntax, index: SourceIndex) -> bool:
    if declaration.kind != "declaration" or not (written := declaration.child("type")):
        return False
    words = set(re.findall(r"\w+", written.text))
    for _ in range(2):  # The fragment and its element type may each have an alias.
        words |= {inner for word in words for inner in re.findall(r"\w+", index.alias(word))}
    return "fragment" in words and any(map(SHORT_TYPE.fullmatch, words))


def shared_arrays_in(declaration: Syntax) -> Iterator[SharedArray]:
    for variable in variables_of(declaration) if declaration.kind == "declaration" else ():
        arrays = [node for node in variable.declarator.descendants() if node.kind == "array_declarator"]
        if arrays and "__shared__" in variable.words:
            extents = tuple(size.text for array in reversed(arrays) for size in array.having("size"))
            yield SharedArray(variable.name, variable.declarator.place, extents)
