"""The overlays that are slow on purpose lean on kernels_req_0's engine, and must keep up with it."""

import pytest
from team_workspaces import build_variants, with_slow_matmuls


@pytest.mark.nvcc
def test_each_builds_and_touches_only_the_matmul(tmp_path):
    builds = build_variants(with_slow_matmuls(tmp_path), ["baseline", "op_90", "op_91", "op_92", "op_93"])
    assert {name: build.errors for name, build in builds.items() if not build.ok} == {}
    sound, *slow = (build.program.ops for build in builds.values())
    changed = [[op for op in sound if ops[op].outline != sound[op].outline] for ops in slow]
    assert changed == [["matmul"], ["matmul"], ["matmul"], []]
    assert "cudaMalloc" in slow[3]["matmul"].imported - sound["matmul"].imported
