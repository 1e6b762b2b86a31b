"""From a sweep's -D and --where to its configurations."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpt2_prof.core import InputError
from gpt2_prof.measure.sweep.condition import Condition

MOST_CONFIGURATIONS = 1000
MOST_COMBINATIONS = 50_000  # before the constraints
MOST_CONSTRAINTS, LONGEST_CONSTRAINT = 16, 300
SETTING = re.compile(r"(?:([\w./+-]+):)?([A-Za-z_]\w{0,63})=(.*)", re.ASCII | re.DOTALL)
VALUE = re.compile(r"[-+]?(?:[\w.]{1,32}|[\d.]{1,24}[eE][-+]\d{1,3}[fF]?)", re.ASCII)

Values = dict[str, str]


class Axis(NamedTuple):
    name: str
    values: list[str]
    file: str = ""  # if only the definitions in one file are meant


def parse_axes(typed: Sequence[str]) -> list[Axis]:
    axes: dict[str, Axis] = {}
    if not typed:
        raise InputError("a sweep needs something to vary; give -D NAME=V1,V2, such as -D TILE=16,32")
    for text in typed:
        if not (match := SETTING.fullmatch(text.strip())):
            raise InputError(f"-D {text[:80]!r} can't be used; write NAME=V1,V2, such as TILE=16,32")
        file, name, values = match[1] or "", match[2], [value.strip() for value in match[3].split(",")]
        if bad := [value for value in values if not VALUE.fullmatch(value)]:
            raise InputError(f"{bad[0][:40]!r} can't be a value of {name}; give numbers or single words")
        if name in axes:
            raise InputError(f"{name} is given twice; list all its values after one -D")
        axes[name] = Axis(name, list(dict.fromkeys(values)), file)
    return list(axes.values())


def configurations(axes: Sequence[Axis], constraints: Sequence[str]) -> list[Values]:
    total = math.prod(len(axis.values) for axis in axes)
    if len(constraints) > MOST_CONSTRAINTS or any(len(text) > LONGEST_CONSTRAINT for text in constraints):
        raise InputError(
            f"give at most {MOST_CONSTRAINTS} constraints, of {LONGEST_CONSTRAINT} characters each"
        )
    if constraints and total > MOST_COMBINATIONS:
        raise InputError(f"{total:,} combinations are too many to filter; list at most {MOST_COMBINATIONS:,}")
    swept = {axis.name: axis.values for axis in axes}
    conditions = [Condition(text, swept) for text in constraints]
    every = (dict(zip(swept, chosen, strict=True)) for chosen in itertools.product(*swept.values()))
    allowed = (values for values in every if all(condition.holds(values) for condition in conditions))
    kept = list(itertools.islice(allowed, MOST_CONFIGURATIONS + 1))
    if len(kept) > MOST_CONFIGURATIONS:
        counted = "it has more" if constraints else f"this one has {total:,}"
        raise InputError(
            f"a sweep takes at most {MOST_CONFIGURATIONS:,} configurations, and {counted}; "
            "list fewer values, or narrow them with --where"
        )
    if not kept:
        raise InputError(f"none of the {total:,} combinations meets every --where; correct one")
    return kept
