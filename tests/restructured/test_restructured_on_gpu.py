"""Fused, restructured and replayed passes through the real pipeline."""

import pytest
from restructured.restructured_overlays import MODEL, PARTS_OF, UNCALLABLE, restructured
from team_workspaces import open_workspace

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core import Variant
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.measure.pipeline import execute
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.toolchain.gpu import choose_arch
from gpt2_prof.workloads.weights import random_checkpoint

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]


def measured(root, variants, steps):
    project, workspace = open_workspace(root)
    weights, variants = str(random_checkpoint(MODEL)), list(map(Variant.named, variants))
    request = RunRequest(project, workspace, variants, choose_arch(None), ["2x64"], weights, steps=steps)
    run = prepare_run(request, root / "runs", print)
    return run, execute(run, steps, print)


def test_each_is_verified_and_divided_into_its_parts(tmp_path):
    run, manifest = measured(restructured(tmp_path), PARTS_OF, ("verify", "initcheck", "nsys"))
    assert {step.state for record in manifest.variants for step in record.steps.values()} == {"passed"}
    for (variant, _), profile in load_results(run).profiles.items():
        assert {n: part.calls for n, part in profile.parts.items() if n != "other"} == PARTS_OF[variant]
    for variant, ops in UNCALLABLE.items():
        assert ("only through the logits" in manifest.record(variant).steps["verify"].detail) == bool(ops)


def test_ncu_sees_one_layer_of_a_graph_and_every_part_gets_counters(tmp_path):
    run, _ = measured(restructured(tmp_path), ["graph"], ("nsys", "ncu"))
    (profile,) = load_results(run).profiles.values()
    assert [name for name, part in profile.parts.items() if not part.counters] == ["other"]
    assert len(read_ncu(run.ncu_export("graph")).launches) == 16


def test_a_wrong_fusion_fails_through_the_logits(tmp_path):
    header = restructured(tmp_path) / "kernels_dropped" / "matmul_gelu.cuh"
    header.write_text(header.read_text().replace("0.5f * sum", "sum"))
    run, manifest = measured(tmp_path, ["dropped"], ("verify",))
    assert manifest.record("dropped").state("verify") == "failed"
    assert {check.op for check in run.checks("dropped") if not check.passed} == {"forward"}
