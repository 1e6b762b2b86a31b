"""Which ops a restructured gpt2.cuh leaves callable, and which of its calls get a range."""

from pathlib import Path

import pytest
from restructured.restructured_overlays import UNCALLABLE, restructured
from team_workspaces import build_variants, open_workspace

from gpt2_prof.core import InputError, Variant
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.toolchain.instrument import instrumented_model
from gpt2_prof.workspace.sources import Sources


@pytest.fixture
def team(tmp_path):
    return restructured(tmp_path / "team")


def sources(root, variant):
    return open_workspace(root)[1].sources(Variant.named(variant))


def made_of(model, header):
    files = {"gpt2.cuh": f'#include "kernels/own.cuh"\n{model}', "kernels/own.cuh": header}
    return Sources(Variant(), {name: text.encode() for name, text in files.items()}, {})


def test_only_dropped_and_changed_ops_are_left_to_the_logits(team):
    found = {name: sources(team, name) for name in UNCALLABLE}
    lost = {name: [n for n, op in REQUIRED_OPS.items() if not own.defines(op)] for name, own in found.items()}
    assert lost == UNCALLABLE


def test_a_missing_header_is_refused_unless_the_model_has_dropped_it(team):
    (team / "kernels" / "gelu.cuh").unlink()
    assert "kernels/gelu.cuh" not in sources(team, "dropped").contents
    for variant in ("baseline", "fused"):  # fused no longer calls it, but still includes it
        with pytest.raises(InputError, match=r"lacks kernels/gelu\.cuh"):
            sources(team, variant)


@pytest.mark.parametrize(
    ("definition", "is_callable"),
    [
        ("void gelu_forward(float* __restrict__ out, const float inp[], size_t n) {}", True),
        ("void gelu_forward(float* out, float* inp, int n, cudaStream_t s = 0) {}", True),
        ("template <class T> void gelu_forward(T* out, const T* inp, int n) {}", True),
        ("void gelu_forward(float* x, int n) {} void gelu_forward(float* y, float* x, int n) {}", True),
        ("void gelu_forward(float* out, float* inp, int n, cudaStream_t s) {}", False),
        ("void gelu_forward(float* x, int n, cudaStream_t s) {}", False),
        ("void gelu_forward(half* out, half* inp, int n) {}", False),
        ("template <bool Exact> void gelu_forward(float* out, float* inp, int n) {}", False),
        ("// void gelu_forward(float* out, float* inp, int n) {}", False),
    ],
)
def test_an_op_is_callable_if_it_takes_the_courses_arguments(definition, is_callable):
    assert made_of("", definition).defines(REQUIRED_OPS["gelu"]) is is_callable


@pytest.mark.parametrize(
    ("statement", "has_range"),
    [
        ("fuse(a, (b));", True),
        ("if (f(a)) ours::fuse<2, true>(a); ", True),
        ("for (int i = 0; i < 2; i++)\n#ifdef A\n fuse(\na);\n#endif\n", True),
        ("int n = (int) fuse(a);", False),
        ("check(fuse(a));", False),
        ('puts("; fuse(a);"); // fuse(a);\n', False),
        ("thing.fuse(a);", False),
        ("} __global__ void kernel() { fuse(a);", False),
    ],
)
def test_only_a_statement_on_the_host_gets_a_range_and_no_line_moves(statement, has_range):
    header = "__host__ __device__ int fuse(int a) { return a; }"
    ranged, plain = (
        instrumented_model(made_of(f"void gpt2_forward() {{\n{statement}\n}}", text), Path("/staged"))
        for text in (header, "")
    )
    assert (b'"call fuse"' in ranged) is has_range
    assert ranged.count(b"\n") == plain.count(b"\n")


@pytest.mark.nvcc
def test_a_clashing_header_stays_out_and_a_changed_op_keeps_its_kernels(team):
    builds = build_variants(team, ["dropped", "graph"])
    assert {name: build.errors for name, build in builds.items() if not build.ok} == {}
    assert not builds["dropped"].program.ops["gelu"].kernels
    assert [kernel.name for kernel in builds["graph"].program.ops["residual"].kernels] == ["residual_kernel"]
