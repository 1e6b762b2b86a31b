"""Grouping values, hashing them, and walking a graph of them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


def reachable(roots: Iterable[Key], neighbours: Callable[[Key], Iterable[Key]]) -> set[Key]:
    found = set(roots)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


def grouped(values: Iterable[Value], key: Callable[[Value], Key]) -> dict[Key, list[Value]]:
    """In order of first appearance. An absent key gives an empty list."""
    groups: dict[Key, list[Value]] = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups


def digest_of(*values: object) -> str:
    """Run folders store some of these, so the way that it is computed must not change."""
    return hashlib.sha256(repr(values).encode()).hexdigest()
