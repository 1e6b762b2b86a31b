"""The recorded Milestone 3 run of examples/first_attempt: each paragraph against the counters behind it."""

import shutil
from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT
from pypdf import PdfReader
from report_snapshot import example_blocks, lines_of

from gpt2_prof.analysis.generation import GenerationResults
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.compare.runs import compare_runs
from gpt2_prof.core import Shape, Timing
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.report.blocks import Heading, Table
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.document import compose
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.narrator import Example, Narrator
from gpt2_prof.report.sections.outside_pass import outside_the_pass
from gpt2_prof.report.terminal.run_changes import regressions
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.runs.timings import Rounds
from gpt2_prof.workloads.generate import COMPETITION, COURSE_GENERATION, GENERATE, SEQUENCE

RUN, SHAPE = RunFolder.example(FIRST_ATTEMPT, final=True), Shape(4, 256)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results():
    return load_results(RUN)


def text_of(blocks):
    return " ".join(lines_of(blocks)).replace("\u00a0", " ")


def section(variant):
    blocks = example_blocks(Example.FIRST_ATTEMPT, 3)
    starts = [n for n, block in enumerate(blocks) if isinstance(block, Heading)]
    start = next(n for n in starts if blocks[n].variant == variant)
    return text_of(blocks[start : next(n for n in starts if n > start)])


def report_with_sequences(results, **fields):
    generation = {**results.generation, SEQUENCE: replace(results.generation[SEQUENCE], **fields)}
    return compose(replace(results, generation=generation), ASSIGNMENT, Notes(), Prototypes(), None, 3)


@pytest.mark.parametrize(
    ("variant", "against", "part", "counter", "least", "most", "words"),
    [
        ("op_8", "baseline", "layernorm", lambda c: c.requests(), 0.59, 0.61, "40% of the global loads are"),
        ("op_9", "baseline", "logits", lambda c: c.requests(), 0.99, 1.01, "global loads all remain"),
        ("op_11", "req_0", "fcproj", lambda c: c.conflict_excess, 0.12, 0.14, "loses its bank conflicts"),
        ("op_12", "req_0", "fcproj", lambda c: c.conflict_excess, 0.12, 0.14, "loses its bank conflicts"),
        ("op_13", "baseline", "gelu", lambda c: c.sectors(), 0.79, 0.81, "from 1.25× to 1.00× the ideal"),
        ("op_17", "op_12", "fcproj", lambda c: c.shared_bytes, 1.9, 2.1, "from 16.9 kB to 33.8 kB"),
        ("op_18", "op_12", "logits", lambda c: c.dram_bytes, 0.1, 0.15, "falls from 2.68 GB to 351 MB"),
    ],
)
def test_a_counter_moves_as_its_paragraph_says(results, variant, against, part, counter, least, most, words):
    before, after = (counter(results.profiles[one, SHAPE].parts[part].counters) for one in (against, variant))
    assert results.variant(variant).against == against and least < after / before < most
    assert words in section(variant)


def test_copies_to_constant_memory_do_not_multiply_a_kernels_counters(results):
    """A thread reads its row three times. The op also makes two copies, which ncu never sees."""
    loads = results.profiles["op_8", SHAPE].parts["layernorm"].counters.requests()
    assert loads == 3 * 768 * SHAPE.tokens / 32


def test_padding_is_not_credited_with_tilings_gain():
    assert "2.48× faster than req_0 in the matmuls" in section("op_12")


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ("req_4", "scores stay on the chip"),
        ("req_5", "Most of that cost comes from losing the first token"),
        ("req_6", "the cache leaves DRAM once"),
    ],
)
def test_each_required_technique_is_proved(variant, words):
    assert words in section(variant)


def test_the_host_is_blamed_only_where_the_gpu_waits():
    text = text_of(example_blocks(Example.FIRST_ATTEMPT, 3))
    assert "the GPU now waits for 74% of the step, mostly around 49 `cublasCreate` calls" in text
    assert "waits" not in section("req_6") and "reallocates its" not in text


def test_a_stacks_gain_between_kernels_is_not_credited_to_a_technique():
    text = text_of(example_blocks(Example.FIRST_ATTEMPT, 3))
    assert "1.03× from constant memory, then 1.14× from flash attention (mostly through less idle" in text
    assert "Most of the gain is idle time, which goes from 9.85 ms to 7.37 ms, with 49 `cublasCreate`" in text


def test_reallocation_is_told_where_it_weighs(results):
    results = replace(results, manifest=results.manifest.model_copy(deep=True))
    results.manifest.record("baseline").resizes = True
    key = "baseline", COURSE_GENERATION
    lost = {key: 0.6 * results.generation[SEQUENCE].timings[key].ms}
    text = text_of(report_with_sequences(results, reallocation_ms=lost))
    assert "loses 60% of a sequence at 4×64+32 where T changes" in text


