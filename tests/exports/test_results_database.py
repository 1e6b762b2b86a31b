import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from export_samples import TraceWriter, raw_page
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core.places import Place
from gpt2_prof.core.records import write_record
from gpt2_prof.runs.checks import Check, Verification
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import Manifest, Step, VariantRecord
from gpt2_prof.runs.tables import SCHEMA
from gpt2_prof.runs.timings import Measurement, Rounds, Timings


@pytest.fixture
def run(tmp_path):
    run = RunFolder.create(tmp_path / "my runs?")
    steps = {name: Step(state="passed") for name in ("verify", "memcheck", "timing", "nsys", "ncu")}
    variants = [VariantRecord(name="baseline", steps=steps)]
    run.save(Manifest(tool_version="0", created=now(), variants=variants, peers=Step(state="passed")))
    check = Check(op="gelu", site="gelu", shape="4x64", passed=True, rmse=1e-7)
    write_record(run.record("baseline", "verify"), Verification(checks=[check]))
    rounds = [Measurement(shape=shape, ms=[1.0, 2.0]) for shape in ("4x64", "1x8", "4x64")]
    write_record(run.record("baseline", "timing"), Rounds(rounds=rounds))
    peer = Measurement(peer="torch-fp32", mode="eager", shape="4x64", ms=[8.0])
    write_record(run.peers, Timings(ceilings={"dram_bytes_per_s": 3e12}, timings=[peer]))
    run.sanitizer_log("baseline", "memcheck").write_text("========= ERROR SUMMARY: 0 errors\n")
    launches = [("void k<1>(int)", ["forward 4x64", "layer: 0", "matmul 256x3072x768"], 1760)]
    run.ncu_export("baseline").write_text(raw_page(launches))
    with TraceWriter(run.nsys_export("baseline")) as trace:
        trace.kernel("set_up()")
        trace.forward(name="warmup")
        for shape in ("4x64", "4x64", "1x8"):
            trace.forward(shape)
    return run


def rows(run, query):
    return open_database(run).execute(query).fetchall()


def retrace(run):
    run.nsys_export("baseline").unlink()
    return TraceWriter(run.nsys_export("baseline"))


def test_launches_are_keyed_by_pass_and_op_although_the_gpu_lags(run):
    passes = "SELECT shape, pass_index, sum(kind = 'kernel'), max(call_index) FROM launches GROUP BY 1, 2"
    assert rows(run, passes) == [("1x8", 0, 147, 122), ("4x64", 0, 147, 122), ("4x64", 1, 147, 122)]
    sites = "SELECT op, site, kernel, duration_ns, blocks, threads, shared_bytes, call_index FROM launches"
    assert rows(run, sites)[:4] == [
        ("other", "other", "memcpy HtoD", 50, None, None, None, None),
        ("encoder", "encoder", "encoder_forward_kernel", 1000, 8, 128, 1536, 0),
        ("layernorm", "layernorm", "layernorm_forward_kernel", 1000, 8, 128, 1536, 1),
        ("matmul", "qkv", "matmul_kernel", 1000, 8, 128, 1536, 2),
    ]


def test_records_and_counters_become_rows(run):
    assert rows(run, "SELECT shape, round FROM timings WHERE ms = 1") == [
        ("4x64", 0),
        ("1x8", 0),
        ("4x64", 1),
    ]
    assert rows(run, "SELECT op, passed, rmse, max_error FROM checks") == [("gelu", 1, 1e-7, None)]
    assert rows(run, "SELECT * FROM ceilings") == [("dram_bytes_per_s", 3e12)]
    assert rows(run, "SELECT shape, op, site, kernel, metric, value, unit FROM counters") == [
        ("4x64", "matmul", "fc", "k", "gpu__time_duration.sum", 1760, "ns"),
        ("4x64", "matmul", "fc", "k", "dram__bytes_read.sum", None, "byte"),
    ]


def test_only_the_tools_own_wait_is_left_out(run):
    with retrace(run) as trace, trace.range("forward 4x64"):
        with trace.range("gelu"):
            trace.kernel("k()")
            trace.call("cudaDeviceSynchronize_v3020")
        trace.call("cudaDeviceSynchronize_v3020")
        trace.call("cudaDeviceSynchronize_v3020")
    assert rows(run, "SELECT op, name FROM api_calls") == [
        ("gelu", "cudaLaunchKernel"),
        ("gelu", "cudaDeviceSynchronize"),
        ("other", "cudaDeviceSynchronize"),
    ]


def test_a_teams_own_ranges_and_stray_kernels_do_not_disturb_the_keys(run):
    with retrace(run) as trace, trace.range("forward 4x64"):
        with trace.range("attention"):
            with trace.range("layernorm"):
                trace.kernel("a()")
            trace.kernel("stray()")
            with trace.range("attention"):
                trace.kernel("b()")
                with trace.range("attention"), trace.range("softmax"):
                    trace.kernel("c()")
        with trace.range("gelu"):
            trace.kernel("without_a_call()", recorded=False)
        trace.call("cudaDeviceSynchronize_v3020")
    assert rows(run, "SELECT kernel, op, call_index FROM launches") == [
        ("a", "layernorm", 0),
        ("stray", "other", None),
        ("b", "attention", 1),
        ("c", "attention", 1),
        ("without_a_call", "other", None),
    ]


