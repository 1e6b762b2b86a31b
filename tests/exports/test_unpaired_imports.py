"""Imports that can't be paired by pass get no speedup, but are still shown kernel by kernel."""

import csv
import re
from pathlib import Path

import pytest
from export_samples import KERNEL_SUMMARY, TraceWriter, pass_calls, raw_page
from pypdf import PdfReader

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.runs.folder import RunFolder

ONE_PASS = [kernel for _, kernels in pass_calls() for kernel in kernels]


@pytest.fixture
def imported(gpt2prof, tmp_path):
    for name, kernels in (("pass", ONE_PASS * 2), ("few", ["tiled_matmul(float *)"] * 3 + ["gelu(int)"])):
        with TraceWriter(tmp_path / name) as trace:
            for kernel in kernels:
                trace.kernel(kernel, ns=2000)
    for shape in ("4x64", "1x8"):
        with TraceWriter(tmp_path / shape) as trace:
            trace.forward(shape)
    (tmp_path / "summary").write_text(KERNEL_SUMMARY, encoding="utf-8")
    (tmp_path / "ncu").write_text(raw_page([(kernel, [], 3000) for kernel in ONE_PASS]))
    return lambda *files: gpt2prof("import", *files, "--gpu", "Test GPU").stdout.strip()


def words(done):
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("first", "second", "reason", "row"),
    [
        ("pass", "few", "the profile of req_0 shows no whole pass", "tiled_matmul – – 3 2.00 µs"),
        ("summary", "few", "neither profile shows a whole pass", "matmul_kernel 1,000 9.00 µs – –"),
        ("pass", "ncu", "the times of the baseline are nsys's", "matmul_kernel 49 2.00 µs 49 3.00 µs"),
        ("4x64", "1x8", "the baseline was profiled at 4×64 and req_0 at 1×8", "matmul_kernel 49 1.00 µs 49"),
    ],
)
def test_compare_gives_the_reason_and_the_kernels(gpt2prof, imported, first, second, reason, row):
    imported(f"baseline={first}", f"req_0={second}")
    for arguments in ([], ["baseline", "req_0"]):
        text = words(gpt2prof("compare", *arguments))
        assert f"No speedup is given, because {reason}" in text and row in text
        assert not re.search("faster|slower", text)
    assert gpt2prof("compare", "baseline", "req_0", "--fail-on-regression").returncode == 2


def test_imports_that_pair_have_no_such_table(gpt2prof, imported):
    imported("baseline=pass", "req_0=pass")
    assert "By kernel" not in words(gpt2prof("compare")) + words(gpt2prof("compare", "baseline", "req_0"))


def test_kernels_of_no_known_op_are_not_said_to_be_above_a_floor(imported, tmp_path):
    with TraceWriter(tmp_path / "unknown") as trace:
        trace.kernel("my_kernel(float *)", ns=2000)
    (profile,) = load_results(RunFolder(Path(imported("baseline=unknown")))).profiles.values()
    assert profile.most_above_floor is None


def test_so_are_two_imports_of_one_variant(gpt2prof, imported):
    runs = imported("req_0=pass"), imported("req_0=few")
    text = words(gpt2prof("compare", *runs))
    assert "the profile of the second run shows no whole pass" in text and "tiled_matmul – – 3" in text
    assert gpt2prof("compare", *runs, "--fail-on-regression").returncode == 2


@pytest.mark.slow
@pytest.mark.parametrize(("milestone", "variant"), [(2, "req_0"), (3, "req_0"), (3, "req_0+req_3")])
def test_the_report_gives_the_reason_and_the_kernels(gpt2prof, imported, milestone, variant):
    imported("baseline=pass", f"{variant}=few")
    done = gpt2prof("report", "--team", "A", "--milestone", milestone)
    pdf = Path(words(done))
    pages = [" ".join(page.extract_text().split()) for page in PdfReader(pdf).pages]
    assert f"No speedup is given for {variant} (Table" in pages[0]
    assert f"the profile of {variant} shows no whole pass" in " ".join(pages)
    assert "at least one whole pass" in done.stderr
    with (pdf.parent / "figures" / f"kernels-{variant}.csv").open(encoding="utf-8-sig") as file:
        assert ["tiled_matmul", "", "", "3", "2.00 µs"] in list(csv.reader(file))
