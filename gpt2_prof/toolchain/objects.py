"""The call graph of a host object file.

The compiler gives each function and each variable a section of its own, so the relocations between
sections are the call graph, with function pointers and their tables included.
"""

import io
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from gpt2_prof.core.containers import digest_of, reachable

# The symbol's index in an Elf64_Rela. pyelftools takes far longer to read the whole entry.
RELOCATION = struct.Struct("<12xI8x")


@dataclass(frozen=True)
class HostReach:
    defined: frozenset[str]  # symbols of this object, among them each launched kernel's stub
    imported: frozenset[str]  # symbols of libraries
    digest: str  # of the code and constants; strings are left out, since they hold the build's folder


class HostObject:
    def __init__(self, data: bytes) -> None:
        self._sections = list(ELFFile(io.BytesIO(data)).iter_sections())
        (table,) = (section for section in self._sections if isinstance(section, SymbolTableSection))
        symbols = [(symbol.name, symbol["st_shndx"]) for symbol in table.iter_symbols()]
        self.symbols: dict[str, int] = {name: at for name, at in symbols if name and isinstance(at, int)}
        self._refers: dict[int, set[int]] = defaultdict(set)
        self._imports: dict[int, set[str]] = defaultdict(set)
        for section in (section for section in self._sections if isinstance(section, RelocationSection)):
            for (symbol,) in RELOCATION.iter_unpack(section.data()):
                name, target = symbols[symbol]
                if target == "SHN_UNDEF":
                    self._imports[section["sh_info"]].add(name)
                elif isinstance(target, int):
                    self._refers[section["sh_info"]].add(target)

    def reach(self, roots: Iterable[str]) -> HostReach:
        found = reachable((self.symbols[root] for root in roots), lambda at: self._refers[at])
        sections = (self._sections[at] for at in found if self._sections[at]["sh_type"] != "SHT_NOBITS")
        contents = sorted(section.data() for section in sections if ".str1." not in section.name)
        imported = frozenset(name for at in found for name in self._imports[at])
        defined = frozenset(name for name, at in self.symbols.items() if at in found)
        return HostReach(defined, imported, digest_of(contents, sorted(imported)))
