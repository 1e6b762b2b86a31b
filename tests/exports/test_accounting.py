"""Every launch in a file is counted once, or a warning says what was left out."""

import json
import textwrap

import pytest
from export_samples import (
    KERNEL_SUMMARY,
    TraceWriter,
    details_page,
    pass_calls,
    raw_page,
    summary_of,
    summary_of_text,
)
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core import InputError
from gpt2_prof.exports.ncu import parse_ncu
from gpt2_prof.runs.importer import import_run
from gpt2_prof.toolchain.discovery import find_tool

RULER = f"    {'-' * 20} {'-' * 11} {'-' * 12}\n"
LONG_NAME = "void ns::tiled<(int)16, ns::Layout<float, 4>>(float *, const float *, int)"
KERNELS = [("gelu(float *)", 7), (LONG_NAME, 11), ("residual", 13)]


def launch_text(kernel, us, tail="Context 1, Stream 7, Device 0, CC 8.6", width=999):
    line = f"{kernel} (8, 2, 1)x(128, 1, 1), {tail}"
    lines = textwrap.fill(line, width, initial_indent="  ", subsequent_indent="  ", break_long_words=False)
    row = "    {:20} {:>11} {:>12}\n".format
    return (
        f"{lines}\n    Section: Speed\n{RULER}{row('Metric Name', 'Metric Unit', 'Metric Value')}{RULER}"
        f"{row('Duration', 'us', f'{us:.2f}')}{RULER}\n    OPT   Try harder (much harder).\n\n"
    )


def text_page(kernels=KERNELS, pid=5, **options):
    return f"[{pid}] gpt2@host\n" + "".join(launch_text(*kernel, **options) for kernel in kernels)


def details(kernels=KERNELS):
    return details_page([(k, [("Duration", "us", us), ("Memory Throughput", "%", 9)]) for k, us in kernels])


def raw(kernels=KERNELS):
    return raw_page([(kernel, [], 1000 * us) for kernel, us in kernels])


def headless(text, lines=1):
    return text.split("\n", lines)[lines]


def imported(folder, *texts):
    paths = [folder / f"file{number}" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, encoding="utf-8")
    return import_run(folder / "runs", {"baseline": paths}, None, None, find_tool)


def counted(summary):
    return summary.launches, summary.total_ns


STATS = "Time (%),Total Time (ns),Instances,Avg (ns),Name\n60.0,600,3,200.0,a(int)\n40.0,400,2,200.0,b(int)\n"
TRACE = "Start (ns),Duration (ns),GrdX,BlkX,Name\n10,600,4,32,a(int)\n700,400,4,32,b(int)\n"
FORMS = {
    "ncu text": (text_page(), (3, 31_000)),
    "ncu details": (details(), (3, 31_000)),
    "ncu raw": (raw(), (3, 31_000)),
    "nsys text": (KERNEL_SUMMARY, (1026, 10_000_000)),
    "nsys csv": (STATS, (5, 1000)),
    "nsys trace": (TRACE, (2, 1000)),
}
SLOWER = [(kernel, us + 1) for kernel, us in KERNELS]


@given(st.integers(12, 130), st.sampled_from(["\n\n", "\n"]))
def test_a_kernels_line_may_wrap_anywhere(width, gap):
    text = text_page(width=width, tail="Device 0, CC 8.6, Invocations 1,200").replace("\n\n", gap)
    export = parse_ncu("export", text.split("\n"))
    assert [(one.kernel.removeprefix("void "), one.duration_ns, one.count) for one in export.launches] == [
        (kernel.removeprefix("void "), 1000 * us, 1200) for kernel, us in KERNELS
    ]
    assert export.compute_capability == "8.6"


def test_a_terminal_may_wrap_a_line_within_a_word(tmp_path):
    text = text_page().replace("ns::tiled", "ns::ti\nled").replace("Stream", "Str\neam")
    assert [kernel.name for kernel in summary_of_text(tmp_path, text).kernels] == [
        "residual",
        "tiled",
        "gelu",
    ]


@pytest.mark.parametrize("lost", ["gelu", "tiled", "residual"])
def test_a_launch_without_its_line_is_counted_and_reported(lost, tmp_path):
    text = "\n".join(line for line in text_page().split("\n") if lost not in line)
    summary = summary_of_text(tmp_path, text)
    assert counted(summary) == (3, 31_000)
    assert "unnamed" in summary.warnings[0]


