"""The sanitizer step, on findings that may not be the team's."""

import pytest
from sanitizer_samples import CUBLAS_RACE, GROUP_SYNC, ONE_ERROR, ONE_RACE, uninitialized
from test_pipeline import execute, run, single, use_script  # noqa: F401

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.runs.manifest import Step

pytestmark = pytest.mark.usefixtures("single")
RUNS, RUNS_UNLIMITED = '"${@:7}"', '"${@:9}"'


@pytest.mark.parametrize(
    ("tool", "lines", "then", "nvcc", "state"),
    [
        ("racecheck", [*CUBLAS_RACE, ONE_RACE], RUNS_UNLIMITED, "13.2.78", "passed"),
        ("racecheck", [*CUBLAS_RACE, ONE_RACE], "false", "13.2.78", "unavailable"),
        ("synccheck", [*GROUP_SYNC, ONE_ERROR], "false", "13.0.88", "unavailable"),
        ("synccheck", [*GROUP_SYNC, ONE_ERROR], RUNS, "13.0.88", "unavailable"),
        ("synccheck", [*GROUP_SYNC, ONE_ERROR], "false", "13.2.78", "failed"),
        ("initcheck", [*uninitialized("ampere_sgemm_64x32_tn"), ONE_ERROR], RUNS, "13.0.88", "failed"),
    ],
)
def test_only_a_fault_fails_the_variant(run, tool, lines, then, nvcc, state):  # noqa: F811
    manifest = run.load()
    manifest.tools["nvcc"], manifest.variants[0].steps = nvcc, {tool: Step()}
    run.save(manifest)
    text = "\n".join(f"========= {line}" for line in ("COMPUTE-SANITIZER", *lines))
    use_script(run, "compute-sanitizer", f"echo '{text}' > \"$4\"\n{then}")
    manifest = execute(run, [tool])
    step = manifest.variants[0].steps[tool]
    assert (step.state, "warning" in step.detail) == (state, state != "failed")
    assert any("inside cuBLAS" in note for note in manifest.notes) is (state == "passed")
    results = load_results(run)
    assert results.manifest.variants[0].state(tool) == state
    assert bool(results.hazards["baseline"]) is (state == "failed")
