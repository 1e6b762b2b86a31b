"""Generation through the real driver, with the CPU stand-in for the kernels. tests/faults has it in CUDA."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stand_in import TINY, compile_library

from gpt2_prof.core import InputError, ModelConfig, Shape
from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.core.precision import logit_limits
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.timing.sequence_timer import SequenceTimer, interpolated_sum
from gpt2_prof.measure.verify.cases import generation_cases
from gpt2_prof.measure.verify.likely_causes import with_likely_causes
from gpt2_prof.measure.verify.scan import ScanPlan
from gpt2_prof.measure.verify.trials import PhaseTrial, assess
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.workloads import PHASES
from gpt2_prof.workloads.checkpoint import read_checkpoint, write_checkpoint
from gpt2_prof.workloads.generate import COMPETITION, Method, decode_work, parse_generation, plan, profiled
from gpt2_prof.workloads.generator import Generator
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.static_cache import sequence_action
from gpt2_prof.workloads.weights import random_checkpoint
from gpt2_prof.workloads.workload import seeded_tokens

RECOMPUTE, GLOBALS, OWN_LOOP = Method
TWELVE_LAYERS = replace(TINY, layers=12, max_positions=16)


@pytest.fixture(scope="module")
def library_of(tmp_path_factory):
    return cache(lambda *how: compile_library(tmp_path_factory.mktemp("stand-in") / "model.so", *how))


def verified(library, model=TINY, timed=(), checkpoint=None):
    cases = generation_cases(Settings(model=model, workloads={"generate": list(timed)}))
    job = VerifyJob(
        library=library,
        checkpoint=checkpoint or random_checkpoint(model),
        precision="fp32",
        cases=cases,
        device="cpu",
    )
    return with_likely_causes(list(Verifier(job).checks()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "resizes", "habit"),
    [
        (RECOMPUTE, True, ""),
        (RECOMPUTE, False, ""),
        (GLOBALS, True, ""),
        (GLOBALS, False, ""),
        (GLOBALS, True, "own-offset"),
        (GLOBALS, True, "own-position"),
        (OWN_LOOP, True, ""),
    ],
)
def test_every_right_way_to_generate_passes(library_of, monkeypatch, method, resizes, habit):
    monkeypatch.setenv("STAND_IN_BUG", habit)
    checks = verified(library_of(method, resizes), timed=[Shape(2, 9, 7)])
    assert [check.describe() for check in checks if not (check.passed and check.relative_error < 1e-5)] == []
    shapes = {check.shape for check in checks}
    assert {Shape(1, 1, 4), Shape(1, 124, 4), Shape(2, 9, 7), Shape(2, 127, 1)} <= shapes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "bug", "words"),
    [
        (GLOBALS, "position-0", ["at 1x5+4", "position 5", "taken for position 0"]),
        (GLOBALS, "one-short", ["one too short"]),
        (GLOBALS, "one-long", ["one too long"]),
        (GLOBALS, "shared-by-layers", ["the layers share one cache"]),
        (GLOBALS, "shared-by-sequences", ["at 3x7+3", "the sequences share one cache"]),
        (GLOBALS, "not-reset", ["of a second sequence", "not reset"]),
        (GLOBALS, "short-cache", ["at 1x124+4", "right up to 40 tokens"]),
        (OWN_LOOP, "embeds-position-0", ["position 0's embedding"]),
        (OWN_LOOP, "samples-few", ["not the likeliest"]),
    ],
)
def test_a_bug_of_the_cache_is_named(tmp_path, library_of, monkeypatch, method, bug, words):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    own = tmp_path / "model.so"  # a library that no earlier test has left state in
    own.write_bytes(library_of(method, True).read_bytes())
    first = next(check for check in verified(own) if not check.passed).describe()
    assert [word for word in words if word not in first] == [], first


@pytest.mark.slow
def test_an_offset_of_the_logits_hides_no_lost_key(tmp_path, library_of, monkeypatch):
    """As in the real model, every token's logit gets the same large term."""
    _, tensors = read_checkpoint(random_checkpoint(TINY))
    tensors["wte"][:, 0], tensors["lnfw"][0], tensors["lnfb"][0] = 0.03, 0, -2500
    weights = write_checkpoint(tmp_path / "offset.bin", TINY, lambda name, _: tensors[name])
    assert all(check.passed for check in verified(library_of(GLOBALS, True), checkpoint=weights))
    monkeypatch.setenv("STAND_IN_BUG", "loses-a-key")
    (wrong,) = (
        check for check in verified(library_of(GLOBALS, True), checkpoint=weights) if not check.passed
    )
    assert "of its spread" in wrong.problem and wrong.relative_error < wrong.relative_limit


