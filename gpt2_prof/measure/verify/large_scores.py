"""A copy of the model whose first block has attention scores as large as real text gives."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from gpt2_prof.core import Shape
from gpt2_prof.ops.hard_scores import KEY_LEVEL, LARGE, query_level
from gpt2_prof.workloads.checkpoint import Floats, read_checkpoint
from gpt2_prof.workloads.model import TorchGpt2

MARK = 100  # so far above the rest of an embedding that layernorm makes it sqrt(C)
CHANGED = ("wpe", "ln1w", "ln1b", "qkvw", "qkvb")


def _add_peaks(tensors: dict[str, Floats], heads: int, last: int) -> None:
    """Make one key of each head, at a position up to `last`, score LARGE more with every query.

    One channel of that position's embedding marks it, and the head's first channel reads the mark.
    """
    c = tensors["wpe"].shape[1]
    size, peaks = c // heads, [last * (head + 1) // heads for head in range(heads)]
    tensors["qkvw"][0, : 2 * c : size] = 0
    tensors["qkvb"][0, :c:size], tensors["qkvb"][0, c : 2 * c : size] = query_level(LARGE, size), 0
    for head, position in enumerate(peaks):
        channel = peaks.index(position)
        tensors["wpe"][position, channel] = MARK
        tensors["ln1w"][0, channel], tensors["ln1b"][0, channel] = 1, 0
        tensors["qkvw"][0, c + head * size, channel] = KEY_LEVEL / math.sqrt(c)


@contextmanager
def with_large_scores(
    checkpoint: Path, reference: TorchGpt2, shape: Shape
) -> Iterator[tuple[Path, TorchGpt2]]:
    """Yield the changed checkpoint and its reference. The file has no name, so a crash leaves none."""
    with tempfile.TemporaryFile() as file:
        copy = shutil.copyfile(checkpoint, Path(f"/proc/self/fd/{file.fileno()}"))
        config, tensors = read_checkpoint(copy, writable=True)
        _add_peaks(tensors, config.heads, last=max(0, shape.length - 2))  # the last new token is not fed
        changed = {name: torch.from_numpy(tensors[name]).to(reference.weights[name]) for name in CHANGED}
        yield copy, replace(reference, weights=reference.weights | changed)
