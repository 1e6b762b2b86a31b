"""Checks of kernels_fastest, which has no op that can be called alone: whole passes, steps and sampling."""

from collections import Counter
from contextlib import nullcontext

import torch
from checks_of_variants import forward, forward_passes, open_subject
from kernel_builds import MODEL_SIZES, one_layer
from kernel_checks import DEVICE, random, same_bits, within

from gpt2_prof.core import Shape
from gpt2_prof.core.library import c_ints
from gpt2_prof.core.precision import logit_limits
from gpt2_prof.measure.verify.generation_trial import GenerationTrial
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.weights import random_checkpoint

__all__ = ["GROUPS", "open_subject"]

SMALLEST = one_layer(*MODEL_SIZES[0])
SAMPLED_BATCH, SAMPLED_STEPS = 500, 80


def few_and_many_rows(_):
    """On either side of each count of rows at which other kernels or tiles take over."""
    for c, heads in (MODEL_SIZES[0], MODEL_SIZES[-1]):
        yield forward, c, heads, ("1x8", "1x9", "2x8", "1x17", "4x8", "1x33", "7x77", "5x1000", "1x2")


def generate(subject, c, heads, shapes):
    checkpoint = random_checkpoint(one_layer(c, heads))
    reference = TorchGpt2.reference(checkpoint, DEVICE)
    with subject.library.model(checkpoint):
        for shape in shapes:
            found = GenerationTrial(shape, reference, subject.library, subject.precision).verify(nullcontext)
            assert found.passed, f"{shape}: {found.describe()}"


def generation(_):
    """The prompts end just before the lengths at which decode attention takes another round."""
    sizes = ((1, 1), (3, 254), (17, 126), (1, 1020), (33, 5), (32, 62), (2, 510))
    for c, heads in MODEL_SIZES:
        yield generate, c, heads, [Shape(batch, prompt, 4) for batch, prompt in sizes]


def step(subject, rows, position, temperature=0.0):
    """Returns the chosen tokens."""
    tokens, chosen = c_ints([token for row in rows for token in row]), c_ints([0] * len(rows))
    subject.library.call("gpt2prof_step", tokens, len(rows), len(rows[0]), position, 0, temperature, chosen)
    return list(chosen)


def last_logits(subject, batch):
    logits = random(batch, SMALLEST.padded_vocab)
    subject.library.copy_logits(logits, logits.numel())
    return logits


def appends_several_tokens(subject):
    checkpoint = random_checkpoint(SMALLEST)
    reference = TorchGpt2.reference(checkpoint, DEVICE)
    tokens, results = reference.tokens(Shape(2, 12)), []
    with subject.library.model(checkpoint):
        step(subject, tokens[:, :7].tolist(), 0)
        for _ in range(2):  # the second time goes back to an earlier position
            step(subject, tokens[:, 7:].tolist(), 7)
            results.append(last_logits(subject, 2))
    within(results[0], reference.logits(tokens)[:, -1], logit_limits(subject.precision))
    same_bits(*results)


def samples_from_the_softmax(subject, temperature):
    """Pearson's statistic has a mean of its degrees of freedom, and a variance of twice that."""
    rows = [[7]] * SAMPLED_BATCH
    with subject.library.model(random_checkpoint(SMALLEST)):
        draws = []
        for seed in (1, 1, 2):
            subject.library.call("gpt2prof_seed", seed)
            draws.append(step(subject, rows, 0, temperature))
        counts = Counter(token for _ in range(SAMPLED_STEPS) for token in step(subject, rows, 0, temperature))
        logits = last_logits(subject, SAMPLED_BATCH)[0, : SMALLEST.vocab].cpu().double()
    assert draws[0] == draws[1] != draws[2], "the seed does not decide the tokens"
    assert max(counts) < SMALLEST.vocab, "a padding token was chosen"
    expected = (logits / temperature).softmax(0) * SAMPLED_BATCH * SAMPLED_STEPS
    seen, common = torch.tensor([counts[token] for token in range(SMALLEST.vocab)]), expected >= 5
    statistic, freedom = ((seen - expected) ** 2 / expected)[common].sum().item(), int(common.sum())
    assert freedom > 20 and abs(statistic - freedom) < 5 * (2 * freedom) ** 0.5, (statistic, freedom)


def stepping(_):
    yield (appends_several_tokens,)
    for temperature in (0.7, 2.0):
        yield samples_from_the_softmax, temperature


GROUPS = (forward_passes, few_and_many_rows, generation, stepping)
