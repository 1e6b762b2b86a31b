"""A reader reads an altered export rightly, or refuses it because its figures don't add up."""

import re

import pytest
from export_samples import details_page, quoted, summary_of_text
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.core import InputError
from gpt2_prof.exports.ncu import parse_ncu
from gpt2_prof.exports.nsys_stats import parse_stats

# The separator, the sizes of the groups from the right, and the decimal mark.
LOCALES = [("", [9], "."), (",", [3], "."), (",", [4], "."), (",", [3, 2], "."), (".", [3], ",")]
LOCALES += [("\u202f", [3], ","), ("’", [3], "."), ("\u202f", [2], "."), ("\u066c", [3], "\u066b")]
RESPACINGS = {
    "as printed": lambda row: row,
    "to the left": str.lstrip,
    "one to the right": lambda row: f" {row}",
    "two to the right": lambda row: f"  {row}",
    "far to the right": lambda row: " " * 13 + row,
    "collapsed": lambda row: re.sub(" +", " ", row),
    "tabs for gaps": lambda row: re.sub("  +", "\t", row),
    "tabs for all spaces": lambda row: re.sub(" +", "\t", row),
    "tab stops": lambda row: row.replace("    ", "\t"),
}


def spelled(value, locale, places=0):
    separator, sizes, mark = locale
    digits, _, fraction = f"{value:.{places}f}".partition(".")
    groups = []
    while digits:
        size = sizes[min(len(groups), len(sizes) - 1)]
        digits, groups = digits[:-size], [digits[-size:], *groups]
    return separator.join(groups) + (mark + fraction if places else "")


def table(rows, gap, text_column, indent):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    aligned = [str.ljust if at == text_column % len(widths) else str.rjust for at in range(len(widths))]
    return [indent + gap.join(map(lambda fit, *cell: fit(*cell), aligned, row, widths)) for row in rows]


def summary(times, locale=LOCALES[0], sizes=False):
    """Each kernel is launched twice, for its time and for a nanosecond more."""
    titles = ["Time (%)", "Total Time (ns)", "Instances", "Avg (ns)", "Min (ns)", "Max (ns)"]
    rows = [[*titles, *(["GridXYZ", "BlockXYZ"] if sizes else []), "Name"]]
    for number, ns in enumerate(times):
        share = 100 * (2 * ns + 1) / (2 * sum(times) + len(times))
        numbers = [(share, 1), (2 * ns + 1, 0), (2, 0), (ns + 0.5, 1), (ns, 0), (ns + 1, 0)]
        cells = [spelled(value, locale, places) for value, places in numbers]
        rows.append(
            [*cells, *(["4096    2    1", "  32    8    1"] if sizes else []), f"k{number}(int, int)"]
        )
    return table(rows, "  ", -1, " ")


def trace(times, locale=LOCALES[0]):
    titles = ["Start (ns)", "Duration (ns)", "GrdX", "BlkX", "Bytes (MB)", "Device", "Ctx", "Strm", "Name"]
    rows = [titles, ["5", "7", "", "", spelled(1, locale, 1), "GPU A (0)", "1", "7", "[CUDA memset]"]]
    for number, ns in enumerate(times):
        numbers = [spelled(value, locale) for value in (10**9 * (number + 1), 2 * ns + 1, 8192, 256)]
        rows.append([*numbers, "", "GPU A (0)", "1", "7", f"k{number}(int, int)"])
    return table(rows, "  ", -1, " ")


TIMES = st.lists(st.integers(500, 10**10), min_size=1, max_size=4)


@pytest.mark.parametrize("form", [summary, lambda *given: summary(*given, sizes=True), trace])
@given(TIMES, st.sampled_from(LOCALES), st.sampled_from(list(RESPACINGS)), st.sampled_from([0, 2, 3]))
def test_nsys_text_in_any_locale_and_spacing(form, times, locale, respacing, first_altered):
    lines = form(times, locale)
    lines[first_altered:] = map(RESPACINGS[respacing], lines[first_altered:])
    stats = parse_stats("export", lines)
    assert [kernel.total_ns for kernel in stats.kernels] == [2 * ns + 1 for ns in times]
    assert {(kernel.blocks, kernel.threads) for kernel in stats.kernels} <= {(None, None), (8192, 256)}
    assert not stats.warnings


