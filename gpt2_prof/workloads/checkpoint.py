"""llm.c's checkpoint format, which every workspace's gpt2.cuh reads."""

import math
from collections.abc import Callable
from dataclasses import astuple, replace
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from gpt2_prof.core import InputError, ModelConfig
from gpt2_prof.core.files import replacing

MAGIC, VERSION, HEADER_INTS = 20240326, 3, 256
Floats = NDArray[np.float32]
TensorSource = Callable[[str, tuple[int, ...]], Floats]  # from a tensor's name and shape, its values


def tensor_shapes(config: ModelConfig) -> dict[str, tuple[int, ...]]:
    """Return the shapes in file order. All but the embeddings and the last layernorm have every layer."""
    layers, c = config.layers, config.channels
    shapes: dict[str, tuple[int, ...]] = {"wte": (config.padded_vocab, c), "wpe": (config.max_positions, c)}
    for name in ("ln1", "qkv", "attproj", "ln2", "fc", "fcproj"):
        weight = config.matmuls.get(name, (c,))
        shapes |= {f"{name}w": (layers, *weight), f"{name}b": (layers, weight[0])}
    return shapes | {"lnfw": (c,), "lnfb": (c,)}


def is_per_layer(name: str) -> bool:
    return name not in ("wte", "wpe", "lnfw", "lnfb")


def padded(vocab: int) -> int:
    return -(-vocab // 128) * 128


def read_config(path: Path) -> ModelConfig:
    with path.open("rb") as file:
        header = np.frombuffer(file.read(4 * HEADER_INTS).ljust(4 * HEADER_INTS, b"\0"), "<i4").tolist()
    if header[:2] != [MAGIC, VERSION]:
        raise InputError(f"{path} is not a float32 llm.c checkpoint (version 3); use one like gpt2_124M.bin")
    config = ModelConfig(*header[2:8])
    if min(astuple(config)) < 1 or config.channels % config.heads or config.padded_vocab < config.vocab:
        raise InputError(f"{path} has impossible sizes in its header; fetch it again")
    expected = 4 * (HEADER_INTS + sum(map(math.prod, tensor_shapes(config).values())))
    if path.stat().st_size != expected:
        raise InputError(
            f"{path} has {path.stat().st_size} bytes but its header implies {expected}; fetch it again"
        )
    return config


def read_checkpoint(path: Path, writable: bool = False) -> tuple[ModelConfig, dict[str, Floats]]:
    """Map the tensors into memory. Changing them changes the file only if it is `writable`."""
    config = read_config(path)
    floats = np.memmap(path, np.float32, "r+" if writable else "c", offset=4 * HEADER_INTS)
    tensors, start = {}, 0
    for name, shape in tensor_shapes(config).items():
        tensors[name] = np.asarray(floats[start : start + math.prod(shape)]).reshape(shape)
        start += math.prod(shape)
    return config, tensors


def write_tensors(file: IO[bytes], config: ModelConfig, tensor: TensorSource) -> None:
    """Ask for each tensor in turn, so that only one is in memory."""
    header = np.zeros(HEADER_INTS, "<i4")
    header[:8] = [MAGIC, VERSION, *astuple(config)]
    file.write(header.tobytes())
    for name, shape in tensor_shapes(config).items():
        values = tensor(name, shape)
        if values.shape != shape:
            raise InputError(f"the weights' {name} is {values.shape}, not {shape}; use a GPT-2 model")
        file.write(np.ascontiguousarray(values, "<f4").data)


def write_checkpoint(path: Path, config: ModelConfig, tensor: TensorSource) -> Path:
    with replacing(path) as partial, partial.open("wb") as file:
        write_tensors(file, config, tensor)
    return path


def random_tensors() -> TensorSource:
    """Return seeded weights that keep activations near unit size, so attention is far from uniform.

    No bias is zero and no scale is one: a kernel that ignored them would pass.
    """
    generator = np.random.default_rng(0)

    def draw(name: str, shape: tuple[int, ...]) -> Floats:
        values = generator.standard_normal(shape, np.float32)
        if name in ("wte", "wpe"):
            values *= 0.03
        elif len(shape) == 3:
            values /= math.sqrt(shape[-1])
        else:
            values *= 0.1
            values += name in ("ln1w", "ln2w", "lnfw")
        return values

    return draw


def cut_config(config: ModelConfig, layers: int, vocab: int) -> ModelConfig:
    vocab = min(vocab, config.vocab)
    rows = min(padded(vocab), config.padded_vocab)
    return replace(config, layers=min(layers, config.layers), vocab=vocab, padded_vocab=rows)


def cut_checkpoint(source: Path, target: Path, layers: int, vocab: int) -> Path:
    """Write a model's first blocks and tokens, which run the same kernels in a fraction of the time."""
    config, tensors = read_checkpoint(source)
    return write_checkpoint(
        target, cut_config(config, layers, vocab), lambda name, shape: tensors[name][: shape[0]]
    )