@pytest.mark.slow
@pytest.mark.parametrize("method", [GLOBALS, OWN_LOOP])
def test_a_decode_kernel_meets_large_scores(library_of, tiny_checkpoint, monkeypatch, method):
    cases = generation_cases(Settings(model=TINY))
    files = {"library": library_of(method, True), "checkpoint": tiny_checkpoint}
    job = VerifyJob(
        **files, precision="fp32", cases=cases, scan=ScanPlan(model=TINY, generation=method), device="cpu"
    )
    right = list(Verifier(job).checks())
    assert all(check.passed for check in right) and right[-1].hard and right[-1].relative_error < 1e-4
    monkeypatch.setenv("STAND_IN_BUG", "decodes-without-maximum")
    (wrong,) = (check for check in Verifier(job).checks() if not check.passed)
    assert "generate (large scores)" in wrong.describe() and "the whole row's maximum" in wrong.cause


@pytest.mark.slow
def test_with_twelve_layers_the_overlay_must_leave_prefill_by_itself(library_of, monkeypatch):
    assert all(check.passed for check in verified(library_of(GLOBALS, True), TWELVE_LAYERS))
    monkeypatch.setenv("STAND_IN_BUG", "stays-in-prefill")
    assert "g_is_prefill is still set" in verified(library_of(GLOBALS, True), TWELVE_LAYERS)[0].describe()


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["prefill", "decode", "sequence", "forward"])
@pytest.mark.parametrize("habit", ["starts-enabled", "own-position"])
def test_a_timed_action_gives_the_right_logits_each_time(tmp_path, library_of, monkeypatch, phase, habit):
    monkeypatch.setenv("STAND_IN_BUG", habit)
    (own := tmp_path / "model.so").write_bytes(library_of(GLOBALS, True).read_bytes())
    library, checkpoint = ModelLibrary(own), random_checkpoint(TINY)
    shape = Shape(2, 9, 0 if phase == "forward" else 3)
    with library.model(checkpoint):
        trial = PhaseTrial(PHASES[phase], shape, TorchGpt2.reference(checkpoint, "cpu"), library, "fp32")
        assert trial.verify().passed and trial.verify().passed


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_a_step_that_leaves_earlier_logits_in_place_fails(tmp_path, library_of, monkeypatch, phase):
    monkeypatch.setenv("STAND_IN_BUG", "skips-repeats")
    (own := tmp_path / "model.so").write_bytes(library_of(Method.RECOMPUTE, True).read_bytes())
    library, checkpoint = ModelLibrary(own), random_checkpoint(TINY)
    with library.model(checkpoint):
        reference = TorchGpt2.reference(checkpoint, "cpu")
        assert not PhaseTrial(PHASES[phase], Shape(2, 9, 3), reference, library, "fp32").verify().passed


@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_pytorchs_static_cache_gives_the_references_logits(tiny_checkpoint, phase):
    peer, reference = TorchGpt2.peer(tiny_checkpoint, "cpu"), TorchGpt2.reference(tiny_checkpoint, "cpu")
    shape = Shape(3, 10, 1)
    action, tokens = PHASES[phase].peer(peer, peer.tokens(shape), shape), peer.tokens(shape)
    for _ in range(2):
        assert assess(
            action.run(), PHASES[phase].reference(reference, tokens, shape), logit_limits("fp32")
        ).passed


def test_pytorchs_sequence_is_greedy_recomputing(tiny_checkpoint):
    model, shape = TorchGpt2.peer(tiny_checkpoint, "cpu"), Shape(2, 4, 6)
    text = model.tokens(shape)[:, :4]
    for _ in range(shape.new):
        logits = model.logits(text)[:, -1]
        text = torch.cat([text, logits[:, : TINY.vocab].argmax(1, keepdim=True)], 1)
    action = sequence_action(model, model.tokens(shape), shape, record=lambda step: step)
    assert torch.allclose(action.run(), logits, atol=1e-5) and torch.allclose(action.run(), logits, atol=1e-5)


class CountedTime:
    """A clock on which a step takes 1 ms for each token of its T, and 7 ms more if that T is new."""

    def __init__(self, library):
        self.call, self.last, self.steps = library.call, None, 0

    def __call__(self, action):
        action.prepare()
        action.run()
        width, before = action.run.args[3], self.last
        self.last, self.steps = width, self.steps + 1
        return width + 7.0 * (width != before)


