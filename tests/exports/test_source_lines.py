"""From ncu's source page and from a sanitizer's log to lines of the team's files."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.exports.hazards import distinct_hazards
from gpt2_prof.exports.ncu_source import paired, parse_source_page
from gpt2_prof.exports.sanitizer import judge

REAL_PAGE = Path(__file__).resolve().parents[3] / "shared" / "cases" / "ncu_source_page.csv"
HEADER = ["Line No", "Source", "Address", "Source", "# Samples", "Instructions Executed"]
HEADER += ["L2 Theoretical Sectors Global", "L2 Theoretical Sectors Global Ideal"]
OWN, CUDA = "/stage/kernels/matmul.cuh", "/cuda/include/mma.hpp"


def own_name(path):
    return f"kernels/{Path(path).name}" if path.endswith(".cuh") else None


def block(path, lines, function="matmul(float *)"):
    """`lines` gives each line's instructions, as address, SASS and counts."""
    text = io.StringIO()
    rows = csv.writer(text, quoting=csv.QUOTE_ALL)
    rows.writerows([["File Path", path], ["Function Name", function], HEADER])
    for number, instructions in lines.items():
        text.write(f'"{number}","printf("a, "b"\\n");","-","-","9","9"\n')  # ncu escapes no quote here
        rows.writerows(["", "", hex(address), *rest] for address, *rest in instructions)
    return text.getvalue()


def by_line(text):
    (launch,) = parse_source_page(text)
    return {(line.file, line.line): line for line in launch.by_line(own_name)}


def test_an_inlined_instruction_counts_once_and_never_for_cudas_header():
    load, store, lost = (16, "LDG.E R0", 70, 2, 64, 8), (32, "@P0 STG.E", 20, 2, 16, 8), (48, "DFMA", 10, 2)
    lines = by_line(block(OWN, {12: [load], 14: [store]}) + block(CUDA, {300: [load], 400: [lost]}))
    assert {place: line.samples for place, line in lines.items()} == {
        ("kernels/matmul.cuh", 12): 70,
        ("kernels/matmul.cuh", 14): 20,
        (None, None): 10,
    }
    first, second, outside = lines.values()
    assert (first.load_sectors, first.ideal_load_sectors, first.store_sectors) == (64, 8, 0)
    assert (second.store_sectors, second.load_sectors, outside.fp64_instructions) == (16, 0, 2)


def test_the_line_inside_a_helper_is_named_rather_than_its_call():
    inner, other = (16, "LDG.E", 5, 1), (32, "FADD", 1, 1)
    lines = by_line(block(OWN, {3: [inner], 4: [other], 20: [inner, other]}))
    assert [line for _, line in lines] == [3, 4]


@pytest.mark.parametrize(
    ("sass", "expected"),
    [
        ("FFMA R0", {"flops": 80, "math_instructions": 2}),
        ("@!P0 FMUL.FTZ R0", {"flops": 40, "math_instructions": 2}),
        ("HFMA2.MMA R0", {}),
        ("HMMA.1684.F32.TF32 R0", {"flops": 2048, "math_instructions": 2, "tensor_instructions": 2}),
        ("HMMA.16816.F32 R0", {"flops": 8192, "math_instructions": 2, "tensor_instructions": 2}),
        ("HGMMA.64x32x8.F32.TF32", {"flops": 16384, "math_instructions": 2, "tensor_instructions": 2}),
        ("BAR.SYNC.DEFER_BLOCKING 0x0", {"barriers": 2}),
        ("REDG.E.ADD.F32", {"atomic_lanes": 40}),
        ("ATOMS.CAST.SPIN R0", {"atomic_lanes": 40}),
        ("REDUX.SUM UR4", {}),
    ],
)
def test_an_instruction_is_counted_by_its_kind(sass, expected):
    page = block(OWN, {3: [(16, sass, 0, 2, 0, 0, 40)]})
    (line,) = by_line(page.replace('Ideal"', 'Ideal","thread_inst_executed_true"')).values()
    assert (
        line.model_dump(exclude_defaults=True)
        == {"file": line.file, "line": 3, "instructions": 2, "lanes": 40} | expected
    )


