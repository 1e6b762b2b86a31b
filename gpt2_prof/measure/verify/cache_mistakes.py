"""What the usual bugs of a KV cache would give at the first decode step, so that a failure can be named."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gpt2_prof.measure.verify.likely_causes import SHARED_BY_SEQUENCES
from gpt2_prof.ops.attention import attend_to, split_heads
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.static_cache import StaticCache

# From all layers' cached keys, the layer's number and the new token's key: the keys that the query meets.
# The same goes for the values.
Seen = Callable[[Tensor, int, Tensor], Tensor]


def _joined(*parts: Tensor) -> Tensor:
    return torch.cat(parts, 2)


def _right(cache: Tensor, layer: int, new: Tensor) -> Tensor:
    return _joined(cache[layer], new)


def _of_one_sequence(row: int) -> Seen:
    return lambda cache, layer, new: _joined(cache[layer, [row]].expand_as(cache[layer]), new)


WRONG_CACHES: list[tuple[str, Seen]] = [
    (
        "the new token attends only to itself: every step is taken for position 0, or the cache is not read",
        lambda cache, layer, new: new,
    ),
    (
        "the length is one too short: the new token must also attend to itself, so to position + 1 keys",
        lambda cache, layer, new: cache[layer],
    ),
    (
        "the previous token is lost: a step skips it, or the position is one too small and overwrites it",
        lambda cache, layer, new: _joined(cache[layer, :, :, :-1], new),
    ),
    (
        "the length is one too long: an empty slot of the cache is attended to",
        lambda cache, layer, new: _joined(cache[layer], new, torch.zeros_like(new)),
    ),
    (
        "the new key and value are stored at position 0 at every step",
        lambda cache, layer, new: _joined(new, cache[layer, :, :, 1:], torch.zeros_like(new)),
    ),
    (
        "the layers share one cache, so each reads the last layer's keys; its index must include the layer",
        lambda cache, layer, new: _joined(cache[-1], new),
    ),
    (SHARED_BY_SEQUENCES, _of_one_sequence(0)),
    (SHARED_BY_SEQUENCES, _of_one_sequence(-1)),
]


def mistaken_logits(reference: TorchGpt2, tokens: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yield each bug, with its logits for the last of these tokens when the others are the prompt."""
    batch, position = len(tokens), tokens.shape[1] - 1
    cache = StaticCache(reference, batch, position)
    cache.prefill(tokens[:, :-1])

    def logits(seen: Seen, embedded_at: int = position) -> Tensor:
        def attend(qkv: Tensor, layer: int) -> Tensor:
            query, key, value = split_heads(qkv, reference.config.heads)
            return attend_to(query, seen(cache.keys, layer, key), seen(cache.values, layer, value))

        weights = reference.weights
        return cache.logits(weights["wte"][tokens[:, -1:]] + weights["wpe"][embedded_at], attend)

    yield "position 0's embedding is added at every step; use the new token's row of wpe", logits(_right, 0)
    yield "the embedding is that of the previous position", logits(_right, position - 1)
    yield from ((bug, logits(seen)) for bug, seen in WRONG_CACHES)
