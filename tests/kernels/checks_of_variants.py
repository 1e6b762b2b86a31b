"""Checks of a variant's ops and forward pass, through the model's shim."""

import itertools
import math

import torch
from kernel_builds import MODEL_SIZES, one_layer
from kernel_checks import (
    BETWEEN,
    DEVICE,
    Subject,
    finish,
    held,
    is_rounded,
    matches,
    random,
    rounding_operands,
    same_bits,
    within,
)
from torch.nn import functional

from gpt2_prof import ops
from gpt2_prof.core import Shape
from gpt2_prof.core.library import Library, ModelLibrary
from gpt2_prof.core.precision import logit_limits
from gpt2_prof.measure.verify.guards import Guarded
from gpt2_prof.ops import OPS
from gpt2_prof.ops.softmax import causal_softmax
from gpt2_prof.workloads.forward import drive
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.weights import random_checkpoint
from gpt2_prof.workloads.workload import seeded_tokens

LENGTHS = (
    1,
    2,
    3,
    7,
    16,
    31,
    32,
    33,
    35,
    63,
    64,
    65,
    100,
    127,
    128,
    129,
    255,
    256,
    257,
    500,
    777,
    1023,
    1024,
)
ALIGNMENTS = ((16, 16), (8, 8), (4, 4), (16, 4), (4, 16), (8, 16), (16, 8))  # bytes, of output and input
ODD_MATMULS = (
    *(
        (1, 1, 1),
        (1, 1, 777),
        (1, 777, 1),
        (777, 1, 1),
        (3, 5, 7),
        (17, 33, 65),
        (129, 127, 31),
        (127, 129, 130),
    ),
    *((242, 242, 300), (35, 50257, 64), (2049, 2305, 36), (4097, 770, 102), (300, 7, 4099), (16, 2560, 8192)),
)


def open_subject(precision, library, softmax=None):
    return Subject(ModelLibrary(library), precision, softmax and Library(softmax))


def spread():
    """Every length, while B, the model's size and the alignments go round in periods of 5, 4 and 7."""
    others = map(itertools.cycle, (range(1, 6), MODEL_SIZES, ALIGNMENTS))
    for t, b, (c, heads), alignment in zip(LENGTHS, *others, strict=False):
        yield b, t, c, heads, alignment
    for (b, t), alignment in itertools.product(((4, 64), (1, 35), (2, 1024)), ALIGNMENTS[:3]):
        yield b, t, *MODEL_SIZES[0], alignment


def run(subject, op, *arguments):
    subject.library.call(OPS[op].symbol, *arguments)
    finish(*(argument for argument in arguments if isinstance(argument, Guarded)))
    subject.library.wait()


def matmul(subject, b, t, n, k, alignments, with_bias):
    """The alignments are those of out, inp, weight and bias."""
    operands = (
        random(b * t, k),
        random(n, k, scale=0.5 / math.sqrt(k)),
        random(n, scale=0.25) if with_bias else None,
    )
    out, buffers = Guarded((b * t, n), DEVICE, alignments[0]), held(operands, alignments[1:])
    run(subject, "matmul", out, *buffers, b, t, k, n)
    expected = functional.linear(*(None if operand is None else operand.double() for operand in operands))
    matches(out.values, expected, subject.precision)
    same_bits(buffers[0].values, operands[0])


def model_matmuls(_):
    for b, t, c, _, alignment in spread():
        for n, k in ((3 * c, c), (c, c), (4 * c, c), (c, 4 * c)):
            yield matmul, b, t, n, k, (*alignment, 16, 16), True
    for (b, t), alignment in zip(((4, 64), (4, 64), (1, 35), (1, 1), (1, 1024)), ALIGNMENTS, strict=False):
        yield matmul, b, t, 50304, 768, (*alignment, 16, 16), False


def odd_matmuls(_):
    mixes = ((16, 16, 16, 16), (8, 8, 8, 8), (4, 4, 4, 4), (16, 16, 4, 8), (4, 8, 16, 4))
    for number, ((m, n, k), alignments) in enumerate(itertools.product(ODD_MATMULS, mixes)):
        yield matmul, 1, m, n, k, alignments, number % 2 == 0


def attend(subject, inputs, heads, alignment):
    """As in the model, the scores are zeroed once and then hold what the call before left in them."""
    b, t, c = *inputs[0].shape[:2], inputs[0].shape[2] // 3
    att = Guarded.holding(torch.zeros(b * heads * t * t, device=DEVICE), alignment[1])
    for qkv in inputs:
        out, qkvr = Guarded((b, t, c), DEVICE, alignment[0]), Guarded(qkv.shape, DEVICE, alignment[0])
        inp = Guarded((b * t * max(3 * c, heads * t),), DEVICE, alignment[1])
        inp.values[: qkv.numel()] = qkv.flatten()
        run(subject, "attention", out, qkvr, att, inp, b, t, c, heads)
        yield out.values


def attention(subject, b, t, c, heads, alignment):
    inputs = [random(b, t, 3 * c) for _ in range(2)]
    for qkv, output in zip(inputs, attend(subject, inputs, heads, alignment), strict=True):
        matches(output, ops.attention.reference(qkv.double(), heads), subject.precision)


def attentions(_):
    for case in spread():
        yield attention, *case


