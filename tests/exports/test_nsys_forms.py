import sqlite3

import pytest
from export_samples import KERNEL_SUMMARY, SECRET, TraceWriter, summary_of, summary_of_text
from hypothesis import given
from hypothesis import strategies as st
from long_trace import lengthen

from gpt2_prof.core import InputError
from gpt2_prof.exports.nsys import kernel_launch_count, remove_environment
from gpt2_prof.exports.nsys_stats import parse_stats
from gpt2_prof.exports.trace import CHUNK

OLD_SUMMARY = """\
CUDA API Statistics:

 Time(%)  Total Time (ns)  Num Calls   Average      Name
 -------  ---------------  ---------  ---------  ----------
   100.0      123,456,789          3  411,522.3  cudaMalloc

CUDA Kernel Statistics:

 Time(%)  Total Time (ns)  Instances  Average      GridXYZ         BlockXYZ       Name
 -------  ---------------  ---------  -------  --------------  --------------  ----------
    90.0        9,000,000      1,000  9,000.0    16   16    1    32    8    1  a(float*)
    10.0        1,000,000         26   38,461  4096    1    1   256    1    1  b(float*)

CUDA Memory Operation Statistics (by time):

 Time(%)  Total Time (ns)  Operations  Average      Operation
 -------  ---------------  ----------  -------  ------------------
   100.0            5,000           2  2,500.0  [CUDA memcpy HtoD]
"""
SKIPPED = "SKIPPED: p.sqlite does not contain NV Tools Extension (NVTX) data.\n"
FORMS = {
    "text": KERNEL_SUMMARY,
    "2021": OLD_SUMMARY,
    "German": KERNEL_SUMMARY.translate(str.maketrans(".,", ",.")),
    "French": KERNEL_SUMMARY.translate(str.maketrans(".,", ",\u202f")),
    "pasted": "\n\n".join(line.strip() for line in KERNEL_SUMMARY.splitlines()),
    "stderr within a row": KERNEL_SUMMARY.replace("9,000,", f"9,000,{SKIPPED}"),
    "printed twice": KERNEL_SUMMARY * 2,
    "semicolons": "Time (%);Total Time (ms);Instances;Name\r\n90,0;9,000;1000;a\r\n10,0;1,000;26;b\r\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_kernel_summary(form, tmp_path):
    summary = summary_of_text(tmp_path, FORMS[form])
    assert (summary.launches, summary.total_ns) == (1026, 10_000_000)


def test_a_table_that_lost_rows_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"add up to 90\.0 %"):
        summary_of_text(tmp_path, "".join(KERNEL_SUMMARY.splitlines(keepends=True)[:-2]))


def test_other_reports_are_not_taken_for_kernels(tmp_path):
    with pytest.raises(InputError, match="no kernel table"):
        summary_of_text(
            tmp_path, "Time (%),Total Time (ns),Num Calls,Avg (ns),Med (ns),Name\n100.0,9,3,3,3,cudaFree"
        )


@given(st.sampled_from([KERNEL_SUMMARY, OLD_SUMMARY]), st.data())
def test_no_cut_loses_more_than_the_shares_rounding(text, data):
    try:
        stats = parse_stats("export", text[: data.draw(st.integers(0, len(text)))].split("\n"))
    except InputError:
        return
    assert not stats or sum(kernel.total_ns for kernel in stats.kernels) == pytest.approx(1e7, rel=0.002)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a trace?#%.sqlite"


def test_ranges_count_the_launches_of_their_own_thread_however_they_nest(path):
    with TraceWriter(path) as trace, trace.range("outer", registered=True):
        trace.kernel("a()", 100)
        with trace.range("inner"):
            trace.kernel("a()", 20)
            trace.tid = 2
            trace.kernel("b()", 3)
            trace.tid = 1
        trace.add("NVTX_EVENTS", 5, None, 34, "a mark", 7 << 24 | 1, None)
    summary = summary_of(path)
    assert (summary.launches, summary.total_ns, summary.nvtx_ranges) == (3, 123, 2)
    assert [(r.name, r.launches, r.total_ns) for r in summary.ranges] == [("outer", 2, 120), ("inner", 1, 20)]


def test_columns_and_tables_that_a_version_lacks(path):
    with TraceWriter(path) as trace:
        trace.kernel("a()", 100)
        trace.db.executescript(
            "DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME; DROP TABLE NVTX_EVENTS; DROP TABLE TARGET_INFO_GPU;"
            "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN globalPid"
        )
    summary = summary_of(path)
    assert (summary.total_ns, summary.gpu) == (100, None)


def test_the_gpu_is_the_one_that_ran_the_kernels(path):
    with TraceWriter(path) as trace:
        trace.add("TARGET_INFO_GPU", 1, "Other GPU", 132, "", "", 1, 9, 0)
        trace.db.execute("CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 1 gpuId, 0 cudaId, 7 pid")
        trace.kernel("a()")
    assert summary_of(path).gpu == "Other GPU"


def test_graphs_traced_as_a_whole_are_reported(path):
    with TraceWriter(path) as trace:
        trace.db.execute("CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT 1 start, 9 end")
        trace.db.commit()
        with pytest.raises(InputError, match="--cuda-graph-trace=node"):
            kernel_launch_count(path)
        trace.kernel("a()")
    assert "kernels are not counted" in summary_of(path).warnings[0]


def test_the_environment_leaves_no_trace_and_names_stay(path):
    with TraceWriter(path) as trace:
        trace.string(f"ODD NAME={SECRET}\0" * 500)
        with trace.range("layer=3", registered=True):
            trace.kernel("k<&operator=>()")
    before = summary_of(path)
    remove_environment(path)
    assert SECRET.encode() not in path.read_bytes()
    assert summary_of(path) == before


def test_a_foreign_database_is_refused(path):
    sqlite3.connect(path).execute("CREATE TABLE people (name)")
    with pytest.raises(InputError, match="no export of Nsight Systems"):
        summary_of(path)


def test_a_trace_of_several_chunks_loses_and_mixes_nothing(path, tmp_path):
    with TraceWriter(tmp_path / "short.sqlite") as trace:
        trace.forward()
    lengthen(tmp_path / "short.sqlite", path, 147 * 1000)
    summary = summary_of(path)
    assert summary.launches == 147_000 > CHUNK
    assert {r.name: r.launches for r in summary.ranges} == {
        r.name: 1000 * r.launches for r in summary_of(tmp_path / "short.sqlite").ranges
    }