def test_launches_get_lines_only_where_they_match_up():
    one = {5: [(16, "FADD", 1, 1)]}
    page = parse_source_page(block(OWN, one) + block(OWN, one, "gelu(int)") + block(OWN, one))
    assert sorted(paired(page, ["matmul(float *)", "sgemm", "gelu(int)", "matmul(float *)"])) == [0, 2, 3]
    assert sorted(paired(page, ["matmul(float *)", "gelu(int)"])) == [1]


@given(
    st.dictionaries(st.integers(1, 400), st.tuples(st.integers(1, 30), st.integers(1, 10**9), st.booleans()))
)
def test_every_sample_is_counted_exactly_once(instructions):
    own, header = {}, {}
    for address, (line, samples, inlined) in instructions.items():
        for lines in (own, header) if inlined else (own,):
            lines.setdefault(line, []).append((address, "FFMA", samples, 1))
    found = by_line(block(OWN, own) + block(CUDA, header)).values()
    assert sum(line.samples for line in found) == sum(samples for _, samples, _ in instructions.values())
    assert all(line.file == "kernels/matmul.cuh" for line in found)


@given(st.data(), st.text(max_size=20))
def test_a_damaged_page_is_read_without_a_crash(data, junk):
    text = block(OWN, {12: [(16, "LDG.E R0", 70, 2, 64, 8)], 14: [(32, "STG.E", 20, 2, 16, 8)]})
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    launches = parse_source_page(text[:start] + junk + text[end:])
    assert all(len(launch.by_line(own_name)) <= 2 for launch in launches)


@pytest.mark.skipif(not REAL_PAGE.is_file(), reason="needs the sample source page")
def test_a_real_page_gives_each_launch_lines_of_its_own_files():
    launches = parse_source_page(REAL_PAGE.read_text())
    files = [{line.file for line in launch.by_line(own_name)} - {None} for launch in launches]
    tiles = {"kernels/loaders.cuh", "kernels/tile.cuh"}
    assert files == [
        {"kernels/encoder.cuh"},
        {"kernels/layernorm.cuh"},
        {"kernels/matmul.cuh", *tiles},
        {"kernels/attention.cuh", *tiles},
    ]


def race(level, write, *reads):
    kernel = "sum(float *)+0x10"
    lines = [f"========= {level}: Race reported between Write access at {kernel} in sum.cuh:{write}"]
    lines += [f"=========     and Read access at {kernel} in sum.cuh:{line} [4 hazards]" for line in reads]
    return [*lines, "========="]


@given(st.lists(st.tuples(st.integers(1, 6), st.sets(st.integers(7, 12), min_size=1)), max_size=8))
def test_every_distinct_race_is_listed_once(races):
    log = [line for write, reads in races for line in race("Error", write, *reads)]
    found = [(hazard.line, hazard.other_line) for hazard in distinct_hazards(judge(log), own_name)]
    assert sorted(found) == sorted({(write, read) for write, reads in races for read in reads})


def test_a_race_is_within_a_warp_only_if_it_is_never_an_error():
    log = race("Warning", 3, 3) + race("Warning", 5, 6) + race("Error", 5, 6)
    assert [hazard.within_warp for hazard in distinct_hazards(judge(log), own_name)] == [True, False]


def test_a_bad_access_inside_cudas_header_is_put_down_to_its_caller():
    log = [
        "========= Invalid __global__ read of size 4 bytes",
        "=========     at load_matrix_sync(const float *)+0x90 in mma.hpp:147",
        "=========     by thread (0,0,0) in block (0,0,0)",
        "=========         Device Frame: matmul(float *)+0x80 in matmul.cuh:31",
    ]
    (hazard,) = distinct_hazards(judge(log), own_name)
    assert (hazard.kernel, hazard.file, hazard.line) == ("matmul", "kernels/matmul.cuh", 31)
