"""Code that would run for ever or fill memory has no design, and raises nothing."""

import pytest
from design_kernels import TILED, design, edited

FRAGMENT = "wmma::fragment<wmma::accumulator, %s, float> f; %s wmma::store_matrix_sync(out, f, N, by_rows);"


@pytest.mark.parametrize(
    "code",
    [
        "while (true) {}",
        "for (int i = 0; i < 4000; i++) for (int j = 0; j < 4000; j++) out[id] = 0;",
        "long n = 3; for (int i = 0; i < 64; i++) n *= n; out[n] = 0;",
        "out[again(N)] = 0;",
        "out[N / (K - K)] = 0;",
        "__pipeline_memcpy_async(&left[0][0], a, 1 << 30);",
        FRAGMENT % ("160000, 80000, 8", ""),
        FRAGMENT % ("16, 16, 8", "for (int i = 0; i < 4000; i++) for (int j = 0; j < 4000; j++)"),
        "if (id < N { out[id] = ;",
    ],
)
def test_in_a_kernel(code):
    recursive = "__device__ int again(int n) { return again(n - 1) + again(n - 2); }"
    assert design(recursive + edited(TILED, ("float sums", f"{code} float sums"))).output is None


@pytest.mark.parametrize("code", ["for (;;) for (;;) for (;;) {}", "again();"])
def test_before_the_launch(code):
    recursive = "void again() { again(); again(); again(); }"
    assert design(recursive + edited(TILED, ("product<0>", f"{code} product<0>"))).output is None
