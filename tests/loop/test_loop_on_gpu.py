"""--op and sweep, as commands on a GPU, in a workspace whose other kernels are still empty."""

import json
import re
import shutil

import pytest
from team_workspaces import REPOSITORY

from gpt2_prof.analysis.op_runs import op_results
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.sweeps import Fate, read_sweep
from gpt2_prof.toolchain.discovery import find_tool

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]


@pytest.fixture
def team(tmp_path):
    root = shutil.copytree(REPOSITORY / "examples" / "first_attempt", tmp_path / "team")
    for op in (op for op in REQUIRED_OPS.values() if op.name != "matmul"):
        (root / op.header).write_text(f"#pragma once\nvoid {op.function}({op.parameters}) {{}}\n")
    return root


def edit(team, old, new):
    header = team / "kernels_op_12" / "matmul.cuh"
    assert old in header.read_text()
    header.write_text(header.read_text().replace(old, new))


def test_one_op_passes_while_the_others_are_empty_and_they_do_not(gpt2prof, team):
    done = gpt2prof("run", "op_12", "--op", "matmul", "--shape", "4x64", cwd=team)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"op_12 matmul at 4x64: .* in a pass", done.stdout.splitlines()[-1])
    done = gpt2prof("verify", "op_12", "--op", "gelu", "--shape", "4x64", cwd=team)
    assert (done.returncode, "never written" in done.stdout) == (1, True)


@pytest.mark.skipif(not find_tool("compute-sanitizer"), reason="needs compute-sanitizer")
def test_the_sanitizers_see_the_call(gpt2prof, team):
    """Rows past the end are read, and never used."""
    edit(team, "in_k && row0 + r < M ?", "in_k ?")
    done = gpt2prof("run", "op_12", "--op", "matmul", "--shape", "4x64", cwd=team)
    assert (done.returncode, "op_12 memcheck: failed" in done.stdout) == (1, True), done.stdout + done.stderr


def test_a_sweep_drops_what_is_wrong_or_cannot_compile_or_launch(gpt2prof, team):
    edit(team, "#define PER 4", "#define MOST 256\n#define PER 4")
    edit(team, "void tiled", "void __launch_bounds__(MOST) tiled")
    defines = "-DTILE_K=32,1024", "-DPER=4,2", "-DMOST=256,128"
    where = "(TILE_K != 32) + (PER != 4) + (MOST != 256) <= 1"
    done = gpt2prof("sweep", "op_12", *defines, "--where", where, cwd=team)
    assert done.returncode == 0, done.stdout + done.stderr
    sweep = read_sweep(RunFolder.all(team / "gpt2prof-runs" / "sweeps")[0])
    fates = [one.fate for one in sweep.configurations]
    assert fates == [Fate.TIMED, Fate.UNLAUNCHABLE, Fate.WRONG, Fate.UNCOMPILABLE]


# Each call spins for 2 ms by the GPU's own timer, on a stream that the default stream does not wait for.
LATE_GELU = """#pragma once
__global__ void late_gelu_kernel(float* out, const float* inp, int N) {
    unsigned long long began, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(began));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - began < 2000000);
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < N; i += gridDim.x * blockDim.x) {
        const float x = inp[i];
        out[i] = 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
    }
}

void gelu_forward(float* out, const float* inp, int N) {
    static cudaStream_t stream = nullptr;
    if (!stream) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    late_gelu_kernel<<<32, 256, 0, stream>>>(out, inp, N);
}
"""


def test_an_op_on_a_stream_of_its_own_is_verified_and_gets_its_true_time(gpt2prof, team):
    (team / "kernels_op_late").mkdir()
    (team / "kernels_op_late" / "gelu.cuh").write_text(LATE_GELU)
    asked = "op_late", "--op", "gelu", "--shape", "4x64"
    done = gpt2prof("run", *asked, "--weights", "random", "--budget", "0.6", cwd=team)
    assert done.returncode == 0, done.stdout + done.stderr
    run = RunFolder.all(team / "gpt2prof-runs" / "ops")[0]
    (result,) = op_results(run, run.load())
    assert result.sites[0].clock == "wall" and min(result.sites[0].ms) >= 1.9

    done = gpt2prof("bench", *asked, "--json", cwd=team)
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = json.loads(done.stdout)["rows"]
    assert (row["verified"], row["clock"]) == (True, "wall") and row["ms"] >= 1.9
