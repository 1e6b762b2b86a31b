"""Windowed attention and changed outputs, with the stand-in for the kernels."""

import json
import shutil
from functools import partial

import pytest
import torch
from stand_in import CPU_RUNNERS, GPU
from stand_in_window import compile_window_library, confident_checkpoint, sampled_text

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.window import WindowSweep, window_sweep
from gpt2_prof.core import ModelConfig, Shape, Timing
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.freezing import with_extra_steps
from gpt2_prof.measure.text.perplexity import TEXT, TOKENS, run_perplexity
from gpt2_prof.measure.timing.window import run_window
from gpt2_prof.measure.verify.accuracy import count_strict_misses
from gpt2_prof.measure.verify.cases import plan_cases
from gpt2_prof.measure.verify.likely_causes import with_likely_causes
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.ops import attention
from gpt2_prof.ops import local_attention as window
from gpt2_prof.ops.hard_scores import NO_MAXIMUM
from gpt2_prof.ops.op import Operands
from gpt2_prof.report.blocks import Chart, Paragraph, Table
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.window import perplexity_blocks, window_blocks
from gpt2_prof.report.summary import correctness
from gpt2_prof.runs.checks import Symptom
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import STEPS, Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.pack import pack_run
from gpt2_prof.runs.records import Scored
from gpt2_prof.techniques.technique import Evidence
from gpt2_prof.techniques.windowed_attention import paragraph
from gpt2_prof.workloads.generate import GENERATE, Method
from gpt2_prof.workspace.assignment import Assignment

pytestmark = pytest.mark.slow

LONG = ModelConfig(max_positions=256, vocab=100, layers=2, heads=2, channels=32, padded_vocab=128)
WINDOWED = {"optional_ops": [window.NAME], "changed": [window.OP.header]}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("window")


@pytest.fixture(scope="module")
def library(home):
    return compile_window_library(home / "model.so", with_cache=True)


@pytest.fixture(scope="module")
def checkpoint(home):
    return confident_checkpoint(home / "confident.bin", LONG)


@pytest.fixture(scope="module")
def text(checkpoint):
    return sampled_text(checkpoint, LONG.max_positions)


@pytest.fixture
def checked(library, checkpoint, monkeypatch):
    def check(bug="", ops=(window.NAME,), generates=False, **job):
        monkeypatch.setenv("STAND_IN_BUG", bug)
        settings = Settings(shapes=["2x80"], model=LONG, ops=list(ops))
        job |= {"cases": plan_cases(settings, [window.NAME], generates), "device": "cpu"}
        job.setdefault("precision", "fp32")
        return with_likely_causes(
            list(Verifier(VerifyJob(library=library, checkpoint=checkpoint, **job)).checks())
        )

    return check


@pytest.fixture
def measured(tmp_path, monkeypatch, library, checkpoint, text):
    """A run of one variant, after these steps."""

    def measure(bug, steps, weights="confident.bin", tokens=text, sequences=1, **facts):
        tokens = [*tokens, *tokens[::-1]] if sequences == 2 else tokens
        monkeypatch.setenv("STAND_IN_BUG", bug)
        monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU)
        run, record = RunFolder.create(tmp_path / "runs"), VariantRecord(name="req_5", **facts)
        record.steps = {step: Step() for step in steps}
        settings = Settings(shapes=["2x16"], model=LONG, arch="sm_86", budget_s=0.02, weights=weights)
        settings.checkpoint = str(checkpoint)
        settings.workloads = {GENERATE: [Shape(1, 4, 2)]} if record.generation else {}
        run.save(Manifest(tool_version="0", created=now(), settings=settings, variants=[record]))
        run.library(record.name).parent.mkdir(parents=True)
        shutil.copy(library, run.library(record.name))
        runners = {"window": partial(run_window, device="cpu")}
        runners["perplexity"] = partial(run_perplexity, device="cpu", tokens=tokens)
        return run, pipeline.execute(run, steps, lambda _: None, CPU_RUNNERS | runners).variants[0]

    return measure


def narrator_of(results):
    return Narrator(results, Assignment(milestone="M3"), Notes(), Palette.of(results.variants), None)


def text_of(blocks):
    return " ".join(block.text for block in blocks if isinstance(block, Paragraph))


def test_a_query_sees_129_keys():
    qkv = torch.zeros(1, 200, 3, dtype=torch.float64)  # equal scores, so the output is the values' mean
    qkv[0, :, 2] = torch.arange(200)
    means = [(max(0, t - 128) + t) / 2 for t in range(200)]
    assert window.reference(qkv, 1).flatten().tolist() == pytest.approx(means)
    positions = torch.arange(200)
    assert window.visible_scores(200) == window.visible(positions, positions).sum()


