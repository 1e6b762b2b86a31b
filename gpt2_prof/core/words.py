"""Lists, names and verdicts as they are written in sentences."""

from collections.abc import Iterable, Sequence
from typing import Literal

from gpt2_prof.core.shapes import Shape, Size
from gpt2_prof.core.timing import Speedup
from gpt2_prof.core.units import times
from gpt2_prof.core.variant import BASELINE


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.0f} {noun if round(count) == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    *first, last = list(items) or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentences(*parts: str | Literal[False] | None) -> str:
    """Join sentences with spaces, leaving out any that is empty, False or None."""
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


def faster_or_slower_than(speedup: Speedup) -> str:
    """Return `1.54× faster than`, or `too close to call against`, for the other side's name to follow."""
    return f"{faster_or_slower(speedup)} {'against' if speedup.verdict == 'too close to call' else 'than'}"


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def brief(detail: str, limit: int = 300) -> str:
    """A tool's message, on one line and short enough for a sentence."""
    line = " ".join(detail.split()).rstrip(".")
    return line if len(line) <= limit else f"{line[:limit]}…"


def opening(text: str) -> str:
    """Return the text as the start of a sentence: capitalised, unless it begins with a variant's name."""
    return capital(text) if text.startswith("the ") else text


TextTable = tuple[list[str], list[list[str]]]  # a header and rows, for the terminal
