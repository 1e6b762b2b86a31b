import pytest
from hypothesis import given
from hypothesis import strategies as st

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
