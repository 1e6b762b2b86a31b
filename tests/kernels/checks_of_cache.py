"""Checks of the KV cache: a prompt and then decode steps, against attention over the whole sequences."""

import itertools

import checks_of_attention
from checks_of_attention import HEAD_SIZES, PROFILES, with_scores
from checks_of_variants import ALIGNMENTS, attend, open_subject
from kernel_builds import MODEL_SIZES
from kernel_checks import matches, random, same_bits

from gpt2_prof import ops

__all__ = ["GROUPS", "open_subject"]


def attend_at(subject, position, qkv, heads, alignment):
    subject.library.call("gpt2prof_first_layer_at", position)
    (output,) = attend(subject, [qkv], heads, alignment)
    return output


def generate(subject, qkv, prompt, heads, alignment):
    """Each step after the first reads what the step before it stored."""
    expected = ops.attention.reference(qkv.double(), heads)
    try:
        matches(attend_at(subject, 0, qkv[:, :prompt], heads, alignment), expected[:, :prompt], "fp32")
        for position in range(prompt, qkv.shape[1]):
            step = subject, position, qkv[:, position, None], heads, alignment
            output = attend_at(*step)
            matches(output, expected[:, position, None], "fp32")
        same_bits(output, attend_at(*step))
    finally:
        subject.library.call("gpt2prof_drop_cache")


def steps(subject, b, prompt, c, heads, alignment):
    generate(subject, random(b, prompt + 3, 3 * c), prompt, heads, alignment)


def decode_steps(_):
    """On 84 SMs, these split a head's keys among one to eight blocks."""
    prompts = (1, 2, 15, 31, 63, 64, 127, 128, 255, 300, 400, 511, 640, 777, 1021)
    others = map(itertools.cycle, ((1, 2, 3, 1, 5), MODEL_SIZES, ALIGNMENTS))
    for prompt, b, (c, heads), alignment in zip(prompts, *others, strict=False):
        yield steps, b, prompt, c, heads, alignment
    for b, prompt in ((1, 1021), (32, 200)):
        yield steps, b, prompt, *MODEL_SIZES[0], (8, 8)


def decode_head_sizes(_):
    shapes = itertools.cycle(((2, 70, 3), (1, 333, 5), (1, 1021, 2)))
    for size, (b, prompt, heads), alignment in zip(HEAD_SIZES, shapes, itertools.cycle(ALIGNMENTS)):
        yield steps, b, prompt, size * heads, heads, alignment


def extreme_steps(subject, prompt, profile):
    generate(subject, with_scores(2, prompt + 3, 2, profile), prompt, 2, (16, 16))


def decode_extreme_scores(_):
    for prompt, profile in itertools.product((20, 148, 1021), PROFILES):
        yield extreme_steps, prompt, profile


GROUPS = (decode_steps, decode_head_sizes, decode_extreme_scores, *checks_of_attention.GROUPS)
