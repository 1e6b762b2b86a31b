"""A copy of the model whose first block has attention scores as large as real text gives."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import torch

from gpt2_prof.ops.hard_scores import KEY_LEVEL, LARGE, query_level
from gpt2_prof.workloads.checkpoint import read_checkpoint
from gpt2_prof.workloads.model import TorchGpt2


def with_large_scores(checkpoint: Path, reference: TorchGpt2) -> tuple[Path, TorchGpt2]:
    """Its checkpoint, which is in memory until this process ends, and its reference.

    The first channel of every query and key becomes a constant, which adds LARGE to each score.
    """
    copy = Path(f"/proc/self/fd/{os.memfd_create('checkpoint')}")
    shutil.copyfile(checkpoint, copy)
    config, tensors = read_checkpoint(copy, writable=True)
    c, size = config.channels, config.channels // config.heads
    tensors["qkvw"][0, : 2 * c : size] = 0
    tensors["qkvb"][0, :c:size], tensors["qkvb"][0, c : 2 * c : size] = query_level(LARGE, size), KEY_LEVEL
    changed = {name: torch.from_numpy(tensors[name]).to(reference.weights[name]) for name in ("qkvw", "qkvb")}
    return copy, replace(reference, weights=reference.weights | changed)
