"""GPT-2's dimensions."""

from dataclasses import dataclass

MAX_POSITIONS = 1024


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
