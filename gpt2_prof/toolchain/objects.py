"""Who refers to whom in a host object file.

The compiler gives each function and each variable a section of its own, so the relocations between
sections are the call graph, with function pointers and their tables included.
"""

import hashlib
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

SYMBOL_TABLE, RELOCATIONS, NO_BYTES = 2, 4, 8
Node = TypeVar("Node", bound=Hashable)


def reachable(roots: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(roots)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


class Header(NamedTuple):
    """An ELF64 section header."""

    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


@dataclass(frozen=True)
class HostReach:
    defined: frozenset[str]  # symbols of this object, among them each launched kernel's stub
    imported: frozenset[str]  # symbols of libraries
    digest: str  # of the code and constants; strings are left out, since they hold the build's folder


class HostObject:
    def __init__(self, data: bytes) -> None:
        table, count, names_index = struct.unpack_from("<40xQ12xHH", data)
        headers = [Header(*struct.unpack_from("<IIQQQQIIQQ", data, table + 64 * n)) for n in range(count)]
        self._bytes = [b"" if h.kind == NO_BYTES else data[h.offset : h.offset + h.size] for h in headers]
        self._names = [self._string(names_index, header.name) for header in headers]

        index = next(n for n, header in enumerate(headers) if header.kind == SYMBOL_TABLE)
        symbols = [
            (self._string(headers[index].link, name), section)
            for name, section in struct.iter_unpack("<I2xH16x", self._bytes[index])
        ]
        self.symbols = {name: section for name, section in symbols if name and 0 < section < count}
        self._refers: dict[int, set[int]] = defaultdict(set)
        self._imports: dict[int, set[str]] = defaultdict(set)
        for header, content in zip(headers, self._bytes, strict=True):
            if header.kind == RELOCATIONS:
                for (symbol,) in struct.iter_unpack("<12xI8x", content):
                    name, section = symbols[symbol]
                    if section == 0:
                        self._imports[header.info].add(name)
                    elif section < count:
                        self._refers[header.info].add(section)

    def _string(self, section: int, start: int) -> str:
        strings = self._bytes[section]
        return strings[start : strings.index(0, start)].decode(errors="replace")

    def reach(self, roots: Iterable[str]) -> HostReach:
        sections = reachable((self.symbols[root] for root in roots), lambda section: self._refers[section])
        contents = sorted(
            self._bytes[section] for section in sections if ".str1." not in self._names[section]
        )
        imported = frozenset(name for section in sections for name in self._imports[section])
        return HostReach(
            frozenset(name for name, section in self.symbols.items() if section in sections),
            imported,
            hashlib.sha256(repr((contents, sorted(imported))).encode()).hexdigest(),
        )
