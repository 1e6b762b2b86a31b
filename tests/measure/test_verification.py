"""Verification, with the CPU stand-in for the kernels. tests/faults has the same bugs in CUDA."""

import pytest
import torch
from stand_in import TINY

from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.precision import logit_limits, op_limits
from gpt2_prof.measure.engine.blame import NeedsGpuAlone
from gpt2_prof.measure.engine.child import Channel
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.verify.accuracy import measure_errors
from gpt2_prof.measure.verify.cases import plan_cases
from gpt2_prof.measure.verify.guards import Guarded
from gpt2_prof.measure.verify.likely_causes import OUTGROWN, with_likely_causes
from gpt2_prof.measure.verify.parent import verify
from gpt2_prof.measure.verify.trials import GuardedCase, OpTrial
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.ops import REQUIRED_OPS, gelu
from gpt2_prof.ops.op import Operands
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.workloads.checkpoint import read_checkpoint, write_checkpoint
from gpt2_prof.workloads.model import TorchGpt2


@pytest.fixture
def job(cpu_library, tiny_checkpoint):
    cases = plan_cases(Settings(model=TINY, shapes=[Shape(3, 128)]))
    return VerifyJob(
        library=cpu_library, checkpoint=tiny_checkpoint, precision="fp32", cases=cases, device="cpu"
    )


def in_this_process(job):
    return with_likely_causes(list(Verifier(job).checks()))


class OwnStream:
    """A library whose launches do their work only once the whole device is waited for."""

    def __init__(self):
        self.queued = []

    def wait(self):
        while self.queued:
            self.queued.pop(0)()


def test_a_kernel_on_its_own_stream_is_judged_by_what_this_call_wrote():
    stream = OwnStream()
    data = GuardedCase(gelu.OP.make_case(Operands(TINY, Shape(1, 3), "cpu")))

    def launch():
        stream.queued.append(lambda: data.buffers["out"].copy_(data.op_case.expected))

    assert OpTrial(gelu.OP, data, stream, "fp32", launch).verify().passed
    launch()  # as a clock leaves it that waits only for the default stream
    assert OpTrial(gelu.OP, data, stream, "fp32", lambda: None).verify().symptom is Symptom.UNWRITTEN


@pytest.mark.slow
def test_right_kernels_pass_every_case(job, tmp_path):
    checks = verify(job, tmp_path / "out", timeout_s=60).checks
    assert len(checks) == len(job.cases)
    assert all(check.passed and not check.warning for check in checks)
    assert all(check.relative_error < 1e-5 for check in checks if not check.hard)
    assert {check.op for check in checks} == {*REQUIRED_OPS, "forward"}
    assert {check.alignment for check in checks} == {16, 8, 4, None}


@pytest.mark.parametrize(
    ("bug", "op", "words"),
    [
        (
            "partial-tile",
            "matmul",
            ["at 1x35", "never written", "rows 32-34 of 35", "partial tiles", "right at 4x64"],
        ),
        ("long-nan", "attention", ["at 3x128", "NaN", "right up to 4x64", "fixed size"]),
        ("no-mask", "attention", ["at 4x64", "causal mask is lost"]),
        ("no-bias", "matmul", ["(qkv)", "bias is left out"]),
        ("some-rows", "layernorm", ["rows 64-255 of 256", "covers only some rows"]),
        ("mean-per-row", "layernorm", ["255 floats past the end of `mean`", "one float each"]),
        ("one-value", "residual", ["1 of 8,192 values", "rows 128-128"]),
        ("clobber", "residual", ["overwrites its input `inp1`"]),
        ("erf-gelu", "gelu", ["within the course's limits", "erf form"]),
        ("skips-repeats", "forward", ["state kept between calls"]),
        ("stale-logits", "forward", ["state kept between calls"]),
        ("race", "forward", ["other logits each time", "a race"]),
        ("wrong-bias", "forward", ["wrong in the same way each time", "gpt2.cuh"]),
    ],
)
def test_a_bug_is_named(job, monkeypatch, bug, op, words):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    failures = [check for check in in_this_process(job) if not check.passed]
    assert {check.op for check in failures} | {"forward"} == {op, "forward"}
    assert failures[0].op == op
    for word in words:
        assert word in failures[0].describe()


def test_a_fixed_size_is_not_taken_for_a_partial_tile_or_a_lost_batch(job, monkeypatch):
    monkeypatch.setenv("STAND_IN_BUG", "long-nan")
    (ragged,) = (check for check in in_this_process(job) if check.shape == Shape(1, 99))
    assert ragged.cause == f"it is right up to 4x64, {OUTGROWN}"


def test_an_offset_of_the_logits_hides_no_error(job, monkeypatch, tmp_path):
    """As in the real model, every token's logit gets the same large term."""
    _, tensors = read_checkpoint(job.checkpoint)
    tensors["wte"][:, 0], tensors["lnfw"][0], tensors["lnfb"][0] = 0.03, 0, -2500
    tensors["ln2b"][:] = tensors["ln1b"] + 0.01
    job.checkpoint = write_checkpoint(tmp_path / "offset.bin", TINY, lambda name, _: tensors[name])
    job.cases = [case for case in job.cases if case.site == "forward"][:1]
    assert in_this_process(job)[0].passed
    monkeypatch.setenv("STAND_IN_BUG", "wrong-bias")
    (wrong,) = in_this_process(job)
    assert "of its spread" in wrong.problem and wrong.relative_error < wrong.relative_limit


