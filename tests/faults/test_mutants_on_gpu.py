"""Every mutant and every bundled variant through the real `verify`, on random weights and on GPT-2's.

GPT2PROF_TEST_WEIGHTS names the real weights on a machine that can't download them.
"""

import os

import pytest
from mutants import MUTANTS, assert_is_caught, write_mutant
from team_workspaces import REPOSITORY, open_workspace, ours

from gpt2_prof.core import InputError, Variant
from gpt2_prof.measure.pipeline import execute
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.toolchain.gpu import choose_arch
from gpt2_prof.workloads.weights import RANDOM, find_checkpoint

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]

REAL = os.environ.get("GPT2PROF_TEST_WEIGHTS", "openai-community/gpt2")
BUNDLED = [
    "baseline",
    *(folder.name.removeprefix("kernels_") for folder in sorted(REPOSITORY.glob("kernels_*"))),
]


@pytest.fixture(scope="module", params=[RANDOM, REAL], ids=["random", "real"])
def weights(request):
    try:
        return str(find_checkpoint(request.param))
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = ours(tmp_path_factory.mktemp("mutants"))
    for name in MUTANTS:
        write_mutant(name, root / f"kernels_{name}")
    return root


def verified(root, names, shape, weights):
    variants, steps = list(map(Variant.named, names)), ("build", "verify")
    request = RunRequest(*open_workspace(root), variants, choose_arch(), [shape], weights, steps=steps)
    run = prepare_run(request, root / "runs", print)
    execute(run, ["verify"], print)
    return run


@pytest.fixture(scope="module")
def mutated(root, weights):
    return verified(root, MUTANTS, "1x256", weights)


@pytest.fixture(scope="module")
def bundled(root, weights):
    return verified(root, BUNDLED, "4x1024", weights)


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_is_caught_and_named(mutated, name):
    assert_is_caught(name, mutated.checks(name))


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_variant_passes_without_a_warning(bundled, name):
    checks = bundled.checks(name)
    assert [check.describe() for check in checks if check.warning or not check.passed] == []
    assert any(check.hard for check in checks) and bundled.verification(name).cublas
