import pytest
from hypothesis import given
from hypothesis import strategies as st
from sanitizer_samples import CUBLAS_RACE, GROUP_SYNC, ONE_ERROR, ONE_RACE, divergence, race, uninitialized

from gpt2_prof.exports.hazards import distinct_hazards
from gpt2_prof.exports.sanitizer import judge, read_sanitizer

BANNER, CLEAN = "COMPUTE-SANITIZER", "ERROR SUMMARY: 0 errors"
WRITE = [
    "Invalid __global__ write of size 4 bytes",
    "    at void ns::gelu_kernel<(int)4>(float *, int)+0x100 in /team repo/kernels/gelu.cuh:34",
    "    by thread (0,0,0) in block (3,0,0)",
    "    Address 0x7f00 is out of bounds",
]
RACE = [
    "Error: Race reported between Read access at k(float *, int)+0x350 in layernorm.cuh:31",
    "    and Write access at k(float *, int)+0x560 in layernorm.cuh:39 [48 hazards]",
]


def log(*lines):
    return [f"========= {line}" for line in lines]


@pytest.mark.parametrize(
    ("lines", "verdict", "errors"),
    [
        ([BANNER, CLEAN], "clean", 0),
        ([BANNER, "Test 1 =========", CLEAN, BANNER, CLEAN], "clean", 0),
        ([BANNER, BANNER, CLEAN, CLEAN], "clean", 0),
        (["CUDA-MEMCHECK", CLEAN], "clean", 0),
        ([BANNER], "incomplete", None),
        ([BANNER, CLEAN, BANNER], "incomplete", 0),
        ([BANNER, BANNER, CLEAN], "incomplete", 0),
        ([BANNER, "Target application returned an error", CLEAN], "incomplete", 0),
        ([BANNER, "Error: Device not supported.", "ERROR SUMMARY: 1 error"], "incomplete", 1),
        ([BANNER, "Internal Sanitizer Error: out of memory", CLEAN], "incomplete", 0),
        ([BANNER, *WRITE], "failed", None),
        ([BANNER, *WRITE, "ERROR SUMMARY: 1,204 errors", BANNER, CLEAN], "failed", 1204),
        (["ERROR SUMMARY: 101 errors", "ERROR SUMMARY: 1 error was not printed."], "failed", 101),
        ([BANNER, "RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)"], "failed", 0),
    ],
)
def test_verdicts(lines, verdict, errors):
    result = judge(log(*lines))
    assert (result.verdict, result.errors) == (verdict, errors)


def test_the_summary_names_the_first_real_finding():
    lines = log(BANNER, "Program hit cudaErrorUnknown (error 999)", "", *WRITE, "ERROR SUMMARY: 2 errors")
    assert judge(lines).summary == (
        "2 errors; first: Invalid __global__ write of size 4 bytes in gelu_kernel, "
        "/team repo/kernels/gelu.cuh:34 (out of bounds)"
    )


def test_a_race_names_both_lines():
    result = judge(log(BANNER, *RACE, "RACECHECK SUMMARY: 3 hazards displayed (25 errors, 12 warnings)"))
    assert result.tool == "racecheck"
    assert result.summary == (
        "25 errors, 12 warnings; first: Race reported between Read access in k, layernorm.cuh:31 "
        "and Write access in k, layernorm.cuh:39"
    )


def test_a_fault_in_a_device_function_names_the_kernel_too():
    frames = [
        "    Device Frame: tile(int)+0x70 in tile.cuh:9",
        "    Device Frame: void k<2>(int)+0x30 in a.cuh:53",
    ]
    assert judge(log(*WRITE, *frames)).summary.endswith(
        "gelu.cuh:34 (out of bounds) by a call in k, a.cuh:53"
    )


def test_the_older_way_of_giving_a_place():
    lines = log("Invalid __shared__ read of size 4", "    at 0x17b0 in /src/a.cu:12:k(float*, int)")
    assert judge(lines).summary.endswith("in k, /src/a.cu:12")


def test_a_log_that_was_never_written_is_incomplete(tmp_path):
    assert read_sanitizer(tmp_path / "memcheck.log").verdict == "incomplete"


@given(st.data())
def test_no_cut_makes_a_failing_log_clean(data):
    text = "\n".join(log(BANNER, *WRITE, "ERROR SUMMARY: 10 errors"))
    assert judge(text[: data.draw(st.integers(0, len(text)))].split("\n")).verdict != "clean"


@given(st.text(st.characters(exclude_characters="=\n")))
def test_output_glued_to_a_finding_does_not_hide_it(noise):
    first, *rest = log(*WRITE)
    assert "gelu.cuh:34" in judge([noise + first, *rest]).summary


