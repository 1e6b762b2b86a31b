"""What `report` may replace in its folder."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import pytest
from pypdf import PdfReader
from test_report_command import timed_run

pytestmark = pytest.mark.slow
PDF, HTML = "A_M2_Profiling_Report.pdf", "A_M2_Profiling_Report.html"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def report(gpt2prof, tmp_path):
    runs = {True: timed_run(tmp_path, baseline=8.0, req_0=2.0), False: timed_run(tmp_path, baseline=9.0)}

    def write(with_charts=True, out="out"):
        result = gpt2prof("report", runs[with_charts], "--team", "A", "--out", out)
        assert result.returncode == 0, result.stderr
        return result

    return write


@pytest.mark.parametrize("header", ["file,about", "\ufeffname,number,caption"])
def test_a_users_own_files_stay_whatever_their_index_says(report, tmp_path, header):
    figures = tmp_path / "out" / "figures"
    figures.mkdir(parents=True)
    (tmp_path / "elsewhere.csv").write_text("ours")
    (figures / "speedups.csv").symlink_to(tmp_path / "elsewhere.csv")
    for name in ("plot.svg", "plot.csv", "speedups.svg", "variants.csv", f"../{PDF}", f"../{HTML}"):
        (figures / name).write_text("ours")
    (figures / "index.csv").write_text(f"{header}\r\nplot,Figure 1,Ours\r\nvariants,Table 1,Ours\r\n")
    before = files_in(figures.parent)
    for _ in range(2):
        result = report()
        assert before.items() <= files_in(figures.parent).items()
    assert PdfReader(tmp_path / result.stdout.strip()).pages
    assert "A_M2_Profiling_Report.new.html in a browser" in result.stderr
    assert "speedups.new.svg" in result.stderr and not list(figures.glob("*.new2.*"))


def test_edits_stay_and_the_rest_is_replaced(report, tmp_path):
    report()
    edited = [tmp_path / "out" / name for name in (PDF, HTML, "figures/speedups.svg", "figures/variants.csv")]
    for path in edited:
        path.write_bytes(path.read_bytes().replace(b"8", b"7", 1))
    before = [path.read_bytes() for path in edited]
    result = report(with_charts=False)
    assert [path.read_bytes() for path in edited] == before
    assert not (tmp_path / "out" / "figures" / "speedups.csv").exists()
    assert "variants.csv is yours or was edited" in result.stderr


def test_a_folder_without_our_list_of_files_is_the_users(report, tmp_path):
    """The first release kept no such list."""
    report()
    out = tmp_path / "out"
    for path in (out / "figures").glob(".*"):
        path.unlink()
    before = files_in(out)
    for _ in range(2):
        result = report(with_charts=False)
        assert before.items() <= files_in(out).items()
    assert result.stdout.strip().endswith(".new.pdf") and f"{PDF} is yours or was edited" in result.stderr
    assert b"9.0" in (out / "figures" / "variants.new.csv").read_bytes()


def test_reports_at_once_leave_one_of_them_whole(report, tmp_path):
    def named(folder):
        return {path.name: data for path, data in files_in(tmp_path / folder).items() if path.name[0] != "."}

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(report, [True, False] * 3))
    report(True, "one"), report(False, "other")
    assert named("out") in (named("one"), named("other"))


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "gpt2.cuh").touch()
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    return tmp_path


def seen_by_git(root):
    command = ["git", "ls-files", "--others", "--exclude-standard"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.split()


def test_the_root_gets_the_pdf_alone_and_git_never_sees_the_page(report, repository):
    before = set(repository.iterdir())
    for with_charts in (True, False):
        result = report(with_charts, out=".")
    assert set(repository.iterdir()) - before == {repository / PDF, repository / "report"}
    assert result.stdout.strip() == PDF and f"report/{HTML} in a browser" in result.stderr
    assert (repository / "report" / HTML).is_file()
    assert PDF in seen_by_git(repository) and not [name for name in seen_by_git(repository) if "html" in name]


def test_a_page_that_an_earlier_report_left_in_the_root_is_taken_away(report, repository):
    report(out="before")
    for name in (PDF, HTML, "figures"):
        (repository / "before" / name).rename(repository / name)
    (repository / "Our_Report.html").write_text("ours")
    assert report(with_charts=False, out=".").stdout.strip() == PDF
    assert [path.name for path in repository.glob("*.html")] == ["Our_Report.html"]


@pytest.mark.parametrize("out", [".", "report", "elsewhere"])
def test_an_example_never_replaces_the_teams_report(gpt2prof, report, repository, out):
    report(out=out)
    before = files_in(repository)
    result = gpt2prof("report", "--example", "--team", "A", "--out", out)
    assert result.returncode == 0 and result.stdout.strip().endswith(f"example/{PDF}")
    assert before.items() <= files_in(repository).items()


def test_a_signal_leaves_no_scratch_folder(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "gpt2_prof", "report", "--example", "--team", "A"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}) as writing:
        while writing.poll() is None and not glob(f"{scratch}/*/report.json"):  # noqa: PTH207
            time.sleep(0.01)
        writing.terminate()
    assert writing.returncode == 128 + signal.SIGTERM
    assert list(tmp_path.rglob("*")) == [scratch]


def test_the_teams_own_ignore_file_is_kept_and_the_missing_line_is_told(report, repository):
    (repository / "report").mkdir()
    (ignore_file := repository / "report" / ".gitignore").write_text("*.log\n")
    assert "add the line *_Report*.html" in report(with_charts=False, out=".").stderr
    assert ignore_file.read_text() == "*.log\n"
    ignore_file.write_text("*.html\n")
    assert "add the line" not in report(with_charts=False, out=".").stderr
