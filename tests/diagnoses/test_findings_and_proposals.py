import json
import re
from dataclasses import replace

import pytest
from analysis.made_up_runs import (
    ASSIGNMENT,
    CEILINGS,
    FIVE,
    LARGE,
    LIBRARY,
    NAIVE,
    PLAIN,
    REDUCED,
    SITES,
    SMALL,
    TENSOR,
    TILED,
    Kernel,
    Variant,
    made_up,
)
from report.final_runs import CACHED, final_run

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.core import InputError, Shape, Timing
from gpt2_prof.core.places import Place
from gpt2_prof.diagnoses.finding import all_findings, top_findings
from gpt2_prof.diagnoses.findings.beats_library import BeatsLibrary
from gpt2_prof.diagnoses.findings.cache_loses import CacheLoses
from gpt2_prof.diagnoses.findings.counter_without_gain import CounterWithoutGain
from gpt2_prof.diagnoses.findings.equal_work import EqualWork
from gpt2_prof.diagnoses.findings.faster_than_dram import FasterThanDram
from gpt2_prof.diagnoses.findings.free_tokens import FreeTokens
from gpt2_prof.diagnoses.findings.hidden_gain import HiddenGain
from gpt2_prof.diagnoses.findings.hurts_in_a_stack import HurtsInAStack
from gpt2_prof.diagnoses.findings.idle_gpu import IdleGpu
from gpt2_prof.diagnoses.findings.occupancy_paradox import OccupancyParadox
from gpt2_prof.diagnoses.findings.ranking_flip import RankingFlip
from gpt2_prof.diagnoses.findings.slower_cached_stack import SlowerCachedStack
from gpt2_prof.diagnoses.findings.starved_tensor_cores import StarvedTensorCores
from gpt2_prof.diagnoses.findings.tensor_cores_lose import TensorCoresLose
from gpt2_prof.diagnoses.findings.underfilled_grid import UnderfilledGrid
from gpt2_prof.diagnoses.findings.window_loses import WindowLoses
from gpt2_prof.ops import MATMULS, local_attention
from gpt2_prof.proposals.bounds import bases_of
from gpt2_prof.proposals.idea import candidates, catalogue, choose
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.workloads.generate import DECODE

SMALL_SITES = [(site, SMALL) for site in SITES]
SLOW_TENSOR = PLAIN.having(MATMULS, Kernel("mma", over_floor=11, tensor=5))
STARVED = TENSOR.having([("fcproj", SMALL)], Kernel("mma", 6, blocks=12, tensor=30))
ALL_STARVED = STARVED.having(SMALL_SITES, STARVED.kernel("fcproj", SMALL))


def kinds(variants, **options):
    return [type(finding) for finding in all_findings(made_up(variants, **options), ASSIGNMENT)]


@pytest.mark.parametrize(
    ("kind", "fires", "silent"),
    [
        (HiddenGain, {"req_1": TENSOR, "req_3": REDUCED}, {"req_1": TENSOR}),
        (
            RankingFlip,
            {"req_1": TENSOR.having(SMALL_SITES, Kernel(over_floor=4, tensor=9)), "req_2": LIBRARY},
            {"req_1": TENSOR, "req_2": LIBRARY},
        ),
        (OccupancyParadox, {"req_0": TILED}, {"req_0": TILED.having(SITES, Kernel(occupancy=90))}),
        (EqualWork, {"req_1": STARVED, "op_10": TENSOR}, {"req_1": TENSOR}),
        (UnderfilledGrid, {"req_1": ALL_STARVED}, {"req_1": ALL_STARVED, "op_10": TENSOR}),
        (BeatsLibrary, {"req_1": TENSOR, "req_2": LIBRARY}, {"req_1": LIBRARY, "req_2": TENSOR}),
        (StarvedTensorCores, {"req_0": TILED, "req_1": TENSOR}, {"req_1": TENSOR}),
        (TensorCoresLose, {"req_0": TILED, "req_1": SLOW_TENSOR}, {"req_0": TILED, "req_1": TENSOR}),
        (IdleGpu, {"req_1": replace(TENSOR, gap_ns=9000)}, {"req_1": TENSOR}),
        (
            FreeTokens,
            {"baseline": PLAIN.having([("layernorm", SMALL)], replace(NAIVE, over_floor=400, blocks=4))},
            {},
        ),
        (
            FasterThanDram,
            {"req_1": TENSOR.having(["residual"], Kernel(over_floor=0.6))},
            {"req_1": TENSOR},
        ),
    ],
)
def test_each_finding_fires_only_on_its_evidence(kind, fires, silent):
    assert kind in kinds({"baseline": PLAIN} | fires)
    assert kind not in kinds({"baseline": PLAIN} | silent)


