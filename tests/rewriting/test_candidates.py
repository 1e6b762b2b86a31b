"""The repairs that a recorded run offers to try, and the suggestions that go with them."""

import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from analysis.made_up_runs import ASSIGNMENT

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.analysis.timeline import HostWork
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.mechanical import candidates
from gpt2_prof.diagnoses.speed.bank_conflicts import BankConflicts
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.source.edits import rewritten
from gpt2_prof.toolchain.discovery import find_toolkit

RECORDED = Path(__file__).parents[1] / "diagnoses" / "recorded"


@cache
def example(final=False):
    results = load_results(RunFolder.example("first_attempt", final))
    return results, candidates(results, ASSIGNMENT)


def kinds_by_variant(found):
    return {variant: {c.kind for c in own} for variant, own in grouped(found, lambda c: c.variant).items()}


def test_each_mistake_of_the_example_is_repaired_where_it_was_made():
    _, found = example()
    kinds = kinds_by_variant(found)
    assert kinds[BASELINE] >= {"printf", "float"} and "swap" not in kinds[BASELINE]
    assert kinds["req_0"] == {"padding", "swap", "synchronize", "tile", "restrict"}
    assert kinds["req_1"] >= {"buffer", "padding"} and kinds["req_2"] == {"handle", "tf32"}
    assert [c.variant for c in found if c.kind in ("printf", "float")] == [BASELINE] * 2
    assert [(c.kind, c.ops) for c in found[:2]] == [("barrier", ["attention"]), ("barrier", ["layernorm"])]
    savings = [c.expected_ms for c in found if c.kind != "barrier"]
    assert savings == sorted(savings, reverse=True)


def test_a_gauge_reads_the_fault_in_the_run_that_shows_it():
    results, found = example()
    gauged = [c for c in found if c.gauge]
    assert len(gauged) >= 8
    assert all(c.gauge.read(results.main_profiles(c.variant)[-1]) > 0 for c in gauged)


@pytest.mark.slow
def test_no_repair_breaks_a_rule_of_the_course():
    results, _ = example()
    in_fp32 = ASSIGNMENT.overlays["req_2"].model_copy(update={"precision": "fp32"})
    strict = ASSIGNMENT.model_copy(update={"overlays": ASSIGNMENT.overlays | {"req_2": in_fp32}})
    assert kinds_by_variant(candidates(results, strict))["req_2"] == {"handle"}
    # There, padding and swizzling are measured against req_0, so it must keep its conflicts.
    assert {"padding", "swap"} & kinds_by_variant(example(final=True)[1])["req_0"] == {"swap"}


def test_a_race_in_a_helper_is_repaired_there(tmp_path):
    results = load_results(RunFolder(shutil.copytree(RECORDED / "correctness", tmp_path / "run")))
    (barrier,) = candidates(results, ASSIGNMENT)
    ((file, replacements),) = barrier.edits[0].replacements.items()
    repaired = rewritten(results.sources["bad_race"].texts[file], replacements)
    assert repaired.split() == results.sources["good_race"].texts[file].split()


@pytest.mark.nvcc
@pytest.mark.parametrize("variant", [BASELINE, "req_0", "req_1", "req_2", "req_3"])
def test_a_variants_repairs_compile_together(variant, tmp_path):
    results, found = example()
    edits = [c.edits[0].replacements for c in found if c.variant == variant]
    for file, text in results.sources[variant].texts.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(rewritten(text, (own for edit in edits for own in edit.get(file, ()))))
    (tmp_path / "all.cu").write_text("".join({f'#include "{file}"\n' for edit in edits for file in edit}))
    toolkit = find_toolkit()
    flags = ["-arch=sm_86", "-std=c++17", f"-I{toolkit.cublas_include}", "-ptx"]
    subprocess.run([toolkit.nvcc, *flags, "all.cu"], cwd=tmp_path, check=True)
    assert ".entry" in (tmp_path / "all.ptx").read_text()


KERNEL = """__global__ void tiled_matmul_kernel(float* out, const float* a, int K) {
    __shared__ float p[32][32], q[32][64], wide[32][256];
    int tx = threadIdx.x, ty = threadIdx.y;
    if (tx < K) {
        q[tx][ty] = a[tx];
    } else {
        q[tx][ty] = 0.0f;
    }
    out[0] = p[ty][K] * q[tx][K];
    out[1] = wide[ty][tx * 8];
    out[2] = q[ty][tx * 2];
}
void matmul_forward(float* out, const float* a, int K) {
    tiled_matmul_kernel<<<1, dim3(32, 32)>>>(out, a, K);
}
"""


def conflicts_on(*numbers):
    """Return the diagnosis of that kernel, had ncu counted equal conflicts on these lines."""
    results, _ = example()
    record, file = results.manifest.record("req_0"), "kernels/matmul.cuh"
    source = TeamSource(record, {record.files[file]: KERNEL})
    part = results.main_profiles("req_0")[-1].parts["fc"]
    lines = [LineCounters(file=file, line=n, wavefronts=320, ideal_wavefronts=10) for n in numbers]
    part = replace(part, counters=replace(part.counters, lines=lines))
    case = PartCase.of(replace(results, sources={**results.sources, "req_0": source}), part)
    return BankConflicts(case, 0.5, part.counters, 32)


def test_a_merged_store_is_blamed_on_the_first_branch():
    assert [spot.place.line for spot in conflicts_on(7).spots] == [5]
    assert [spot.place.line for spot in conflicts_on(5, 7).spots] == [5, 7]


def test_padding_is_suggested_only_where_it_helps():
    assert conflicts_on(9).suggestion == "Pad each row of `q` by 1 element."
    assert "pad" not in conflicts_on(10).suggestion.lower()
    partly = conflicts_on(9, 11)
    assert "No pad helps at `kernels_req_0/matmul.cuh:11`" in partly.suggestion
    assert partly.offer().share == 0.5


def test_weights_are_not_to_be_copied_to_constant_memory_once():
    sync = next(c.problem for c in example()[1] if c.kind == "synchronize")
    copying = replace(sync, work=HostWork("cudaMemcpyToSymbol", 50, ["layernorm"], 1.0, None))
    assert "in each call with `cudaMemcpyToSymbolAsync`" in copying.repair and copying.offer() is None
