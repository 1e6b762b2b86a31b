"""Checks of the three prototypes, through their shim."""

import itertools
import math

import torch
from kernel_checks import DEVICE, Subject, finish, held, matches, random, refuses, same_bits, within

from gpt2_prof.core.library import Library
from gpt2_prof.core.shapes import Dims, parse_size
from gpt2_prof.measure.verify.guards import Guarded
from gpt2_prof.ops.matmul_gather import gather_plan, launch_gather
from gpt2_prof.ops.matmul_int4 import FP16_ROUNDING, Quantized, launch_int4
from gpt2_prof.ops.matmul_shared_output import launch_shared_output


def open_subject(precision, library):
    return Subject(Library(library), precision)


def int4(subject, shape, group_size, slices):
    """Scales differ by up to 30 times from one 16 weights to the next, so a wrong one would show."""
    d = parse_size(shape)
    sizes = 30 ** -torch.rand(d.N, d.K // 16, device=DEVICE).repeat_interleave(16, 1)
    inp, quantized = (
        random(d.M, d.K).half(),
        Quantized.of(random(d.N, d.K) * sizes / math.sqrt(d.K), group_size),
    )
    codes, outputs = quantized.codes, []
    for _ in range(2):
        memory = Guarded((d.M * d.N,), DEVICE)
        halves = memory.values.view(torch.float16).fill_(torch.nan)
        launch_int4(subject.library, [halves, inp, codes, quantized.scales], d, group_size, slices)
        finish(memory)
        assert halves[d.M * d.N :].isnan().all(), "it wrote past its output"
        outputs.append(halves[: d.M * d.N].view(d.M, d.N))
    within(outputs[0], inp.double() @ quantized.weight.double().T, FP16_ROUNDING)
    same_bits(*outputs)


def int4_shapes(_):
    for shape in (
        "1x1x32",
        "1x77x96",
        "15x33x384",
        "17x255x1152",
        "100x770x768",
        "16x2560x8192",
        "3x9x50176",
    ):
        k = parse_size(shape).K
        for group_size, slices in itertools.product((16, 32, 64, 128, k), (0, 1, 3, 500)):
            if k % group_size == 0:
                yield int4, shape, group_size, slices


def int4_refusal(subject, shape, group_size, slices, alignment, words):
    out, data = Guarded((64, 64), DEVICE), Guarded.holding(random(64, 256), alignment)
    refuses(
        lambda: launch_int4(subject.library, [out, data, data, data], Dims(*shape), group_size, slices),
        words,
        out,
    )


def int4_refusals(_):
    for group_size in (0, -16, 8, 48, 512):
        yield int4_refusal, (4, 4, 256), group_size, 0, 16, "group size"
    yield int4_refusal, (4, 4, 96), 64, 0, 16, "multiple"
    yield int4_refusal, (4, 4, 48), 16, 0, 16, "multiple"
    yield int4_refusal, (0, 4, 256), 16, 0, 16, "range"
    yield int4_refusal, (4, 4, 256), 16, -1, 16, "slices"
    yield int4_refusal, (4, 4, 256), 16, 0, 8, "aligned"


def shared_output(subject, groups, alignment, padding):
    """Each group is (M, N, the K of each of its products). Their products are given shuffled together."""
    products = []
    for number, (m, n, depths) in enumerate(groups):
        for k in depths:
            wide = random(m, k + padding), random(n, k + padding, scale=0.5 / math.sqrt(sum(depths)))
            inp, weight = (buffer.values for buffer in held(wide, (alignment, alignment)))
            inp[:, k:] = weight[:, k:] = torch.nan
            products.append((number, inp[:, :k], weight[:, :k]))
    products = [products[index] for index in torch.randperm(len(products)).tolist()]
    first, second = ([Guarded((m, n), DEVICE, alignment) for m, n, _ in groups] for _ in range(2))
    for outputs in (first, second):
        launch_shared_output(subject.library, [(outputs[number], x, w) for number, x, w in products])
    finish(*first, *second)
    for group, (out, repeat) in enumerate(zip(first, second, strict=True)):
        expected = sum(x.double() @ w.double().T for number, x, w in products if number == group)
        matches(out.values, expected, "tf32")
        same_bits(out.values, repeat.values)


def shared_output_shapes(_):
    batches = (
        [(256, 768, (64,) * 12)],
        [(1, 1, (1,))],
        [(35, 77, (3, 64, 129)), (130, 5, (40,)), (17, 200, (7, 8, 9, 10, 300))],
        [(33, 65, (8,) * 150), (20, 70, (12,) * 3)],
        [(9, 70, (16, 4))] * 70,
    )
    for groups, (alignment, padding) in itertools.product(
        batches, ((16, 0), (16, 4), (8, 2), (4, 0), (16, 1))
    ):
        yield shared_output, groups, alignment, padding


def shared_output_refusal(subject, mistake, words):
    out, square = Guarded((64, 64), DEVICE), random(64, 64)
    half = square[:32]
    products = {
        "empty": [],
        "sizes differ": [(out, square, square), (out, half, square)],
        "overlap": [(out, half, square), (out.values[1:], half, square)],
        "stride": [(out, square.as_strided((64, 64), (8, 1)), square)],
    }
    refuses(lambda: launch_shared_output(subject.library, products[mistake]), words, out)


def shared_output_refusals(_):
    for case in (
        ("empty", "empty"),
        ("sizes differ", "differ"),
        ("overlap", "overlap"),
        ("stride", "stride"),
    ):
        yield shared_output_refusal, *case


def gather(subject, shape, lists, slices, alignment):
    """`lists` says which of the out rows, inp rows, inp columns and weight columns are indexed."""
    d = parse_size(shape)
    counts = (d.M, d.M, d.K, d.K)
    extents = [2 * count + 4 if listed else count for count, listed in zip(counts, lists, strict=True)]
    picks = [torch.randperm(extents[0])[: d.M], *map(torch.randint, extents[1:], zip(counts[1:]))]
    picks = [pick if listed else torch.arange(len(pick)) for pick, listed in zip(picks, lists, strict=True)]
    selections = [
        (pick.tolist() if listed else None, extent)
        for pick, listed, extent in zip(picks, lists, extents, strict=True)
    ]
    inp, weight = random(extents[1], extents[2]), random(d.N, extents[3], scale=0.5 / math.sqrt(d.K))
    buffers = held((inp, weight), (alignment, alignment))
    out, repeat = (Guarded((extents[0], d.N), DEVICE, alignment) for _ in range(2))
    with gather_plan(subject.library, d, *selections) as plan:
        for target in (out, repeat):
            launch_gather(subject.library, [target, *buffers], plan, slices)
        finish(out, repeat, *buffers)
    expected = inp[picks[1]][:, picks[2]].double() @ weight[:, picks[3]].double().T
    matches(out.values[picks[0]], expected, "tf32")
    same_bits(out.values, repeat.values)
    assert out.values.isnan().sum() == (extents[0] - d.M) * d.N, "it wrote rows that were not named"


def gather_shapes(_):
    kinds = ((0, 1, 0, 0), (1, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1), (1, 1, 1, 1), (0, 0, 0, 0))
    shapes = ("1x1x1", "5x131x77", "32x300x1024", "33x70x515", "242x242x300", "16x16x50000")
    alignments = itertools.cycle((16, 16, 8, 4))
    for shape, lists, slices in itertools.product(shapes, kinds, (0, 1, 7)):
        yield gather, shape, lists, slices, next(alignments)
    yield gather, "4x50304x768", kinds[0], 0, 16


def gather_refusal(subject, position, indices, words):
    selections = [(None, 4)] * 4
    selections[position] = (indices, 4) if indices else (None, 1)

    def plan():
        with gather_plan(subject.library, Dims(2, 2, 2), *selections):
            pass

    refuses(plan, words, Guarded((1,), DEVICE))


def gather_refusals(_):
    for position, indices in itertools.product(range(4), ([0, 4], [-1, 0], None)):
        yield gather_refusal, position, indices, "outside"
    yield gather_refusal, 0, [3, 3], "once"


GROUPS = (
    int4_shapes,
    int4_refusals,
    shared_output_shapes,
    shared_output_refusals,
    gather_shapes,
    gather_refusals,
)
