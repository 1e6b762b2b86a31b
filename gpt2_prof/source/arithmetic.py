"""Works out constant expressions as C does on 64-bit Linux, with its types and conversions."""

import ctypes
import math
import operator
import re
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

from gpt2_prof.source.syntax import Syntax, arguments_of, is_cast, short_name


class CType(IntEnum):
    """Where two types meet in an operation, C converts both sides to the later one."""

    INT, UNSIGNED, LONG, UNSIGNED_LONG, FLOAT, DOUBLE = range(6)


STORAGE: list[Any] = [
    *(ctypes.c_int32, ctypes.c_uint32, ctypes.c_int64, ctypes.c_uint64),
    *(ctypes.c_float, ctypes.c_double),
]
SIGNED = (CType.INT, CType.LONG)
TYPE_NAMES = {
    **dict.fromkeys(("int", "signed", "signed int", "int32_t"), CType.INT),
    **dict.fromkeys(("unsigned", "unsigned int", "uint", "uint32_t"), CType.UNSIGNED),
    **dict.fromkeys(("long", "long int", "long long", "long long int", "int64_t"), CType.LONG),
    **dict.fromkeys(("unsigned long", "unsigned long long", "size_t", "uint64_t"), CType.UNSIGNED_LONG),
    "float": CType.FLOAT,
    "double": CType.DOUBLE,
}
SIZES = {
    **{name: ctypes.sizeof(STORAGE[kind]) for name, kind in TYPE_NAMES.items()},
    "char": 1,
    "bool": 1,
    "short": 2,
    "half": 2,
    "__half": 2,
    "half2": 4,
    "float2": 8,
    "float4": 16,
}
INTEGER = re.compile(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d{0,19})(u?l{0,2}|l{1,2}u)")
DECIMAL_FRACTION = re.compile(r"((?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)(f?)")
HEX_FRACTION = re.compile(r"(0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)p[-+]?\d{1,2})(f?)")
SPELLED_OUT = {
    "and": "&&",
    "or": "||",
    "not": "!",
    "not_eq": "!=",
    "bitand": "&",
    "bitor": "|",
    "xor": "^",
    "compl": "~",
}
Operation = Callable[[Any, Any], Any]
COMPARISONS: dict[str, Operation] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC: dict[str, Operation] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": min,
    "max": max,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
ONLY_FOR_INTEGERS = ("%", "&", "|", "^", "~", "<<", ">>")
BINARY = {*COMPARISONS, *ARITHMETIC, "/", "%", "<<", ">>", "&&", "||"}
DIVIDES_BY_ZERO = "it divides by zero"


class Number(NamedTuple):
    value: Any  # an int or a float, as its type says
    type: CType = CType.INT
    fault: str = ""  # why it has no value. It keeps its type, and does no harm in a branch that is not taken.


class NotConstant(Exception):
    def __init__(self, node: Syntax, why: str = "") -> None:
        self.node, self.why = node, why


def converted(number: Number, to: CType) -> Number:
    if number.type is to:
        return number
    if number.type < CType.FLOAT or to >= CType.FLOAT:
        return Number(STORAGE[to](number.value).value, to, number.fault)
    whole = math.trunc(number.value) if math.isfinite(number.value) else 0
    if STORAGE[to](whole).value != whole or not math.isfinite(number.value):
        return Number(0, to, number.fault or f"{number.value:g} does not fit the type that it is cast to")
    return Number(whole, to, number.fault)


def _result(exact: float, kind: CType) -> Number:
    """Store an exact result in a C type.

    An unsigned result wraps around, and a floating one is rounded. A signed one must fit.
    """
    stored = STORAGE[kind](exact).value
    if kind in SIGNED and stored != exact:
        remedy = "; put 1L * before it" if kind is CType.INT else ""
        return Number(0, kind, f"{exact:,} overflows C's {kind.name.lower()}{remedy}")
    return Number(stored, kind)


@lru_cache(maxsize=4096)
def literal(text: str) -> Number | None:
    """Return the value of a number as C spells it, with or without a sign, or of true or false."""
    if text in ("true", "false"):
        return Number(int(text == "true"))
    if text.startswith(("-", "+")):
        unsigned = literal(text[1:])
        return unary(text[0], unsigned) if unsigned else None
    text = text.lower().replace("'", "")
    if match := DECIMAL_FRACTION.fullmatch(text) or HEX_FRACTION.fullmatch(text):
        fraction = float.fromhex(match[1]) if text.startswith("0x") else float(match[1])
        return _result(fraction, CType.FLOAT if match[2] else CType.DOUBLE)
    if not (match := INTEGER.fullmatch(text)):
        return None
    digits, suffix = match.groups()
    value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
    kinds = [CType.INT, CType.UNSIGNED, CType.LONG, CType.UNSIGNED_LONG][2 if "l" in suffix else 0 :]
    if "u" in suffix:
        kinds = [kind for kind in kinds if kind not in SIGNED]
    elif digits[0] != "0":
        kinds = [kind for kind in kinds if kind in SIGNED]
    return next((Number(value, kind) for kind in kinds if STORAGE[kind](value).value == value), None)