def test_a_measured_stack_replaces_the_estimate_of_a_hidden_gain():
    stack = TENSOR.having(["softmax", "layernorm"], REDUCED.kernel("softmax", LARGE))
    assert "could take" in text_of(HiddenGain, made_up(FIVE))
    assert "could" not in text_of(HiddenGain, made_up(FIVE | {"req_1+req_3": stack}))


def test_two_findings_with_one_cause_are_one():
    found = kinds({"baseline": PLAIN, "req_1": STARVED})
    assert (EqualWork in found) != (UnderfilledGrid in found)


def text_of(kind, results):
    return next(found.detail for found in all_findings(results, ASSIGNMENT) if type(found) is kind)


def test_an_estimated_stack_names_the_files_that_both_overlays_change():
    results = made_up(FIVE)
    results.manifest.record("req_1").changed = ["kernels/attention.cuh", "kernels/matmul.cuh"]
    results.manifest.record("req_3").changed = ["kernels/softmax.cuh"]
    assert "merged" not in text_of(HiddenGain, results)
    results.manifest.record("req_3").changed.append("kernels/attention.cuh")
    assert "`kernels/attention.cuh` would have to be merged" in text_of(HiddenGain, results)


def test_undoing_a_slowdown_is_no_hidden_gain():
    slow = TENSOR.having(["softmax"], Kernel("slow", 90))
    heir = PLAIN.having(["softmax"], replace(NAIVE, over_floor=19.9))
    assert HiddenGain not in kinds({"baseline": PLAIN, "req_0": heir, "req_1": slow})


def test_beating_the_library_needs_the_library_and_names_an_uneven_contest():
    assert BeatsLibrary not in kinds({"baseline": PLAIN, "req_1": TENSOR, "req_2": REDUCED})
    assert "uneven" in text_of(BeatsLibrary, made_up(FIVE | {"req_2": TILED}))
    assert "uneven" not in text_of(BeatsLibrary, made_up(FIVE))


def test_traffic_is_not_blamed_for_attention_far_from_its_floor():
    slow = TENSOR.having(["qk", "pv"], Kernel("wmma", 15, tensor=5))
    assert StarvedTensorCores not in kinds({"baseline": PLAIN, "req_0": TILED, "req_1": slow})


def test_a_reversal_comes_before_a_larger_contrast():
    found = top_findings(all_findings(made_up(FIVE | {"req_1": SLOW_TENSOR}), ASSIGNMENT))
    by_kind = {type(finding): finding for finding in found}
    assert len(found) == 3 and type(found[0]) is TensorCoresLose
    assert by_kind[OccupancyParadox].share > found[0].share


def test_tensor_cores_are_set_against_right_matmuls_even_if_another_op_is_wrong():
    results = made_up({"baseline": PLAIN, "req_0": TILED, "req_1": SLOW_TENSOR})

    def rivals_with_wrong(name):
        profiles = {
            key: replace(p, right=False, parts={**p.parts, name: replace(p.parts[name], wrong=True)})
            for key, p in results.profiles.items()
            if key[0] == "req_0"
        }
        found = TensorCoresLose.detect(
            replace(results, profiles={**results.profiles, **profiles}), ASSIGNMENT
        )
        return {finding.rival.variant for finding in found}

    assert (rivals_with_wrong("softmax"), rivals_with_wrong("fc")) == ({"req_0"}, set())


