"""The recorded runs of our own Milestone 3 kernels, among them a fused FP16 model with dependent launches."""

from functools import cache

import pytest
from team_workspaces import REPOSITORY, open_workspace

from gpt2_prof.analysis.generation import GenerationResults
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core import BASELINE, Peer, Shape, Variant
from gpt2_prof.measure.prepare import _can_stack
from gpt2_prof.rules.basis import measured_against
from gpt2_prof.runs.bench_records import BenchResults
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.workspace.assignment import load_assignment

FINAL = RunFolder.example(final=True)
COMPETITION = RunFolder(REPOSITORY / "reports" / "competition_run")
SHAPE = Shape(4, 256)
results_of = cache(load_results)


def test_a_dependent_launch_is_not_charged_for_its_wait():
    query = (
        "SELECT sum(duration_ns) / 1e6 / count(DISTINCT pass_index) FROM launches "
        "WHERE variant = 'fastest' AND phase = 'forward'"
    )
    ((as_traced,),) = open_database(FINAL).execute(query)
    profile = results_of(FINAL).profiles["fastest", SHAPE]
    assert as_traced > 1.5 * profile.timed_ms
    assert profile.ms == pytest.approx(profile.timed_ms, rel=0.05)


def test_an_unnamed_epilogue_belongs_to_its_matmul_and_not_to_the_next_call():
    parts = results_of(FINAL).profiles["fastest", SHAPE].parts
    assert {"attproj+residual", "fc+gelu", "fcproj+residual", "layernorm", "qkv", "attention"} <= parts.keys()


def test_each_variant_is_set_against_pytorch_in_its_own_precision():
    results = results_of(FINAL)
    peers = {
        name: results.fastest_peer(SHAPE, like=results.profiles[name, SHAPE]).peer
        for name in ("req_6", "req_1", "fastest")
    }
    assert peers == {"req_6": Peer.TORCH_FP32, "req_1": Peer.TORCH_TF32, "fastest": Peer.TORCH_FP16}
    assert (
        GenerationResults(results_of(COMPETITION)).peer_for("fastest") is Peer.TORCH_FP16
    )  # it has no trace


def test_an_overlay_builds_on_the_one_folder_that_it_includes():
    project, workspace = open_workspace(REPOSITORY)
    variants = [Variant.named("op_10"), Variant.named("fastest")]
    bases = {one.name: one.against for one in measured_against(variants, workspace, load_assignment(project))}
    assert bases == {"req_1": BASELINE, "op_10": "req_1", "fastest": BASELINE}
    assert [_can_stack(workspace.sources(one)) for one in variants] == [True, False]


def test_the_readme_and_the_page_give_the_recorded_figures():
    generation = GenerationResults(results_of(COMPETITION))
    scores = [f"{generation.score(who).tokens_per_s:,.0f}" for who in ("fastest", Peer.TORCH_FP16)]
    rows = BenchResults.model_validate_json((REPOSITORY / "reports/bench.json").read_text()).rows
    ratios = [f"{row.ratio:.2f}" for row in rows if (row.peer, row.path) == (Peer.TORCH_FP16, "hopper")]
    assert len(ratios) == 4
    for page, figures in (("README.md", scores + ratios), ("docs/reference/benchmarks.md", scores)):
        text = (REPOSITORY / page).read_text(encoding="utf-8")
        assert [figure for figure in figures if figure not in text] == []
