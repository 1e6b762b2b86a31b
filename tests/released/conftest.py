import shutil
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
