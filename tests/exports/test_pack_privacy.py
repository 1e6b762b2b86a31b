"""`pack` keeps what a report needs, and no name of a user or a host."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from export_samples import TraceWriter, raw_page
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.runs import pack
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.pack import Scrubber, pack_run

CASE = Path(__file__).parents[3] / "shared" / "cases" / "memcheck_windows_path.log"
NOBODY = Scrubber(frozenset())
KERNEL = "void each<(lambda at /data/Private Name/src/a.cu:3:7)>(float *)"


def leaks(folder, *words):
    data = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).lower()
    return [word for word in words or ("private", "secret") if word.lower().encode() in data]


def run_with(tmp_path, variant=None, **fields):
    run = RunFolder.create(tmp_path / "runs")
    run.results("baseline").mkdir(parents=True)
    variants = [VariantRecord(name="baseline", **variant or {})]
    run.save(Manifest(tool_version="0", created=now(), variants=variants, **fields))
    return run


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        (r"in D:\Users\Private Secret\our repo\kernels\a.cuh:7", "in kernels/a.cuh:7"),
        (r"in c:/Users/private/a.cu(7): error", "in …/a.cu(7): error"),
        (r'"C:\\Users\\private\\w.bin"', '"…"'),
        (r"C:\Users\Private Secret", "…"),
        (r"\\secret\homes\private\a.cu and \\?\C:\Users\private\b.h", "…/a.cu and …/b.h"),
        ("/mnt/c/Program Files (x86)/Secret, Private de la O'Secret/a.cu:1 fails", "…/a.cu:1 fails"),
        ("/x/a.cu includes utils/b.cuh", "…/a.cu includes utils/b.cuh"),
        ("--workspace '/data/private secret' --fresh", "--workspace '…' --fresh"),
        ("-include/data/private/a.h -iquote/data/private -I/private", "-include…/a.h -iquote… -I…"),
        (r"-IC:\private\x -Wl,-rpath,/private/lib:/secret/lib", "-I… -Wl,-rpath,…:…"),
        ("~private/x: ../../home/private/y: file:///data/private/z", "…: …: …"),
        ("can't open /data/private_124M.bin", "can't open …"),
        ("srun: error: secret: task 0: Killed", "srun: error: …: task 0: Killed"),
        ("srun: error: secret[01-04],private7: tasks 0-4: Killed", "srun: error: …: tasks 0-4: Killed"),
        ("slurmstepd-secret: *** JOB 12 ON secret CANCELLED", "slurmstepd-…: *** JOB 12 ON … CANCELLED"),
        ("private@secret-1:~$ by private@secret.edu", "…:~$ by …"),
    ],
)
def test_each_form_of_a_name_goes(text, scrubbed):
    assert NOBODY.text(text) == scrubbed


@pytest.mark.parametrize(
    "text",
    [
        "srun: error: Unable to allocate resources",
        "exp(-x/2) is -inf/NaN at 3 GB/s",
        r'printf("A:\t%d\n")',
        'asm("cvta.to.local.u64 %0")',
        "req_0@TILE=16 has Q@K and inp@weight.T",
        "https://github.com/karpathy/llm.c",
        "bytes = M*K /4 per block, M /N + K /2, a /(b + c) and n /4/2",
    ],
)
def test_other_text_stays(text):
    assert NOBODY.text(text) == text


@given(st.text("aC:/\\ \n\r\"'*-I.@#R()", max_size=60))
def test_source_keeps_its_line_numbers(text):
    assert NOBODY.source(text).count("\n") == text.count("\n")


CODE = [
    "int n = M*K /4 + M /N/2;",
    'printf("http://x/*y %d /4\\n");',
    'asm("max.f32 %0; // x" : "=f"(d));',
    "char c = '\"', d = '/', e = '\\'';",
    'u8R"x(a // " )" /* b)x"',
    '"a\\\\"',
    "1'000",
    "} ) k<<<a, b>>>(c); if (a) {",
    "\n#define F(a, b) a##b #a \\\n  ",
    "\n#pragma unroll ",
    "\n#include <a//b.h>\n",
    "\n",
]
COMMENTS = [
    "// it's \"Private\n",
    "//Private \\\n Secret\n",
    "// \\\\\n Secret\n",
    '/* Private "x // */',
    "/*/ Private\n * Secret\n **/",
    "/\\\n/ Private\n",
]


@given(st.lists(st.sampled_from(CODE + COMMENTS), max_size=15), st.sampled_from(["\n", "\r\n"]))
def test_comments_go_and_code_stays_on_its_line(pieces, newline):
    packed = Scrubber(frozenset({"max"})).source(" ".join(pieces).replace("\n", newline))
    blanks = {"/*/ Private\n * Secret\n **/": "/*\n\n*/"} | dict.fromkeys(CODE)
    right = " ".join(blanks.get(piece, "\n" * piece.count("\n")) or piece for piece in pieces)
    right = right.replace(COMMENTS[3], "")
    assert packed.replace(" ", "") == right.replace("\n", newline).replace(" ", "")


@pytest.mark.parametrize(
    "source",
    [
        "#if 0\ndon't // Private's\n#endif\n",
        '#if 0\nsay "hello // Private\n#endif\n',
        "#error can't // Private\n",
        "int x; /* Private",
        'FILE* f = fopen("/home/private/w.bin", "r");',
    ],
)
def test_odd_source_keeps_no_name(source):
    packed = NOBODY.source(source)
    assert "rivate" not in packed and packed.startswith(source[:6])


@pytest.mark.skipif(not shutil.which("cpp"), reason="needs a C preprocessor")
def test_a_macro_goes_on_after_a_comment_of_several_lines():
    source = "#define N 1 /* Private\n Secret */ + \\\n 2 // Private \\\n + 4\nN __LINE__\n"
    done = subprocess.run(["cpp", "-P"], input=NOBODY.source(source), capture_output=True, text=True)
    assert done.stdout.split() == ["1", "+", "2", "5"]


@pytest.mark.parametrize(
    "comment", ["// error: Private", "//private.secret", "/* Private */", "/* Private, cu…"]
)
def test_a_quoted_line_loses_its_comment(tmp_path, comment):
    quoted = f"kernels/*.cuh: 3 | int n = M /4; {comment}"
    run = run_with(tmp_path, {"steps": {"build": Step(state="failed", detail=quoted)}})
    sweep = json.loads(next(bundled().glob("reports/*/sweeps/*/sweep.json")).read_text())
    sweep["configurations"][0]["reason"], sweep["constraints"] = quoted, ["M /N/2 > 1"]
    (run.path.parent / "sweeps" / "a").mkdir(parents=True)
    (run.path.parent / "sweeps" / "a" / "sweep.json").write_text(json.dumps(sweep))
    packed = pack_run(run, tmp_path / "packed")
    assert not leaks(packed.path)
    assert packed.load().variants[0].steps["build"].detail == "kernels/*.cuh: 3 | int n = M /4; …"
    assert leaks(packed.packed_sweeps, "M /N/2 > 1")


def test_pack_says_that_it_holds_the_source_and_keeps_its_hashes(gpt2prof, tmp_path):
    run = run_with(tmp_path, {"files": {"kernels/a.cuh": "abc"}})
    run.source_texts.write_text(json.dumps({"by_hash": {"abc": "// By Private Secret\nint n = M*K /4;\n"}}))
    assert "holds your source code" in gpt2prof("pack", run.path, "--out", "packed").stderr
    packed = RunFolder(tmp_path / "packed")
    assert json.loads(packed.source_texts.read_text()) == {"by_hash": {"abc": "\nint n = M*K /4;\n"}}
    assert packed.load().variants[0].files == {"kernels/a.cuh": "abc"}


@pytest.mark.parametrize("last_step", ["_pack_verdicts", "writing"])
def test_of_two_packs_at_once_the_later_is_refused(tmp_path, monkeypatch, last_step):
    slow, quick = run_with(tmp_path, command="slow"), run_with(tmp_path, command="quick")
    slow.peers.write_text("{}")
    original = getattr(pack, last_step)

    def overtaken(*arguments):
        monkeypatch.undo()
        pack_run(quick, tmp_path / "packed")
        return original(*arguments)

    monkeypatch.setattr(pack, last_step, overtaken)
    with pytest.raises(InputError, match="already exists"):
        pack_run(slow, tmp_path / "packed")
    packed = RunFolder(tmp_path / "packed")
    assert packed.load().command == "quick" and not packed.peers.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["packed", "runs"]


def test_a_full_folder_is_refused_however_it_is_spelled(tmp_path):
    pack_run(run_with(tmp_path), tmp_path / "packed")
    with pytest.raises(InputError, match="already exists"):
        pack_run(run_with(tmp_path), tmp_path / "absent" / ".." / "packed")


def test_names_go_from_every_file(tmp_path):
    steps = {name: Step(state="passed") for name in ("nsys", "ncu")}
    steps["timing"] = Step(state="unavailable", detail="secret7 is down, and my private.bin is cut off")
    run = run_with(
        tmp_path,
        {"steps": steps, "flags": ["-I/data/my private", "-include", "/data/private.d/a.h"]},
        settings=Settings(weights="my private.bin"),
        command="gpt2prof run --weights 'my private.bin' --set full",
    )
    run.output("baseline", "timing").write_text("srun: error: secret7: task 0: Killed\n")
    run.source_texts.write_text(json.dumps({"by_hash": {"0": "#include </data/private/a.h>\n"}}))
    run.ncu_export("baseline").write_text(raw_page([(KERNEL, ["on secret7", "forward 4x64", "gelu"], 1760)]))
    trace = TraceWriter(run.nsys_export("baseline"))
    with trace, trace.range("on secret7"), trace.range("forward 4x64"), trace.range("gelu"):
        trace.kernel(KERNEL)
    packed = pack_run(run, tmp_path / "packed")
    assert not leaks(packed.path)
    assert packed.load().command == f"gpt2prof run --weights {packed.load().settings.weights} --set full"
    for table in ("launches", "counters"):
        assert {row["kernel"] for row in open_database(packed)[table].rows} == {"each"}


OWN_FILES = {
    "memcheck.log": "========= COMPUTE-SANITIZER\n========= Invalid __shared__ write of size 8 bytes\n"
    "=========     at f(int *)+0x20 in E:\\work\\Private Secret\\kernels\\gelu.cuh:5\n"
    "========= ERROR SUMMARY: 2 errors\n",
    "stats.csv": f'Time (%),Total Time (ns),Instances,Name\n100.0,5000,2,"{KERNEL}"\n',
}


@pytest.mark.parametrize("name", OWN_FILES)
def test_an_import_is_packed_without_names(gpt2prof, tmp_path, name):
    (tmp_path / name).write_text(OWN_FILES[name])
    assert gpt2prof("import", f"baseline={name}").returncode == 0
    assert gpt2prof("pack", "--out", "packed").returncode == 0
    assert not leaks(tmp_path / "packed")
    assert leaks(tmp_path / "packed", "kernels/gelu.cuh:5", "5000,2")


@pytest.mark.skipif(not CASE.exists(), reason="needs the shared cases")
def test_the_shared_log_is_packed_without_names(gpt2prof, tmp_path):
    assert gpt2prof("import", f"baseline={CASE}").returncode == 0
    assert gpt2prof("pack", "--out", "packed").returncode == 0
    assert not leaks(tmp_path / "packed", "some", "user")


def test_a_folder_named_like_ours_keeps_no_name_below_it():
    assert NOBODY.text("in /projects/kernels_team/private/repo/gpt2.cuh:3") == "in …/gpt2.cuh:3"


def test_the_runs_own_benchmark_is_kept(tmp_path):
    run = run_with(tmp_path)
    recorded = json.loads((bundled() / "reports" / "bench.json").read_text())
    recorded["rows"].append(recorded["rows"][0] | {"verified": False, "problem": "in /data/private/a.cu"})
    (run.path / "bench.json").write_text(json.dumps(recorded | {"gpu": "Other"}))
    packed = pack_run(run, tmp_path / "packed")
    assert load_prototypes(packed, "Other").rows == load_prototypes(run, "Other").rows != []
    assert not leaks(packed.path)


@pytest.mark.slow
def test_a_run_without_names_is_packed_unchanged(tmp_path):
    run = RunFolder(shutil.copytree(RunFolder.example("first_attempt").path, tmp_path / "run"))
    packed = pack_run(run, tmp_path / "packed")
    assert packed.load() == run.load()
    texts, originals = (json.loads(one.source_texts.read_text())["by_hash"] for one in (packed, run))
    assert {digest: text.split() for digest, text in texts.items()} == {
        digest: re.sub("//.*", "", text).split() for digest, text in originals.items()
    }
    before, after = open_database(run), open_database(packed)
    assert all(list(after[table].rows) == list(before[table].rows) for table in before.table_names())
