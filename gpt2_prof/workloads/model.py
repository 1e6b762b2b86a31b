"""GPT-2 in plain PyTorch. In float64 it is the reference; in float32, the peer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from gpt2_prof.core import ModelConfig, Shape
from gpt2_prof.ops import attention, encoder, gelu, layernorm
from gpt2_prof.workloads.checkpoint import is_per_layer, read_checkpoint
from gpt2_prof.workloads.workload import seeded_tokens


@dataclass(frozen=True)
class TorchGpt2:
    config: ModelConfig
    weights: dict[str, Tensor]
    attend: Callable[[Tensor, int], Tensor] = attention.reference
    fuses_decode_attention: bool = False

    @classmethod
    def reference(cls, checkpoint: Path, device: str) -> "TorchGpt2":
        config, arrays = read_checkpoint(checkpoint)
        weights = {name: torch.from_numpy(array).to(device).double() for name, array in arrays.items()}
        return cls(config, weights)

    @classmethod
    def peer(cls, checkpoint: Path, device: str) -> "TorchGpt2":
        config, arrays = read_checkpoint(checkpoint)
        weights = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        return cls(config, weights, attention.fused)

    def converted(self, dtype: torch.dtype) -> "TorchGpt2":
        return replace(self, weights={name: weight.to(dtype) for name, weight in self.weights.items()})

    def parameters(self, name: str, layer: int) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}w"][layer], self.weights[f"{name}b"][layer]

    def block(self, x: Tensor, layer: int) -> dict[str, Tensor]:
        """Return every activation of one block, by the name of what produced it."""
        a = {"ln1": layernorm.reference(x, *self.parameters("ln1", layer))}
        a["qkv"] = functional.linear(a["ln1"], *self.parameters("qkv", layer))
        a["attention"] = self.attend(a["qkv"], self.config.heads)
        a["attproj"] = functional.linear(a["attention"], *self.parameters("attproj", layer))
        a["residual"] = x + a["attproj"]
        a["ln2"] = layernorm.reference(a["residual"], *self.parameters("ln2", layer))
        a["fc"] = functional.linear(a["ln2"], *self.parameters("fc", layer))
        a["gelu"] = gelu.reference(a["fc"])
        a["fcproj"] = functional.linear(a["gelu"], *self.parameters("fcproj", layer))
        a["output"] = a["residual"] + a["fcproj"]
        return a

    def hidden(self, tokens: Tensor) -> Tensor:
        """Return the input of the vocabulary matmul."""
        return self.through_blocks(encoder.reference(tokens, self.weights["wte"], self.weights["wpe"]))

    def through_blocks(self, x: Tensor) -> Tensor:
        for layer in range(self.config.layers):
            x = self.block(x, layer)["output"]
        return layernorm.reference(x, self.weights["lnfw"], self.weights["lnfb"])

    def logits(self, tokens: Tensor) -> Tensor:
        """Return the logits of every position, as (B, T, Vp)."""
        return functional.linear(self.hidden(tokens), self.weights["wte"])

    def tokens(self, shape: Shape, seed: int = 0) -> Tensor:
        tokens = list(seeded_tokens(shape, self.config.vocab, seed))
        return torch.tensor(tokens, device=self.weights["wte"].device).view(shape.B, -1)

    def weights_in_block(self, layer: int) -> dict[str, Tensor]:
        """Return one block's weights with those outside the blocks, and the last block's as `last NAME`."""
        last = {f"last {name}": stack[-1] for name, stack in self.weights.items() if is_per_layer(name)}
        return last | {name: w[layer] if is_per_layer(name) else w for name, w in self.weights.items()}

    def tensors_in_block(self, shape: Shape, layer: int) -> dict[str, Tensor]:
        """Return the weights and activations of one block, with the pass's first and last activations."""
        tokens = self.tokens(shape)
        x = encoded = encoder.reference(tokens, self.weights["wte"], self.weights["wpe"])
        for earlier in range(self.config.layers)[:layer]:
            x = self.block(x, earlier)["output"]
        ends = {"tokens": tokens, "encoded": encoded, "hidden": self.hidden(tokens)}
        return self.weights_in_block(layer) | ends | self.block(x, layer)