def test_another_process_with_the_same_correlation_ids_stays_out(run):
    with retrace(run) as trace:
        trace.pid = 8
        trace.kernel("theirs()")
        trace.pid = 7
        with trace.range("forward 4x64"), trace.range("gelu"):
            trace.kernel("ours()")
    assert rows(run, "SELECT kernel, op FROM launches") == [("ours", "gelu")]


@pytest.mark.parametrize("damage", ["cut", "removed"])
@pytest.mark.parametrize(
    ("file", "step", "table"),
    [
        ("variants/baseline/nsys.sqlite", "nsys", "launches"),
        ("variants/baseline/ncu.csv", "ncu", "counters"),
        ("variants/baseline/timing.json", "timing", "timings"),
        ("variants/baseline/verify.json", "verify", "checks"),
        ("variants/baseline/memcheck.log", "memcheck", "sanitizers"),
        ("peers.json", "peers", "ceilings"),
    ],
)
def test_a_damaged_file_costs_its_own_rows_and_is_reported(run, file, step, table, damage):
    assert open_database(run)[table].count
    path = run.path / file
    path.unlink() if damage == "removed" else path.write_bytes(path.read_bytes()[:-12])
    assert open_database(run)[table].count == 0
    [(name, state, detail)] = rows(run, "SELECT step, state, detail FROM steps WHERE state != 'passed'")
    assert (name, state) == (step, "unavailable")
    assert detail.startswith(file)


def test_a_step_that_did_not_pass_gives_no_measurements(run):
    manifest = run.load()
    for name, state in (("timing", "failed"), ("nsys", "running"), ("ncu", "unavailable")):
        manifest.variants[0].steps[name].state = state
    run.save(manifest)
    assert [open_database(run)[table].count for table in ("timings", "launches", "counters")] == [0, 0, 0]
    assert rows(run, "SELECT sound FROM variants") == [(0,)]


def test_the_file_is_kept_until_it_is_stale_or_broken(run):
    open_database(run)
    inode = run.database.stat().st_ino
    open_database(run)
    assert run.database.stat().st_ino == inode
    run.database.write_bytes(b"rubbish" * 100)
    assert open_database(run)["timings"].count == 6


def test_a_field_without_a_column_reaches_the_results(run):
    manifest = run.load()
    step = Step(state="failed", detail="it is wrong", place=Place("kernels/gelu.cuh", 7), needed_arch="sm_90")
    manifest.variants[0].steps["build"] = step
    run.save(manifest)
    for _ in ("made", "read again"):
        assert load_results(run).manifest.variants[0].steps["build"] == step


def test_the_file_of_an_older_release_is_made_again(run, monkeypatch):
    with monkeypatch.context() as older:
        older.setitem(
            SCHEMA, "checks", {n: kind for n, kind in SCHEMA["checks"].items() if n != "other_fields"}
        )
        assert "other_fields" not in open_database(run)["checks"].columns_dict
    assert load_results(run).checks["baseline"] == run.checks("baseline")


def everything(run):
    with closing(open_database(run)) as database:
        return {table: list(database[table].rows) for table in SCHEMA}


def change(run, script):
    with closing(sqlite3.connect(run.database)) as connection:
        connection.executescript(script)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.floats(0, 1), st.sampled_from([b"\1", b"\xff" * 9, bytes(4096), bytes(50_000), None]))
def test_damage_anywhere_in_the_file_changes_no_row(run, where, rubbish):
    right, data = everything(run), run.database.read_bytes()
    at = int(where * len(data))
    run.database.write_bytes(data[:at] + (rubbish + data[at + len(rubbish) :] if rubbish else b""))
    assert everything(run) == right


@pytest.mark.parametrize(
    "script",
    [
        "DROP TABLE timings",
        "ALTER TABLE timings RENAME COLUMN ms TO seconds",
        "DELETE FROM launches WHERE rowid > 100",
        "UPDATE timings SET ms = ms / 2",
        "UPDATE launches SET kernel = CAST(x'ff' AS TEXT)",
    ],
)
def test_changed_tables_are_made_again(run, script):
    right = everything(run)
    change(run, script)
    assert everything(run) == right


def test_a_users_own_table_and_lock_disturb_nothing(run):
    right = everything(run)
    change(run, "CREATE TABLE mine AS SELECT 7")
    with closing(sqlite3.connect(run.database)) as shell:
        shell.execute("BEGIN EXCLUSIVE")
        assert everything(run) == right
    assert rows(run, "SELECT * FROM mine") == [(7,)]


@pytest.mark.parametrize("command", ["advise", "compare"])
def test_a_command_mends_pages_that_are_zeroed(gpt2prof, run, command):
    right, data = gpt2prof(command, run.path), run.database.read_bytes()
    run.database.write_bytes(data[:-8192] + bytes(8192))
    again = gpt2prof(command, run.path)
    assert (again.returncode, again.stdout) == (0, right.stdout)
    assert run.database.read_bytes() == data


def test_a_folder_that_cannot_take_the_file_is_read_in_memory(run):
    run.database.mkdir()
    assert open_database(run)["timings"].count == 6
    assert not list(run.path.glob(".results.db*"))


def test_every_table_and_column_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/run-folder.md").read_text()
    documented = set(re.findall(r"`(\w+)`", page))
    assert {name for table, columns in SCHEMA.items() for name in (table, *columns)} <= documented
