"""A machine's compilers and driver are not the kernels' fault. The faulty tools here are mocks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpt2_prof.core import InputError
from gpt2_prof.toolchain import discovery, gpu
from gpt2_prof.toolchain.discovery import host_compilers

BUILD = ("build", "baseline", "--arch", "sm_86")
DRIVER = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGet(int* device, int index) { return *device = 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, "Mock GPU"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = 1ul << 35; return 0; }
int cuDeviceGetAttribute(int* value, int number, int device) { *value = number == 75 ? MAJOR : 0; return 0; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
"""


def script(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def shared_library(path: Path, source: str, *flags: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", *flags, "-o", str(path)]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.fixture
def command(tmp_path, workspace):
    """Run gpt2prof in a new process, with an empty cache and the mocks of `tmp_path`."""

    def run(*arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        env = os.environ | variables | {"GPT2PROF_CACHE": str(tmp_path / "cache"), "COLUMNS": "400"}
        env["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{env['PATH']}"
        env["LD_LIBRARY_PATH"] = f"{tmp_path / 'lib'}{os.pathsep}{env.get('LD_LIBRARY_PATH', '')}"
        program = [sys.executable, "-m", "gpt2_prof", *arguments]
        return subprocess.run(program, cwd=workspace, env=env, capture_output=True, text=True)

    return run


def mock_driver(tmp_path: Path, version: int, major: int) -> None:
    shared_library(tmp_path / "lib" / "libcuda.so.1", DRIVER, f"-DVERSION={version}", f"-DMAJOR={major}")


def assert_refused_at_once(done: subprocess.CompletedProcess[str], tmp_path: Path, words: str) -> None:
    assert done.returncode == 2 and words in done.stderr.splitlines()[-1]
    assert not list(tmp_path.glob("cache/builds/*/"))


@pytest.mark.parametrize(
    ("on_cray", "exported", "used"),
    [
        (True, {"CC": "cc", "CXX": "CC"}, {"CC": "gcc", "CXX": "g++"}),
        (False, {"CC": "/opt/cray/bin/cc", "CXX": "/opt/cray/bin/CC"}, {"CC": "gcc", "CXX": "g++"}),
        (True, {"CC": "cc", "CXX": "g++-12"}, {"CC": "gcc", "CXX": "g++-12"}),
        (True, {"CC": "clang", "CXX": "clang++"}, {"CC": "clang", "CXX": "clang++"}),
        (False, {"CC": "cc", "CXX": "c++"}, {"CC": "cc", "CXX": "c++"}),
        (True, {}, {}),
    ],
)
def test_only_crays_wrappers_are_replaced(tmp_path, monkeypatch, on_cray, exported, used):
    if on_cray:
        script(tmp_path / "CC", "")
    monkeypatch.setattr(os, "environ", exported | {"PATH": str(tmp_path)})
    assert host_compilers() == used


@pytest.mark.nvcc
def test_a_build_passes_over_crays_wrappers_and_uses_a_chosen_compiler(command, tmp_path):
    for name, real in {"cc": "gcc", "CC": "g++", "my-gcc": "gcc", "my-g++": "g++"}.items():
        script(tmp_path / "bin" / name, f'touch "$0.ran"; exec {real} "$@"')
    assert command(*BUILD, CC="cc", CXX="CC").returncode == 0
    assert not list(tmp_path.glob("bin/*.ran"))
    assert command(*BUILD, CC="my-gcc", CXX="my-g++").returncode == 0
    assert {path.stem for path in tmp_path.glob("bin/*.ran")} == {"my-gcc", "my-g++"}


@pytest.mark.nvcc
def test_a_missing_host_compiler_is_named(command, tmp_path):
    assert_refused_at_once(command(*BUILD, CXX="g++-99"), tmp_path, "g++-99 was not found")


@pytest.mark.nvcc
def test_a_host_compiler_that_nvcc_refuses_is_no_fault_of_the_kernels(command, tmp_path):
    script(tmp_path / "bin" / "gcc-99", 'exec gcc -U__GNUC__ -D__GNUC__=99 "$@"')
    done = command(*BUILD, CC="gcc-99")
    assert done.returncode == 2 and "refuses the host compiler (gcc versions later than" in done.stderr


@pytest.mark.nvcc
def test_a_library_that_cannot_be_loaded_here_has_compiled(command, tmp_path, workspace):
    stubs = tmp_path / "stubs"
    shared_library(stubs / "libdriver.so", "int ask_driver() { return 0; }", "-Wl,-soname,libdriver.so.1")
    (workspace / "gpt2prof.toml").write_text(f'[build]\nflags = ["-L{stubs}", "-ldriver"]')
    with (workspace / "kernels" / "gelu.cuh").open("a") as header:
        header.write('extern "C" int ask_driver();\ninline int answer = ask_driver();\n')
    assert command(*BUILD).stdout.startswith("baseline: built")
    (library,) = tmp_path.glob("cache/builds/*/model.so")
    assert "libdriver.so.1 => not found" in subprocess.check_output(["ldd", library], text=True)


@pytest.mark.nvcc
def test_an_nvcc_too_old_for_the_gpu_or_the_arch(command, tmp_path):
    assert_refused_at_once(command("build", "--arch", "sm_990"), tmp_path, "can't compile for sm_990")

    # A toolkit of CUDA 12.4, with a cuBLAS.
    for name in ("include/cublas_v2.h", "lib/libcublas.so.12", "lib/libcublasLt.so.12"):
        script(tmp_path / name, "")
    script(tmp_path / "bin" / "nvcc", 'echo "release 12.4, V12.4.131"')
    cause = "nvcc 12.4.131 is too old for sm_120, which needs 12.8 or newer"
    assert_refused_at_once(command("check", "--arch", "sm_120"), tmp_path, cause)
    mock_driver(tmp_path, 99_000, major=12)
    assert_refused_at_once(command("run", "--weights", "random"), tmp_path, cause)
    assert cause in (done := command("doctor")).stdout and done.returncode == 2


@pytest.mark.nvcc
def test_a_torch_too_new_for_the_driver(command, tmp_path):
    mock_driver(tmp_path, 11_040, major=8)
    cause = "and this one is for CUDA 11.4; install a PyTorch built for CUDA 11"
    assert_refused_at_once(command("run", "--weights", "random"), tmp_path, cause)
    assert cause in (done := command("doctor")).stdout and done.returncode == 2
    assert "build with a CUDA 11 toolkit" in done.stdout and "Mock GPU" in done.stdout


@pytest.mark.parametrize(
    ("line", "driver", "refused"),
    [
        ("cuda: Optional[str] = '13.0'", "CUDA 12.9", True),
        ("cuda = '13.0'", "CUDA 12.9", True),
        ("cuda = '12.8'", "CUDA 12.2", False),
        ("cuda = '12.8'", "CUDA 13.0", False),
        ("cuda: Optional[str] = None", "CUDA 12.2", False),
        ("cuda = '13.0'", None, False),
    ],
)
def test_only_the_drivers_major_version_counts(tmp_path, monkeypatch, line, driver, refused):
    (tmp_path / "version.py").write_text(f"__version__ = '2.14.1'\n{line}\n")
    monkeypatch.setattr(discovery, "torch_folder", lambda: tmp_path)
    monkeypatch.setattr(gpu, "driver_version", lambda: driver)
    if refused:
        with pytest.raises(InputError, match="needs a driver for CUDA 13"):
            gpu.require_driver_for_torch()
    else:
        gpu.require_driver_for_torch()
