"""Registers, shared memory and occupancy without a GPU, against NVIDIA's calculator and a recorded ncu."""

import itertools
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from team_workspaces import REPOSITORY

from gpt2_prof.core import Variant
from gpt2_prof.core.occupancy import SMS, KernelResources, occupancy
from gpt2_prof.core.progress import counting, never_silent
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.report.resources import resource_row
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.source.launch_sizes import launch_sizes
from gpt2_prof.toolchain.build import BuildOptions, build
from gpt2_prof.toolchain.resources import read_ptxas, resources_of
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

FIRST_ATTEMPT = REPOSITORY / "examples" / "first_attempt"
ALLOWED = "sm__maximum_warps_per_active_cycle_pct"
CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    int arch, warps, kib, reserved, threads, registers, shared;
    while (scanf("%d%d%d%d%d%d%d", &arch, &warps, &kib, &reserved, &threads, &registers, &shared) == 7) {
        cudaOccDeviceProp gpu;
        gpu.computeMajor = arch / 10, gpu.computeMinor = arch % 10, gpu.numSms = 1, gpu.warpSize = 32;
        gpu.maxThreadsPerBlock = 1024, gpu.maxThreadsPerMultiprocessor = 32 * warps;
        gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536, gpu.sharedMemPerBlock = 48 << 10;
        gpu.sharedMemPerMultiprocessor = kib << 10, gpu.reservedSharedMemPerBlock = reserved;
        gpu.sharedMemPerBlockOptin = (kib << 10) - reserved;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.sharedSizeBytes = shared;
        cudaOccDeviceState state;
        cudaOccResult found;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&found, &gpu, &kernel, &state, threads, 0)) return 1;
        printf("%d\\n", found.activeBlocksPerMultiprocessor);
    }
}
"""


@pytest.mark.nvcc
def test_the_blocks_on_an_sm_are_those_of_nvidias_calculator(tmp_path):
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    subprocess.run(["nvcc", "main.cpp", "-o", "main"], cwd=tmp_path, check=True)
    needs = (32, 48, 96, 256, 640, 1024), (10, 40, 41, 66, 129, 255), (0, 100, 8448, 24576, 49152)
    cases = list(itertools.product(SMS, *needs))
    lines = (
        f"{arch[3:]} {SMS[arch].warps} {SMS[arch].shared_kib} {SMS[arch].reserved_bytes} {t} {r} {s}"
        for arch, t, r, s in cases
    )
    theirs = subprocess.check_output(tmp_path / "main", input="\n".join(lines), text=True).split()
    ours = {case: occupancy(SMS[case[0]], *case[1:]).blocks for case in cases}
    assert ours == dict(zip(cases, map(int, theirs), strict=True))


def profiled(run, variant):
    return read_ncu(RunFolder(REPOSITORY / "reports" / run).ncu_export(variant)).launches


@pytest.mark.nvcc
def test_a_build_tells_what_ncu_then_measured():
    project = Project.here(FIRST_ATTEMPT)
    sources = Workspace.open(project, FIRST_ATTEMPT).sources(Variant(("req_0",)))
    built = build(sources, BuildOptions.of(project, "sm_90a"))
    ours = {short_name(one.kernel): one for one in resources_of(built)}
    launches = profiled("first_attempt/run", "req_0")
    assert {short_name(launch.kernel) for launch in launches} == ours.keys()
    for launch in launches:
        one, metrics = ours[short_name(launch.kernel)], launch.metrics
        assert one.threads == metrics["launch__block_size"]
        assert one.shared_bytes == pytest.approx(metrics["launch__shared_mem_per_block_static"], abs=10)
        as_compiled_then = KernelResources(
            **vars(one) | {"registers": metrics["launch__registers_per_thread"]}
        )
        assert 100 * as_compiled_then.occupancy("sm_90a").share == pytest.approx(metrics[ALLOWED], abs=0.01)
    assert [kernel.name for kernel in built.program.ops["matmul"].kernels] == ["tiled_matmul_kernel"]


@pytest.mark.nvcc
def test_build_shows_spills_and_only_an_overlays_own_kernels(gpt2prof, tmp_path):
    root = shutil.copytree(FIRST_ATTEMPT, tmp_path / "team")
    header = Path(root / "kernels_req_0" / "matmul.cuh")
    header.write_text(header.read_text().replace("void tiled", "void __launch_bounds__(256, 6) tiled"))
    done = gpt2prof("build", "baseline", "req_0", "--arch", "sm_86", cwd=root)
    rows = {tuple(line.split()[:2]): line.split()[2:] for line in done.stdout.splitlines()}
    registers, spills, *rest = rows["req_0", "tiled_matmul_kernel"]
    assert (registers, rest[-4:]) == ("40", ["256", "83%", "shared", "memory"])
    assert int(spills) > 0
    assert ("baseline", "gelu_kernel") in rows
    assert ("req_0", "gelu_kernel") not in rows
    assert "[2/2]" in done.stderr


@pytest.mark.parametrize(
    ("before", "body", "size"),
    [
        ("", "k<<<g, 256>>>(x);", (256, 0)),
        (
            "",
            "dim3 grid(n), block(16, (4 * 2)); k<int, 2><<<grid, block, 64 * sizeof(float)>>>(x);",
            (128, 256),
        ),
        ("constexpr int A = 64, B = A / 4;", "int t = B * B; k<<<g, dim3(t), 0, s>>>(x);", (256, 0)),
        ("const int A = 8;", "dim3 b(A, A); k<<<g, b, n * 4>>>(x);", (64, None)),
        ("", "dim3 b{32, 2}; cudaFuncSetAttribute(k, 1, 2); k<<<g, b>>>(x);", (64, 0)),
        ("", "k<<<g, 128>>>(x); k<<<g, 256>>>(x);", (None, 0)),
        ("", "dim3 b(16, 16); b.x = n; k<<<g, b>>>(x);", (None, 0)),
        ("", "int t = 32; while (t < n) t *= 2; k<<<g, t>>>(x);", (None, 0)),
        ("", "int t = 32; pick(&t); k<<<g, t>>>(x);", (None, 0)),
        ("", "int t = 32; pick(t); k<<<g, t>>>(x);", (None, 0)),
        ("", "k<<<g, n>>>(x);", (None, 0)),
        ("int A = 8;", "k<<<g, A>>>(x);", (None, 0)),
        ("const int A = 8; template <int A>", "k<<<g, A>>>(x);", (None, 0)),
        ("const int A = 8; namespace b { const int A = 9; }", "k<<<g, A>>>(x);", (None, 0)),
        ("", "k<<<g, 64>>>(x); launch(k, g, 128);", (None, None)),
        ("", "k<<<g, 1 / 0>>>(x);", (None, 0)),
        ("constexpr int A = 8;", "k<<<g, (A > 4 ? 0100 : 32), (A - 15) / 2 + 3>>>(x);", (64, 0)),
        ("using index = short; const index A = 8;", "k<<<g, (uint16_t)A * size_t(4)>>>(x);", (32, 0)),
        ("constexpr float A = 5;", "k<<<g, (int)(A / 2 * 64)>>>(x);", (160, 0)),
    ],
)
def test_a_launchs_size_is_given_only_where_constants_settle_it(before, body, size):
    assert launch_sizes(f"{before} void f(float* x, int n) {{ {body} }}", {"k"}) == {"k": size}


@given(st.lists(st.sampled_from([*"(){}<>,;=*/k", "<<<", ">>>", "dim3 ", "int ", "32", "void f(){", " a "])))
def test_any_source_can_be_searched_for_launches(pieces):
    assert launch_sizes("".join(pieces), {"k"}).keys() <= {"k"}


@given(st.tuples(*[st.integers(0, 999)] * 4), st.booleans())
def test_the_assemblers_figures_are_read_back(figures, has_shared):
    registers, spills, stack, shared = figures
    printed = (
        "ptxas info    : Compiling entry function '_Z1kPf' for 'sm_86'\n"
        "ptxas info    : Function properties for _Z1kPf\n"
        f"    {stack} bytes stack frame, {spills} bytes spill stores, 7 bytes spill loads\n"
        f"ptxas info    : Used {registers} registers, used 1 barriers, "
        f"{f'{shared} bytes smem, ' * has_shared}"
        "360 bytes cmem[0]\nptxas info    : Function properties for helper\n    5 bytes smem\n"
    )
    expected = KernelResources("_Z1kPf", registers, spills, stack, shared * has_shared)
    assert read_ptxas(printed) == {"_Z1kPf": expected}


def test_an_unknown_launch_gets_an_upper_bound_and_an_impossible_one_is_named():
    assert resource_row(KernelResources("k", 128, 0, 0, 0), "sm_86")[-3:] == ["?", "≤ 33%", ""]
    too_many = KernelResources("k", 128, 0, 0, 0, dynamic_bytes=0, threads=1024)
    assert resource_row(too_many, "sm_86")[-2:] == ["0%", "registers: it can't launch"]


def test_a_quiet_step_says_that_it_goes_on():
    said = []
    with never_silent(lambda: "building", said.append, quiet_s=0.01):
        while not said:
            time.sleep(0.01)
    assert said[0].startswith("still building, ")
    with counting(5, "judging", said.append, done=2) as finished:
        finished("req_0")
    assert said[-1] == "[3/5] req_0"
