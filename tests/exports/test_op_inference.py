import pytest
from export_samples import pass_calls
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.core import ModelConfig
from gpt2_prof.runs.inference import infer_places, site_by_name

GEMM = "ampere_sgemm_128x64_tn"
CUTLASS = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_32x6_tn_align4>(T1::Params)"
REDUCE = "void cublasLt::splitKreduce_kernel<(int)32>(int)"
STYLES = {
    "plain": {},
    "one library kernel throughout": {"matmul": [GEMM], "attention": [GEMM, "softmax()", GEMM]},
    "bias after": {"matmul": [CUTLASS, "add_bias()"], "attention": ["permute()", GEMM, "softmax()", GEMM]},
    "bias before": {"matmul": ["fill_bias()", GEMM], "attention": [GEMM, "softmax()", GEMM]},
    "split-K": {"matmul": [GEMM, REDUCE], "attention": [GEMM, REDUCE, "softmax()", GEMM]},
    "names that say nothing": {"matmul": ["my_fast_one()"], "attention": ["step1()", "step2()"]},
}


def flat(calls):
    launches = [(kernel, site, call) for call, (site, kernels) in enumerate(calls) for kernel in kernels]
    return (list(column) for column in zip(*launches, strict=True))


@pytest.mark.parametrize("layers", [1, 12, 24])
@pytest.mark.parametrize("style", STYLES)
def test_two_passes_amid_other_kernels(style, layers):
    kernels, sites, calls = flat(pass_calls(layers, **STYLES[style]))
    places = infer_places(["set_up()", *kernels, *kernels, "softmax_for_sampling()"], ModelConfig())
    assert places.sites == ["other", *sites, *sites, "other"]
    assert places.calls == [None, *calls, *calls, None]
    assert places.passes == [None, *[0] * len(kernels), *[1] * (len(kernels) + 1)]


@given(st.sampled_from(["plain", "bias after", "split-K"]), st.integers(0, 400), st.integers(1, 400))
def test_a_window_of_launches_never_gets_a_wrong_matmul_site(style, skip, count):
    kernels, sites, _ = flat(pass_calls(**STYLES[style]) * 3)
    window = slice(skip, skip + count)
    for inferred, true in zip(infer_places(kernels[window], ModelConfig()).sites, sites[window], strict=True):
        assert inferred in (true, "matmul", "other")


def test_a_last_pass_that_was_cut_short_is_no_pass():
    kernels, _, _ = flat(pass_calls())
    assert set(infer_places(kernels + kernels[:50], ModelConfig()).passes[len(kernels) :]) == {None}


def test_the_op_tests_are_no_pass():
    kernels = ["encoder_kernel()", "layernorm_kernel()", "matmul_kernel()", "softmax()", "residual_kernel()"]
    places = infer_places(kernels, ModelConfig())
    assert places.sites == ["encoder", "layernorm", "matmul", "attention", "residual"]
    assert set(places.passes) == {None}


@pytest.mark.parametrize(
    ("kernel", "site"),
    [
        ("LayerNormKernel(float *)", "layernorm"),
        ("attn_qk_matmul()", "attention"),
        ("matmul_bias_gelu()", "matmul"),
        ("residual_layernorm()", "other"),
        ("batched_matmul()", "other"),
        ("scatter(const Attention *)", "other"),
        (CUTLASS, "matmul"),
    ],
)
def test_names_alone(kernel, site):
    assert site_by_name(kernel) == site
