"""Which overlay gives a stack each file, when the stack is put together by op and not by copying."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from hashlib import sha256

from gpt2_prof.core import Variant
from gpt2_prof.ops import OP_OF_PART, OPS, PARTS
from gpt2_prof.source.lexer import words
from gpt2_prof.workspace.generation import CACHE_GLOBALS
from gpt2_prof.workspace.sources import Sources, source_text
from gpt2_prof.workspace.variants import Workspace

OP_HEADERS = frozenset(op.header for op in OPS.values())
ATTENTION = OPS["attention"].header


class Interest(IntEnum):
    """How much a file has to do with an overlay's technique. A stack takes it from the highest."""

    NONE = auto()  # the overlay lacks it, or has a copy of the baseline's
    CARRIES = auto()  # it has a version of its own, though its technique is for other ops
    KEEPS = auto()  # its technique is for this op, and the baseline's version serves it
    CALLS = auto()  # it changes the file that launches its part, as attention launches the softmax
    OPTIMIZES = auto()


def header_of(part: str) -> str:
    return PARTS[part].header or OP_OF_PART[part].header


@dataclass(frozen=True)
class Layer:
    """An overlay's folder. Files go by their staged names."""

    name: str
    hashes: Mapping[str, str]
    edited: Collection[str]  # those whose code is not the baseline's
    applies_to: Sequence[str] = ()  # the parts that its technique is for, if the assignment says
    cache_files: Collection[str] = ()  # those that use the course's KV cache

    @classmethod
    def read(cls, workspace: Workspace, name: str, applies_to: Sequence[str]) -> "Layer":
        contents = {file: path.read_bytes() for file, path in workspace.overlay_files(name).items()}
        edited = [file for file, data in contents.items() if not workspace.baseline_has(file, data)]

        def uses_cache(data: bytes | None) -> bool:
            return not CACHE_GLOBALS.isdisjoint(words(source_text(data or b"")))

        cached = [file for file in edited if file in OP_HEADERS and uses_cache(contents[file])]
        # Over a baseline with a cache, an overlay merely inherits it.
        brings_cache = ATTENTION in cached and not uses_cache(workspace.baseline_file(ATTENTION))
        hashes = {file: sha256(data).hexdigest() for file, data in contents.items()}
        return cls(name, hashes, edited, applies_to, cached if brings_cache else ())

    def interest(self, file: str) -> Interest:
        """A helper or gpt2.cuh may serve any technique, and so may any file where the technique is open."""
        meant = {*map(header_of, self.applies_to), *self.cache_files}
        if file not in self.edited:
            return Interest.KEEPS if file in meant else Interest.NONE
        if file in meant or not meant or file not in OP_HEADERS:
            return Interest.OPTIMIZES
        calls = any(OP_OF_PART[part].header == file for part in self.applies_to)
        return Interest.CALLS if calls else Interest.CARRIES

    @property
    def optimized(self) -> set[str]:
        return {file for file in self.edited if self.interest(file) is Interest.OPTIMIZES}


def suppliers(layers: Sequence[Layer]) -> dict[str, Layer]:
    """Return the overlay that gives each file. Of two alike, it is the later. The rest is the baseline's."""
    files = dict.fromkeys(file for layer in layers for file in layer.edited)
    best = {file: max(reversed(layers), key=lambda layer: layer.interest(file)) for file in files}
    return {file: layer for file, layer in best.items() if file in layer.edited}


def by_op(workspace: Workspace, layers: Sequence[Layer]) -> Sources:
    """Return a stack's sources. Where copying the folders gives the same code, they are that copy."""
    stack, chosen = Variant(tuple(layer.name for layer in layers)), suppliers(layers)
    unused = ((own.name, file) for own in layers for file in own.hashes if chosen.get(file) is not own)
    composed, copied = replace(workspace, left_out=frozenset(unused)).sources(stack), workspace.sources(stack)
    return copied if composed.has_code_of(copied) else composed
