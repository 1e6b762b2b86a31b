"""What an expression can be while a block runs, and C's operators on those values."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpt2_prof.core.places import Place
from gpt2_prof.source.arithmetic import ARITHMETIC, COMPARISONS, SIZES
from gpt2_prof.source.syntax import Syntax

Mask = NDArray[np.bool_]  # the threads that take part
Value = Any  # a number, an array with each thread's number, or one of the classes below
NUMBERS = (int, float, np.ndarray)
VECTOR = re.compile(r"(?:__)?(?:nv_)?(float|double|u?int|half|bfloat16)([234]?)")
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    **ARITHMETIC,
    **COMPARISONS,
    "<<": lambda a, b: a << b,
    ">>": lambda a, b: a >> b,
}


class Untraceable(Exception):
    """The code does something that is not understood."""


class TooMuchWork(Exception):
    """The code runs too long, or touches too many addresses. Unlike Untraceable, it ends a host's run too."""


class Space(Enum):
    GLOBAL = auto()
    SHARED = auto()
    CONSTANT = auto()
    LOCAL = auto()


class Xored(np.ndarray[Any, Any]):
    """Numbers that went through an XOR. numpy hands the class on to all that is computed from them."""


@dataclass(frozen=True)
class Symbol:
    """A name that the team's files don't define, such as `CUBLAS_OP_T`, or what is computed from one."""

    name: str = ""


@dataclass(frozen=True)
class Data:
    """A value that depends on what memory holds."""

    load: Syntax | None = None  # where it was loaded, if it has at most been scaled or converted since
    source: str = ""  # the global array of that load
    has_product: bool = False  # of two loaded values


UNKNOWN, DATA = Symbol(), Data()


class Dim3(NamedTuple):
    x: Value = 1
    y: Value = 1
    z: Value = 1


@dataclass(frozen=True)
class Fragment:
    """A WMMA fragment, or an array of them."""

    shape: tuple[int, ...]  # M, N and K
    use: str  # matrix_a, matrix_b or accumulator
    element: str
    is_col_major: bool
    place: Place
    count: int = 1


@dataclass(eq=False)
class Cell:
    """A variable."""

    value: Value
    type: str = ""  # empty if a value is kept as it is given
    owners: Mask | None = None  # the threads that declared it
    doubts: int = 0  # the undecided branches around its declaration
    pointee: str = ""  # the type that a pointer is declared to point to


@dataclass(eq=False)
class Allocation:
    """An array, in any space."""

    name: str
    space: Space
    place: Place | None = None
    extents: tuple[int, ...] = ()
    size: int | None = None  # in bytes, if the code allocates it
    cells: dict[int, Cell] = field(default_factory=dict)  # of a local array of whole numbers or pointers
    content: Cell | None = None  # stands for every element of any other local array


@dataclass(frozen=True, eq=False)
class Pointer:
    buffer: Allocation
    label: str  # the name under which the kernel knows the array
    offset: Value = 0  # in bytes
    width: int = 4  # of an element, or 0 if that is not known
    scalar: int = 4  # of one of the numbers in an element
    unit: int = 4  # of the array's own values, which a cast to a vector type such as int4 does not change
    inner: tuple[int, ...] = ()  # the extents of the array that it points to

    def plus(self, index: Value) -> "Pointer":
        step = self.width * math.prod(self.inner) or UNKNOWN
        return replace(self, offset=operate("+", self.offset, operate("*", index, step)))

    def to(self, type_name: str) -> "Pointer":
        width, scalar = sizes_of(type_name)
        return replace(
            self,
            width=width,
            scalar=scalar,
            unit=self.unit if width > scalar and self.unit > 1 else scalar,
            inner=(),
        )


