"""The input of every pass."""

import ctypes
import random

from gpt2_prof.core.model import Shape


def seeded_tokens(shape: Shape, vocab: int, seed: int = 0) -> "ctypes.Array[ctypes.c_int]":
    """The same for every variant and every run."""
    generator = random.Random(seed)
    return (ctypes.c_int * shape.tokens)(*(int(generator.random() * vocab) for _ in range(shape.tokens)))
