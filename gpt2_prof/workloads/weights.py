"""From what the user calls the weights to a checkpoint file."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from gpt2_prof.core import InputError, ModelConfig
from gpt2_prof.core.containers import digest_of
from gpt2_prof.core.files import cache_dir, typed_path
from gpt2_prof.workloads.checkpoint import (
    Floats,
    is_per_layer,
    padded,
    random_tensors,
    read_config,
    write_checkpoint,
)

RANDOM = "random"
HUB_FILES = ("config.json", "model.safetensors")
TRANSFORMERS_NAMES = {
    "ln1": "ln_1",
    "qkv": "attn.c_attn",
    "attproj": "attn.c_proj",
    "ln2": "ln_2",
    "fc": "mlp.c_fc",
    "fcproj": "mlp.c_proj",
    "lnf": "ln_f",
}


def find_checkpoint(weights: str) -> Path:
    """Return the checkpoint for `random`, a .bin file, a Transformers folder or a name on the hub."""
    if weights == RANDOM:
        return random_checkpoint(ModelConfig())
    path = typed_path(weights)
    if path.is_file():
        read_config(path)
        return path.resolve()
    if path.is_dir():
        return convert(path)
    if path.suffix == ".bin" or weights.startswith(("/", ".", "~")):
        raise InputError(
            f"{weights} does not exist; give --weights a checkpoint, a model folder, a hub name or random"
        )
    return convert(download(weights))


def random_checkpoint(config: ModelConfig) -> Path:
    path = cache_dir() / "weights" / f"random-{'-'.join(map(str, astuple(config)))}.bin"
    return path if path.exists() else write_checkpoint(path, config, random_tensors())


def download(name: str, files: Sequence[str] = HUB_FILES) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # The cache comes first, so that a node without internet never waits for a time-out.
        cached = [try_to_load_from_cache(name, file) for file in files]
        if all(isinstance(file, str) for file in cached):
            return Path(str(cached[0])).parent
        return Path([hf_hub_download(name, file) for file in files][-1]).parent
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the built-in kinds
        raise InputError(
            f"can't download {name!r} from huggingface.co ({type(error).__name__}); check the name and the "
            "network, or give --weights a folder, a .bin checkpoint or random"
        ) from error


def transformers_config(folder: Path) -> ModelConfig:
    try:
        fields = json.loads((folder / "config.json").read_text())
        if fields["model_type"] != "gpt2":
            raise InputError(
                f"{folder} holds a {fields['model_type']} model; use one of GPT-2's architecture"
            )
        sizes = [int(fields[key]) for key in ("n_positions", "vocab_size", "n_layer", "n_head", "n_embd")]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} has no usable config.json; use a GPT-2 folder saved by Transformers"
        ) from error
    positions, vocab, layers, heads, channels = sizes
    return ModelConfig(positions, vocab, layers, heads, channels, padded(vocab))


def convert(folder: Path) -> Path:
    config, source = transformers_config(folder), folder / "model.safetensors"
    if not source.is_file():
        raise InputError(f"{folder} has no model.safetensors; save the model again with save_pretrained")
    identity = digest_of(str(source.resolve()), source.stat().st_size, source.stat().st_mtime_ns, config)
    path = cache_dir() / "weights" / f"{identity[:20]}.bin"
    if path.exists():
        return path

    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        stored = {name.removeprefix("transformer."): tensor for name, tensor in load_file(source).items()}

        def read(name: str) -> Floats:
            return stored[name].float().numpy()

        def gather(name: str, shape: tuple[int, ...]) -> Floats:
            if name in ("wte", "wpe"):
                table = read(f"{name}.weight")
                return np.pad(table, ((0, max(0, shape[0] - len(table))), (0, 0)))
            key = f"{TRANSFORMERS_NAMES[name[:-1]]}.{'weight' if name.endswith('w') else 'bias'}"
            if not is_per_layer(name):
                return read(key)
            # Transformers keeps a matrix as (inputs, outputs).
            return np.stack([read(f"h.{layer}.{key}").T for layer in range(config.layers)])

        return write_checkpoint(path, config, gather)
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{source} is damaged or is not GPT-2 ({error}); fetch it again") from error