@pytest.mark.parametrize(
    ("text", "launches", "said"),
    [
        (raw().replace('\n"1",', '\nstep done"1",'), 2, "step done"),
        (raw().replace(LONG_NAME, ""), 2, "1 row"),
        (raw().replace('\n"2",', '\n"7",'), 3, "5 of 8 launches"),
        (
            "".join(f'==PROF== Profiling "k" - {n}: 0%..100%\n' for n in range(4)) + text_page(),
            3,
            "4 launches",
        ),
        (STATS + "0.0,#VALUE!,1,1.0,c(int)\n", 5, "c(int)"),
        (STATS + '0.0,1,1,1.0,"c(int, \n', 5, "c(int"),
        (KERNEL_SUMMARY.replace("1,760          1", "1,760 hello, world  and more     1"), 1025, "mystery"),
        (TRACE + "1200,####,4,32,c(int)\n", 2, "c(int)"),
    ],
)
def test_what_is_skipped_is_said_by_inspect_and_import(text, launches, said, tmp_path):
    summary = summary_of_text(tmp_path, text)
    assert summary.launches == launches
    assert said in " ".join(summary.warnings)
    assert said in " ".join(imported(tmp_path, text).load().notes)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "0: ",
        " 3: ",
        "[1,0]<stdout>:",
        "[rank0]: ",
        "gpub001: ",
        "> ",
        "{n:6}\t",
        "2026-03-01T10:00:{n:02}.123Z ",
        "[10:00:{n:02}] 0: ",
        "2026-03-01 10:00:01,{n:03} INFO job | ",
    ],
)
def test_what_a_log_puts_before_each_line_changes_nothing(form, prefix, tmp_path):
    text, right = FORMS[form]
    lines = (f"{prefix.format(n=n)}{line}".rstrip() for n, line in enumerate(text.split("\n")))
    summary = summary_of_text(tmp_path, "job 12 starts\n" + "\n".join(lines) + "\n\n")
    assert (counted(summary), summary.warnings) == (right, [])
    assert summary.kernels == summary_of_text(tmp_path, text).kernels


@pytest.mark.parametrize("form", FORMS)
def test_text_copied_from_a_web_page_has_no_break_spaces(form, tmp_path):
    text, right = FORMS[form]
    assert counted(summary_of_text(tmp_path, text.replace(" ", "\u00a0"))) == right


def test_the_lines_of_two_tasks_are_told_apart(tmp_path):
    pairs = zip(text_page().split("\n"), text_page(SLOWER, pid=6).split("\n"), strict=True)
    summary = summary_of_text(tmp_path, "".join(f"0: {first}\n1: {second}\n" for first, second in pairs))
    assert counted(summary) == (6, 65_000)
    assert "2 runs" in summary.warnings[0]


@pytest.mark.parametrize(
    ("text", "right"),
    [
        (STATS + "100.0,1000,5,,Total\n", (5, 1000)),
        (STATS + "100.0,1000,5,400.0,Összesen\n", (5, 1000)),
        (STATS + "Total,1000,5,,\n", (5, 1000)),
        (STATS + ",1000,5,,\n", (5, 1000)),
        (STATS + ",1000,5,,Sum\n,500,2,,Average\n", (5, 1000)),
        (STATS.replace("Name\n", "Name\n100.0,1000,5,200.0,TOTAL (all kernels)\n"), (5, 1000)),
        (KERNEL_SUMMARY + "    100.0       10,000,000      1,026             Grand total\n", (1026, 10**7)),
        (TRACE + ",1000,,,Total\n", (2, 1000)),
        (raw([*KERNELS, ("Total", 31)]), (3, 31_000)),
        ("Kernel Name,gpu__time_duration.sum [us]\na,1\nb,2\nTotal,3\n", (2, 3000)),
    ],
)
def test_a_row_of_totals_is_no_kernel(text, right, tmp_path):
    assert counted(summary_of_text(tmp_path, text)) == right


@pytest.mark.parametrize(
    ("text", "launches"),
    [
        (STATS.replace("b(int)", "sum"), 5),
        (STATS.replace("60.0,600,3", "50.0,400,2").replace("40.0", "50.0"), 4),
        (STATS.replace("60.0,600,3", "50.0,400,2").replace("40.0", "50.0").replace("b(int)", "sum"), 4),
        (raw([*KERNELS, ("Total", 5)]), 4),
        (text_page([*KERNELS, ("sum", 31)]), 4),
    ],
)
def test_a_kernel_that_looks_like_a_total_is_kept(text, launches, tmp_path):
    assert summary_of_text(tmp_path, text).launches == launches


def test_shares_over_the_whole_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"160\.0 %"):
        summary_of_text(tmp_path, STATS + "60.0,600,3,200.0,the products\n")


@pytest.mark.parametrize(
    ("text", "launches"),
    [
        (text_page() + text_page(pid=6), 6),
        (text_page() + text_page(SLOWER), 6),
        (text_page() + "==PROF== Connected to process 5 (gpt2)\n" + headless(text_page(SLOWER)), 6),
        (details() + details(SLOWER), 6),
        (details() + headless(details(SLOWER)), 6),
        (raw() + headless(raw(SLOWER), 2), 6),
        (text_page() + raw(SLOWER), 6),
        (STATS + headless(STATS).replace("600", "601"), 10),
        (STATS + "\n" + TRACE, 7),
    ],
)
def test_two_runs_in_a_file_are_reported_and_not_imported(text, launches, tmp_path):
    summary = summary_of_text(tmp_path, text)
    assert summary.launches == launches
    assert "2 runs" in summary.warnings[0]
    with pytest.raises(InputError, match="2 runs; give each its own file"):
        imported(tmp_path, text)


