"""A course-style repository, oddities and all, builds as it is."""

import shutil
import subprocess

import pytest
from team_workspaces import REPOSITORY, build_variants, copy, course, open_workspace

from gpt2_prof.rules.judge import judge
from gpt2_prof.toolchain.discovery import find_toolkit
from gpt2_prof.workspace.assignment import load_assignment

pytestmark = pytest.mark.nvcc
PLAIN = "milestone1"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return course(tmp_path_factory.mktemp("course") / "fall term")


def levels(root, variant, baseline):
    project, workspace = open_workspace(root, baseline)
    builds = build_variants(root, list(dict.fromkeys(["baseline", variant])), baseline)
    results = judge(builds[variant], builds["baseline"], workspace, load_assignment(project))
    return {result.rule: (result.level, result.message) for result in results}


def test_it_builds_and_is_left_untouched(gpt2prof, team):
    before = snapshot(team.parent)
    done = gpt2prof(
        "build", "baseline", "req_0", "op_17", "--workspace", team, "--baseline", PLAIN, "--arch", "sm_86"
    )
    assert done.returncode == 0, done.stdout
    assert snapshot(team.parent) == before


def test_rdc_and_an_overlays_own_model_are_used_where_needed(team):
    builds = build_variants(team, ["req_0", "op_17"], PLAIN)
    assert ["-rdc=true" in build.flags for build in builds.values()] == [False, True]
    assert [b"[op_17]" in build.library.read_bytes() for build in builds.values()] == [False, True]


def test_every_op_that_the_model_calls_opens_a_range(team):
    build = build_variants(team, ["req_0"], PLAIN)["req_0"]
    assert build.program.forward.device_digest == build.program.running.device_digest
    model = (build.staged / "gpt2prof_model.h").read_bytes()
    ranges = model.index(b"gpt2prof_ranges.h")
    assert (
        model.index(b"fused_residual.cuh")
        < model.index(b"#endif")
        < ranges
        < model.index(b"encoder_forward(")
    )


def test_the_lectures_tiling_passes_and_clutter_is_only_a_warning(team):
    found = levels(team, "req_0", PLAIN)
    warnings = {rule: message for rule, (level, message) in found.items() if level != "pass"}
    assert found["tiling"][0] == "pass"
    assert {rule: message.partition(":")[0] for rule, message in warnings.items()} == {
        "host-calls": "cudaDeviceSynchronize at kernels_req_0/residual.cuh",
        "identical-files": "kernels_req_0/gelu.cuh",
        "unused-files": "kernels_req_0/matmul_v2.cuh",
    }


def test_a_baseline_that_has_moved_on_is_noticed(team):
    level, message = levels(team, "baseline", None)["plain-baseline"]
    assert level == "warning"
    assert "matmul_forward reaches cublasSgemm" in message
    assert levels(team, "baseline", PLAIN)["plain-baseline"][0] == "pass"


def test_cublas_by_way_of_the_baseline_is_a_failure(team):
    copy(REPOSITORY / "kernels_req_3", team / "kernels_req_3")
    level, message = levels(team, "req_3", None)["no-cublas"]
    assert level == "failure"
    assert "the baseline does too" in message


@pytest.mark.parametrize("overlay", ["req_0", "req_1", "req_2", "req_3"])
def test_our_overlays_compile_with_the_courses_model_and_flags(tmp_path, overlay):
    """As the grader does it: the folder is copied over kernels/, and nothing of this tool takes part."""
    root = course(tmp_path)
    shutil.copytree(REPOSITORY / f"kernels_{overlay}", root / "kernels", dirs_exist_ok=True)
    (root / "main.cu").write_text('#include "gpt2.cuh"\nint main() { cublasCreate(&cublas_handle); }\n')
    toolkit = find_toolkit()
    flags = [
        "-O3",
        "-arch=sm_86",
        "-std=c++17",
        "-rdc=true",
        "-g",
        "-lineinfo",
        f"-I{toolkit.cublas_include}",
    ]
    done = subprocess.run(
        [toolkit.nvcc, *flags, "main.cu", "-o", "main", *toolkit.link_flags],
        cwd=root,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