def unary(sign: str, operand: Number) -> Number:
    if sign == "!":
        return Number(int(not operand.value), CType.INT, operand.fault)
    if sign == "+" or operand.fault:
        return operand
    if sign == "~":
        return binary("^", operand, Number(-1))
    return _result(-operand.value, operand.type)


def _divided(sign: str, a: Any, b: Any, kind: CType) -> Number:
    if kind >= CType.FLOAT:
        return _result(a / b if b else a * math.copysign(math.inf, b), kind)
    if b == 0:
        return Number(0, kind, DIVIDES_BY_ZERO)
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)  # toward zero
    return _result(quotient if sign == "/" else a - quotient * b, kind)


def binary(sign: str, left: Number, right: Number) -> Number:
    if sign in ("&&", "||"):
        deciding = left if left.fault or bool(left.value) == (sign == "||") else right
        return Number(int(bool(deciding.value)), CType.INT, deciding.fault)
    common = max(left.type, right.type)
    kind = CType.INT if sign in COMPARISONS else left.type if sign in ("<<", ">>") else common
    if left.fault or right.fault:
        return Number(0, kind, left.fault or right.fault)
    if sign in ("<<", ">>"):
        bits = 8 * ctypes.sizeof(STORAGE[kind])
        if not 0 <= right.value < bits:
            return Number(0, kind, f"it shifts {bits} bits by {right.value}; shift by 0 to {bits - 1}")
        return _result(left.value << right.value if sign == "<<" else left.value >> right.value, kind)
    a, b = converted(left, common).value, converted(right, common).value
    if sign in COMPARISONS:
        return Number(int(COMPARISONS[sign](a, b)))
    return _divided(sign, a, b, kind) if sign in ("/", "%") else _result(ARITHMETIC[sign](a, b), kind)


def sign_of(node: Syntax) -> str:
    return SPELLED_OUT.get(written := node.operator, written)


class Evaluator:
    """Works out expressions without names. A subclass adds those in `value`, which sees every operand."""

    def value(self, node: Syntax) -> Number:
        """Return an expression's value. Raises NotConstant at the first part that it can't work out."""
        parts = node.children
        match node.kind:
            case _ if node.is_damaged:
                pass
            case "binary_expression" if (sign := sign_of(node)) in BINARY:
                return binary(sign, self._operand(parts[0], sign), self._operand(parts[-1], sign))
            case "number_literal" | "true" | "false" if number := literal(node.text):
                return number
            case "parenthesized_expression" if parts:
                return self.value(parts[0])
            case "unary_expression" if parts:
                return unary(sign := sign_of(node), self._operand(parts[-1], sign))
            case "conditional_expression" if len(parts) == 3:
                test, yes, no = map(self.value, parts)
                chosen = converted(yes if test.value else no, max(yes.type, no.type))
                return chosen._replace(fault=test.fault or chosen.fault)
            case "sizeof_expression" if size := SIZES.get(node.text.removeprefix("sizeof").strip("( )")):
                return Number(size, CType.UNSIGNED_LONG)
            case "cast_expression" if parts:
                return self.cast(node, parts[0].text, self.value(parts[-1]))
            case "call_expression" if arguments := arguments_of(node):
                return self._call(node, arguments)
        raise NotConstant(node)

    def _operand(self, node: Syntax, sign: str) -> Number:
        number = self.value(node)
        if number.type >= CType.FLOAT and sign in ONLY_FOR_INTEGERS:
            raise NotConstant(node, f"C has no {sign} for fractions, so cast it with (int)")
        return number

    def cast(self, node: Syntax, to: str, number: Number) -> Number:
        to = to.removeprefix("std::")
        if to == "bool":
            return unary("!", unary("!", number))
        if to not in TYPE_NAMES:
            raise NotConstant(node)
        return converted(number, TYPE_NAMES[to])

    def _call(self, node: Syntax, arguments: list[Syntax]) -> Number:
        function = node.children[0]
        name = function.text.removeprefix("std::")
        if name in ("min", "max") and len(arguments) > 1:
            return reduce(partial(binary, name), map(self.value, arguments))
        if len(arguments) > 1 or not is_cast(node):
            raise NotConstant(node)
        if short_name(function) == "static_cast":
            name = function.children[-1].text.strip("< >")
        return self.cast(node, name, self.value(arguments[0]))