@pytest.mark.parametrize("form", FORMS)
def test_a_run_that_is_printed_twice_counts_once(form, tmp_path):
    text, right = FORMS[form]
    summary = summary_of_text(tmp_path, text * 2)
    assert counted(summary) == right
    assert "count once" in summary.warnings[0]


def test_two_processes_under_one_ncu_are_one_run(tmp_path):
    connected = "".join(f"==PROF== Connected to process {pid} (gpt2)\n" for pid in (5, 6))
    run = imported(tmp_path, connected + text_page() + text_page(pid=6))
    assert "2 processes" in " ".join(run.load().notes)


def test_a_summarys_invocations_weigh_in_the_profile(tmp_path):
    text = launch_text("gelu(float *)", 100, "Device 0, CC 8.6, Invocations 2") + launch_text(
        "matmul(float *)", 200, "Invocations 9"
    )
    (profile,) = load_results(imported(tmp_path, text)).profiles.values()
    assert {name: (part.ms, part.launches) for name, part in profile.parts.items()} == {
        "gelu": (pytest.approx(0.2), 2),
        "matmul": (pytest.approx(1.8), 9),
    }


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        ([raw(), raw(KERNELS[:2])], "may count twice"),
        ([raw(), raw(SLOWER)], "same launches"),
        ([raw_page([("gelu()", ["forward 4x64", "gelu"], 5), ("set_up()", [], 5)])], "1 of ncu's 2 launches"),
        ([details().replace('"11"', '"n/a"')], "2 of 3 launches have a duration"),
    ],
)
def test_import_says_what_became_of_ncus_launches(texts, said, tmp_path):
    assert said in " ".join(imported(tmp_path, *texts).load().notes)


@pytest.mark.parametrize(
    ("ending", "verdict", "errors", "status"),
    [
        ("ERROR SUMMARY: 0 errors", "clean", 0, 0),
        ("ERROR SUMMARY: 2 errors", "failed", 2, 1),
        ("", "incomplete", None, 1),
    ],
)
def test_a_log_with_a_profile_and_a_verdict_gives_both(gpt2prof, tmp_path, ending, verdict, errors, status):
    (tmp_path / "job").write_text(f"{STATS}{text_page()}========= COMPUTE-SANITIZER\n========= {ending}\n")
    table, as_json = gpt2prof("inspect", "job"), gpt2prof("inspect", "job", "--json")
    fields = json.loads(as_json.stdout)
    assert [fields[key] for key in ("launches", "total_ns", "verdict", "errors")] == [
        5,
        1000,
        verdict,
        errors,
    ]
    assert "5 kernel launches" in table.stdout and f"compute-sanitizer: {verdict}" in table.stdout
    assert table.returncode == as_json.returncode == status


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "==WARNING== Harmless.\n==PROF== Report: /my runs/a.ncu-repz\n",
            "results are in /my runs/a.ncu-repz",
        ),
        ('==PROF== Profiling "k" - 0: 0%\n==WARNING== Harmless.\n', "progress lines but no results"),
        ("==WARNING== Harmless.\n==WARNING== No kernels were profiled.\n", "No kernels were profiled"),
        ('"File Path","a.cuh"\n"Function Name","k()"\n"Line No","Source","# Samples"\n', "source page"),
    ],
)
def test_an_ncu_file_without_launches_names_the_real_cause(text, said, tmp_path):
    with pytest.raises(InputError, match=said) as refusal:
        summary_of_text(tmp_path, text)
    assert "Harmless" not in str(refusal.value)


def test_an_empty_trace_quotes_only_what_nsys_says_of_cuda(tmp_path):
    with TraceWriter(tmp_path / "trace") as trace:
        trace.db.execute("CREATE TABLE DIAGNOSTIC_EVENT AS SELECT 2 severity, 'Vulkan is idle.' text")
    with pytest.raises(InputError, match="no GPU work was captured; "):
        summary_of(tmp_path / "trace")


def test_a_summarys_order_does_not_decide_which_product_gets_its_counters(tmp_path):
    attention = ("att_scores()", "softmax()", "att_mix()")
    with TraceWriter(tmp_path / "trace") as trace:
        for _, kernels in pass_calls(attention=attention):
            for kernel in kernels:
                trace.kernel(kernel)
    (tmp_path / "ncu").write_text("".join(launch_text(k, 5, "Invocations 12") for k in sorted(attention)))
    files = {"baseline": [tmp_path / "trace", tmp_path / "ncu"]}
    (profile,) = load_results(import_run(tmp_path / "runs", files, None, None, find_tool)).profiles.values()
    counters = [profile.parts[name].counters for name in ("qk", "softmax", "pv")]
    assert [one and (f"{one.kernel}()", one.ms) for one in counters] == [(k, 0.005) for k in attention]