def test_an_overlay_that_helps_alone_and_hurts_a_stack():
    def found(stack):
        return list(HurtsInAStack.detect(final_run(["req_2", "req_3", "op_12"], [stack]), ASSIGNMENT))

    finding = found("req_2+op_12")[-1]
    assert finding.headline.startswith("op_12 gains") and "makes req_2" in finding.headline
    assert "req_2's `matmul.cuh`" in finding.detail and "already had faster code" in finding.detail
    assert not found("req_2+req_3")


def with_steps(results, variant, step_ms):
    """Return the results with a variant's decode steps timed as a function of their context."""
    decode = results.generation[DECODE]
    own = {
        key: replace(timing, ms=step_ms(key[1].length))
        for key, timing in decode.timings.items()
        if key[0] == variant
    }
    decode = replace(decode, timings={**decode.timings, **own})
    return replace(results, generation={**results.generation, DECODE: decode})


def test_a_cache_that_loses_to_recomputing_says_where_it_still_wins():
    results = with_steps(final_run(["req_6"], []), "baseline", lambda length: length / 10)
    assert not list(CacheLoses.detect(with_steps(results, "req_6", lambda _: 1), ASSIGNMENT))
    slow = with_steps(results, "req_6", lambda length: length**2 / 7000)
    (finding,) = (f for f in all_findings(slow, ASSIGNMENT) if isinstance(f, CacheLoses))
    assert finding.headline == "At 1,024 tokens, the KV cache of req_6 loses to recomputing in the baseline"
    assert "At 512 tokens the cache is 1.37× faster" in finding.detail
    (finding,) = CacheLoses.detect(with_steps(results, "req_6", lambda _: 500), ASSIGNMENT)
    assert "wins at no context" in finding.detail


def test_a_stack_whose_step_is_slower_than_the_cache_alone():
    results = final_run(["req_2", "req_3", "req_4", "req_6"])
    assert not list(SlowerCachedStack.detect(results, ASSIGNMENT))
    found = all_findings(with_steps(results, CACHED, lambda _: 30), ASSIGNMENT)
    (finding,) = (f for f in found if isinstance(f, SlowerCachedStack))
    assert "1.50× slower" in finding.headline and "with req_6 alone" in finding.detail


@pytest.mark.parametrize(
    ("full_ms", "words"),
    [
        ((0.5, 2, 4), "at T = 128, and wins from 256 on"),
        ((2, 0.5, 4), "at T = 256, and wins from 512 on"),
        ((2, 2, 4), None),
        ((0.5, 0.5, 0.5), None),
    ],
)
def test_a_window_that_loses_below_some_length(full_ms, words):
    timings = {
        ("req_5", op, Shape(4, length)): Timing.of([[ms]])
        for length, full in zip((128, 256, 512), full_ms, strict=True)
        for op, ms in ((local_attention.NAME, 1), ("attention", full))
    }
    found = WindowLoses.detect(replace(final_run(["req_5"], []), op_timings=timings), ASSIGNMENT)
    assert [words in finding.headline for finding in found] == ([True] if words else [])


def test_counters_that_buy_no_time_are_a_finding_only_as_a_pattern():
    results = load_results(RunFolder.example("first_attempt", final=True))
    (finding,) = CounterWithoutGain.detect(results, ASSIGNMENT)
    assert [cut.new.variant for cut in finding.cuts] == ["op_18", "op_13"]
    assert "DRAM was only 11% busy" in finding.detail
    alone = results.measuring_only(set(results.variants) - {"op_13"})
    assert not list(CounterWithoutGain.detect(alone, ASSIGNMENT))


def proposed(variants, barred=(), **options):
    return candidates(bases_of(made_up(variants, **options), ASSIGNMENT), barred)