SPLIT_K = "void cublasLt::splitKreduce_kernel<(int)32, float>(cublasLt::cublasSplitKParams<T2>)"
CUBLAS_KERNELS = [
    *("ampere_sgemm_32x32_sliced1x4_tn", "volta_sgemm_128x64_nn", "nvjet_sss_128x64_64x4_1x2_h_bz_TNT"),
    "turing_fp16_s1688gemm_fp16_128x128_ldg8_f2f_tn",
    "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32_execute_kernel__5x_cublas",
    "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_32x6_tn_align4>(T1::Params)",
    "void gemv2T_kernel_val<int, float, cublasGemvParamsEx<int, float>>(T11)",
    SPLIT_K,
]
TWO_RACES = "RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)"
LOST_CONTEXT = ["Program hit cudaErrorLaunchFailure (error 719) on CUDA API call to cudaFree.", ""]


@pytest.mark.parametrize("kernel", CUBLAS_KERNELS)
def test_a_race_inside_cublas_is_a_warning_but_an_access_through_the_teams_pointers_is_not(kernel):
    raced = judge(log(BANNER, *race(kernel), ONE_RACE))
    assert raced.verdict == "clean" and "warning: Race" in raced.summary
    overrun = judge(log(BANNER, WRITE[0], f"    at {kernel}+0x10", *WRITE[2:], ONE_ERROR))
    assert overrun.verdict == "failed" and "pointers, sizes" in overrun.summary
    unwritten = judge(log(BANNER, *uninitialized(kernel), ONE_ERROR))
    assert unwritten.verdict == ("incomplete" if kernel == SPLIT_K else "failed")


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ([*race("cublas_bias_kernel(float *)"), ONE_RACE], "failed"),
        ([*race("ampere_matmul(float *)"), ONE_RACE], "failed"),
        ([*race("void cutlass::Kernel<cutlass::gemm::kernel::Gemm<float>>(T1::Params)"), ONE_RACE], "failed"),
        ([*race("ampere_sgemm_128x64_tn(float *)", " in matmul.cuh:9"), ONE_RACE], "failed"),
        ([*race("ampere_sgemm_128x64_tn(float *)"), ONE_RACE], "failed"),
        ([*CUBLAS_RACE[:2], *RACE, TWO_RACES], "failed"),
        ([*CUBLAS_RACE, "Program hit cudaErrorInvalidValue (error 1)", ONE_RACE], "failed"),
        ([*CUBLAS_RACE, TWO_RACES], "incomplete"),
        (CUBLAS_RACE, "incomplete"),
        ([*CUBLAS_RACE, "Target application returned an error", ONE_RACE], "incomplete"),
        ([*uninitialized(SPLIT_K), *uninitialized("gelu(float *)"), "ERROR SUMMARY: 2 errors"], "failed"),
        ([*divergence("ampere_sgemm_128x64_tn+0x10"), ONE_ERROR], "clean"),
        ([*GROUP_SYNC, *LOST_CONTEXT, "ERROR SUMMARY: 2 errors"], "incomplete"),
        ([*divergence("k(cooperative_groups::__v1::thread_block)+0x10 in a.cuh:3"), ONE_ERROR], "failed"),
        ([GROUP_SYNC[0].replace("in block", "in warp"), *GROUP_SYNC[1:], ONE_ERROR], "failed"),
    ],
)
def test_a_false_alarm_hides_nothing_else(lines, verdict):
    assert judge(log(BANNER, *lines)).verdict == verdict


@pytest.mark.parametrize(
    ("nvcc", "verdict"), [("13.0.88", "incomplete"), (None, "incomplete"), ("13.2.78", "failed")]
)
def test_synccheck_is_doubted_only_where_cuda_13_0_may_have_built_the_program(nvcc, verdict):
    assert judge(log(BANNER, *GROUP_SYNC, ONE_ERROR), nvcc).verdict == verdict


def test_the_teams_race_is_named_and_not_that_of_cublas():
    lines = log(BANNER, *CUBLAS_RACE, *RACE, TWO_RACES)
    assert "sgemm" not in judge(lines).summary
    assert [hazard.kernel for hazard in distinct_hazards(judge(lines), str)] == ["k"]


@given(st.permutations([CUBLAS_RACE, GROUP_SYNC, uninitialized(SPLIT_K), RACE, WRITE]), st.integers(1, 5))
def test_a_fault_fails_among_any_false_alarms(records, count):
    lines = [line for record in records[:count] for line in record]
    failed = judge(log(BANNER, *lines, f"ERROR SUMMARY: {count} errors")).verdict == "failed"
    assert failed is (RACE in records[:count] or WRITE in records[:count])


def test_a_clean_run_does_not_count_for_a_later_one_that_was_cut_at_its_findings():
    lines = ["COMPUTE-SANITIZER", "ERROR SUMMARY: 0 errors", "COMPUTE-SANITIZER", "Invalid __global__ read"]
    found = judge([f"========= {line}" for line in lines])
    assert (found.verdict, found.summary) == ("failed", "no summary line; first: Invalid __global__ read")
