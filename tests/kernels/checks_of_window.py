"""Checks of windowed attention, which must be as accurate as FP32 whatever the size of its inputs."""

import itertools

from checks_of_attention import HEAD_SIZES, PROFILES, with_scores
from checks_of_variants import ALIGNMENTS, open_subject, run, spread
from kernel_checks import DEVICE, matches, random, same_bits

from gpt2_prof.measure.verify.accuracy import count_strict_misses, measure_errors
from gpt2_prof.measure.verify.guards import Guarded
from gpt2_prof.ops.local_attention import NAME, STRICT_FLOOR, STRICT_SHARE, reference

__all__ = ["GROUPS", "open_subject"]


def attend(subject, qkv, heads, alignment=(16, 16)):
    b, t, width = qkv.shape
    out, qkvr = Guarded((b, t, width // 3), DEVICE, alignment[0]), Guarded(qkv.shape, DEVICE, alignment[0])
    run(subject, NAME, out, qkvr, Guarded.holding(qkv, alignment[1]), b, t, heads, width // 3 // heads)
    return out.values


def window(subject, b, t, c, heads, alignment):
    qkv = random(b, t, 3 * c)
    output, expected = attend(subject, qkv, heads, alignment), reference(qkv.double(), heads)
    matches(output, expected, "fp32")
    misses, _ = count_strict_misses(output, expected, STRICT_SHARE * (expected.abs() + STRICT_FLOOR))
    assert misses == 0, f"{misses} values miss the course's strict limit"
    same_bits(output, attend(subject, qkv, heads, alignment))


def windows(_):
    """The later ones give a block several tiles, have more heads than SMs, and outrun GPT-2's positions."""
    for case in spread():
        yield window, *case
    for b, t, heads in ((4, 1024, 12), (37, 130, 12), (2, 300, 100), (1, 3001, 2), (300, 5, 1)):
        yield window, b, t, 64 * heads, heads, (16, 16)


def head_sizes(_):
    shapes = itertools.cycle(((2, 70, 3), (1, 333, 5), (3, 130, 2)))
    for size, (b, t, heads), alignment in zip(HEAD_SIZES, shapes, itertools.cycle(ALIGNMENTS)):
        yield window, b, t, size * heads, heads, alignment


def extreme(subject, t, profile):
    qkv = with_scores(2, t, 2, profile)
    matches(attend(subject, qkv, 2), reference(qkv.double(), 2), "fp32")


def extreme_scores(_):
    for t, profile in itertools.product((200, 1024), PROFILES):
        yield extreme, t, profile


def as_accurate_as_fp32(subject, scales, growth):
    """`scales` are those of Q, K and V. V also grows by the factor `growth` from each token to the next."""
    qkv = random(2, 300, 3, 4 * 64)
    for part, scale in enumerate(scales):
        qkv[:, :, part] *= scale
    qkv[:, :, 2] *= growth ** qkv.new_tensor(range(300))[:, None]
    qkv = qkv.flatten(2)
    expected = reference(qkv.double(), 4)
    outputs = attend(subject, qkv, 4), reference(qkv, 4)
    ours, plain = (measure_errors(output, expected).relative for output in outputs)
    assert ours <= 2 * plain, f"the worst row is off by {ours:.1e}, and by {plain:.1e} in PyTorch's FP32"


def magnitudes(_):
    """Most of these lie outside FP16's range."""
    for scales in ((1, 1, 1), (4, 4, 1), (1e-20, 1e20, 1e30), (1e9, 1e-9, 1e-25), (0, 1, 1), (1, 0, 1e5)):
        yield as_accurate_as_fp32, scales, 1.0
    for growth in (0.85, 1.2):
        yield as_accurate_as_fp32, (1, 1, 1), growth


GROUPS = (windows, head_sizes, extreme_scores, magnitudes)
