import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def measured_run(tmp_path):
    """Release 0.1.0 made and packed it on an H100: a two-layer model, and a variant that fails."""
    return shutil.copytree(Path(__file__).with_name("measured_run"), tmp_path / "measured")


@pytest.fixture
def imported_run(tmp_path):
    """Release 0.1.0 imported it from two made-up ncu pages that name different GPUs."""
    return shutil.copytree(Path(__file__).with_name("imported_run"), tmp_path / "imported")


@pytest.fixture
def format_2_runs(tmp_path):
    """Release 0.2.0 made them on a busy H200, with a two-layer model, so the times are noisy.

    `whole` is a packed run of Milestone 3, with generation, a window, a race, wrong values and a crash.
    Beside it are two runs with --op, and a sweep.
    """
    with tarfile.open(Path(__file__).with_name("format_2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "gpt2prof-runs"
