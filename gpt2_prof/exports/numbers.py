"""Numbers and units in any locale.

`1.760` is 1760 in a German export and 1.76 in an English one, so a file's other numbers must settle it.
"""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from itertools import pairwise
from typing import NamedTuple

OTHER_MARK = {".": ",", ",": "."}
SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f\u2009\u066c'’?\ufffd](?=\d{2,4}(?!\d))")
# Digits come in groups of three, in India of two before the last three, and in Taiwan of four after a comma.
TWO_WAYS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}|[+-]?[1-9]\d{0,3}(,)\d{4}")
PLAIN = re.compile(r"[+-]?(?:\d+(?:([.,])(\d*))?|([.,])\d+)(?:[eE][+-]?\d{1,4})?")
GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d+)?|[+-]?[1-9]\d{0,3}(?:(,)\d{4})+(?:\.\d+)?"
)
SLACK = 0.005  # relative: a spreadsheet may keep only three digits


class AmbiguousNumber(ValueError):
    """A number whose value or unit the file does not settle."""


class Contradiction(ValueError):
    """Figures that can't all be right. The message says which."""


class Rounded(NamedTuple):
    """The range that a printed number may have had. Some versions of the tools round down."""

    least: float
    most: float

    def times(self, factor: float) -> "Rounded":
        return Rounded(self.least * factor, self.most * factor)


def in_order(*numbers: Rounded | None) -> bool:
    """Whether each number may be no more than the next. None stands for one that was not printed."""
    return all(low.least <= high.most for low, high in pairwise(filter(None, numbers)))


def _grouping_mark(cell: str, whole: bool) -> str | None:
    """Return what a number shows to group digits: a dot, a comma or a space. None if it shows nothing."""
    if SPACED.search(cell) and PLAIN.fullmatch(SPACED.sub("", cell)):
        return " "
    if match := TWO_WAYS.fullmatch(cell):
        return match[1] if whole else None  # a spreadsheet may show four decimals of a whole number
    if match := GROUPED.fullmatch(cell):
        return match[1] or match[2]
    match = PLAIN.fullmatch(cell)
    # ncu's raw page prints six decimals after a dot in every locale, which shows nothing.
    if not match or (match[1] == "." and len(match[2]) == 6):
        return None
    return OTHER_MARK.get(match[1] or match[3])


class Locale:
    """Which of `.` and `,` groups digits in one file, as far as its numbers show."""

    def __init__(self, cells: Iterable[tuple[str, bool]]) -> None:
        """Learn from the cells, each of which comes with whether it can only be a whole number."""
        self.grouping = {_grouping_mark(cell, whole) for cell, whole in cells}

    def read(self, cell: str, whole: bool = False) -> float | None:
        """Return a cell's number, or None for `n/a`, `nan`, `no data` or a name."""
        text = self._plain(cell, whole)
        return float(text) if text else None

    def rounded(self, cell: str, whole: bool = False) -> Rounded | None:
        if not (text := self._plain(cell, whole)):
            return None
        value, last_digit = float(text), float(f"1e{Decimal(text).as_tuple().exponent}")
        error = last_digit + SLACK * abs(value)
        return Rounded(value - error, value + error)

    def _plain(self, cell: str, whole: bool) -> str | None:
        """Return a cell's number as Python spells it, or None."""
        text = SPACED.sub("", cell).replace("\u066b", ".")
        if match := TWO_WAYS.fullmatch(text):
            mark = match[1] or match[2]
            groups, parts = mark in self.grouping, bool(self.grouping & {OTHER_MARK[mark], " "})
            if whole and (match[1] or groups == parts):
                groups = True
            elif groups == parts:
                raise AmbiguousNumber(
                    f"{cell!r} could be {text.replace(mark, '')} or {float(text.replace(mark, '.')):g}, "
                    "and the file's other numbers don't settle it"
                )
            return text.replace(mark, "" if groups else ".")
        if match := GROUPED.fullmatch(text):
            text = text.replace(match[1] or match[2], "")
        elif not PLAIN.fullmatch(text):
            return None
        text = text.replace(",", ".")
        return text if math.isfinite(float(text)) else None


def unambiguous(value: float) -> str:
    """Spell the exact value so that no locale reads it another way."""
    text = repr(value).removesuffix(".0")
    return text + "0" if TWO_WAYS.fullmatch(text) else text


# U+FFFD is what remains of the µ in a file that was saved in a Windows code page.
NANOSECONDS = {"n": 1.0, **dict.fromkeys("uµμ\ufffd", 1e3), "m": 1e6, "": 1e9}
MULTIPLES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}


def _simple_unit(unit: str) -> tuple[float, str]:
    if match := re.fullmatch(r"([nuµμ\ufffdm]?)s(?:ec|econds?)?", unit.lower()):
        return NANOSECONDS[match[1]], "ns"
    if match := re.fullmatch(r"([kmgtp]?)(bytes?|b|hz)", unit.lower()):
        return MULTIPLES[match[1]], "hz" if match[2] == "hz" else "byte"
    return 1.0, unit


@cache
def base_unit(unit: str) -> tuple[float, str]:
    """Return the factor that takes a value to ns, byte, hz or `X/s`, and that unit. A Kbyte is 1000."""
    above, _, below = unit.partition("/")
    factor, name = _simple_unit(above.strip())
    if not below:
        return factor, name
    divisor, per = _simple_unit(below.strip())
    if per == "ns":
        return factor * 1e9 / divisor, "hz" if name == "cycle" else f"{name}/s"
    return factor / divisor, f"{name}/{per}"
