"""Sweeps: real builds of the first attempt, real measuring of the CPU's stand-in, and the words."""

import csv
import os
import shutil

import pytest
from loop_runs import execute, give_library, sweep_run
from stand_in import GPU
from team_workspaces import REPOSITORY

from gpt2_prof.analysis.sweeps import Outcome, leaders
from gpt2_prof.cli.results import conclude, show_sweep
from gpt2_prof.core import CheckFailed, InputError, Timing
from gpt2_prof.core.occupancy import KernelResources
from gpt2_prof.core.records import write_record
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.prepare import RunRequest
from gpt2_prof.measure.sweep.plan import SweepRequest, resume_or_prepare_sweep
from gpt2_prof.measure.sweep.space import parse_axes
from gpt2_prof.report import sweep_text
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.sweeps import Configuration, Fate, Parameter, Sweep, read_sweep, sweeps_of
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

NO_ERRORS = "========= ERROR SUMMARY: 0 errors"
ONE_RACE = "========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU)
    return tmp_path / "gpt2prof-runs"


def fates(run):
    return [one.fate for one in read_sweep(run).configurations]


@pytest.mark.slow
def test_each_faulty_configuration_is_dropped_with_its_reason_and_costs_no_other(runs, capsys):
    run = sweep_run(
        runs, ["slow-matmul", "no-bias", "large-block", "past-the-end", "misaligned", "tires", ""]
    )
    conclude(execute(run))
    dropped = [Fate.WRONG, Fate.UNLAUNCHABLE, Fate.WRONG, Fate.CRASHES, Fate.WRONG]
    assert fates(run) == [Fate.TIMED, *dropped, Fate.TIMED]
    show_sweep(run)
    shown = " ".join(capsys.readouterr().out.split())
    assert "The fastest is TILE=6" in shown
    assert "set TILE to 6 (kernels_req_0/matmul.cuh:5)" in shown
    rows = {
        row["TILE"]: row
        for row in csv.DictReader((run.path / "sweep.csv").read_text("utf-8-sig").splitlines())
    }
    assert [rows[tile]["rounds"] for tile in "0123456"] == ["3", "", "", "", "", "", "3"]
    reasons = ["the bias is left out", "invalid configuration", "past the end", "misaligned address", "race"]
    assert [words in rows[tile]["reason"] for tile, words in zip("12345", reasons, strict=True)] == [True] * 5
    assert "does not launch" in (run.path / "sweep.svg").read_text()


@pytest.mark.slow
def test_a_winner_that_fails_its_scan_or_a_sanitizer_gives_way(runs, tmp_path, capsys):
    script = f"""#!/bin/bash
[ "$1" = --version ] && exit
echo '========= COMPUTE-SANITIZER' > "$4"
[[ $2 = racecheck && $PWD = */1 ]] && echo '{ONE_RACE}' >> "$4" || echo '{NO_ERRORS}' >> "$4"
while [[ $1 = --* ]]; do shift 2; done; exec "$@"
"""
    (tool := tmp_path / "sanitizer").write_text(script)
    tool.chmod(0o755)
    conclude(execute(run := sweep_run(runs, ["few-rows", "", "slow-matmul"], sanitizer=tool)))
    assert fates(run) == [Fate.WRONG, Fate.UNSAFE, Fate.TIMED]
    show_sweep(run)
    shown = " ".join(capsys.readouterr().out.split())
    assert "fails a sanitizer: racecheck" in shown and "B×T from 1 to 8" in shown
    assert "and passed memcheck, racecheck, initcheck and synccheck" in shown


@pytest.mark.slow
def test_an_interrupted_sweep_of_the_pass_keeps_what_it_had_measured(runs):
    run = sweep_run(runs, ["", "hang", "slow"], ops=())

    def interrupt(line):
        if line.startswith("[1/3]"):  # while the same process hangs in the next
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute(run, interrupt)
    assert fates(run) == [Fate.TIMED, Fate.PENDING, Fate.PENDING]
    with pytest.raises(InputError, match="not finished"):
        conclude(run.load())
    give_library(run, "1", "wrong-bias")
    first, said = read_sweep(run).configurations[0].first, []
    execute(run, said.append)
    assert said[0].startswith("[2/3] TILE=1: wrong")  # which only the logits show
    assert fates(run) == [Fate.TIMED, Fate.WRONG, Fate.TIMED]
    assert read_sweep(run).configurations[0].first == first


