"""Checks of an overlay that replaces attention alone, at any head size and on scores of any size."""

import itertools

import torch
from checks_of_variants import (
    ALIGNMENTS,
    attend,
    attention,
    attentions,
    forward_passes,
    open_subject,
    scores_round,
    values_round,
)
from kernel_checks import DEVICE, matches, random, same_bits

from gpt2_prof import ops

__all__ = ["GROUPS", "open_subject"]

HEAD_SIZES = (1, 2, 7, 16, 30, 36, 63, 65, 96, 128, 130, 257)
# A key's score with every query, from its position. Causal attention hides what comes later.
PROFILES = {
    "all very low": lambda t: -300 + t % 7,
    "all very high": lambda t: 110 - t % 5,
    "rising": lambda t: -300 + (t * 13) // 32,
    "falling": lambda t: 110 - (t * 13) // 32,
    "hidden peaks": lambda t: torch.where(t % 150 == 149, 110, -300 + t % 3),
}


def with_scores(b, t, heads, profile):
    """Heads of 64, whose Q and K are exact in TF32."""
    qkv = torch.zeros(b, t, 3, heads, 64, device=DEVICE)
    qkv[:, :, 0, :, 5] = 8
    qkv[:, :, 1, :, 5] = PROFILES[profile](torch.arange(t, device=DEVICE))[:, None]
    qkv[:, :, 2] = random(b, t, heads, 64)
    return qkv.flatten(2)


def head_sizes(_):
    shapes = itertools.cycle(((2, 70, 3), (1, 333, 5), (4, 260, 12), (3, 1, 2), (1, 129, 1)))
    for size, (b, t, heads), alignment in zip(HEAD_SIZES * 3, shapes, itertools.cycle(ALIGNMENTS)):
        yield attention, b, t, size * heads, heads, alignment


def extreme(subject, b, t, heads, profile):
    qkv = with_scores(b, t, heads, profile)
    first, second = attend(subject, [qkv, qkv], heads, (16, 16))
    matches(first, ops.attention.reference(qkv.double(), heads), subject.precision)
    same_bits(first, second)


def extreme_scores(_):
    for shape, profile in itertools.product(((1, 200, 2), (1, 1024, 12)), PROFILES):
        yield extreme, *shape, profile


def rounding(_):
    for alignment in (16, 8, 4):
        yield values_round, alignment
        yield scores_round, alignment, "q"
        yield scores_round, alignment, "k"


GROUPS = (attentions, head_sizes, extreme_scores, rounding, forward_passes)