HEADER = "Time (%),Total Time (ns),Instances,Avg (ns),Min (ns),Max (ns),Name\n"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("100.0,720480,2,3602400.0,3602400,3602400,a", "not its average times its launches"),
        ("100.0,7204800,20,3602400.0,3602400,3602400,a", "not its average times its launches"),
        ("100.0,7204800,2,3602400.0,360240,360240,a", "between its minimum and its maximum"),
        ("75.0,720480,2,,,,a\n25.0,2401600,2,,,,b", "don't match their shares"),
        ('100.0,"72,04800",2,,,,a', "not a whole number"),
        ("100.0,7204…,2,,,,a", "clipped the number"),
    ],
)
def test_an_nsys_summary_that_contradicts_itself_is_refused(rows, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        summary_of_text(tmp_path, HEADER + rows)


def test_times_that_are_rounded_to_nothing_contradict_nothing(tmp_path):
    rows = "99.9,0.3967,88,0.0045,0.0043,0.0046,a\n0.1,0.0003,99,0.0000,0.0000,0.0000,b"
    assert summary_of_text(tmp_path, HEADER.replace("ns)", "sec)") + rows).total_ns == 397_000_000


def test_nsys_drops_the_tenths_of_a_share_after_a_comma(tmp_path):
    rows = [
        "Time (%);Total Time (ns);Instances;Name",
        "59,0;599.000;1;a",
        "29,0;299.000;1;b",
        "10,0;102.000;1;c",
    ]
    assert summary_of_text(tmp_path, "\n".join(rows)).total_ns == 1_000_000
    with pytest.raises(InputError, match="cut off"):
        summary_of_text(tmp_path, "\n".join(rows[:-1]))


def test_a_trace_whose_starts_nsys_clipped_keeps_all_its_launches(tmp_path):
    text = "\n".join(trace([500, 600, 700], LOCALES[1])).replace("3,000,000,000", "13,000,000,0…")
    found = summary_of_text(tmp_path, text)
    assert (found.launches, found.total_ns) == (3, 3603)
    assert "read as a summary" in found.warnings[0]


def test_a_trace_with_many_unreadable_rows_is_refused(tmp_path):
    with pytest.raises(InputError, match="don't fit"):
        summary_of_text(tmp_path, "\n".join(trace([500, 600, 600])).replace("1201", "####"))


def ncu_text(ns, locale=LOCALES[0], form="details"):
    rows = [["Metric Name", "Metric Unit", "Metric Value"]]
    metrics = [("Duration", "ns", ns), ("Block Size", "", 512), ("Grid Size", "", 76_800)]
    if form == "raw":
        metrics = [("gpu__time_duration.sum", "ns", ns), ("launch__block_size", "", 512)]
        metrics += [("launch__grid_size", "", 76_800)]
    rows += [[label, unit, spelled(value, locale)] for label, unit, value in metrics]
    if form == "summary":
        rows = [
            [*rows[0][:2], "Minimum", "Maximum", "Average"],
            *([*row, row[2], row[2]] for row in rows[1:]),
        ]
    header, ruler, *body = table(rows, " ", 0, "    ")
    kernel = "  k(float *, int) (768, 100, 1)x(512, 1, 1), Context 1, Stream 7"
    return {
        "old": ["  k(float *, int), 2022-Sep-01 10:00:00, Context 1", "    Section: A", ruler, *body, ruler],
        "raw": [kernel, header, ruler, *body, ""],
    }.get(form, [kernel, "    Section: A", ruler, header, ruler, *body, ruler])


@pytest.mark.parametrize("form", ["details", "old", "raw", "summary"])
@given(st.integers(1, 10**11), st.sampled_from(LOCALES), st.sampled_from(list(RESPACINGS)), st.data())
def test_ncu_text_in_any_locale_and_spacing(form, ns, locale, respacing, data):
    lines = ncu_text(ns, locale, form)
    first = data.draw(st.integers(0, len(lines) - 3))
    lines[first:] = map(RESPACINGS[respacing], lines[first:])
    (launch,) = parse_ncu(
        "export", data.draw(st.sampled_from(["\n", "\n\n"])).join(lines).split("\n")
    ).launches
    assert launch.kernel == "k(float *, int)"
    assert launch.metrics == {
        "gpu__time_duration.sum": ns,
        "launch__block_size": 512,
        "launch__grid_size": 76_800,
    }


def launch_with(*metrics):
    return details_page([("k()", [("Duration", "us", "9.50"), *metrics])])


DETAILS = "\n".join(ncu_text(123_456))
SUMMARY = [
    "Process ID",
    "Kernel Name",
    "Invocations",
    "Metric Name",
    "Metric Unit",
    "Minimum",
    "Maximum",
    "Average",
]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DETAILS.replace(" 512\n", "   5\n"), "a block of 512 x 1 x 1, but a block size of 5"),
        (DETAILS.replace("76800", "  768"), "a grid of 768 x 100 x 1"),
        (DETAILS.replace("123456", "1234"), "may lack digits"),
        (DETAILS.replace("123456", "1,23,4"), "grouped in no known way"),
        ("\n".join(line[:38] for line in DETAILS.split("\n")), "clipped"),
        (launch_with(("Block Size", "", "5120")), "no GPU runs"),
        (
            launch_with(("Block Size", "", "5"), ("Grid Size", "", "7"), ("Threads", "thread", "3584")),
            "7 blocks",
        ),
        (launch_with(("Elapsed Cycles", "cycle", "9500000"), ("SM Frequency", "Ghz", "1.00")), "can't take"),
        (quoted([SUMMARY, [1, "k()", 2, "Duration", "us", "9.50", "9.70", "96.00"]]), "its minimum"),
        ("\n".join(ncu_text(500, form="summary")).replace("500\n", "900\n"), "its minimum"),
    ],
)
def test_an_ncu_export_that_contradicts_itself_is_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        summary_of_text(tmp_path, text)