@pytest.mark.slow
def test_a_lack_of_memory_is_blamed_on_a_configuration_only_if_another_fits(runs):
    execute(run := sweep_run(runs, ["full-gpu", ""], ops=()))
    assert fates(run) == [Fate.CRASHES, Fate.TIMED]
    step = execute(run := sweep_run(runs, ["full-gpu", "full-gpu"], ops=())).variants[0].steps["sweep"]
    assert (step.state, fates(run)) == ("unavailable", [Fate.PENDING] * 2)


def test_a_deleted_build_is_no_verdict(runs):
    (run := sweep_run(runs, ["", ""])).library("1").unlink()
    assert execute(run).variants[0].state("sweep") == "unavailable"


@pytest.mark.slow
def test_a_sweep_with_nothing_right_fails(runs, capsys):
    manifest = execute(run := sweep_run(runs, ["no-bias"]))
    show_sweep(run)
    assert "there is no winner" in capsys.readouterr().out
    with pytest.raises(CheckFailed):
        conclude(manifest)


@pytest.mark.nvcc
def test_the_builds_tell_what_to_time_and_what_has_no_effect(tmp_path, monkeypatch, tiny_checkpoint):
    monkeypatch.chdir(root := shutil.copytree(REPOSITORY / "examples" / "first_attempt", tmp_path / "team"))
    header = root / "kernels_op_12" / "matmul.cuh"
    header.write_text(header.read_text() + "constexpr int UNUSED = 1;\n")
    model = root / "gpt2.cuh"  # a name in its comments is no reason to time the whole pass
    model.write_text(model.read_text() + "// The matmul sets TILE.\n")
    before, project = header.read_bytes(), Project.here()
    space = Workspace.open(project)

    def prepare(*defines, where=()):
        asked = RunRequest(
            project, space, space.resolve(["op_12"]), "sm_86", ["4x64"], str(tiny_checkpoint), steps=()
        )
        return resume_or_prepare_sweep(SweepRequest(asked, parse_axes(defines), where), False, print)

    asked = "TILE=64,128", "TILE_K=32,128", "UNUSED=1,2"
    where = ["(TILE == 128) + (TILE_K == 128) + (UNUSED == 2) <= 1"]
    sweep = read_sweep(run := prepare(*asked, where=where))
    written, _, large, wide = sweep.configurations
    assert (sweep.ops, sweep.remarks) == (["matmul"], ["UNUSED does not change the compiled code"])
    assert (written.as_written, wide.kernel.shared_bytes, wide.kernel.threads) == (
        True,
        2 * 128 * 33 * 4,
        256,
    )
    assert (large.fate, "too much shared data" in large.reason) == (Fate.UNCOMPILABLE, True)
    assert header.read_bytes() == before
    assert prepare(*asked, where=where) == run
    with pytest.raises(InputError, match="same code"):
        prepare("UNUSED=1,2")

    # One setting is only a launch bound, and the other only a launch's size. Both lie in a shared header.
    utils, gelu = root / "utils" / "cuda_utils.cuh", root / "kernels" / "gelu.cuh"
    utils.write_text(utils.read_text() + "#define MOST 256\nconstexpr int THREADS = 256;\n")
    gelu.write_text(gelu.read_text().replace("256), 256>>>", "THREADS), THREADS>>>"))
    header.write_text(header.read_text().replace("void tiled", "void __launch_bounds__(MOST) tiled"))
    sweep = read_sweep(prepare("MOST=128", "THREADS=128"))
    assert sweep.ops == ["matmul", "gelu"]
    assert sweep.configurations[1].kernel.occupancy("sm_86").blocks == 0


@pytest.mark.nvcc
def test_a_job_is_queued_only_if_a_new_configuration_compiles(gpt2prof, tmp_path, tiny_checkpoint):
    root = shutil.copytree(REPOSITORY / "examples" / "first_attempt", tmp_path / "team")
    header = root / "kernels" / "gelu.cuh"
    constants = "template <int A, int B> constexpr int sum = A + B;\nconstexpr int THREADS = sum<128, 128>;\n"
    kernel = header.read_text().replace("256), 256>>>", "THREADS), THREADS>>>")
    header.write_text(f"#pragma once\n{constants}static_assert(THREADS > 32);\n{kernel}")
    (programs := tmp_path / "bin").mkdir()
    for name, script in {"sbatch": f"echo >> {tmp_path}/queued; echo 7", "squeue": "", "sacct": ""}.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)

    def submit(values):
        asked = (
            "sweep",
            "baseline",
            "-D",
            f"THREADS={values}",
            "--shape",
            "2x16",
            "--weights",
            tiny_checkpoint,
        )
        env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        return gpt2prof(*asked, "--submit", "--site", "generic", "--account", "x", cwd=root, env=env)

    refused = submit("16")
    assert (refused.returncode, (tmp_path / "queued").exists()) == (2, False)
    assert "only the source as written compiles" in refused.stderr
    assert not list(root.glob("gpt2prof-runs/sweeps/*"))
    assert (submit("16,128").returncode, (tmp_path / "queued").exists()) == (0, True)
    (run,) = RunFolder.all(root / "gpt2prof-runs" / "sweeps")
    assert [(entry.label, entry.fate) for entry in read_sweep(run).configurations] == [
        ("THREADS=sum<128, 128>", Fate.PENDING),
        ("THREADS=16", Fate.UNCOMPILABLE),
        ("THREADS=128", Fate.PENDING),
    ]


