"""A run's file that has lost whole rows gives a caveat, and nothing is concluded from the rest of it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from export_samples import KERNEL_SUMMARY
from recorded_runs import decompress

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.op_runs import op_counters
from gpt2_prof.core import InputError
from gpt2_prof.exports.nsys import CALLS, KERNELS, RANGES
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.pack import pack_run


@pytest.fixture
def run(tmp_path):
    """The recorded baseline, whose manifest is older than the field `launches`."""
    recorded, run = RunFolder.example("first_attempt"), RunFolder(tmp_path / "run")
    decompress(shutil.copytree(recorded.results("baseline"), run.results("baseline")))
    shutil.copy(recorded.peers, run.peers)
    manifest = json.loads(recorded.manifest_file.read_text())
    run.manifest_file.write_text(json.dumps(manifest | {"variants": manifest["variants"][:1]}))
    return run


def keep_lines(path, end):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:end]))


def caveats(run):
    return " ".join(caveat.text for caveat in load_results(run).damage)


def counters(run):
    parts = (part for profile in load_results(run).profiles.values() for part in profile.parts.values())
    return [part.counters for part in parts if part.counters]


@pytest.mark.parametrize("end", [3, 16, -1])
def test_counters_that_are_cut_between_rows_are_left_out(run, end):
    assert counters(run) and not caveats(run)
    keep_lines(run.ncu_export("baseline"), end)
    assert "but the run recorded 28" in caveats(run)
    assert not counters(run)
    with pytest.raises(InputError, match="recorded 28"):
        op_counters(run, run.load().variants[0])


@pytest.mark.parametrize("command", ["advise", "compare", pytest.param("report", marks=pytest.mark.slow)])
def test_each_command_shows_the_caveat(gpt2prof, run, command):
    keep_lines(run.ncu_export("baseline"), 16)
    done = gpt2prof(command, run.path, *(["--team", "T"] if command == "report" else []))
    assert done.returncode == 0
    assert "ncu.csv has 14 launches" in done.stderr


def test_packing_hides_no_cut(run, tmp_path):
    keep_lines(run.ncu_export("baseline"), 16)
    assert "but the run recorded 28" in caveats(pack_run(run, tmp_path / "packed"))


def test_without_a_recorded_number_the_lines_show_the_cut(run):
    run.manifest_file.write_text(run.manifest_file.read_text().replace("28 launches", "kept"))
    keep_lines(run.ncu_export("baseline"), 16)
    assert "launches that ncu.csv lacks" in caveats(run)


@pytest.mark.parametrize("table", [KERNELS, CALLS, RANGES])
def test_a_trace_that_lost_rows_is_left_out(run, table):
    with closing(sqlite3.connect(run.nsys_export("baseline"), isolation_level=None)) as trace:
        trace.execute(f"DELETE FROM {table} WHERE rowid > (SELECT max(rowid) / 2 FROM {table})")
    assert "The trace of baseline is left out" in caveats(run)


@pytest.mark.parametrize("loss", ["the file", "launches", "lines"])
def test_lost_lines_cost_only_their_own_launches_lines(run, loss):
    whole, path = counters(run), run.record("baseline", "lines")
    stored = json.loads(path.read_text())["launches"]
    if loss == "the file":
        path.unlink()
    else:
        kept = stored[:5] if loss == "launches" else [one | {"lines": one["lines"][:2]} for one in stored]
        path.write_text(json.dumps({"launches": kept}))
    assert "Counters by source line of baseline are left out" in caveats(run)
    for before, after in zip(whole, counters(run), strict=True):
        assert after.ms == before.ms
        assert list(after.lines) in ([], before.lines)


def test_a_cut_sanitizer_log_gives_a_caveat(run):
    keep_lines(run.sanitizer_log("baseline", "memcheck"), 1)
    assert "The memcheck log of baseline is left out" in caveats(run)


def test_an_imported_table_that_is_cut_is_left_out(gpt2prof, tmp_path):
    (tmp_path / "stats").write_text(KERNEL_SUMMARY)
    run = RunFolder.find(gpt2prof("import", "baseline=stats").stdout.strip(), tmp_path)
    keep_lines(run.nsys_stats("baseline"), 2)
    assert "has 1,000 launches, but the run recorded 1,026" in caveats(run)