@lru_cache(maxsize=256)
def sizes_of(type_name: str) -> tuple[int, int]:
    """Return the bytes of a type and of one of its numbers, or zeros."""
    if match := VECTOR.fullmatch(type_name):
        scalar = SIZES.get(match[1], 2)
        return scalar * int(match[2] or 1), scalar
    plain = type_name.removeprefix("unsigned ")
    size = (
        SIZES.get(type_name) or SIZES.get(plain) or {"uint8_t": 1, "int8_t": 1, "uint16_t": 2}.get(plain, 0)
    )
    return size, size


def is_whole(value: Value) -> bool:
    return isinstance(value, int) or (isinstance(value, np.ndarray) and value.dtype.kind != "f")


def as_whole(value: Value) -> Value:
    if isinstance(value, float):
        return int(value) if math.isfinite(value) else UNKNOWN
    return value.astype(np.int64) if isinstance(value, np.ndarray) and value.dtype != np.int64 else value


def _divided(sign: str, a: Value, b: Value) -> Value:
    if isinstance(b, np.ndarray):
        b = np.where(b == 0, 1, b)  # in threads that take no part
    elif b == 0:
        return UNKNOWN
    if not (is_whole(a) and is_whole(b)):
        return a / b
    quotient = abs(a) // abs(b) * (1 - 2 * ((a < 0) != (b < 0)))  # toward zero
    return quotient if sign == "/" else a - quotient * b


def _on_numbers(sign: str, a: Value, b: Value) -> Value:
    if sign in ("/", "%"):
        return _divided(sign, a, b)
    by_thread = isinstance(a, np.ndarray) or isinstance(b, np.ndarray)
    if by_thread and sign in ("min", "max"):
        return np.minimum(a, b) if sign == "min" else np.maximum(a, b)
    if sign == "<<" and np.max(b) > 63:
        return UNKNOWN
    result = OPERATIONS[sign](a, b)
    if sign in COMPARISONS:
        return result.astype(np.int64) if by_thread else int(result)
    if isinstance(result, int) and result.bit_length() > 64:  # C overflows, where Python's would grow on
        return UNKNOWN
    return result.view(Xored) if by_thread and sign == "^" else result


def _on_data(sign: str, a: Value, b: Value) -> Data:
    if not (isinstance(a, Data) and isinstance(b, Data)):
        kept = a if isinstance(a, Data) else b
        return kept if sign in ("*", "/") else Data(has_product=kept.has_product)
    is_product = sign == "*" and bool(a.load and b.load) and a.load is not b.load
    return Data(has_product=is_product or (sign == "+" and (a.has_product or b.has_product)))


def operate(sign: str, a: Value, b: Value) -> Value:
    if isinstance(a, NUMBERS) and isinstance(b, NUMBERS):
        return _on_numbers(sign, a, b)
    if isinstance(b, Pointer) and not isinstance(a, Pointer) and sign in ("+", "==", "!="):
        a, b = b, a
    if isinstance(a, Pointer):
        if isinstance(b, Pointer):
            is_comparable = a.buffer is b.buffer and sign in COMPARISONS
            return operate(sign, a.offset, b.offset) if is_comparable else UNKNOWN
        if sign in ("+", "-"):
            return a.plus(b if sign == "+" else operate("-", 0, b))
        return int(sign == "!=") if sign in ("==", "!=") and isinstance(b, int) and not b else UNKNOWN
    return _on_data(sign, a, b) if isinstance(a, Data) or isinstance(b, Data) else UNKNOWN


def chosen(mask: Mask | None, yes: Value, no: Value) -> Value:
    """Return `yes` for the threads in the mask, and `no` for the others. Without a mask, either may hold."""
    if yes is no:
        return yes
    if isinstance(yes, Pointer) and isinstance(no, Pointer) and yes.buffer is no.buffer:
        return replace(yes, offset=chosen(mask, yes.offset, no.offset))
    if isinstance(yes, NUMBERS) and isinstance(no, NUMBERS):
        if mask is None:
            return DATA
        both = np.where(mask, yes, no)
        return both.view(Xored) if isinstance(yes, Xored) or isinstance(no, Xored) else both
    return next((value for value in (yes, no) if isinstance(value, Data | Fragment)), UNKNOWN)
