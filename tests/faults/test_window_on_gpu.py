"""The first attempt's windowed attention on a GPU, as it is and with bugs planted. All run at once."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from stand_in_window import confident_checkpoint, sampled_text
from team_workspaces import REPOSITORY, copy

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.window import window_sweep
from gpt2_prof.core import ModelConfig, Variant
from gpt2_prof.measure.pipeline import execute
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.measure.steps import RUNNERS
from gpt2_prof.measure.text.perplexity import run_perplexity
from gpt2_prof.ops import local_attention as window
from gpt2_prof.runs.records import Scored
from gpt2_prof.toolchain.gpu import choose_arch
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]

EXAMPLE = REPOSITORY / "examples" / "first_attempt"
SMALL = ModelConfig(vocab=1000, layers=1, heads=4, channels=256, padded_vocab=1024)
PRODUCT, INCLUDE = "weights[i] * values[i * HS + d]", "#include <float.h>"
# Each overlay's edits to the right kernel, and the steps that it takes.
PLANTED = {
    "right": ({}, ("verify", "perplexity", "window")),
    "sanitized": ({}, ("memcheck", "initcheck")),
    "keys_128": ({"max(0, t - WINDOW_SIZE)": "max(0, t - WINDOW_SIZE + 1)"}, ("verify", "window")),
    "fp16": (
        {INCLUDE: f"{INCLUDE}\n#include <cuda_fp16.h>"}
        | {PRODUCT: "weights[i] * __half2float(__float2half(values[i * HS + d]))"},
        ("verify",),
    ),
    "tf32": (
        {INCLUDE: f"{INCLUDE}\n#include <mma.h>"}
        | {PRODUCT: "weights[i] * nvcuda::wmma::__float_to_tf32(values[i * HS + d])"},
        ("verify",),
    ),
    "race": ({"largest);\n    __syncthreads();": "largest);"}, ("racecheck",)),
}
SIGMOID_GELU = """#pragma once
__global__ void sigmoid_gelu_kernel(float* out, const float* inp, int N) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) out[i] = inp[i] / (1.0f + expf(-1.702f * inp[i]));
}
void gelu_forward(float* out, float* inp, int N) {
    sigmoid_gelu_kernel<<<(N + 255) / 256, 256>>>(out, inp, N);
}
"""
STEPS_OF = {name: steps for name, (_, steps) in PLANTED.items()} | {"sigmoid": ("verify", "perplexity")}


def planted_workspace(root, name):
    """The first attempt's baseline, and one overlay."""
    for folder in ("kernels", "utils"):
        copy(EXAMPLE / folder, root / folder)
    shutil.copy(EXAMPLE / "gpt2.cuh", root)
    (overlay := root / f"kernels_{name}").mkdir()
    if name == "sigmoid":
        (overlay / "gelu.cuh").write_text(SIGMOID_GELU)
        (root / "gpt2prof.toml").write_text("[overlays.sigmoid]\nchanges_output = true\n")
    else:
        source = (EXAMPLE / "kernels_req_5" / "local_attention.cuh").read_text()
        for old, new in PLANTED[name][0].items():
            assert old in source
            source = source.replace(old, new)
        (overlay / "local_attention.cuh").write_text(source)
    project = Project.here(root)
    return project, Workspace.open(project, root, None)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    home = tmp_path_factory.mktemp("window")
    weights = confident_checkpoint(home / "small.bin", SMALL)
    with ThreadPoolExecutor(len(STEPS_OF) + 1) as pool:
        text = pool.submit(sampled_text, weights, 512, "cuda")

        def measure(name):
            project, workspace = planted_workspace(home / name, name)
            variants, steps = [Variant.named(name)], STEPS_OF[name]
            request = RunRequest(
                project, workspace, variants, choose_arch(), ["1x35"], str(weights), steps=steps
            )
            run = prepare_run(request, home / name / "runs", print)
            execute(
                run, steps, print, RUNNERS | {"perplexity": partial(run_perplexity, tokens=text.result())}
            )
            return load_results(run)

        return dict(zip(STEPS_OF, pool.map(measure, STEPS_OF), strict=True))


def first_failure(results, name):
    return next(check for check in results[name].checks[name] if not check.passed)


@pytest.mark.parametrize("name", ["right", "sanitized", "sigmoid"])
def test_right_kernels_pass_every_step(results, name):
    assert {step.state for step in results[name].manifest.record(name).steps.values()} == {"passed"}


def test_the_right_kernel_is_timed_and_scores_as_the_reference_window_does(results):
    assert len(window_sweep(results["right"], "right").speedups) == 9
    kernel, reference = (
        results["right"].perplexities["right", one] for one in (Scored.KERNEL, Scored.WINDOW)
    )
    assert kernel.perplexity == pytest.approx(reference.perplexity, rel=1e-3)


def test_128_keys_are_named_and_timed_only_within_the_window(results):
    first = first_failure(results, "keys_128")
    assert (first.shape.T, first.cause) == (129, str(window.TOO_FEW))
    assert max(shape.T for shape in window_sweep(results["keys_128"], "keys_128").windowed) == 128


@pytest.mark.parametrize("name", ["fp16", "tf32"])
def test_rounding_within_our_limit_misses_the_courses(results, name):
    first = first_failure(results, name)
    assert first.relative_error < first.relative_limit
    assert first.strict_misses and first.cause == str(window.NARROW_TYPE)


def test_racecheck_sees_a_kernel_that_no_pass_calls(results):
    assert {hazard.kernel for hazard in results["race"].hazards["race"]} == {"local_attention_kernel"}


def test_an_approximate_gelu_is_excused_and_priced(results):
    assert {check.op for check in results["sigmoid"].checks["sigmoid"] if check.excused} == {
        "gelu",
        "forward",
    }
    assert results["sigmoid"].output_cost("sigmoid").ratio == pytest.approx(1, abs=0.05)
