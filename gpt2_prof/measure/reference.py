"""GPT-2 in plain PyTorch. In float64 it is the reference; in float32, the peer."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from gpt2_prof.core.model import ModelConfig
from gpt2_prof.measure.checkpoint import read_checkpoint


def encoder(tokens: Tensor, wte: Tensor, wpe: Tensor) -> Tensor:
    return wte[tokens] + wpe[: tokens.shape[1]]


def layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, eps=1e-5)


def gelu(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def split_heads(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    """(B, T, 3C) to Q, K and V of (B, NH, T, C/NH)."""
    return torch.unflatten(qkv, 2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()


def attention(qkv: Tensor, heads: int, causal: bool = True) -> Tensor:
    """Written out, so that the reference owes nothing to a fused kernel."""
    q, k, v = split_heads(qkv, heads)
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=qkv.device).triu(1)
        scores.masked_fill_(future, -math.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


def fused_attention(qkv: Tensor, heads: int) -> Tensor:
    """PyTorch at its best."""
    q, k, v = split_heads(qkv, heads)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


@dataclass(frozen=True)
class TorchGpt2:
    config: ModelConfig
    weights: dict[str, Tensor]
    attend: Callable[[Tensor, int], Tensor] = attention

    @classmethod
    def reference(cls, checkpoint: Path, device: str) -> "TorchGpt2":
        config, arrays = read_checkpoint(checkpoint)
        return cls(
            config, {name: torch.from_numpy(array).to(device).double() for name, array in arrays.items()}
        )

    @classmethod
    def peer(cls, checkpoint: Path, device: str) -> "TorchGpt2":
        config, arrays = read_checkpoint(checkpoint)
        weights = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        return cls(config, weights, fused_attention)

    def parameters(self, name: str, layer: int) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}w"][layer], self.weights[f"{name}b"][layer]

    def block(self, x: Tensor, layer: int) -> dict[str, Tensor]:
        """Every activation of one block, by the name of what produced it."""
        a = {"ln1": layernorm(x, *self.parameters("ln1", layer))}
        a["qkv"] = functional.linear(a["ln1"], *self.parameters("qkv", layer))
        a["attention"] = self.attend(a["qkv"], self.config.heads)
        a["attproj"] = functional.linear(a["attention"], *self.parameters("attproj", layer))
        a["residual"] = x + a["attproj"]
        a["ln2"] = layernorm(a["residual"], *self.parameters("ln2", layer))
        a["fc"] = functional.linear(a["ln2"], *self.parameters("fc", layer))
        a["gelu"] = gelu(a["fc"])
        a["fcproj"] = functional.linear(a["gelu"], *self.parameters("fcproj", layer))
        a["output"] = a["residual"] + a["fcproj"]
        return a

    def hidden(self, tokens: Tensor) -> Tensor:
        """What enters the vocabulary matmul."""
        x = encoder(tokens, self.weights["wte"], self.weights["wpe"])
        for layer in range(self.config.layers):
            x = self.block(x, layer)["output"]
        return layernorm(x, self.weights["lnfw"], self.weights["lnfb"])

    def logits(self, tokens: Tensor) -> Tensor:
        """(B, T, Vp)"""
        return functional.linear(self.hidden(tokens), self.weights["wte"])
