"""The sizes of a pass and of a matrix product. They are parsed once, where they enter the program."""

import re
from dataclasses import dataclass

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.model import MAX_POSITIONS

MAX_TOKENS = 32768  # the logits of that many tokens take 6.6 GB
MAX_EXTENT, MAX_ELEMENTS, MAX_PRODUCTS = 1 << 19, 1 << 30, 1 << 42
NUMBER, BY = "([0-9]{1,9})", "[xX×]"


@dataclass(frozen=True)
class Shape:
    """B sequences of T tokens. A workload that generates text adds `new` tokens to each."""

    B: int
    T: int
    new: int = 0

    @classmethod
    def parse(cls, text: str, with_new: bool = False) -> "Shape":
        """Read `4x64`, and with `with_new` also `4x64+32`."""
        match = re.fullmatch(rf"{NUMBER}{BY}{NUMBER}(?:\+{NUMBER})?", text.strip())
        if not match or (match[3] and not with_new):
            raise InputError(f"{text!r} is not a shape; write batch x tokens, such as 4x64")
        shape = cls(*map(int, match.groups("0")))
        if not (shape.length <= MAX_POSITIONS and 1 <= shape.tokens <= MAX_TOKENS):
            raise InputError(
                f"shape {shape} is out of range; "
                f"keep T within 1..{MAX_POSITIONS} and B*T within 1..{MAX_TOKENS}"
            )
        return shape

    @property
    def tokens(self) -> int:
        return self.B * self.T

    @property
    def length(self) -> int:
        return self.T + self.new

    @property
    def is_ragged(self) -> bool:
        """A sequence ends in a partial tile, at the usual tile sizes."""
        return self.T % 32 != 0

    def __str__(self) -> str:
        return f"{self.B}x{self.T}" + (f"+{self.new}" if self.new else "")


@dataclass(frozen=True)
class Dims:
    """out (M, N) = inp (M, K) times the transpose of weight (N, K)."""

    M: int
    N: int
    K: int

    def __str__(self) -> str:
        return f"{self.M}x{self.N}x{self.K}"


Size = Shape | Dims


def parse_size(text: str) -> Size:
    """Read BxT or MxNxK."""
    match = re.fullmatch(f"{NUMBER}{BY}{NUMBER}(?:{BY}{NUMBER})?", text.strip())
    if not match:
        raise InputError(f"{text!r} is not a shape; write BxT such as 4x64, or MxNxK such as 256x768x3072")
    if not match[3]:
        return Shape.parse(text)
    m, n, k = map(int, match.groups())
    dims = Dims(m, n, k)
    if not 1 <= min(m, n, k) <= max(m, n, k) <= MAX_EXTENT:
        raise InputError(f"shape {dims} is out of range; keep M, N and K within 1..{MAX_EXTENT}")
    if max(m * n, m * k, n * k) > MAX_ELEMENTS or m * n * k > MAX_PRODUCTS:
        raise InputError(f"{dims} is too large; keep each matrix within 2^30 elements and M*N*K within 2^42")
    return dims