def layernorm(subject, b, t, c, alignment, offset):
    operands = random(b * t, c) + offset, random(c), random(c)
    out, (mean, rstd) = (
        Guarded((b * t, c), DEVICE, alignment[0]),
        (Guarded((1,), DEVICE, 4) for _ in range(2)),
    )
    run(subject, "layernorm", out, mean, rstd, *held(operands, (alignment[1], 16, 16)), b, t, c)
    matches(out.values, ops.layernorm.reference(*(operand.double() for operand in operands)), "fp32")


def elementwise(subject, b, t, c, alignment):
    first, second = random(b * t, c, scale=3), random(b * t, c)
    out = Guarded((b * t, c), DEVICE, alignment[0])
    run(subject, "residual", out, *held((first, second), alignment), first.numel())
    matches(out.values, first.double() + second.double(), "fp32")
    out.poison()
    run(subject, "gelu", out, Guarded.holding(first, alignment[1]), first.numel())
    matches(out.values, ops.gelu.reference(first.double()), "fp32")
    out.poison()
    tokens, wte, wpe = (
        torch.randint(99, (b, t), dtype=torch.int32, device=DEVICE),
        random(99, c),
        random(t, c),
    )
    run(subject, "encoder", out, tokens, *held((wte, wpe), (16, 16)), b, t, c)
    matches(out.values, ops.encoder.reference(tokens, wte.double(), wpe.double()).flatten(0, 1), "fp32")


def softmax(subject, heads, t, alignment, size):
    """What the mask hides is NaN, which would spread if it were read."""
    scores, hidden = (
        random(heads, t, t, scale=size),
        torch.ones(t, t, dtype=torch.bool, device=DEVICE).triu(1),
    )
    att = Guarded.holding(scores.masked_fill(hidden, torch.nan), alignment)
    subject.softmax.call(OPS["softmax"].symbol, att, heads, t, 0.125)
    finish(att)
    subject.softmax.wait()
    chunk = torch.arange(t, device=DEVICE) // 32
    unspecified = chunk[None, :] > chunk[:, None]
    matches(att.values.masked_fill(unspecified, 0), causal_softmax(0.125 * scores.double()), "fp32")


def row_ops(subject):
    for number, (b, t, c, heads, alignment) in enumerate(spread()):
        yield layernorm, b, t, c, alignment, 5 * (number % 2)
        yield elementwise, b, t, c, alignment
        if subject.softmax:
            yield softmax, b * heads, t, alignment[1], 400 if number % 2 else 8


def matmul_rounds(subject, m, n, alignment, which):
    out = Guarded((m, n), DEVICE, alignment)
    run(
        subject,
        "matmul",
        out,
        *held(rounding_operands(m, n, 256, which), (alignment, 16)),
        None,
        1,
        m,
        256,
        n,
    )
    is_rounded(out.values)


def values_round(subject, alignment):
    """With equal scores, the weights of rows 0, 1, 3, 7, ... are powers of two."""
    qkv = torch.zeros(1, 64, 3 * 768, device=DEVICE)
    qkv[..., 2 * 768 :] = BETWEEN
    (output,) = attend(subject, [qkv], 12, (alignment, alignment))
    is_rounded(output[0, [0, 1, 3, 7, 15, 31, 63]])


def scores_round(subject, alignment, which):
    """Token 1 gives itself a score of -16 × BETWEEN, so its output shows 16 times an operand's error."""
    qkv = torch.zeros(1, 64, 3, 768, device=DEVICE)
    qkv[0, 1, 0], qkv[0, 1, 1] = (BETWEEN, -2) if which == "q" else (-2, BETWEEN)
    qkv[0, 1, 2] = 1
    (output,) = attend(subject, [qkv.flatten(2)], 12, (alignment, alignment))
    is_rounded(output[0, 1].double().log() / -16)


def rounding(_):
    for alignment in (16, 8, 4):
        for (m, n), which in itertools.product(((35, 768), (256, 2304), (4096, 3072)), ("inp", "weight")):
            yield matmul_rounds, m, n, alignment, which
        yield values_round, alignment
        yield scores_round, alignment, "q"
        yield scores_round, alignment, "k"


def forward(subject, c, heads, shapes):
    """One model takes each shape in turn, so it must size its buffers again."""
    config = one_layer(c, heads)
    checkpoint = random_checkpoint(config)
    model = TorchGpt2.reference(checkpoint, DEVICE)
    with subject.library.model(checkpoint):
        for shape in map(Shape.parse, shapes):
            tokens = seeded_tokens(shape, config.vocab, seed=shape.tokens)
            logits = random(shape.B, shape.T, config.padded_vocab)
            drive(subject.library, tokens, shape).run()
            subject.library.wait()
            subject.library.copy_logits(logits, logits.numel())
            expected = model.logits(torch.tensor(list(tokens), device=DEVICE).view(shape.B, shape.T))
            within(logits, expected, logit_limits(subject.precision))


def forward_passes(_):
    for c, heads in MODEL_SIZES:
        yield forward, c, heads, ("4x64", "1x35", "1x1", "5x129", "1x1024", "3x7")


GROUPS = (model_matmuls, odd_matmuls, attentions, row_ops, rounding, forward_passes)
