import json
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

from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.core import InputError
from gpt2_prof.diagnoses.finding import all_findings, top_findings
from gpt2_prof.diagnoses.findings.beats_library import BeatsLibrary
from gpt2_prof.diagnoses.findings.equal_work import EqualWork
from gpt2_prof.diagnoses.findings.faster_than_dram import FasterThanDram
from gpt2_prof.diagnoses.findings.free_tokens import FreeTokens
from gpt2_prof.diagnoses.findings.hidden_gain import HiddenGain
from gpt2_prof.diagnoses.findings.idle_gpu import IdleGpu
from gpt2_prof.diagnoses.findings.occupancy_paradox import OccupancyParadox
from gpt2_prof.diagnoses.findings.ranking_flip import RankingFlip
from gpt2_prof.diagnoses.findings.starved_tensor_cores import StarvedTensorCores
from gpt2_prof.diagnoses.findings.underfilled_grid import UnderfilledGrid
from gpt2_prof.proposals.bounds import bases_of
from gpt2_prof.proposals.idea import candidates, catalogue, choose
from gpt2_prof.runs.folder import RunFolder

SMALL_SITES = [(site, SMALL) for site in SITES]
STARVED = TENSOR.having([("fcproj", SMALL)], Kernel("mma", 6, blocks=12, tensor=30))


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
        (UnderfilledGrid, {"req_1": STARVED}, {"req_1": STARVED, "op_10": TENSOR}),
        (BeatsLibrary, {"req_1": TENSOR, "req_2": LIBRARY}, {"req_1": LIBRARY, "req_2": TENSOR}),
        (StarvedTensorCores, {"req_0": TILED, "req_1": TENSOR}, {"req_1": TENSOR}),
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
    assert "`kernels/attention.cuh` must be merged" in text_of(HiddenGain, results)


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


def test_at_most_five_findings_by_their_stake():
    shares = [
        f.share
        for f in top_findings(
            all_findings(made_up(FIVE | {"req_1": replace(STARVED, gap_ns=9000)}), ASSIGNMENT)
        )
    ]
    assert len(shares) == 5
    assert shares == sorted(shares, reverse=True)


def proposed(variants, barred=(), **options):
    return candidates(bases_of(made_up(variants, **options), ASSIGNMENT), barred)


def test_the_catalogue_has_nothing_barred_and_obeys_a_longer_list():
    assert not set(catalogue()) & set(ASSIGNMENT.proposals.barred)
    assert "bf16" in [p.idea.key for p in proposed(FIVE)]
    assert "bf16" not in [p.idea.key for p in proposed(FIVE, ["bf16"])]


@pytest.mark.parametrize("variants", [FIVE, {"baseline": PLAIN}, {"req_3": REDUCED}])
def test_two_to_four_proposals_each_bounded_by_less_than_the_pass(variants):
    chosen = choose(proposed(variants), 2, 4)
    assert 2 <= len(chosen) <= 4
    assert all(0 < gain.share < 1 for proposal in chosen for gain in proposal.bounds)


def test_the_bottleneck_picks_the_proposal():
    assert proposed({"baseline": Variant(gap_ns=900_000)})[0].idea.key == "cuda-graphs"
    assert proposed({"baseline": Variant({"gelu": Kernel(over_floor=900)})})[0].idea.key == "fuse-gelu"


def test_last_token_logits_must_still_read_the_weights():
    logits = made_up(FIVE).profiles["req_1", LARGE].parts["logits"].ms
    proposal = next(p for p in proposed(FIVE) if p.idea.key == "last-token-logits")
    assert proposal.bounds[-1].ms == pytest.approx(logits - 1000 * 4 * 50304 * 768 / CEILINGS.dram)


def test_a_prototype_is_quoted_only_if_verified_on_the_runs_gpu(tmp_path):
    row = {"op": "matmul-gather", "shape": "4x9x9", "ms": 1.0, "peer": "cublas-tf32", "verified": True}
    rows = [row | {"peer_ms": 2.0}, row | {"peer_ms": 0.5}, row | {"peer_ms": 0.1, "verified": False}]
    (tmp_path / "bench.json").write_text(json.dumps({"gpu": "Test GPU", "rows": rows}))
    assert "0.500×" in load_prototypes(RunFolder(tmp_path), "Test GPU").speed_of("matmul-gather")
    assert load_prototypes(RunFolder(tmp_path), "Other GPU").speed_of("matmul-gather") is None
    (tmp_path / "bench.json").write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        load_prototypes(RunFolder(tmp_path), "Test GPU")
