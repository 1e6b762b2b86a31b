"""Generation in PyTorch, with a cache of fixed size so that one CUDA graph serves every step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from gpt2_prof.core import Shape
from gpt2_prof.core.library import Action, Call
from gpt2_prof.ops.attention import attend_to, split_heads
from gpt2_prof.ops.torch_calls import replayed
from gpt2_prof.workloads.model import TorchGpt2


def attend_fused(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(query, keys, values, mask[None]).transpose(1, 2).flatten(2)


class StaticCache:
    def __init__(self, model: TorchGpt2, batch: int, capacity: int) -> None:
        config, like = model.config, model.weights["wte"]
        sizes = config.layers, batch, config.heads, capacity, config.channels // config.heads
        self.model, self.keys, self.values = model, like.new_zeros(sizes), like.new_zeros(sizes)
        self.slots = torch.arange(capacity, device=like.device)
        self.position = torch.zeros(1, dtype=torch.int64, device=like.device)  # of the next token
        self.chosen = torch.zeros(batch, 1, dtype=torch.int64, device=like.device)

    def logits(self, embedded: Tensor, attend: Callable[[Tensor, int], Tensor]) -> Tensor:
        """Return the last token's logits, as (B, Vp). `attend` gets each layer's QKV and its number."""
        layers: Iterator[int] = iter(range(self.model.config.layers))
        model = replace(self.model, attend=lambda qkv, _: attend(qkv, next(layers)))
        logits = functional.linear(model.through_blocks(embedded)[:, -1], model.weights["wte"])
        torch.argmax(logits[:, : model.config.vocab], 1, keepdim=True, out=self.chosen)
        return logits

    def prefill(self, tokens: Tensor) -> Tensor:
        length, heads, weights = tokens.shape[1], self.model.config.heads, self.model.weights

        def attend(qkv: Tensor, layer: int) -> Tensor:
            _, self.keys[layer, :, :, :length], self.values[layer, :, :, :length] = split_heads(qkv, heads)
            return self.model.attend(qkv, heads)

        self.position.fill_(length)
        return self.logits(weights["wte"][tokens] + weights["wpe"][:length], attend)

    def decode(self, tokens: Tensor, advance: bool) -> Tensor:
        """Return the logits of one more token of each sequence. `tokens` is (B, 1)."""
        weights = self.model.weights
        mask = torch.where(self.slots > self.position, -math.inf, 0.0).to(self.keys.dtype)
        attention = attend_fused if self.model.fuses_decode_attention else attend_to

        def attend(qkv: Tensor, layer: int) -> Tensor:
            query, key, value = split_heads(qkv, self.model.config.heads)
            keys = self.keys[layer].index_copy_(2, self.position, key)
            return attention(query, keys, self.values[layer].index_copy_(2, self.position, value), mask)

        logits = self.logits(weights["wte"][tokens] + weights["wpe"][self.position], attend)
        if advance:
            self.position += 1
        return logits


def prefill_action(model: TorchGpt2, tokens: Tensor, shape: Shape) -> Action:
    cache = StaticCache(model, shape.B, shape.T)
    return Action(lambda: cache.prefill(tokens[:, : shape.T]))


def decode_action(model: TorchGpt2, tokens: Tensor, shape: Shape) -> Action:
    cache = StaticCache(model, shape.B, shape.length)
    cache.prefill(tokens[:, :-1])
    return Action(lambda: cache.decode(tokens[:, -1:], advance=False))


def sequence_action(
    model: TorchGpt2, tokens: Tensor, shape: Shape, record: Callable[[Call], Call] = replayed
) -> Action:
    """Return a whole generation, in which each step gets the token that the last one chose.

    `record` turns a step into a CUDA graph.
    """
    cache = StaticCache(model, shape.B, shape.length)
    prefill = record(lambda: cache.prefill(tokens[:, : shape.T]))
    decode = record(lambda: cache.decode(cache.chosen, advance=True))

    def run() -> object:
        logits = prefill()
        for _ in range(shape.new - 1):
            logits = decode()
        return logits

    return Action(run)
