"""The short name of a kernel, the same whichever profiler spelled the long one."""

import re
from functools import cache

OPENING, CLOSING = "<([{", ">)]}"


@cache
def short_name(full: str) -> str:
    """Strip a kernel's return type, namespace, template arguments and parameters, even if cut short."""
    if full.startswith("_Z") and (name := _unmangled(full)):
        return name
    depth = 0
    outside: list[str] = []
    for character in full.replace("(anonymous namespace)", "").replace("->", ""):
        if character == "(" and depth == 0 and outside:
            break
        if character in OPENING:
            depth += 1
        elif character in CLOSING:
            depth = max(0, depth - 1)
        elif depth == 0:
            outside.append(character)
    words = "".join(outside).replace("::", " ").split()
    return words[-1] if words else full


def _unmangled(mangled: str) -> str:
    """Return the last of the length-prefixed names at the start: `_ZN2ns4geluEPf` is `gelu`."""
    nested = mangled.startswith("_ZN")
    name, rest = "", mangled[2:].lstrip("N")
    while (length := re.match(r"L?([0-9]{1,4})", rest)) and (nested or not name):
        end = length.end() + int(length[1])
        name, rest = rest[length.end() : end], rest[end:]
    return name
