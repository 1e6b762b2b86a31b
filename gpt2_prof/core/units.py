"""Measurements as they are written for a reader: three significant digits at most."""

import math

NBSP = "\u00a0"
MISSING = "–"
FAULT_MARK = "‡"  # after the name of a variant that has figures although it is faulty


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
