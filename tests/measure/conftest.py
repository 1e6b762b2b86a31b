import pytest
from stand_in import TINY, compile_library

from gpt2_prof.measure.weights import random_checkpoint


@pytest.fixture(scope="session")
def cpu_library(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("stand-in") / "model.so")


@pytest.fixture(scope="session")
def tiny_checkpoint():
    return random_checkpoint(TINY)
