import gc
import os
import shutil
from pathlib import Path

import pytest
from forked_command import run_forked
from hypothesis import settings
from stand_in import TINY, compile_library

from gpt2_prof.toolchain.gpu import find_gpu
from gpt2_prof.workloads.weights import random_checkpoint

REPOSITORY = Path(__file__).resolve().parent.parent

os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side, and idle threads of torch spin

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    absent = {
        "gpu": None if find_gpu() else "needs an NVIDIA GPU",
        "nvcc": None if shutil.which("nvcc") else "needs nvcc on PATH",
    }
    for item in items:
        for marker, reason in absent.items():
            if reason and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch and pandas


@pytest.fixture
def gpt2prof(tmp_path):
    """Run the real command, by default in an empty folder."""

    def run(*arguments, cwd=tmp_path, env=None):
        return run_forked([str(argument) for argument in arguments], cwd, env or os.environ)

    return run


@pytest.fixture
def workspace(tmp_path):
    """A copy of our own kernels that a test may change, at a path with a space."""
    root = tmp_path / "team repo"
    for folder in (REPOSITORY / "utils", *REPOSITORY.glob("kernels*")):
        shutil.copytree(folder, root / folder.name)
    shutil.copy(REPOSITORY / "gpt2.cuh", root)
    return root


@pytest.fixture(scope="session")
def cpu_library(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("stand-in") / "model.so")


@pytest.fixture(scope="session")
def tiny_checkpoint():
    return random_checkpoint(TINY)
