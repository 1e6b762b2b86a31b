import json
import sqlite3
from pathlib import Path

import pytest
from export_samples import KERNEL_SUMMARY, SECRET, TraceWriter, details_page, pass_calls, raw_page, summary_of

from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.importer import import_run, parse_labels
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.pack import Scrubber, pack_run
from gpt2_prof.runs.tables import SCHEMA
from gpt2_prof.runs.timings import Measurement, Rounds
from gpt2_prof.toolchain.discovery import find_tool

CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
ONE_PASS = [kernel for _, kernels in pass_calls() for kernel in kernels]


def unmarked_trace(path, pids=(7,), passes=2):
    """As the course's own command records it."""
    with TraceWriter(path) as trace:
        trace.copy()
        trace.kernel("set_up()")
        for kernel in ONE_PASS * passes:
            for trace.pid in pids:
                if kernel.startswith("softmax"):
                    trace.copy()
                trace.kernel(kernel)
    return path


def imported(tmp_path, *files, shape=None, gpu=None):
    return import_run(tmp_path / "runs", {"baseline": list(files)}, shape, gpu, find_tool)


def written(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_inspect_prints_a_table_or_json_and_leaves_the_file_alone(gpt2prof, tmp_path):
    unmarked_trace(tmp_path / "p.sqlite")
    before = all_bytes(tmp_path)
    table, fields = (
        gpt2prof("inspect", "p.sqlite"),
        json.loads(gpt2prof("inspect", "p.sqlite", "--json").stdout),
    )
    assert table.stdout.startswith("nsys: 295 kernel launches on Test GPU, total time 295.00 µs")
    assert (fields["kind"], fields["launches"], fields["total_ns"]) == ("nsys", 295, 295_000)
    assert all_bytes(tmp_path) == before


@pytest.mark.parametrize(("text", "status"), [(CLEAN, 0), (CLEAN.replace("0", "2"), 1), (CLEAN[:30], 1)])
def test_inspect_exits_1_unless_a_log_is_clean(gpt2prof, tmp_path, text, status):
    assert gpt2prof("inspect", written(tmp_path, "log", text)).returncode == status


def test_inspect_says_in_one_line_why_nothing_was_measured(gpt2prof, tmp_path):
    done = gpt2prof("inspect", written(tmp_path, "a.csv", "==ERROR== No.\n==ERROR== Really.\n"), "--json")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert json.loads(done.stdout)["total_ns"] is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"name,age\nx,3\n", "holds no results"),
        (bytes(range(256)), "holds no results"),
        (b"PK\x03\x04", "spreadsheet"),
        (b"SQLite format 3\0\x10", "cut off"),
    ],
)
def test_files_that_are_no_export(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        summary_of(tmp_path / "file")


def test_import_makes_a_run_with_inferred_ops_and_says_so(gpt2prof, tmp_path):
    unmarked_trace(tmp_path / "a=b.sqlite")
    written(tmp_path, "a.csv", details_page([(k, [("Duration", "us", "1.76")]) for k in ONE_PASS]))
    written(tmp_path, "job.out", f"TOKEN={SECRET}\n{CLEAN}{KERNEL_SUMMARY}")
    done = gpt2prof(
        "import", "kernels_req_0=job.out", "baseline=a=b.sqlite", "baseline=a.csv", "--shape", "4x64"
    )
    run = RunFolder(Path(done.stdout.strip()))
    manifest, rows = run.load(), open_database(run).execute
    assert run.path.parent == tmp_path / "gpt2prof-runs"
    assert (manifest.origin, manifest.gpu.name) == ("imported", "Test GPU")
    assert [(v.name, list(v.steps)) for v in manifest.variants] == [
        ("baseline", ["nsys", "ncu"]),
        ("req_0", ["memcheck", "nsys"]),
    ]
    for caveat in (
        "correctness was not verified",
        "were inferred",
        "1 of 295 launches",
        "passes are not evident",
    ):
        assert caveat in " ".join(manifest.notes)
    assert rows(
        "SELECT shape, pass_index, count(*) FROM launches WHERE site = 'fc' GROUP BY 2"
    ).fetchall() == [
        ("4x64", 0, 12),
        ("4x64", 1, 12),
    ]
    assert rows("SELECT DISTINCT op FROM launches WHERE kind = 'memcpy'").fetchall() == [("attention",)]
    assert rows("SELECT count(*) FROM api_calls WHERE site = 'logits'").fetchall() == [(2,)]
    assert rows("SELECT count(*) FROM counters WHERE site = 'attproj'").fetchall() == [(12,)]
    assert rows(
        "SELECT site, count, duration_ns, start_ns FROM launches WHERE variant = 'req_0'"
    ).fetchall() == [
        ("matmul", 1000, 9_000_000, None),
        ("layernorm", 25, 998_240, None),
        ("other", 1, 1760, None),
    ]
    assert SECRET.encode() not in all_bytes(run.path)


def test_interleaved_processes_each_have_their_own_order(tmp_path):
    run = imported(tmp_path, unmarked_trace(tmp_path / "p.sqlite", pids=(7, 8), passes=1))
    query = "SELECT pass_index, count(*) FROM launches WHERE site = 'qkv' GROUP BY 1"
    assert open_database(run).execute(query).fetchall() == [(0, 12), (1, 12)]


def test_the_same_launches_in_two_ncu_files_count_once(tmp_path):
    raw = written(tmp_path, "raw.csv", raw_page([("gelu()", [], 1761), ("gelu()", [], 1762)]))
    details = written(tmp_path, "details.csv", details_page([("gelu()", [("Duration", "us", "1.76")])] * 2))
    other = written(tmp_path, "other.csv", raw_page([("residual()", [], 900)]))
    query = "SELECT op, value FROM counters WHERE metric = 'gpu__time_duration.sum' ORDER BY 2"
    assert open_database(imported(tmp_path, raw, details, other)).execute(query).fetchall() == [
        ("residual", 900),
        ("gelu", 1761),
        ("gelu", 1762),
    ]


def test_a_failing_log_makes_the_variant_unsound_and_a_cut_one_passes_nothing(tmp_path):
    files = {
        "baseline": [written(tmp_path, "initcheck.txt", CLEAN[:30])],
        "req_0": [written(tmp_path, "log", CLEAN + CLEAN.replace("0", "2"))],
    }
    baseline, req_0 = import_run(tmp_path / "runs", files, None, None, find_tool).load().variants
    assert (baseline.state("initcheck"), req_0.sound) == ("unavailable", False)


def test_files_from_different_gpus_are_flagged(tmp_path):
    hopper = written(tmp_path, "a.csv", raw_page([("gelu()", [], 900)]).replace("8.6", "9.0"))
    manifest = imported(tmp_path, unmarked_trace(tmp_path / "p.sqlite"), hopper).load()
    assert manifest.gpu is None and "different GPUs" in " ".join(manifest.notes)


def test_a_gpu_taken_from_another_file_is_flagged(tmp_path):
    nameless = written(tmp_path, "a.csv", raw_page([("gelu()", [], 900)]))
    manifest = imported(tmp_path, unmarked_trace(tmp_path / "p.sqlite"), nameless).load()
    assert f"taken to come from the {manifest.gpu.name}" in " ".join(manifest.notes)


def test_a_refused_import_leaves_nothing(tmp_path):
    trace = unmarked_trace(tmp_path / "p.sqlite")
    with TraceWriter(tmp_path / "ours.sqlite") as ours:
        ours.forward("1x8")
    for cause, files, options in [
        ("is empty", [trace, written(tmp_path, "empty", "")], {}),
        ("second trace", [trace, tmp_path / "ours.sqlite"], {}),
        ("not A100", [trace], {"gpu": "A100"}),
        ("give the shapes 1x8", [tmp_path / "ours.sqlite"], {"shape": Shape(4, 64)}),
        (
            "tables of 2 runs",
            [written(tmp_path, "two", KERNEL_SUMMARY + KERNEL_SUMMARY.replace("mystery", "riddle "))],
            {},
        ),
    ]:
        with pytest.raises(InputError, match=cause):
            imported(tmp_path, *files, **options)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("argument", ["a.sqlite", "=a", "baseline=", "../x=a", "a b=c"])
def test_labels_must_be_variant_names(argument):
    with pytest.raises(InputError, match="VARIANT=FILE"):
        parse_labels([argument])


@pytest.fixture
def run(tmp_path):
    run = RunFolder.create(tmp_path / "gpt2prof-runs")
    steps = {name: Step(state="passed") for name in ("timing", "nsys", "ncu")}
    steps["memcheck"] = Step(state="failed", detail="on gpub042 in /u/student7/team repo/kernels/gelu.cuh:34")
    manifest = Manifest(
        tool_version="0",
        created=now(),
        command="gpt2prof submit --account bcde-delta-gpu --workspace /u/student7",
        settings=Settings(checkpoint="/work/hdd/bcde/w.bin", tool_paths={"ncu": "/opt/ncu"}),
        variants=[VariantRecord(name="baseline", steps=steps, flags=["-O3", "-I/projects/bcde/cutlass"])],
    )
    run.save(manifest)
    write_record(
        run.record("baseline", "timing"), Rounds(rounds=[Measurement(shape="4x64", ms=[1.234, 2.0])])
    )
    run.ncu_export("baseline").write_text(raw_page([("k()", ["forward 4x64", "gelu"], 1760)]))
    run.output("baseline", "nsys").write_text(SECRET)
    run.sanitizer_log("baseline", "memcheck").write_text(
        f"{SECRET}\n========= Invalid __global__ write of size 4 bytes\n"
        "=========     at k()+0x10 in /u/student7/kernels/gelu.cuh:34\n"
        "=========     Host Frame: main in /u/student7/model.so\n========= ERROR SUMMARY: 3 errors\n"
    )
    with TraceWriter(run.nsys_export("baseline")) as trace:
        with trace.range("load /u/student7/w.bin"), trace.range("/u/student7", registered=True):
            trace.copy()
        trace.forward()
    return run


def test_pack_keeps_the_measurements_and_nothing_of_the_host(gpt2prof, tmp_path, run):
    assert gpt2prof("pack", "--out", "shared/run").returncode == 0
    packed = RunFolder(tmp_path / "shared" / "run")
    for private in (SECRET, "gpub042", "student7", "bcde", "/opt", "0badc0de", "0000:07"):
        assert private.encode() in all_bytes(run.path)
        assert private.encode() not in all_bytes(packed.path)
    before, after = open_database(run), open_database(packed)
    for table in SCHEMA.keys() - {"steps", "sanitizers"}:
        assert list(after[table].rows) == list(before[table].rows)
    assert after["launches"].count and after["counters"].count and after["timings"].count
    assert after.execute("SELECT errors, summary FROM sanitizers").fetchall() == [
        (3, "3 errors; first: Invalid __global__ write of size 4 bytes in k, kernels/gelu.cuh:34")
    ]
    kernels = "SELECT * FROM CUPTI_ACTIVITY_KIND_KERNEL"
    original, copy = (sqlite3.connect(r.nsys_export("baseline")).execute(kernels) for r in (run, packed))
    assert copy.fetchall() == original.fetchall()


def test_pack_overwrites_nothing_and_leaves_no_half_copy(tmp_path, run):
    with pytest.raises(InputError, match="already exists"):
        pack_run(run, tmp_path)
    run.ncu_export("baseline").write_text("")
    with pytest.raises(InputError, match="is empty"):
        pack_run(run, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["gpt2prof-runs"]


@pytest.mark.parametrize(
    "text", ["openai-community/gpt2", "3 / 4 in byte/s", "kernels/a.cuh", "../utils/a.cuh"]
)
def test_text_without_an_absolute_path_is_kept(text):
    assert Scrubber(frozenset()).text(text) == text
