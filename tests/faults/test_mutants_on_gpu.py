"""Every mutant and every bundled variant through the real `verify`, on random weights and on GPT-2's.

GPT2PROF_TEST_WEIGHTS names the real weights on a machine that can't download them.
"""

import os

import pytest
from mutants import MUTANTS, assert_is_caught, write_mutant
from path_mutants import PATH_MUTANTS, SANITIZER_MUTANTS, write_overlay
from path_verdicts import assert_is_caught_truly
from right_variants import RIGHT_VARIANTS
from team_workspaces import REPOSITORY, ours

from gpt2_prof.core import InputError, Variant
from gpt2_prof.measure.pipeline import execute
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, SANITIZERS
from gpt2_prof.toolchain.gpu import choose_arch
from gpt2_prof.workloads.hard_weights import HARD_WEIGHTS
from gpt2_prof.workloads.weights import RANDOM, find_checkpoint
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]

REAL = os.environ.get("GPT2PROF_TEST_WEIGHTS", "openai-community/gpt2")
TILED = "req_0+req_3+req_6"  # each of these picks its kernels by size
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


def checked(root, names, shape, weights, steps=("verify",)):
    variants, project = list(map(Variant.named, names)), Project.here(root)
    workspace = Workspace.open(project, root, None)
    request = RunRequest(
        project, workspace, variants, choose_arch(), [shape], weights, steps=("build", *steps)
    )
    run = prepare_run(request, root / "runs", print)
    execute(run, steps, print)
    return run


def with_overlays(root, entries, weights):
    """Return the run, and the variant of each entry."""
    variants = {name: write_overlay(name, entry, root) for name, entry in entries.items()}
    return checked(root, variants.values(), "4x64", weights), variants


@pytest.fixture(scope="module")
def mutated(root, weights):
    return checked(root, MUTANTS, "1x256", weights)


@pytest.fixture(scope="module")
def with_wrong_paths(root, weights):
    return with_overlays(root, PATH_MUTANTS, weights)


@pytest.fixture(scope="module")
def bundled(root, weights):
    return checked(root, BUNDLED, "4x1024", weights)


@pytest.fixture(scope="module")
def unusual(root, weights):
    return with_overlays(root, {name: own for name, own in RIGHT_VARIANTS.items() if not own.flags}, weights)


@pytest.fixture(scope="module")
def sanitized(root):
    names = [write_overlay(name, entry, root) for name, entry in SANITIZER_MUTANTS.items()]
    return checked(root, [*names, TILED], "4x64", RANDOM, CORRECTNESS_STEPS)


def complaints(checks):
    return [check.describe() for check in checks if check.warning or not check.passed]


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_is_caught_and_named(mutated, name):
    assert_is_caught(name, mutated.checks(name))


@pytest.mark.parametrize("name", PATH_MUTANTS)
def test_a_wrong_path_is_caught_with_a_true_cause_or_none(with_wrong_paths, name):
    run, variants = with_wrong_paths
    assert_is_caught_truly(name, run.checks(variants[name]))


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_variant_passes_without_a_warning(bundled, name):
    verification = bundled.verification(name)
    assert complaints(verification.checks) == []
    assert {scan.site for scan in verification.scans if scan.op == "forward"} > HARD_WEIGHTS.keys()
    assert verification.cublas


@pytest.mark.parametrize("name", RIGHT_VARIANTS)
def test_right_but_unusual_code_passes(unusual, weights, tmp_path, name):
    if (entry := RIGHT_VARIANTS[name]).flags:
        (ours(tmp_path) / "gpt2prof.toml").write_text(f"[build]\nflags = {list(entry.flags)}\n")
        run, variants = with_overlays(tmp_path, {name: entry}, weights)
    else:
        run, variants = unusual
    step = run.load().record(variants[name]).steps["verify"]
    assert step.state == "passed" and complaints(run.checks(variants[name])) == []
    assert step.missed_kernels == [f"`{kernel}`" for kernel in entry.unlaunched]


@pytest.mark.parametrize("name", SANITIZER_MUTANTS)
def test_a_sanitizer_watches_a_kernel_that_only_large_inputs_launch(sanitized, name):
    entry = SANITIZER_MUTANTS[name]
    step = sanitized.load().record(name).steps[entry.tool]
    assert step.state == "failed" and entry.kernel in step.detail


def test_the_sanitizers_watch_every_kernel_of_right_code_and_find_nothing(sanitized):
    steps = sanitized.load().record(TILED).steps
    assert [(steps[tool].state, steps[tool].missed_kernels) for tool in SANITIZERS] == [("passed", [])] * 4
