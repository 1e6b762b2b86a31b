"""Numbers and lists as they are written in sentences: three significant digits at most."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from gpt2_prof.core.shapes import Shape, Size
from gpt2_prof.core.timing import Speedup
from gpt2_prof.core.variant import BASELINE

NBSP = "\u00a0"
MISSING = "–"


def number(value: float, digits: int = 3) -> str:
    if value == 0:
        return "0"
    rounded = float(f"{value:.{digits}g}")
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(rounded))))
    return f"{value:,.{decimals}f}"


def duration(ms: float) -> str:
    return f"{number(ms * 1000)}{NBSP}µs" if abs(ms) < 0.09995 else f"{number(ms)}{NBSP}ms"


def times(ratio: float) -> str:
    return f"{number(ratio)}×"


def percent(share: float) -> str:
    """Never rounds a part to the whole, or something to nothing."""
    value = 100 * share
    if 0 < value < 0.05:
        return "<0.1%"
    if 99.95 <= value < 100:
        return ">99.9%"
    return f"{value:.1f}%" if 0 < value < 9.95 or 99 < value < 100 else f"{value:.0f}%"


def scientific(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-")


def large_count(count: float) -> str:
    scale, word = next((s for s in ((1e9, " billion"), (1e6, " million")) if count >= s[0]), (1, ""))
    return f"{number(count / scale)}{word}"


def size(count: float) -> str:
    scale, unit = next((s for s in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= s[0]), (1, "B"))
    return f"{number(count / scale)}{NBSP}{unit}"


def bandwidth(bytes_per_s: float) -> str:
    return f"{size(bytes_per_s)}/s"


def flop_rate(flops_per_s: float) -> str:
    return f"{number(flops_per_s / 1e12)}{NBSP}TFLOP/s"


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.0f} {noun if round(count) == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    *first, last = list(items) or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentences(*parts: str | Literal[False] | None) -> str:
    """Join those that apply."""
    return " ".join(part for part in parts if part)


def pretty_shape(shape: Size | None) -> str:
    return str(shape).replace("x", "×") if shape else "shape not given"


def at(shape: Shape | None) -> str:
    """` at 4×64`, or nothing for an import that has no shape."""
    return f" at {pretty_shape(shape)}" if shape else ""


def named(variant: str) -> str:
    return "the baseline" if variant == BASELINE else variant


def faster_or_slower(speedup: Speedup) -> str:
    if speedup.verdict == "too close to call":
        return speedup.verdict
    return f"{times(max(speedup.ratio, 1 / speedup.ratio))} {speedup.verdict}"


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def brief(detail: str, limit: int = 300) -> str:
    """A tool's message, on one line and short enough for a sentence."""
    line = " ".join(detail.split()).rstrip(".")
    return line if len(line) <= limit else f"{line[:limit]}…"


def opening(text: str) -> str:
    """Capitalised, unless it begins with a variant's name."""
    return capital(text) if text.startswith("the ") else text


TextTable = tuple[list[str], list[list[str]]]  # a header and rows, for the terminal
