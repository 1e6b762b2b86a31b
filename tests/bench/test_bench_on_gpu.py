"""The command itself, on a GPU."""

import json

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]

GELUS = {
    "op_wrong": "cudaMemcpy(out, inp, N * sizeof(float), cudaMemcpyDeviceToDevice);",
    "op_crash": "abort();",
    "op_typo": "not C++",
}


def test_a_variant_that_fails_costs_only_its_own_rows(gpt2prof, workspace):
    for name, body in GELUS.items():
        (workspace / f"kernels_{name}").mkdir()
        header = f"#pragma once\nvoid gelu_forward(float* out, const float* inp, int N) {{ {body} }}\n"
        (workspace / f"kernels_{name}" / "gelu.cuh").write_text(header)
    done = gpt2prof(
        "bench",
        "baseline",
        *GELUS,
        "--op",
        "encoder,residual,gelu",
        "--shape",
        "3x35",
        "--json",
        cwd=workspace,
    )
    rows = {(row["variant"], row["op"]): row for row in json.loads(done.stdout)["rows"]}
    assert done.returncode == 1
    assert all(rows[variant, op]["ms"] > 0 for variant, op in rows if variant != "op_typo" and op != "gelu")
    assert rows["baseline", "gelu"]["verified"] and rows["baseline", "gelu"]["dram_share"] > 0
    for variant, words in (
        ("op_wrong", "values are wrong"),
        ("op_crash", "killed by"),
        ("op_typo", "does not build"),
    ):
        assert rows[variant, "gelu"]["ms"] is None
        assert words in rows[variant, "gelu"]["problem"]


def test_a_sweep_is_verified_and_charted(gpt2prof, tmp_path):
    done = gpt2prof("bench", "--shape", "242x242x300", "--split-k-slices", "1-2,64", "--json")
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["rows"]
    assert {row["path"] for row in rows} == {"auto", "parallel", "serial", "stream-k"}
    assert all(row["verified"] and row["blocks_per_sm"] > 0 and row["slices"] < 64 for row in rows)
    assert (tmp_path / "split-k.png").stat().st_size > 0
