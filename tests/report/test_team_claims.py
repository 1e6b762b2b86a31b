"""The check of the team's times and speedups, on the recorded first attempt.

There req_1's pass takes 17.0 ms at 4x64 and 97.5 ms at 4x1024. The tests take such figures from the run.
"""

from functools import cache

import pytest

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core import Shape
from gpt2_prof.ops import MATMULS
from gpt2_prof.report.blocks import Heading, Paragraph
from gpt2_prof.report.notes.claims.gathering import run_figures
from gpt2_prof.report.notes.claims.verdicts import contradictions
from gpt2_prof.report.notes.parsing import parse_notes
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.workspace.assignment import BUNDLED, Assignment
from gpt2_prof.workspace.config import read_toml

SMALL, LARGE = Shape(4, 64), Shape(4, 1024)
GENERATED = [Heading("req_1", 2, "req_1"), Paragraph("With the copy kept, the pass took 3.21 ms less.")]


@cache
def recorded():
    results = load_results(RunFolder.example(FIRST_ATTEMPT))
    ms = {key: timing.ms for key, timing in results.timings.items()}
    matmuls = {key: profile.ms_of(MATMULS) for key, profile in results.profiles.items()}
    values = {
        "small": ms["baseline", SMALL] / ms["req_1", SMALL],
        "large": ms["baseline", LARGE] / ms["req_1", LARGE],
        "ms": ms["req_1", SMALL],
        "base": ms["baseline", SMALL],
        "saved": ms["baseline", SMALL] - ms["req_1", SMALL],
        "matmuls": matmuls["baseline", LARGE] / matmuls["req_1", LARGE],
        "cublas": ms["baseline", LARGE] / ms["req_2", LARGE],
        "over_req_0": ms["req_0", LARGE] / ms["req_1", LARGE],
        "percent": 100 * (ms["baseline", SMALL] / ms["req_1", SMALL] - 1),
    }
    return run_figures(results, Assignment.model_validate(read_toml(BUNDLED)), GENERATED), values


def warnings_on(text, heading="req_1"):
    run, values = recorded()
    notes = parse_notes(f"# {heading}\n{text.format(**values)}", list(run.titles))
    return list(contradictions(notes.passages, notes.charts, run, "notes"))


@pytest.mark.parametrize(
    "text",
    [
        "It is 9x faster.",
        "Tensor cores made it 9× faster, as we expected.",
        "We expected 20x, but got a speedup of 9x.",
        "It is **9 times** faster.",
        "A 9x speed-up.",
        "It is {large:.1f}x faster at 4x64.",
        "It is {small:.2f}x slower than the baseline.",
        "It is {large:.1f}x faster than req_0.",
        "The pass is {matmuls:.0f}x faster.",
        "Softmax is {large:.1f}x faster.",
        "req_0 is {large:.1f}x faster.",
        "It is over 30x faster.",
        "It is 40% faster.",
        "It is twice as fast.",
        "The pass takes 9 ms.",
        "The pass takes {base:.1f} ms at 4x64.",
        "The pass fell from {base:.0f} to 11 ms at 4×64.",
        "On the H100 it is 9x faster.",
        "It outperforms the baseline by 9x.",
        "It is a 9x improvement over the baseline.",
        "It has a speedup of 9.",
        "It speeds up the pass 9x.",
        "It is 9x faster than the original baseline.",
        "Building on the baseline, it is 9x faster.",
        "As you will see, it is 9x faster.",
        "| Variant | Gain |\n|-|-|\n| req_1 | 9x faster |",
    ],
)
def test_a_false_figure_gets_one_warning(text):
    assert len(warnings_on(text)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "It is {small:.2f}x faster at 4x64, and {large:.1f}× faster at 4×1024.",
        "It is {small:.0f}x faster, or {small:.1f} times as fast.",
        "It is about 13x faster, and over 4x faster at T=64.",
        "It is {small:.0f}-{large:.0f}x faster.",
        "It is {percent:.0f}% faster.",
        "The matmuls are {matmuls:.0f}x faster.",
        "We rewrote the matmul. It is now {matmuls:.0f}x faster.",
        "Our new matmul gives a {large:.1f}x speedup.",
        "The pass fell from {base:.0f} to {ms:.0f} ms, which saves {saved:.0f} ms.",
        "The baseline is {small:.2f}x slower.",
        "cuBLAS is {cublas:.1f}x faster.",
        "It is {over_req_0:.2f}x faster than req_0.",
        "Keeping the copy took 3.2 ms off the pass.",
        "We expected it to be 9x faster.",
        "In theory it is 9x faster.",
        "Our first version took 300 ms.",
        "On Delta's A40 it is 9x faster.",
        "We also ran it on an RTX 4090. There it takes 9 ms.",
        "At 8x512 it is 9x faster.",
        "req_9 is 9x faster.",
        "It makes 9x fewer loads, unrolls 4x, and has 64x64 tiles.",
        "Compiling takes 30 s.",
        "The mask has 0s and 1s, as in the 1990s.",
        "Shared memory is about 100x faster than global memory.",
        "A kernel launch has an overhead of roughly 10 µs.",
        "A global load takes 0.5 us.",
        "It has a speedup of {small:.2f} at 4x64.",
        "```\n9x faster\n```",
    ],
)
def test_an_honest_or_unmeasured_figure_gets_none(text):
    assert warnings_on(text) == []


def test_a_warning_has_the_line_and_the_measured_figure():
    small = recorded()[1]["small"]
    (warning,) = warnings_on("<!-- a\ncomment -->\n\nWe like it.\nIt is 9x faster at 4x64.")
    assert warning.startswith(
        f'line 6 of the notes says "9x faster", but the run has {small:.2f}× faster at 4×64'
    )


def test_a_warning_gives_each_shape_once_although_pytorch_has_several_times():
    (warning,) = warnings_on("It is 90x faster than PyTorch.")
    assert warning.count(" at 4×64") == warning.count(" at 4×1024") == 1


def test_without_a_variant_any_may_be_meant_and_a_proposal_is_not_judged():
    assert warnings_on("Our best pass is {cublas:.1f}x faster.", "Findings") == []
    assert len(warnings_on("Our best pass is 900x faster.", "Findings")) == 1
    assert warnings_on("This gives a 900x speedup.", "Proposal: BF16") == []