def made_up(*times, spread=0.001, registers=(32, 64, 128, 128)):
    """Configuration n has TILE=n. A pair of times is the first and the repeated one."""
    configurations = [
        Configuration(
            values={"TILE": str(n)},
            as_written=n == 0,
            fate=Fate.TIMED,
            kernel=KernelResources("k", registers[n % 4], 0, 0, 0, 0, 256),
            first=Timing(ms[0], spread, 1, 9),
            again=Timing(ms[1], spread, 3, 27) if ms[1:] else None,
        )
        for n, ms in enumerate(times)
    ]
    parameter = Parameter(name="TILE", values=list(map(str, range(len(times)))), places=[])
    known = {
        "variant": "req_0",
        "source_hash": "",
        "request": "",
        "arch": "sm_86",
        "shape": "4x64",
        "ops": [],
    }
    return Sweep(**known, created="1", parameters=[parameter], configurations=configurations, finished=True)


def test_the_repeated_times_choose_the_winner():
    sweep = made_up((4, 4), (1, 2), (1.05, 1.6), (3,))
    assert [one.label for one in leaders(sweep)] == ["TILE=1", "TILE=2", "TILE=0"]
    assert sweep_text.verdict(sweep).replace("\u00a0", " ") == (
        "The fastest is `TILE=2`, at 1.60 ms, which is 1.25× faster than the next. "
        "It is 2.50× faster than the source as written (`TILE=0`), at 4.00 ms."
    )
    assert "More occupancy does not win here: `TILE=0` allows 100%" in sweep_text.explanation(sweep)


@pytest.mark.parametrize(
    ("times", "spread"), [([(1.005, 1.005), (1, 1)], 0), ([(1.1, 1.1), (1, 1)], 0.04), ([(1.5,), (1, 2)], 0)]
)
def test_a_lead_within_the_noise_is_a_tie_and_no_reason_to_edit(times, spread):
    sweep = made_up(*times, spread=spread)
    assert "There is no single winner" in sweep_text.verdict(sweep)
    assert "nothing is gained" in sweep_text.verdict(sweep)
    assert sweep_text.next_step(sweep) is None
    assert Outcome.of(sweep).winner.label == "TILE=1"


def test_a_first_time_that_rivals_the_winner_is_repeated_and_one_noisy_value_hides_no_effect():
    sweep = made_up((1, 1.3), (1.01, 1.4), (1.12,), (2,), (3,))
    assert [one.label for one in leaders(sweep)] == ["TILE=0", "TILE=1", "TILE=2"]
    sweep.configurations[4].first = Timing(3, 1, 1, 9)
    assert sweep_text.explanation(sweep).startswith(
        "The best configuration with `TILE=3` is 1.54× slower than"
    )


def test_a_winner_with_less_precision_is_pointed_out():
    sweep = made_up((2, 2), (1, 1))
    assert "round" not in sweep_text.verdict(sweep) + sweep_text.method(sweep)
    sweep.configurations[1].precision = "tf32"
    assert "But it may round to TF32 or FP16" in sweep_text.verdict(sweep)
    assert "`TILE=1` may round to ten bits" in sweep_text.method(sweep)


def test_a_report_gets_the_latest_finished_sweep_and_hears_of_a_damaged_one(tmp_path):
    sweep = made_up((2, 2), (1, 1))
    for name, changes in enumerate([{}, {"created": "2"}, {"created": "3", "finished": False}]):
        write_record(tmp_path / "sweeps" / str(name) / "sweep.json", sweep.model_copy(update=changes))
    wrong_yet_timed = (
        sweep.model_dump_json().replace('"timed"', '"wrong"').replace('"created":"1"', '"created":"4"')
    )
    (tmp_path / "sweeps" / "0" / "sweep.json").write_text(wrong_yet_timed)
    found, caveats = sweeps_of(RunFolder(tmp_path / "run"))
    assert [one.created for one in found] == ["2"]
    assert "0/sweep.json is damaged" in caveats[0].text
