"""The sweep that is recorded beside the first attempt's final run."""

import csv
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.compare.merging import merged_run
from gpt2_prof.report.sweep_tables import csv_table, timed_table
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.pack import pack_run
from gpt2_prof.runs.sweeps import Fate, Parameter, sweeps_of
from gpt2_prof.workspace.project import Project

RUN = RunFolder.example("first_attempt", final=True)


def test_it_is_of_the_runs_sources_and_drops_just_what_cannot_work():
    (sweep,), _ = sweeps_of(RUN)
    assert sweep.source_hash == RUN.load().record(sweep.variant).source_hash
    for one in sweep.configurations:
        tile, per, depth = (int(one.values[name]) for name in ("TILE", "PER", "TILE_K"))
        too_large = 2 * 4 * tile * (depth + 1) > 227 << 10
        assert one.fate is (
            Fate.UNCOMPILABLE if too_large else Fate.TIMED if tile == 16 * per else Fate.WRONG
        )


@pytest.mark.slow
def test_the_final_report_shows_it_and_milestone_2s_does_not(gpt2prof, tmp_path):
    def text(milestone):
        done = gpt2prof("report", "--example", "first_attempt", "--milestone", milestone, "--team", "T")
        return " ".join(
            " ".join(page.extract_text() for page in PdfReader(done.stdout.strip()).pages).split()
        )

    assert "What was swept" not in text(2)
    final = text(3)
    for words in (
        "The fastest is TILE=64 PER=4 TILE_K=64",
        "do not compile",
        "are wrong",
        "gpt2prof sweep op_12",
    ):
        assert words in final
    assert "are not those that were swept" not in final
    rows = list(csv.DictReader((tmp_path / "report/figures/sweep-1.csv").read_text("utf-8-sig").splitlines()))
    assert [bool(row["ms"]) for row in rows] == [row["result"] == "timed" for row in rows]
    assert len(rows) == 20


@pytest.mark.slow
def test_packing_and_merging_take_it_along(tmp_path):
    packed = pack_run(RUN, tmp_path / "ana")
    assert sweeps_of(packed) == sweeps_of(RUN)
    other = RunFolder(shutil.copytree(RUN.path, tmp_path / "ben"))
    assert sweeps_of(other) == ([], [])
    with merged_run([packed, other], [], Project.here(tmp_path)) as merged:
        assert load_results(merged).sweeps == sweeps_of(RUN)[0]


@pytest.mark.slow
def test_a_stored_sweep_of_threads_has_no_two_columns_alike(gpt2prof, tmp_path):
    shutil.copytree(RUN.path, tmp_path / "runs" / "final_run")
    (record,) = shutil.copytree(RUN.path.parent / "sweeps", tmp_path / "runs" / "sweeps").glob("*/sweep.json")
    record.write_text(record.read_text().replace("TILE_K", "threads"))
    assert gpt2prof("report", "runs/final_run", "--team", "T", "--out", "o").returncode == 0
    rows = list(csv.DictReader((tmp_path / "o/figures/sweep-1.csv").read_text("utf-8-sig").splitlines()))
    assert [rows[0][column] for column in ("TILE", "PER", "swept_threads", "threads")] == [
        "64",
        "4",
        "64",
        "256",
    ]


@given(st.data())
def test_no_swept_name_repeats_a_column_in_any_letter_case(data):
    (sweep,), _ = sweeps_of(RUN)
    for table in (csv_table, lambda sweep: timed_table(sweep, 5)):
        fixed = table(sweep)[0][3:]
        stems = st.sampled_from([*fixed, "tile", "swept_threads", "threads"])
        spellings = st.builds(lambda stem, case: case(stem), stems, st.sampled_from([str.lower, str.upper]))
        names = data.draw(st.lists(spellings, min_size=1, max_size=8, unique=True))
        parameters = [Parameter(name=name, values=["1"], places=[]) for name in names]
        header, _ = table(sweep.model_copy(update={"parameters": parameters}))
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"create table sweep ({', '.join(header)})")
        assert header[len(names) :] == fixed
        folded = [column.lower() for column in (*names, *fixed)]
        assert all(name in header for name in names if folded.count(name.lower()) == 1)
