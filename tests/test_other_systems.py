"""macOS and Windows, simulated: see other_system.py."""

import errno
import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import pytest
import typer
from other_system import installed_on
from pypdf import PdfReader
from typer.testing import CliRunner

from gpt2_prof.cli import app
from gpt2_prof.cli.systems import EVERYWHERE
from gpt2_prof.core import InputError
from gpt2_prof.core.files import sqlite_uri
from gpt2_prof.core.writes import WriteFailed
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.importer import parse_labels
from gpt2_prof.toolchain.discovery import find_tool

HERE = Path(__file__).parent
RUN = RunFolder(HERE / "released" / "measured_run")
COMMANDS = list(typer.main.get_command(app).commands)


@pytest.fixture
def laptop(tmp_path):
    def run(*arguments, system="win32", status=0):
        command = [sys.executable, "-X", "warn_default_encoding", HERE / "other_system.py", system]
        done = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_what_only_measuring_needs_is_not_installed(system):
    assert {"torch", "ninja", "nvtx"} <= installed_on("linux") - installed_on(system)


@pytest.mark.parametrize("command", sorted({*COMMANDS} - {*EVERYWHERE, "doctor"}))
def test_a_command_that_needs_linux_says_so_and_keeps_its_help(monkeypatch, command):
    monkeypatch.setattr(sys, "platform", "darwin")
    refusal = CliRunner().invoke(app, [command]).exception
    assert isinstance(refusal, InputError) and f"{command}` needs Linux, and this is macOS" in str(refusal)
    assert CliRunner().invoke(app, [command, "--help"]).output.startswith(f"Usage: gpt2prof {command}")


def test_every_command_for_all_systems_exists():
    assert set(EVERYWHERE) <= set(COMMANDS)


@pytest.mark.slow
def test_the_refusal_is_one_line_and_doctor_says_what_works(laptop, tmp_path):
    assert laptop("run", status=2).stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())
    shutil.copytree(RUN.path, tmp_path / "gpt2prof-runs" / "monday")
    done = laptop("doctor", status=2)
    assert "monday" in done.stdout and ".ncu-rep" in done.stdout and "report, compare" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_a_copied_run_becomes_a_report(laptop, tmp_path, system):
    shutil.copytree(RUN.path, tmp_path / "gpt2prof-runs" / "Zoë's run #1 at 100%")
    pdf = laptop("report", "--team", "Łódź: <a|b>?", system=system).stdout.strip()
    assert "Łódź: <a|b>?" in PdfReader(pdf).pages[0].extract_text()


@pytest.mark.slow
def test_runs_are_merged_and_their_files_closed(laptop, tmp_path):
    for name in ("ana", "ben"):
        shutil.copytree(RUN.path, tmp_path / name)
    pdf = laptop("report", "ana", "ben", "--take", "baseline=ana", "--team", "A").stdout.strip()
    assert "merges 2 runs" in PdfReader(pdf).pages[0].extract_text()


@pytest.mark.slow
def test_the_other_commands_print_what_they_do_on_linux(laptop, gpt2prof, tmp_path):
    shutil.copytree(RUN.path, tmp_path / "gpt2prof-runs" / "monday")
    trace = RUN.nsys_export("baseline")
    assert laptop("init").stdout.strip().endswith("gpt2prof.toml")
    laptop("pack", "--out", "packed")
    laptop("import", f"baseline={trace}", f"baseline={RUN.ncu_export('baseline')}")
    for arguments in (["compare"], ["advise", "packed", "--json"], ["inspect", trace]):
        assert laptop(*arguments).stdout == gpt2prof(*arguments).stdout != ""


@pytest.mark.slow
def test_a_refused_import_closes_its_files_before_it_removes_them(laptop):
    done = laptop("import", f"baseline={RUN.nsys_export('baseline')}", "--shape", "1x8", status=2)
    assert "leave out --shape" in done.stderr


@pytest.mark.slow
def test_a_profilers_own_report_is_read_without_a_link(laptop, tmp_path):
    ncu = find_tool("ncu")
    samples = sorted(ncu.parent.parent.glob("nsight-compute*/extras/samples/*/*.ncu-rep")) if ncu else []
    if not samples:
        pytest.skip("needs ncu and its sample reports")
    (tmp_path / "gpt2prof.toml").write_text(f"tools.ncu = {json.dumps(str(ncu))}")
    assert json.loads(laptop("inspect", samples[0], "--json").stdout)["launches"]


@pytest.mark.parametrize(
    ("system", "labels"), [("win32", ["aux"]), ("win32", ["v1."]), ("darwin", ["tiled", "Tiled"])]
)
def test_a_label_that_can_be_no_folder_there_is_refused(monkeypatch, system, labels):
    arguments = [f"{label}=a.csv" for label in labels]
    assert list(parse_labels(arguments)) == labels
    monkeypatch.setattr(sys, "platform", system)
    with pytest.raises(InputError, match="label"):
        parse_labels(arguments)


def test_sqlite_takes_the_uri_of_a_network_share(tmp_path):
    assert sqlite_uri(PureWindowsPath(r"C:\my runs\a#.db")) == "file:///C:/my%20runs/a%23.db"
    shared = PureWindowsPath(f"/{tmp_path}/a.db")  # Linux reads the two slashes as one
    sqlite3.connect(sqlite_uri(shared), uri=True).execute("CREATE TABLE t (x)").connection.close()
    assert shared.drive and (tmp_path / "a.db").is_file()


def test_a_report_that_is_open_in_a_viewer_gets_its_own_remedy():
    error = PermissionError(errno.EACCES, "Zugriff verweigert")
    assert "make its folder writable" in str(WriteFailed("report.pdf", error))
    error.winerror = 5
    assert "close the program" in str(WriteFailed("report.pdf", error))
