"""Real nvcc builds of the baseline."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from team_workspaces import build_variants

from gpt2_prof.toolchain.compile import NVCC_STAGES
from gpt2_prof.toolchain.discovery import find_cublas, find_tool, find_toolkit
from gpt2_prof.toolchain.nvcc_stages import LeftToNvcc, compile_in_stages


@pytest.mark.nvcc
def test_a_killed_build_is_made_again_then_cached_until_its_own_sources_change(gpt2prof, workspace, tmp_path):
    cache = tmp_path / "a cache"
    env = os.environ | {"GPT2PROF_CACHE": str(cache)}
    command = [sys.executable, "-m", "gpt2_prof", "build", "baseline", "--arch", "sm_86"]
    first = subprocess.Popen(command, cwd=workspace, env=env, start_new_session=True)
    while not list(cache.glob("builds/*/build.ninja")):
        assert first.poll() is None
        time.sleep(0.05)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    before = {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}

    def build():
        return gpt2prof("build", "baseline", "--arch", "sm_86", cwd=workspace, env=env)

    assert build().stdout.startswith("baseline: built\n\nVariant")
    assert before == {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}
    (library,) = cache.glob("builds/*/model.so")
    assert "torch" not in subprocess.check_output(["readelf", "-d", library], text=True).split("RUNPATH")[0]

    (workspace / "kernels_req_0" / "matmul.cuh").write_text("not part of the baseline")
    assert build().stdout.startswith("baseline: unchanged\n\nVariant")
    with (workspace / "kernels" / "gelu.cuh").open("a") as header:
        header.write("#error changed\n")
    assert build().returncode == 1


@pytest.mark.nvcc
def test_a_compile_error_names_the_users_file_and_line(gpt2prof, workspace):
    header = workspace / "kernels_op_42" / "gelu.cuh"
    header.parent.mkdir()
    header.write_text(
        "// first line\nint oops = undeclared_name;\n" + (workspace / "kernels" / "gelu.cuh").read_text()
    )
    done = gpt2prof("build", "op_42", "--workspace", workspace)
    assert done.returncode == 1
    assert f"{header}(2): error" in done.stdout
    assert "undeclared_name" in done.stdout


@pytest.mark.parametrize(
    ("prefix", "folder"),
    [
        ("sdk/cuda/13.2", "lib64"),
        ("sdk/math_libs/13.2", "lib64"),
        ("site/nvidia/cu13", "lib"),
        ("site/nvidia/cublas", "lib"),
    ],
    ids=["toolkit", "HPC SDK", "CUDA 13 wheel", "CUDA 12 wheel layout"],
)
def test_cublas_is_found_in_each_of_its_homes(tmp_path, prefix, folder):
    for name in ("include/cublas_v2.h", f"{folder}/libcublas.so.13", f"{folder}/libcublasLt.so.13"):
        (tmp_path / prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / prefix / name).touch()
    home, site = tmp_path / "sdk/cuda/13.2", tmp_path / "site"
    assert find_cublas(home, "13", site)[0] == tmp_path / prefix / "include"
    assert find_cublas(home, "12", site) is None


def test_a_launcher_without_its_profiler_is_passed_over(tmp_path, monkeypatch):
    answers = {"toolkit": "ERROR : nsight-compute directory is not found", "bin": "Version 2026.1.1.0"}
    for folder, answer in answers.items():
        ncu = tmp_path / folder / "ncu"
        ncu.parent.mkdir()
        ncu.write_text(f"#!/bin/sh\necho '{answer}'\n")
        ncu.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "toolkit"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert find_tool("ncu") == tmp_path / "bin" / "ncu"


def test_a_chosen_tool_is_never_replaced_by_another():
    assert find_tool("sh") is not None
    assert find_tool("sh", {"sh": "/absent"}) is None
    assert find_tool("sh", {"sh": sys.executable}) == Path(sys.executable)


@pytest.mark.nvcc
def test_a_failed_build_keeps_its_errors_when_another_of_the_same_sources_begins(workspace):
    with (workspace / "kernels" / "gelu.cuh").open("a") as header:
        header.write("#error half done\n")
    failed = build_variants(workspace, ["baseline"])["baseline"]
    shutil.rmtree(failed.folder)
    assert "half done" in failed.errors[0]
    assert failed.error_place == ("kernels/gelu.cuh", failed.sources.text("kernels/gelu.cuh").count("\n"))


@pytest.mark.nvcc
def test_a_build_that_stops_before_the_compiler_starts_says_why(gpt2prof, workspace, tmp_path):
    (ninja := tmp_path / "bin" / "ninja").parent.mkdir()
    ninja.write_text("#!/bin/sh\nexit 1\n")
    ninja.chmod(0o755)
    path = f"{ninja.parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"GPT2PROF_CACHE": str(tmp_path / "cache"), "PATH": path}
    done = gpt2prof("build", "baseline", "--arch", "sm_86", cwd=workspace, env=env)
    assert done.returncode == 2
    assert "Ninja is required" in done.stderr.splitlines()[-1]


@pytest.mark.nvcc
def test_torch_is_imported_once_for_all_variants_and_edits(gpt2prof, workspace, tmp_path):
    imports = tmp_path / "imports"
    hook = "lambda event, of: event == 'import' and of[0] == 'torch' and open({!r}, 'a').write('x')"
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.addaudithook({hook.format(str(imports))})")
    env = os.environ | {"GPT2PROF_CACHE": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    assert gpt2prof("build", "baseline", "req_3", "--arch", "sm_86", cwd=workspace, env=env).returncode == 0
    with (workspace / "kernels" / "gelu.cuh").open("a") as header:
        header.write("#error edited\n")
    assert "#error edited" in gpt2prof("build", "baseline", "--arch", "sm_86", cwd=workspace, env=env).stdout
    assert imports.read_text() == "x"


@pytest.fixture
def nvcc_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.cu").write_text(
        "#include <cstdio>\n"
        "namespace { __device__ int counter; __global__ void show() { printf(TEXT, counter); } }\n"
        "#ifdef __CUDA_ARCH__\nDEVICE_ONLY\n#endif\n"
        "void launch() { show<<<1, 1>>>(); }\n"
    )
    flags = ["-O3", "-lineinfo", "-gencode=arch=compute_86,code=sm_86", '-DTEXT="a $b %d"', "--keep"]
    return [str(find_toolkit().nvcc), *flags, "-c", "a.cu", "-o", "a.o"]


def outputs_of(compile_object):
    compile_object()
    outputs = [Path(name).read_bytes() for name in ("a.o", "a.ptx")]
    for path in set(Path().iterdir()) - {Path("a.cu")}:
        path.unlink()
    return outputs


@pytest.mark.nvcc
def test_nvccs_stages_side_by_side_give_nvccs_own_bytes(nvcc_command):
    command = [*nvcc_command, "-DDEVICE_ONLY="]
    expected = outputs_of(lambda: subprocess.run(command, check=True))
    assert outputs_of(lambda: compile_in_stages(command)) == expected


@pytest.mark.nvcc
@pytest.mark.parametrize(
    "flags",
    [["-DDEVICE_ONLY=", "-MD"], ["-DDEVICE_ONLY=int first = 1;"]],
    ids=["another stage", "the front ends name the module differently"],
)
def test_what_the_stages_cannot_do_is_left_to_nvcc(nvcc_command, flags):
    command = [*nvcc_command, *flags]
    expected = outputs_of(lambda: subprocess.run(command, check=True))
    with pytest.raises(LeftToNvcc):
        compile_in_stages(command)
    assert outputs_of(lambda: subprocess.run([sys.executable, NVCC_STAGES, *command], check=True)) == expected