def test_the_catalogue_has_nothing_barred_and_obeys_a_longer_list():
    assert not set(catalogue()) & set(ASSIGNMENT.proposals.barred)
    assert "bf16" in [p.idea.key for p in proposed(FIVE)]
    assert "bf16" not in [p.idea.key for p in proposed(FIVE, ["bf16"])]


@pytest.mark.parametrize("variants", [FIVE, {"baseline": PLAIN}, {"req_3": REDUCED}])
def test_three_proposals_each_bounded_by_less_than_the_pass(variants):
    chosen = choose(proposed(variants), 2, 4)
    assert len(chosen) == 3
    assert all(0 < gain.share < 1 for proposal in chosen for gain in proposal.bounds)


def test_the_bottleneck_picks_the_proposal():
    assert proposed({"baseline": Variant(gap_ns=900_000)})[0].idea.key == "cuda-graphs"
    slow_adds = proposed({"baseline": Variant({"residual": Kernel(over_floor=900)})})
    assert slow_adds[0].idea.key == "fuse-residual-layernorm"


def test_one_of_the_last_milestones_own_options_is_not_proposed_while_others_apply():
    ranked = proposed({"baseline": Variant({"gelu": Kernel(over_floor=900)})})
    assert "fuse-gelu" in [p.idea.key for p in ranked]
    assert "fuse-gelu" not in [p.idea.key for p in choose(ranked, 2, 4)]


def test_last_token_logits_must_still_read_the_weights():
    logits = made_up(FIVE).profiles["req_1", LARGE].parts["logits"].ms
    proposal = next(p for p in proposed(FIVE) if p.idea.key == "last-token-logits")
    assert proposal.bounds[-1].ms == pytest.approx(logits - 1000 * 4 * 50304 * 768 / CEILINGS.dram)


def test_the_teams_own_proposals_leave_fewer_places():
    ranked = proposed(FIVE)
    assert [len(choose(ranked, 2 - own, 4 - own)) for own in range(6)] == [3, 3, 2, 1, 0, 0]


@pytest.fixture(scope="module")
def recorded_plans():
    results = load_results(RunFolder.example("first_attempt"))
    return {p.idea.key: p.plan for p in candidates(bases_of(results, ASSIGNMENT), ())}, results.sources[
        "req_2"
    ]


def test_last_token_logits_keep_the_courses_generator_and_test_working(recorded_plans):
    plans, source = recorded_plans
    steps = plans["last-token-logits"].steps
    assert "pads T" in steps and "`gpt2_forward` stays" in steps
    line = int(re.search(r"`gpt2.cuh:(\d+)`", steps)[1])
    assert re.search(r"matmul_forward\(.*wte", source.text(Place("gpt2.cuh", line)))


def test_each_plan_names_a_place_in_the_teams_code(recorded_plans):
    plans, _ = recorded_plans
    unplaced = [key for key, plan in plans.items() if not re.search(r"`\S+\.cuh:\d+`", plan.steps)]
    assert unplaced == ["several-gpus"]


def test_a_prototype_is_quoted_only_if_verified_on_the_runs_gpu(tmp_path):
    row = {"op": "matmul-gather", "shape": "4x9x9", "ms": 1.0, "peer": "cublas-tf32", "verified": True}
    rows = [row | {"peer_ms": 2.0}, row | {"peer_ms": 0.5}, row | {"peer_ms": 0.1, "verified": False}]
    (tmp_path / "bench.json").write_text(json.dumps({"gpu": "Test GPU", "rows": rows}))
    assert "0.500×" in load_prototypes(RunFolder(tmp_path), "Test GPU").speed_of("matmul-gather")
    assert load_prototypes(RunFolder(tmp_path), "Other GPU").speed_of("matmul-gather") is None
    (tmp_path / "bench.json").write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        load_prototypes(RunFolder(tmp_path), "Test GPU")
