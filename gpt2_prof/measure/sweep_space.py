"""From a sweep's -D and --where to its configurations."""

import ast
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import simpleeval

from gpt2_prof.core import InputError

MOST_CONFIGURATIONS = 1000
MOST_COMBINATIONS = 50_000  # before the constraints
MOST_CONSTRAINTS, LONGEST_CONSTRAINT = 16, 300
SETTING = re.compile(r"(?:([\w./+-]+):)?([A-Za-z_]\w{0,63})=(.*)", re.ASCII | re.DOTALL)
VALUE = re.compile(r"[-+]?[\w.]{1,32}", re.ASCII)
FROM_C = {"&&": " and ", r"\|\|": " or ", "!(?!=)": " not "}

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


def number_or_word(value: str) -> float | str:
    with suppress(ValueError):
        return int(value.rstrip("uUlL"), 0)
    with suppress(ValueError):
        return float(value.rstrip("fF"))
    return {"true": True, "false": False}.get(value, value)


def _divide_as_in_c(left: float, right: float) -> float:
    return math.trunc(left / right) if isinstance(left, int) and isinstance(right, int) else left / right


def _constraint(text: str, axes: Sequence[Axis]) -> Callable[[Mapping[str, str]], bool]:
    expression = text
    for pattern, word in FROM_C.items():
        expression = re.sub(pattern, word, expression)
    operators = {kind: act for kind, act in simpleeval.DEFAULT_OPERATORS.items() if kind is not ast.Pow}
    evaluator = simpleeval.SimpleEval(operators | {ast.Div: _divide_as_in_c}, {"min": min, "max": max})
    meanings: dict[str, Any] = {value: number_or_word(value) for axis in axes for value in axis.values}
    words = {"true": True, "false": False} | {word: word for word in meanings if meanings[word] == word}
    unusable = f"--where {text!r} can't be used"
    try:
        parsed = ast.parse(expression.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{unusable}; write a condition such as 'BM * BN <= 4096'") from error
    known = {*words, *evaluator.functions, *(axis.name for axis in axes)}
    if unknown := [n.id for n in ast.walk(parsed) if isinstance(n, ast.Name) and n.id not in known]:
        raise InputError(f"{unusable}, since {unknown[0]} is not swept; give it a -D, or write its value")

    def holds(values: Mapping[str, str]) -> bool:
        evaluator.names = words | {name: meanings[value] for name, value in values.items()}
        try:
            return bool(evaluator.eval(text, parsed))
        except ZeroDivisionError:
            return False
        except (simpleeval.InvalidExpression, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{unusable} ({error}); use arithmetic, comparisons, && and ||") from error

    return holds


def configurations(axes: Sequence[Axis], constraints: Sequence[str]) -> list[Values]:
    total = math.prod(len(axis.values) for axis in axes)
    if len(constraints) > MOST_CONSTRAINTS or any(len(text) > LONGEST_CONSTRAINT for text in constraints):
        raise InputError(
            f"give at most {MOST_CONSTRAINTS} constraints, of {LONGEST_CONSTRAINT} characters each"
        )
    if constraints and total > MOST_COMBINATIONS:
        raise InputError(f"{total:,} combinations are too many to filter; list at most {MOST_COMBINATIONS:,}")
    tests, names = [_constraint(text, axes) for text in constraints], [axis.name for axis in axes]
    every = (dict(zip(names, one, strict=True)) for one in itertools.product(*(axis.values for axis in axes)))
    allowed = (values for values in every if all(holds(values) for holds in tests))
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
