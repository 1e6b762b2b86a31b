"""The child process of the GPU tests, and what its checks share.

    kernel_checks.py RESULTS SUITE PRECISION LIBRARY [SOFTMAX_LIBRARY]

A suite is a module whose GROUPS are generators of (check, arguments). Each finished group appends a
line to RESULTS. A CUDA fault ends the process, and so fails that group and all after it.
"""

import importlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from gpt2_prof.core.library import Refused
from gpt2_prof.core.precision import op_limits
from gpt2_prof.measure.verify.guards import Guarded, is_poison
from gpt2_prof.measure.verify.trials import assess

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Three quarters of the way from 1 to the next TF32 number. Rounding moves it by a quarter of that step.
TF32_STEP = 2**-10
BETWEEN = 1 + 0.75 * TF32_STEP


@dataclass
class Subject:
    library: object
    precision: str
    softmax: object = None


def random(*shape, scale=1.0):
    return torch.randn(shape, device=DEVICE) * scale


def held(tensors, alignments):
    return [None if t is None else Guarded.holding(t, a) for t, a in zip(tensors, alignments, strict=True)]


def finish(*buffers):
    """Waits for the GPU once only: while other processes share it, each wait takes milliseconds."""
    buffers = [buffer for buffer in buffers if buffer is not None]
    bands = torch.cat([band for buffer in buffers for band in (buffer.before, buffer.after)])
    assert is_poison(bands).all(), f"floats written around each buffer: {[b.strays() for b in buffers]}"


def within(output, expected, limits):
    found = assess(output, expected, limits)
    assert found.passed, found.describe()


def matches(output, expected, precision):
    if output.numel() <= 1 << 18:  # the CPU compares these sooner than the GPU gets round to it
        output, expected = torch.stack([output.double(), expected]).cpu()
    within(output, expected, op_limits(precision))


def same_bits(first, second):
    assert torch.equal(first.contiguous().view(torch.uint8), second.contiguous().view(torch.uint8)), (
        "a repeat differs"
    )


def is_rounded(output):
    """`output` would be BETWEEN in exact arithmetic."""
    off = (output.double() - BETWEEN).abs().max().item()
    assert off < TF32_STEP / 2, f"off by {off / TF32_STEP:.2f} of a TF32 step, so truncated"


def rounding_operands(m, n, k, which):
    """k is a power of two, so that only the one operand is inexact in TF32."""
    inp = torch.full((m, k), BETWEEN if which == "inp" else 1.0, device=DEVICE)
    return inp, torch.full((n, k), (BETWEEN if which == "weight" else 1.0) / k, device=DEVICE)


def refuses(call, words, out):
    try:
        call()
    except Refused as refusal:
        assert words in str(refusal) and "; " in str(refusal), f"an unclear refusal: {refusal}"
    else:
        raise AssertionError("it was not refused")
    finish(out)
    assert out.values.isnan().all(), "it was refused, but wrote its output"


@torch.no_grad()
def main(results, suite_name, precision, *libraries):
    suite = importlib.import_module(suite_name)
    subject = suite.open_subject(precision, *map(Path, libraries))
    torch.manual_seed(0)
    for group in suite.GROUPS:
        count, failures = 0, []
        for one_check, *arguments in group(subject):
            name = f"{one_check.__name__}{tuple(arguments)}"
            print(name[:200], flush=True)  # the log's last line names what faulted
            count += 1
            try:
                one_check(subject, *arguments)
            except (AssertionError, Refused) as error:
                failures.append(f"{name}: {error}")
        with Path(results).open("a") as file:
            print(json.dumps({"group": group.__name__, "count": count, "failures": failures}), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