def test_the_competitions_mean_is_an_estimate_if_one_case_is_and_absent_if_one_is_missing(results):
    results = replace(results, manifest=results.manifest.model_copy(deep=True))
    results.manifest.settings.workloads[GENERATE] = [COURSE_GENERATION, *COMPETITION]
    timings = dict(results.generation[SEQUENCE].timings)
    for variant, rates in {"baseline": [1, 100, *[10] * 13], "req_6": [400] * 14}.items():
        for case, rate in zip(COMPETITION, rates, strict=False):
            timings[variant, case] = Timing(1000 * case.B * case.new / rate, 0.01, 3, 9)
    blocks = report_with_sequences(results, timings=timings, estimated=[("baseline", COMPETITION[0])])
    table = next(block for block in blocks if isinstance(block, Table) and block.name == "competition")
    means = dict(zip(table.header, table.rows[-1], strict=True))
    assert (len(table.rows), means["baseline"], means["req_6"]) == (16, "≈10.0", "–")
    assert "The geometric mean of its cases is an estimated 10.0 tokens/s for the baseline" in text_of(blocks)


def test_a_packed_copy_is_still_the_example_on_the_same_weights(gpt2prof):
    assert gpt2prof("pack", RUN.path, "--out", "packed").returncode == 0
    compared = gpt2prof("compare", RUN.path, "packed", "--fail-on-regression")
    assert (compared.returncode, compared.stderr) == (0, "")
    pages = PdfReader(gpt2prof("report", "packed", "--team", "A").stdout.strip()).pages
    assert len(pages) <= 20 and "Their flaws are planted" in " ".join(pages[0].extract_text().split())


def test_slower_generation_is_a_regression(results):
    sequences, key = results.generation[SEQUENCE], ("req_6", COURSE_GENERATION)
    slower = {**sequences.timings, key: replace(sequences.timings[key], ms=2 * sequences.timings[key].ms)}
    later = replace(results, generation={**results.generation, SEQUENCE: replace(sequences, timings=slower)})
    assert regressions(compare_runs(results, results)) == []
    (regression,) = regressions(compare_runs(results, later))
    assert "req_6" in regression and "64+32" in regression


def test_a_measured_sequence_is_never_averaged_with_an_estimate(tmp_path):
    run = RunFolder(shutil.copytree(RUN.path, tmp_path / "run", ignore=shutil.ignore_patterns("*.db")))
    rounds = read_record(run.record("req_6", "timing"), Rounds).rounds
    measured = next(one for one in rounds if one.phase == "sequence")
    kinds = [{"ms": [350.0], "estimated": False}, {"ms": [500.0], "estimated": True}]
    mixed = [measured.model_copy(update=kind) for kind in kinds]
    write_record(
        run.record("req_6", "timing"), Rounds(rounds=[r for r in rounds if r.phase != "sequence"] + mixed)
    )
    rate = GenerationResults(load_results(run)).rate("req_6", measured.shape)
    assert (round(rate.tokens_per_s), rate.estimated) == (366, False)


def test_two_runs_are_not_compared_by_an_estimate_in_silence(results):
    sequences = results.generation[SEQUENCE]
    key = next(key for key in sequences.timings if key[0] == "req_6")
    slower = {**sequences.timings, key: replace(sequences.timings[key], ms=2 * sequences.timings[key].ms)}
    estimated = replace(sequences, timings=slower, estimated={*sequences.estimated, key})
    later = replace(results, generation={**results.generation, SEQUENCE: estimated})
    assert regressions(compare_runs(results, later)) == ["req_6 is 2.00× slower by an estimate at 4×64+32"]


def test_a_window_is_not_credited_with_the_printing_of_full_attention(results):
    def subsection(run):
        narrator = Narrator(run, ASSIGNMENT, Notes(), Palette.of(run.variants), None, 3)
        result, body = outside_the_pass(narrator, "req_5")
        return result.replace("\u00a0", " "), text_of(body)

    result, text = subsection(results)
    assert result == "3.04× faster than full attention at T = 1,024" and "printf" not in text
    # The encoder of this run prints, so it can stand in for an attention that does.
    profile = results.profiles["req_5", SHAPE]
    printing = replace(profile.parts["encoder"], name="qk")
    profiles = {
        **results.profiles,
        ("req_5", SHAPE): replace(profile, parts={**profile.parts, "qk": printing}),
    }
    result, text = subsection(replace(results, profiles=profiles))
    assert result == "1.72 ms a call at 4×1024" and "no fair reference" in text
    assert "against 5.23" not in text
