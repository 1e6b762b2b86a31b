"""KV caches as teams write them: how each is driven, that it links, and that its bugs are named on a GPU."""

import subprocess
import sys

import pytest
from cache_overlays import DEFINITIONS, RIGHT, WRONG, with_caches
from team_workspaces import REPOSITORY, build_variants, open_workspace

from gpt2_prof.core import ModelConfig, Variant
from gpt2_prof.measure.prepare import RunRequest
from gpt2_prof.workloads.generate import COURSE_GENERATION, Method
from gpt2_prof.workloads.weights import random_checkpoint
from gpt2_prof.workspace.generation import method_of, resizes

NARROW = ModelConfig(vocab=1000, heads=4, channels=128, padded_vocab=1024)
NAMED = {
    "position_0": ["generate at 1x5+4", "the step at position 5", "taken for position 0"],
    "embeds_0": ["generate at 1x5+4", "position 0's embedding"],
    "one_short": ["generate at 1x5+4", "one too short"],
    "shared_layers": ["generate at 1x5+4", "the layers share one cache"],
    "shared_sequences": ["generate at 3x7+3", "the sequences share one cache"],
    "not_reset": ["of a second sequence", "not reset"],
    "stays_in_prefill": ["g_is_prefill is still set"],
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return with_caches(tmp_path_factory.mktemp("caches") / "team")


def sources(root, variant):
    return open_workspace(root)[1].sources(Variant.named(variant))


@pytest.mark.parametrize(
    ("variant", "method", "reallocates"),
    [
        ("baseline", Method.RECOMPUTE, False),
        ("req_1", Method.RECOMPUTE, False),  # its matmul frees a buffer, which is not the model's
        ("op_13", Method.RECOMPUTE, True),
        ("req_6", Method.GLOBALS, False),
        ("req_6+req_4", Method.RECOMPUTE, False),
        ("own_globals", Method.GLOBALS, True),
        ("own_loop", Method.OWN_LOOP, True),
    ],
)
def test_the_sources_say_how_a_variant_generates(team, variant, method, reallocates):
    assert (method_of(sources(team, variant)), resizes(sources(team, variant))) == (method, reallocates)


def test_a_model_that_only_defines_and_frees_the_cache_has_none(workspace):
    model = (workspace / "gpt2.cuh").read_text().replace("struct GPT2 {", DEFINITIONS)
    (workspace / "gpt2.cuh").write_text(f"{model}void reset() {{ cudaFree(g_kv_cache); g_kv_cache = 0; }}\n")
    with (workspace / "kernels" / "attention.cuh").open("a") as attention:
        attention.write("// To do: use g_kv_cache.\nextern float *g_kv_cache;\n")
    assert method_of(sources(workspace, "baseline")) is Method.RECOMPUTE
    assert resizes(sources(REPOSITORY, "baseline"))


@pytest.mark.parametrize(
    ("code", "method"),
    [
        ("if (g_enable_kv_cache) decode(out, qkv, g_kv_cache, B);", Method.GLOBALS),
        ("attention_forward(out, on ? g_kv_cache : nullptr);", Method.GLOBALS),
        ("float* cache = g_kv_cache;", Method.GLOBALS),
        ("append<<<1, 32>>>((float4*)g_kv_cache);", Method.GLOBALS),
        ("if (g_kv_cache) decode(g_kv_cache);", Method.GLOBALS),
        ("if (g_kv_cache) cudaCheck(cudaFree(g_kv_cache));", Method.RECOMPUTE),
        ("if (nullptr == g_kv_cache) cudaMalloc((void**)&g_kv_cache, n);", Method.RECOMPUTE),
        ("cudaMemset(g_kv_cache, 0, n * sizeof(float));", Method.RECOMPUTE),
        ("cudaFree((void*)g_kv_cache);", Method.RECOMPUTE),
    ],
)
def test_a_model_that_hands_the_cache_on_has_one(workspace, code, method):
    with (workspace / "gpt2.cuh").open("a") as model:
        model.write(f"void step() {{ {code} }}\n")
    assert method_of(sources(workspace, "baseline")) is method


def test_only_a_run_that_compares_takes_in_a_variant_that_was_not_named(team):
    project, space = open_workspace(team)
    for steps, names in {("verify",): ["op_12"], ("verify", "timing"): ["req_0", "op_12"]}.items():
        request = RunRequest(project, space, space.resolve(["op_12"]), "sm_86", steps=steps)
        assert [variant.name for variant in request.variants] == names


def test_a_cache_generates_unasked_beside_the_baseline_alone(team):
    project, space = open_workspace(team)
    variants = space.resolve(["baseline", "req_3", "req_6"])
    unasked = RunRequest(project, space, variants, "sm_86", weights=str(random_checkpoint(NARROW)))
    assert unasked.settings.workloads == {"generate": [COURSE_GENERATION]}
    assert [unasked.generates(unasked.sources[variant]) for variant in variants] == [True, False, True]
    asked = RunRequest(project, space, variants, "sm_86", generate=["2x8+8"])
    assert all(asked.generates(asked.sources[variant]) for variant in variants)


@pytest.mark.nvcc
def test_a_cache_links_whoever_defines_its_globals(team):
    builds = build_variants(team, ["req_6", "own_globals", "own_loop"])
    assert {name: build.errors for name, build in builds.items() if not build.ok} == {}


@pytest.fixture(scope="module")
def verdicts(team):
    variants = ["baseline", "op_13", "req_6", *RIGHT, *WRONG]
    options = ["--shape", "1x8", "--weights", str(random_checkpoint(NARROW))]
    command = [sys.executable, "-m", "gpt2_prof", "verify", *variants, *options]
    done = subprocess.run(command, cwd=team, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    return {
        name: [line for line in done.stdout.splitlines() if line.startswith(f"{name}: ")] for name in variants
    }


@pytest.mark.gpu
@pytest.mark.nvcc
@pytest.mark.parametrize("variant", ["baseline", "req_6", *RIGHT])
def test_a_right_cache_passes(verdicts, variant):
    (line,) = verdicts[variant]
    assert line.startswith(f"{variant}: passed on")


@pytest.mark.gpu
@pytest.mark.nvcc
@pytest.mark.parametrize("bug", WRONG)
def test_a_bug_of_the_cache_is_named(verdicts, bug):
    (line,) = verdicts[bug]
    assert [words for words in NAMED[bug] if words not in line] == [], line
