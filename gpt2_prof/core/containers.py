"""Grouping values, hashing them, walking a graph of them, and listing a package's modules."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


def closure(starts: Iterable[Key], step: Callable[[Key], Iterable[Key]]) -> Iterator[Key]:
    """The starts and all that repeated steps lead to, depth first and each once."""
    seen: set[Key] = set()
    pending = list(starts)[::-1]
    while pending:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            yield current
            pending += list(step(current))[::-1]


def reachable(roots: Iterable[Key], neighbours: Callable[[Key], Iterable[Key]]) -> set[Key]:
    return set(closure(roots, neighbours))


def grouped(values: Iterable[Value], key: Callable[[Value], Key]) -> dict[Key, list[Value]]:
    """In order of first appearance. An absent key gives an empty list."""
    groups: dict[Key, list[Value]] = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups


def digest_of(*values: object) -> str:
    """Run folders store some of these, so the way that it is computed must not change."""
    return hashlib.sha256(repr(values).encode()).hexdigest()


def modules_in(package: ModuleType) -> list[ModuleType]:
    """Import every module of a package, in the order of their names."""
    return [import_module(f"{package.__name__}.{found.name}") for found in iter_modules(package.__path__)]
