import csv
import io

import pytest
from export_samples import details_page, quoted, raw_page, summary_of_text
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.core import InputError
from gpt2_prof.exports.ncu import parse_ncu

METRICS = [
    ("Memory Throughput", "%", "90.23"),
    ("Duration", "us", "1.76"),
    ("Memory Throughput", "Gbyte/s", "8.11"),
]
DETAILS = details_page([("a(int, int)", METRICS), ("void b<1, 2>()", METRICS)])
RAW = raw_page([("a(int, int)", [], "1,760"), ("void b<1, 2>()", [], "1,760")])
TRANSPOSED = quoted(
    [["ID", 0, 1], ["Function Name", "a", "b"], ["gpu__time_duration.sum [us]", "1.76 {8}", "1.76 (+3%)"]]
)
GUI = "ID,Function Name,gpu__time_duration.sum [us]\n0,a,1.76\n1,b,1.76\n"
OLD_TEXT = "".join(
    f"""\
  {kernel}, 2022-Mar-01 10:00:00, Context 1, Stream 7
    Section: GPU Speed Of Light
    ------------------- --------------- -------------
    Duration                    usecond          1.76
    Memory [%]                        %         90.23
    ------------------- --------------- -------------
"""
    for kernel in ("a(int, int)", "b()")
)


def parsed(text):
    return parse_ncu("export", text.split("\n"))


def saved_again(text, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(
        [["My results", ""], [], *csv.reader(io.StringIO(text)), ["", ""]]
    )
    return out.getvalue()


@pytest.mark.parametrize("form", [DETAILS, RAW, TRANSPOSED, GUI], ids=["details", "raw", "transposed", "gui"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_saved_again_gives_the_same(form, delimiter, encoding, tmp_path):
    summary = summary_of_text(tmp_path, saved_again(form, delimiter), encoding)
    assert [(k.name, k.total_ns) for k in summary.kernels] == [("a", 1760), ("b", 1760)]


def test_the_text_of_older_versions():
    assert [launch.duration_ns for launch in parsed(OLD_TEXT).launches] == [1760, 1760]


def test_labels_become_ncus_own_names_in_base_units():
    assert parsed(DETAILS).launches[0].metrics == {
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": 90.23,
        "gpu__time_duration.sum": 1760,
        "dram__bytes.sum.per_second": 8.11e9,
    }


def test_program_output_and_a_second_run_in_one_log(tmp_path):
    log = f'==PROF== Connected\nsay "hello\n12, 13\nno newline{DETAILS}done, 3\n42\n{RAW}'
    assert summary_of_text(tmp_path, log).launches == 4


@pytest.mark.parametrize("value", ["n/a", "-nan", "", "0"])
def test_an_unmeasured_duration_is_null(value, tmp_path):
    summary = summary_of_text(tmp_path, details_page([("a()", [("Duration", "us", value)])]))
    assert (summary.launches, summary.total_ns) == (1, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (details_page([("a()", [("Duration", "us", "1.760")])]), "'1.760' could be 1760 or 1.76"),
        (details_page([("a()", [("Duration", "", "12")])]), "has no unit"),
        (RAW[:-9], "cut off"),
        ("".join(DETAILS.splitlines(keepends=True)[:-1]), "only 2 of 3 metrics"),
        (DETAILS.splitlines()[0], "header but no launch"),
        (OLD_TEXT[:-60], "ends within a table"),
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n", "perf,nvperf"),
        ("==PROF== Connected\n==WARNING== No kernels were profiled.\n", "No kernels were profiled"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parsed(text)


@given(st.sampled_from([DETAILS, RAW, TRANSPOSED, OLD_TEXT]), st.data())
def test_no_cut_gives_a_wrong_duration(text, data):
    try:
        export = parsed(text[: data.draw(st.integers(0, len(text)))])
    except InputError:
        return
    assert not export or {launch.duration_ns for launch in export.launches} <= {1760, None}


@given(
    st.lists(st.integers(1, 10**12), min_size=1, max_size=5), st.text("ab :<>,", min_size=1).map(str.strip)
)
def test_our_own_csv_reads_back_the_same(durations, name):
    export = parsed(raw_page([("k<1, 2>()", ["forward 4x64", name], ns) for ns in durations]))
    assert export.launches[0].ranges == ("forward 4x64", name)
    assert parsed(export.as_csv()) == export