@pytest.mark.slow
def test_a_pass_that_prints_until_it_is_stopped_is_not_called_a_race(job, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_BUG", "prints-until-stopped")
    job.cases = [case for case in job.cases if case.site == "forward"][:1]
    (check,) = verify(job, tmp_path / "out", timeout_s=2).checks
    assert "it hangs" in check.problem and check.cause.startswith("it printed over")


def test_relying_on_zeroed_att_is_a_warning(job, monkeypatch):
    monkeypatch.setenv("STAND_IN_BUG", "zeroed-att")
    checks = in_this_process(job)
    assert all(check.passed for check in checks)
    assert {check.op for check in checks if check.warning} == {"attention"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "op", "words"),
    [
        ("hang", "residual", "it hangs"),
        ("exit", "gelu", "exited with status 0"),
        ("misaligned", "matmul", "16-byte"),
    ],
)
def test_a_process_that_never_answers_costs_one_op(job, monkeypatch, tmp_path, bug, op, words):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    checks = verify(job, tmp_path / "out", timeout_s=5 if bug == "hang" else 60).checks
    (failure,) = [check for check in checks if not check.passed]
    assert failure.op == op
    assert words in failure.describe()
    assert {check.op for check in checks} == set(REQUIRED_OPS)


@pytest.mark.slow
def test_trouble_outside_the_kernels_is_no_verdict(job, tmp_path):
    job.library = tmp_path / "absent.so"
    with pytest.raises(InputError, match=r"absent\.so"):
        verify(job, tmp_path / "out", timeout_s=60)


@pytest.mark.slow
@pytest.mark.parametrize(("bug", "words"), [("terminated", "SIGTERM"), ("full-gpu", "smaller --shape")])
def test_a_jobs_end_or_a_full_gpu_during_a_pass_is_no_verdict(job, monkeypatch, tmp_path, bug, words):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    with pytest.raises(InputError, match=words):
        verify(job, tmp_path / "out", timeout_s=60)


@pytest.mark.slow
def test_a_failure_stands_although_later_cases_reach_no_verdict(job, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_BUG", "erf-gelu, unreadable")
    assert {check.op for check in verify(job, tmp_path / "out", timeout_s=60).checks if not check.passed} == {
        "gelu"
    }


@pytest.mark.slow
def test_a_faulty_variant_that_meets_a_crowded_gpu_is_tried_again(job, monkeypatch, tmp_path):
    """Or it would count as one that finishes no pass, and never be profiled."""
    monkeypatch.setenv("STAND_IN_BUG", "erf-gelu, full-gpu")
    with pytest.raises(NeedsGpuAlone):
        verify(job, tmp_path / "out", timeout_s=60, shares_gpu=True)
    assert not all(check.passed for check in verify(job, tmp_path / "out", timeout_s=60).checks)


@pytest.mark.slow
def test_a_crash_at_a_ragged_shape_spares_a_larger_one(job, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_BUG", "ragged-crash")
    job.timed = [Shape(2, 77), Shape(3, 128)]
    job.cases = plan_cases(Settings(model=TINY, shapes=job.timed))
    passes = [check for check in verify(job, tmp_path / "out", timeout_s=60).checks if check.op == "forward"]
    assert [(check.shape, check.passed) for check in passes] == [(Shape(3, 128), True)]


def test_the_references_time_is_not_the_kernels(job, monkeypatch, tmp_path):
    channel, during_reference = Channel(tmp_path), []
    job.cases = [case for case in job.cases if not case.hard][-1:]
    logits = TorchGpt2.logits
    monkeypatch.setattr(
        TorchGpt2, "logits", lambda *given: during_reference.append(channel.state) or logits(*given)
    )
    assert next(Verifier(job, channel.in_kernels).checks()).passed
    assert during_reference == ["working", "working"]
    assert "kernels" in {entry.state for entry in channel.entries()}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_a_value_that_is_not_finite_passes_no_limit(value):
    expected = torch.ones(3, 5, dtype=torch.float64)
    output = expected.float()
    output[2, 4] = value
    errors = measure_errors(output, expected)
    assert not errors.within_course_limits(logit_limits("tf32"))
    assert errors.relative > op_limits("tf32").relative


def test_the_error_is_the_courses():
    generator = torch.Generator().manual_seed(0)
    expected = torch.randn(50, 40, generator=generator, dtype=torch.float64) * torch.logspace(-5, 3, 40)
    output = (expected + 0.01 * torch.randn(50, 40, generator=generator)).float()
    distance = (output - expected).abs()
    course = torch.minimum(distance, distance / expected.abs().clamp_min(1e-3))
    errors = measure_errors(output, expected)
    assert errors.max_error == pytest.approx(course.max().item())
    assert errors.rmse == pytest.approx(course.square().mean().sqrt().item())


@pytest.mark.parametrize(("alignment", "remainder"), [(16, 0), (8, 8), (4, 4)])
def test_buffers_have_just_the_alignment_asked_for(alignment, remainder):
    assert Guarded([7], "cpu", alignment).data_ptr() % 16 == remainder


@pytest.mark.parametrize(
    ("bug", "symptom", "buffer", "fix"),
    [
        ("partial-tile", Symptom.UNWRITTEN, "", None),
        ("no-bias", Symptom.WRONG_VALUES, "", None),
        ("mean-per-row", Symptom.STRAY_WRITE, "mean", None),
        ("clobber", Symptom.STRAY_WRITE, "inp1", None),
        ("erf-gelu", Symptom.IMPRECISE, "", gelu.FORMULA),
    ],
)
def test_what_was_found_is_stored_in_fields(job, monkeypatch, bug, symptom, buffer, fix):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    found = next(check for check in in_this_process(job) if not check.passed)
    stored = Check.model_validate_json(found.model_dump_json())
    assert (stored.symptom, stored.buffer, stored.mistake and stored.mistake.fix) == (symptom, buffer, fix)
