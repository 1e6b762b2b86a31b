"""Checks of op_10's schedules, through their shim."""

import itertools
import math

from kernel_checks import (
    DEVICE,
    Subject,
    finish,
    held,
    is_rounded,
    matches,
    random,
    refuses,
    rounding_operands,
    same_bits,
)
from torch.nn import functional

from gpt2_prof.core.library import Library
from gpt2_prof.core.shapes import Dims, parse_size
from gpt2_prof.measure.bench.split_k import launch_split_k, plan_split_k
from gpt2_prof.measure.verify.guards import Guarded
from gpt2_prof.runs.bench_records import SPLIT_MODES

ALIGNED = (16, 16, 16, 16)  # bytes, of out, inp, weight and bias
MIXES = ((8, 8, 8, 8), (4, 4, 4, 4), (16, 4, 16, 16), (4, 16, 16, 4), (16, 16, 4, 8), (8, 8, 16, 16))
CHOSEN = [("auto", 0), ("none", 0), *((mode, 0) for mode in SPLIT_MODES)]


def open_subject(precision, library):
    return Subject(Library(library), precision)


def each_mode(*counts):
    return list(itertools.product(SPLIT_MODES, counts))


def product(subject, shape, mode, slices, alignments=ALIGNED, with_bias=True, repeats=2):
    """The bias is as large as the product, so adding it twice or never would show."""
    d = parse_size(shape)
    bias = random(d.N, scale=0.5) if with_bias else None
    operands = random(d.M, d.K), random(d.N, d.K, scale=0.5 / math.sqrt(d.K)), bias
    buffers, outputs = held(operands, alignments[1:]), []
    for _ in range(repeats):
        outputs.append(Guarded((d.M, d.N), DEVICE, alignments[0]))
        launch_split_k(subject.library, [outputs[-1], *buffers], d, mode, slices)
    finish(*outputs, *buffers)
    expected = functional.linear(*(None if operand is None else operand.double() for operand in operands))
    matches(outputs[0].values, expected, "tf32")
    for repeat in outputs[1:]:
        same_bits(outputs[0].values, repeat.values)


def plans(subject, shape, mode, slices, fewest, most):
    schedule, granted, blocks = plan_split_k(subject.library, parse_size(shape), mode, slices)
    assert schedule == mode or (mode == "auto" and schedule in ("none", *SPLIT_MODES)), schedule
    assert fewest <= granted <= most and blocks >= granted, (granted, blocks)


def ragged_shapes(_):
    for shape in ("242x242x300", "100x300x1000", "300x100x1000", "17x129x515", "1x1x999", "33x1x64", "5x3x1"):
        for mode, slices in [*CHOSEN, *each_mode(1, 2, 3, 7)]:
            yield product, shape, mode, slices, ALIGNED, slices != 3
    for mode in SPLIT_MODES:
        yield plans, "242x242x300", mode, 2, 2, 2


def any_alignment(_):
    for shape, alignments in itertools.product(("242x242x300", "16x257x2049", "70x130x1026"), MIXES):
        for mode, slices in [("auto", 0), *each_mode(5)]:
            yield product, shape, mode, slices, alignments


def long_k(_):
    for m, n in ((16, 16), (16, 128), (128, 16), (64, 64), (100, 36), (128, 128)):
        for mode, slices in [*CHOSEN, *each_mode(2, 37, 256)]:
            yield product, f"{m}x{n}x50000", mode, slices
    for mode in ("parallel", "serial"):
        yield plans, "64x64x50000", mode, 256, 256, 256
    yield plans, "64x64x50000", "auto", 0, 2, 50000
    yield product, "16x2560x8192", "auto", 0


def more_slices_than_tiles(_):
    for shape, (mode, slices) in itertools.product(("40x40x33", "242x242x300"), each_mode(64, 4096)):
        yield product, shape, mode, slices
        yield plans, shape, mode, slices, 1, 63


def more_blocks_than_are_resident(_):
    """A serial slice that waited for a block that has no SM yet would hang here."""
    for shape, (mode, slices) in itertools.product(("2048x2048x1024", "16x50304x768"), each_mode(16)):
        yield product, shape, mode, slices


def repeats(_):
    """Sizes and modes alternate, so each call meets the scratch memory as another left it."""
    for shape, (mode, slices) in itertools.product(
        ("256x768x3072", "64x64x50000"), [*CHOSEN, *each_mode(11)]
    ):
        yield product, shape, mode, slices, ALIGNED, True, 20


def rounds(subject, mode, m, which):
    out = Guarded((m, 128), DEVICE)
    launch_split_k(
        subject.library, [out, *rounding_operands(m, 128, 1024, which), None], Dims(m, 128, 1024), mode, 4
    )
    finish(out)
    is_rounded(out.values)


def rounding(_):
    for case in itertools.product(SPLIT_MODES, (16, 128), ("inp", "weight")):
        yield rounds, *case


def refusal(subject, shape, mode, slices, words):
    out, operand, dims = Guarded((64, 64), DEVICE), random(64, 64), Dims(*shape)
    refuses(lambda: plan_split_k(subject.library, dims, mode, slices), words, out)
    refuses(
        lambda: launch_split_k(subject.library, [out, operand, operand, None], dims, mode, slices), words, out
    )


def refusals(_):
    yield refusal, (64, 64, 64), "sideways", 2, "mode"
    yield refusal, (64, 64, 64), "parallel", -1, "slices"
    yield refusal, (64, 64, 64), "none", 2, "slice"
    yield refusal, (0, 64, 64), "auto", 0, "range"
    yield refusal, (64, 64, -5), "serial", 2, "range"
    yield refusal, (16384, 16384, 65536), "parallel", 1024, "slices"
    yield product, "64x64x64", "serial", 2


GROUPS = (
    ragged_shapes,
    any_alignment,
    long_k,
    more_slices_than_tiles,
    more_blocks_than_are_resident,
    repeats,
    rounding,
    refusals,
)
