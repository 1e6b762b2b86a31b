"""GPT-2's dimensions and the names by which every stage refers to its ops."""

import re
from dataclasses import dataclass

from gpt2_prof.core.errors import InputError

OPS = ("encoder", "layernorm", "matmul", "attention", "residual", "gelu")
MAX_POSITIONS = 1024
MAX_TOKENS = 32768  # the logits of that many tokens take 6.6 GB


@dataclass(frozen=True)
class Shape:
    """A forward pass over B sequences of T tokens."""

    B: int
    T: int

    @classmethod
    def parse(cls, text: str) -> "Shape":
        match = re.fullmatch(r"([0-9]{1,9})[xX×]([0-9]{1,9})", text.strip())
        if not match:
            raise InputError(f"{text!r} is not a shape; write batch x tokens, such as 4x64")
        shape = cls(int(match[1]), int(match[2]))
        if not (shape.T <= MAX_POSITIONS and 1 <= shape.tokens <= MAX_TOKENS):
            raise InputError(
                f"shape {shape} is out of range; "
                f"keep T within 1..{MAX_POSITIONS} and B*T within 1..{MAX_TOKENS}"
            )
        return shape

    @property
    def tokens(self) -> int:
        return self.B * self.T

    def __str__(self) -> str:
        return f"{self.B}x{self.T}"


@dataclass(frozen=True)
class ModelConfig:
    """A checkpoint's header, in its order. The defaults are GPT-2 124M."""

    max_positions: int = MAX_POSITIONS
    vocab: int = 50257
    layers: int = 12
    heads: int = 12
    channels: int = 768
    padded_vocab: int = 50304

    @property
    def matmuls(self) -> dict[str, tuple[int, int]]:
        """Each matmul of the pass by name: (N outputs, K inputs)."""
        c = self.channels
        return {
            "qkv": (3 * c, c),
            "attproj": (c, c),
            "fc": (4 * c, c),
            "fcproj": (c, 4 * c),
            "logits": (self.padded_vocab, c),
        }

    def matmul_site(self, n: int, k: int) -> str:
        """Which of the model's matmuls has these dimensions; `NxK` for one that it doesn't have."""
        if (n, k) == (self.vocab, self.channels):
            return "logits"
        return next((site for site, dims in self.matmuls.items() if dims == (n, k)), f"{n}x{k}")