def timed(library_path, shape, budget_s):
    library = ModelLibrary(library_path)
    with library.model(random_checkpoint(TINY)):
        timer = SequenceTimer(library, seeded_tokens(shape, TINY.vocab), shape)
        timer.clock = CountedTime(library)
        return timer.measure(Scenario(shape=shape), budget_s), timer.clock.steps


@pytest.mark.slow
@pytest.mark.parametrize("budget_s", [0.1, 2, 4])
def test_a_slow_variant_is_estimated_from_a_few_steps(library_of, budget_s):
    shape = Shape(1, 6, 120)
    whole, _ = timed(library_of(RECOMPUTE, True), shape, 9)
    widths = [-(-length // 4) * 4 for length in range(6, 126)]
    assert (whole.estimated, whole.ms) == (False, [sum(widths) + 7 * 30])
    assert whole.reallocation_ms == 7 * 29
    estimate, steps = timed(library_of(RECOMPUTE, True), shape, budget_s)
    assert estimate.estimated and steps < 55
    assert estimate.ms[0] == pytest.approx(whole.ms[0], rel=0.04)


@pytest.mark.slow
def test_a_cache_that_counts_for_itself_is_never_made_to_skip_steps(library_of, monkeypatch):
    assert timed(library_of(GLOBALS, True), Shape(1, 6, 100), 0.01)[0].estimated
    monkeypatch.setenv("STAND_IN_BUG", "own-position")
    assert not timed(library_of(GLOBALS, True), Shape(1, 6, 100), 0.01)[0].estimated


@given(st.floats(0, 9), st.floats(0, 9), st.sets(st.integers(1, 98)))
def test_interpolating_a_line_gives_its_sum(base, slope, between):
    samples = {x: base + slope * x for x in (0, 99, *between)}
    assert interpolated_sum(samples, range(100)) == pytest.approx(100 * base + 4950 * slope)


def test_the_competition_has_the_courses_fifteen_cases():
    assert " ".join(map(str, sorted(parse_generation("competition"), key=lambda s: (s.B, s.new, s.T)))) == (
        "1x6+50 1x64+50 1x123+50 1x6+100 1x64+100 1x123+100 1x123+200 1x123+500 "
        "4x6+50 4x64+50 4x123+50 4x123+200 8x123+200 16x123+200 32x123+200"
    )
    assert [phase for phase, _ in plan(COMPETITION, ModelConfig())].count("prefill") == 1


def test_steps_are_timed_at_several_contexts_and_profiled_at_two():
    planned = plan([Shape(4, 64, 32)], ModelConfig())
    assert [shape.length for phase, shape in planned if phase == "decode"] == [65, 256, 512, 1024]
    assert [(phase, shape.length) for phase, shape in profiled(planned, GLOBALS)] == [
        *(("prefill", 65), ("decode", 65), ("decode", 1024))
    ]


def test_a_steps_floor_is_the_weights_and_the_cache():
    one, two = (decode_work(Shape(batch, 1023, 1), ModelConfig()).bytes for batch in (1, 2))
    assert (round((two - one) / 1e6), round((2 * one - two) / 1e6)) == (75, 494)


@pytest.mark.parametrize("text", ["4x64", "4x64+0", "1x1000+25", "64x8+1000", "fast", "0x4+4", "4x64+-1"])
def test_a_bad_request_is_refused_with_a_remedy(text):
    with pytest.raises(InputError, match="; "):
        parse_generation(text)


@given(st.text("0123456789x+ ", max_size=14))
def test_any_text_is_parsed_or_refused(text):
    try:
        (shape,) = parse_generation(text)
    except InputError:
        return
    assert min(shape.B, shape.T, shape.new) >= 1 and shape.length <= 1024


def test_preparing_a_step_never_overfills_a_cache_that_counts_its_own_length():
    class Counting:
        cache_owner, length, longest = None, 0, 0

        def call(self, function, *arguments, returns=None):
            if function == "gpt2prof_step":
                self.length = arguments[2] + (self.length if arguments[3] else 0)
                self.longest = max(self.longest, self.length)
            return 1024

        def wait(self):
            pass

        def copy_logits(self, values, _):
            values[0] = self.length

    step = Generator(library := Counting(), [0] * 1024, Shape(1, 1023, 1), 1023).last_step()
    step.prepare()
    step.run()
    assert library.longest == library.length == 1024
