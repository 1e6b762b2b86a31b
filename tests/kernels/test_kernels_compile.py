"""What the compiler alone can say about our kernels, above all for the A40, on which no test here runs."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest
from kernel_builds import WORKSPACE

from gpt2_prof.measure.bench.runner import build_library, sources_of
from gpt2_prof.toolchain.build import BuildOptions
from gpt2_prof.toolchain.discovery import find_toolkit

pytestmark = pytest.mark.nvcc

VARIANTS = ["baseline", *WORKSPACE.overlays, "prototypes"]
PROGRAM = Path(__file__).with_name("pretend_a40.cu")
COURSE_FLAGS = ["-O3", "-arch=sm_86", "-std=c++17", "-rdc=true", "-g", "-lineinfo"]
A40_SHARED_BYTES_PER_BLOCK = 101376
SPILLING = """
__global__ void __launch_bounds__(1024) crowded(float* x, int n) {
    float v[128];
#pragma unroll
    for (int i = 0; i < 128; i++) v[i] = x[i];
    for (int trip = 0; trip < n; trip++)
#pragma unroll
        for (int i = 0; i < 128; i++) v[i] = v[i] * v[(i + 1) % 128] + 1;
#pragma unroll
    for (int i = 0; i < 128; i++) x[i] = v[i];
}
int main() {}
"""


def nvcc(folder, *arguments):
    """What ptxas reports."""
    toolkit = find_toolkit()
    command = [toolkit.nvcc, "-Xptxas=-v", "-isystem", toolkit.cublas_include, *arguments]
    # A copy, since another thread may change the environment while this one starts nvcc.
    done = subprocess.run(command, cwd=folder, env=dict(os.environ), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stderr


def as_the_course_builds(folder, *defines):
    toolkit = find_toolkit()
    wrapped = [f"--wrap={name}" for name in re.findall(r"__wrap_(\w+)", (folder / "main.cu").read_text())]
    link = [
        "-Xlinker",
        ",".join([f"-rpath={toolkit.cublas_libraries[0].parent}", *wrapped]),
        *toolkit.link_flags,
    ]
    return nvcc(folder, *COURSE_FLAGS, *defines, "main.cu", "-o", "program", *link)


def as_gpt2prof_builds(folder, *defines):
    """Without -rdc=true, ptxas allots registers differently."""
    return nvcc(folder, *BuildOptions(find_toolkit(), "sm_86").flags, *defines, "-cubin", "main.cu")


def spills(report):
    """The functions that spill, and their bytes. A report that can't be read is no evidence of none."""
    functions = re.findall(
        r"properties for (\S+)\s+\d+ bytes stack frame, (\d+) bytes spill stores, (\d+) bytes", report
    )
    assert len(functions) >= report.count("Compiling entry function") > 0, report
    return {name: int(stores) + int(loads) for name, stores, loads in functions if int(stores) + int(loads)}


@pytest.fixture(scope="module")
def compiled(request, tmp_path_factory):
    """compiled(variant) is (its folder, the course's build, ours for sm_86, ours for Hopper), as futures."""
    hopper = BuildOptions(find_toolkit(), "sm_90a")

    @cache
    def start(variant):
        library = {"prototypes": "prototypes", "op_10": "split_k"}.get(variant, "model")
        sources, folder = sources_of(WORKSPACE, variant), tmp_path_factory.mktemp(variant)
        sources.stage(folder)
        shutil.copy(PROGRAM, folder / "main.cu")
        defines = ["-DWITH_PROTOTYPES"] * (variant == "prototypes")
        reports = [pool.submit(how, folder, *defines) for how in (as_the_course_builds, as_gpt2prof_builds)]
        return folder, *reports, pool.submit(build_library, sources, hopper, library)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for item in request.session.items:
            if item.path == request.path and "variant" in item.fixturenames:
                start(item.callspec.params["variant"])
        yield start
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("how", [as_the_course_builds, as_gpt2prof_builds])
def test_a_kernel_that_spills_is_caught(tmp_path, how):
    (tmp_path / "main.cu").write_text(SPILLING)
    assert ["crowded" in name for name in spills(how(tmp_path))] == [True]


@pytest.mark.parametrize("variant", VARIANTS)
def test_builds_with_the_courses_flags_and_does_not_spill(compiled, variant):
    _, course, ours, _ = compiled(variant)
    assert (spills(course.result()), spills(ours.result())) == ({}, {})


@pytest.mark.parametrize("variant", VARIANTS)
def test_builds_for_hopper(compiled, variant):
    build = compiled(variant)[3].result()
    assert build.ok, build.errors
    assert ("wgmma" in build.ptx.read_text()) == (variant in ("req_1", "op_10", "fastest"))


@pytest.mark.parametrize(
    "variant", [variant for variant in VARIANTS if variant != "req_2"]
)  # cuBLAS needs a GPU
def test_shared_memory_fits_an_a40(compiled, variant):
    folder, course, _, _ = compiled(variant)
    static = max(map(int, re.findall(r"(\d+) bytes smem", course.result())), default=0)
    launches = subprocess.run([folder / "program"], capture_output=True, text=True)
    assert launches.returncode == 0, launches.stderr
    dynamic = max(map(int, launches.stdout.split()))
    assert static <= 48 * 1024 and dynamic <= A40_SHARED_BYTES_PER_BLOCK
    assert dynamic > 0 or variant not in ("req_1", "req_5", "op_10", "fastest", "prototypes")


@pytest.mark.parametrize("variant", ["req_0"])
def test_tiles_are_chosen_to_fit_a_t4(compiled, variant):
    folder, course, _, _ = compiled(variant)
    course.result()
    launches = subprocess.run([folder / "program"], capture_output=True, text=True, env={"PRETEND_T4": "1"})
    assert launches.returncode == 0, launches.stderr
    assert 0 < max(map(int, launches.stdout.split())) <= 64 * 1024


def test_no_header_has_the_guard_of_one_of_the_courses_cpu_kernels():
    """Two of the course's programs include those first, which would leave ours empty."""
    taken = {"ATTENTION", "ENCODER", "GELU", "LAYERNORM", "LOCAL_ATTENTION", "MATMUL", "RESIDUAL"}
    texts = [path.read_text() for path in WORKSPACE.root.glob("kernels*/*.cuh")]
    guards = {name for text in texts for name in re.findall(r"#\s*(?:ifndef|define)\s+(\w+)_CUH\b", text)}
    assert guards and guards.isdisjoint(taken)


@pytest.mark.parametrize("folder", ["kernels", "kernels_req_3"])
def test_each_softmax_has_the_launcher_that_the_courses_test_calls(folder, tmp_path):
    call = "void test(float* out, const float* inp) { softmax_forward(out, 0.125f, inp, 48, 64); }"
    (tmp_path / "main.cu").write_text(f'#include "{WORKSPACE.root / folder}/softmax.cuh"\n{call}\n')
    assert "softmax" in nvcc(tmp_path, *COURSE_FLAGS, "-c", "main.cu")
