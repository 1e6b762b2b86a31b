"""A stand-in with windowed attention, and a model that predicts some text without having been trained."""

import subprocess
from pathlib import Path

import torch

from gpt2_prof.workloads.checkpoint import read_checkpoint, write_checkpoint
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.weights import random_checkpoint


def compile_window_library(target, with_cache=False):
    macros = [f"-DGPT2PROF_GLOBALS={with_cache:d}", "-DGPT2PROF_OWN_LOOP=0", "-DGPT2PROF_RESIZES=1"]
    flags = ["-O2", "-shared", "-fPIC", "-fno-gnu-unique", "-Wl,-Bsymbolic", *macros]
    subprocess.run(["c++", *flags, Path(__file__).with_suffix(".cpp"), "-o", target], check=True)
    return target


def confident_checkpoint(path, config):
    """Random weights whose logits are far apart, so that the model's own samples have a low perplexity."""
    _, tensors = read_checkpoint(random_checkpoint(config))
    scale = 250 / config.channels**0.5
    return write_checkpoint(path, config, lambda name, _: tensors[name] * (scale if name == "lnfw" else 1))


def sampled_text(checkpoint, length, device="cpu"):
    model, generator = TorchGpt2.peer(checkpoint, device), torch.Generator().manual_seed(0)
    tokens = [1]
    while len(tokens) < length:
        logits = model.logits(torch.tensor([tokens], device=device))[0, -1, : model.config.vocab]
        tokens.append(int(torch.multinomial(logits.softmax(-1).cpu(), 1, generator=generator)))
    return tokens