@pytest.mark.parametrize("length", [35, 129, 200])
def test_the_peer_does_the_same_work(length):
    op_case = window.make_case(Operands(LONG, Shape(2, length), "cpu", precision="tf32"))
    peer, calls = op_case.peer()
    assert peer == "torch-fp32"
    assert all(torch.allclose(call().double(), op_case.expected, atol=1e-5) for call in calls.values())


@pytest.mark.parametrize(
    ("parameters", "defined"),
    [
        (
            "float *__restrict__ o, float *qkvr, const float* const inp, const int B, int T, int NH, int HS",
            True,
        ),
        ("float* out, // (B, T, C)\nfloat* q, float* i /* a, b */, int B, int T, size_t NH, int HS", True),
        ("float* out, float* qkvr, float* inp, int B, int T, int NH, int HS, int window = 128", True),
        ("float* out, float* qkvr, float* att, float* inp, int B, int T, int NH, int HS", False),
    ],
)
def test_the_function_is_found_with_any_usual_qualifiers(parameters, defined):
    header = f"static inline void local_attention_forward_gpu({parameters}) {{}}"
    assert window.OP.is_defined_in(header) == defined
    assert not window.OP.is_defined_in("\n".join(f"// {line}" for line in header.splitlines()))


def test_a_right_window_passes_below_at_and_above_the_window_and_with_other_heads(checked):
    every = checked()
    assert all(check.passed and not check.warning for check in every)
    checks = [check for check in every if not check.hard]
    assert all(check.strict_misses == 0 for check in checks) and len(checks) < len(every)
    assert {35, 128, 129, 256} <= {check.shape.T for check in checks}
    assert {check.site for check in checks} == {window.NAME, *window.OTHER_HEADS}


@pytest.mark.parametrize(
    ("bug", "first_at", "cause"),
    [
        ("128-keys", 129, window.TOO_FEW),
        ("130-keys", 197, window.TOO_MANY),
        ("no-window", 197, window.NO_WINDOW),
        ("window-no-mask", 64, window.NO_MASK),
        ("both-sides", 64, window.NO_MASK),
        ("unscaled", 64, window.UNSCALED),
        ("window-no-maximum", 64, NO_MAXIMUM),
        ("by-c", 64, window.BY_C),
        ("fixed-scale", 300, window.FIXED_HEADS),
        ("scores-in-inp", 197, window.NO_ROOM),
        ("tf32", 64, window.NARROW_TYPE),
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_each_usual_bug_is_named(checked, bug, first_at, cause, precision):
    first = next(check for check in checked(bug, precision=precision) if not check.passed)
    assert (first.shape.T, first.cause) == (first_at, str(cause))


def test_tf32_within_our_limit_fails_the_courses_even_in_a_variant_that_changes_the_output(checked):
    for check in checked("tf32", precision="tf32", changes_output=True)[-3:]:
        assert check.relative_error < check.relative_limit
        assert check.strict_misses and check.symptom is Symptom.IMPRECISE and not check.excused


def test_rounding_that_the_course_accepts_is_no_strict_miss(checked):
    assert all(check.passed for check in checked("half-output", precision="tf32"))


def test_fp32_rounding_near_zero_is_counted_apart():
    expected = torch.ones(1, 64, dtype=torch.float64)
    expected[0, :3] = 1e-7
    output = expected.float()
    output[0, :3] += torch.tensor([1e-8, 1e-6, 3e-4])
    assert count_strict_misses(output, expected, 0.1 * (expected.abs() + 1e-6)) == (1, 1)


@pytest.mark.parametrize(
    ("bug", "fault"),
    [
        ("no-bias", None),
        ("one-short", None),
        ("mean-per-row", "past the end of `mean`"),
        ("some-rows", "never written"),
        ("skips-repeats", "never written"),
        ("long-nan", "NaN"),
    ],
)
def test_a_changed_output_excuses_values_and_nothing_else(checked, bug, fault):
    checks = checked(bug, ops=(), generates=bug == "one-short", changes_output=True)
    failed = [check for check in checks if not check.passed]
    if fault:
        assert fault in failed[0].problem
    else:
        assert not failed and any(check.excused and check.max_error for check in checks)


@pytest.mark.parametrize(
    ("facts", "steps", "extra"),
    [
        (WINDOWED, STEPS, ["perplexity", "window"]),
        (WINDOWED, ("build", "verify"), []),
        ({"optional_ops": [window.NAME], "changed": ["kernels/gelu.cuh"]}, STEPS, []),
        ({"changes_output": True}, STEPS, ["perplexity"]),
        ({}, STEPS, []),
    ],
)
def test_only_the_variants_concerned_get_the_extra_steps(facts, steps, extra):
    assert with_extra_steps(steps, VariantRecord(name="req_5", **facts)) == [*steps, *extra]


@pytest.mark.parametrize(
    ("full_ms", "crossover"), [((0.5, 2, 4), 256), ((2, 0.5, 4), 512), ((2, 2, 1.01), None), ((2, 2, 2), 128)]
)
def test_the_crossover_is_where_the_window_stays_ahead(full_ms, crossover):
    shapes = [Shape(4, length) for length in (128, 256, 512)]
    full = {shape: Timing.of([[ms]]) for shape, ms in zip(shapes, full_ms, strict=True)}
    sweep = WindowSweep("req_5", dict.fromkeys(shapes, Timing.of([[1]])), full)
    assert sweep.crossover == (crossover and Shape(4, crossover))


def test_a_right_window_is_timed_priced_packed_and_reported(measured, tmp_path):
    run, record = measured("", ["verify", "perplexity", "timing", "window"], **WINDOWED)
    assert {step.state for step in record.steps.values()} == {"passed"}
    results = load_results(pack_run(run, tmp_path / "packed"))
    assert results.op_timings == load_results(run).op_timings
    sweep = window_sweep(results, "req_5")
    assert [shape.T for shape in sweep.speedups] == [32, 64, 128, 192, 256]
    kernel, reference = (results.perplexities["req_5", subject] for subject in (Scored.KERNEL, Scored.WINDOW))
    assert kernel.perplexity == pytest.approx(reference.perplexity, rel=1e-4)
    assert kernel.ratio > 1.01
    assert results.timings and results.ranking(Shape(2, 16)) == []

    blocks = window_blocks(narrator := narrator_of(results), "req_5")
    assert [type(block) for block in blocks] == [Paragraph, Chart, Paragraph, Paragraph, Table]
    assert "5 heads of 32" in text_of(blocks) and "strict limit" in text_of(blocks)
    assert perplexity_blocks(narrator, "req_5") == []
    words = paragraph(Evidence(results, narrator.assignment, [], False, narrator.first_time, "req_5"))
    assert "The model does not call it" in words
    assert "4×256" in text_of(blocks)


def test_a_wrong_window_is_timed_only_where_it_is_right_and_not_priced(measured):
    run, record = measured("128-keys", ["verify", "perplexity", "window"], **WINDOWED)
    results = load_results(run)
    assert [shape.T for shape in window_sweep(results, "req_5").windowed] == [32, 64, 128]
    assert record.state("perplexity") == "skipped" and not results.perplexities
    assert "first at 1×129" in text_of(window_blocks(narrator_of(results), "req_5"))


def test_a_fault_that_only_the_sweep_meets_fails_it(measured):
    run, record = measured("batch-of-4", ["verify", "window"], **WINDOWED)
    assert record.state("verify") == "passed" and not record.sound
    assert "4x192" in record.steps["window"].detail
    timed = load_results(run).op_timings
    assert {shape.T for _, op, shape in timed if op == window.NAME} == {32, 64, 128, 256}
    assert ("req_5", attention.OP.name, Shape(4, 256)) in timed


def test_a_crash_of_the_window_costs_the_pass_nothing(measured):
    run, record = measured("window-crash", ["verify", "timing", "window"], **WINDOWED)
    assert [step.state for step in record.steps.values()] == ["failed", "passed", "skipped"]
    assert ("req_5", Shape(2, 16)) in load_results(run).timings


@pytest.mark.parametrize(
    ("bug", "facts", "verdict", "ranked"),
    [
        ("erf-gelu", {}, "changes output; perplexity ", True),
        ("no-bias", {}, "FAILED in perplexity", False),
        ("position-0", {"generation": Method.GLOBALS}, "FAILED in perplexity", False),
        ("stores-one-position", {"generation": Method.GLOBALS}, "FAILED in perplexity", False),
        ("first-sequences-keys", {"sequences": 2}, "FAILED in perplexity", False),
        ("", {"sequences": 2}, "changes output; perplexity ±0.0%", True),
        ("", {"generation": Method.GLOBALS}, "changes output; perplexity ±0.0%", True),
        ("no-bias", {"weights": "random"}, "changes output; not judged", False),
        ("no-bias", {"tokens": list(range(100))}, "changes output; not judged", False),
    ],
)
def test_a_changed_output_is_judged_by_its_perplexity(measured, bug, facts, verdict, ranked):
    run, record = measured(bug, ["verify", "perplexity", "timing"], changes_output=True, **facts)
    results = load_results(run)
    assert record.state("verify") == record.state("timing") == "passed"
    assert results.ranking(Shape(2, 16)) == ["req_5"] * ranked
    words = text_of(perplexity_blocks(narrator_of(results), "req_5"))
    assert ("it is not ranked" in words) == verdict.endswith("not judged")
    assert correctness(results, "req_5").startswith(verdict)


def test_the_shipped_tokens_are_the_texts():
    from corpus_tokens import corpus_tokens

    from gpt2_prof.core import InputError

    tokens = json.loads(TOKENS.read_bytes())
    assert len(tokens) > 3 * ModelConfig().max_positions and "Tom Sawyer" in TEXT.read_text()
    try:
        assert tokens == corpus_tokens()
    except InputError:
        pytest.skip("needs GPT-2's tokenizer from huggingface.co")
