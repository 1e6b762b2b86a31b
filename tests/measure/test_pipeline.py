"""The pipeline without a GPU.

stand_in.cpp plays the kernels. Small scripts play compute-sanitizer and ncu, printing what the real
ones print. nsys is the real one where it is installed.
"""

import json
import os
import shutil
import signal
import subprocess
import threading

import pytest
from stand_in import CPU_RUNNERS, GPU, TINY, compile_library

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.cluster.progress import next_action
from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.locks import exclusive
from gpt2_prof.core.processes import KEPT_BYTES, Ending, run_child
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.engine.child import ChildOutcome, JournalEntry
from gpt2_prof.measure.engine.jobs import Starting
from gpt2_prof.measure.engine.memory import Widths
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.runs.checks import Accuracy
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.toolchain.discovery import find_tool

STEPS = ("verify", "memcheck", "timing", "nsys", "ncu")
HEADER = "========= COMPUTE-SANITIZER"
CLEAN = "========= ERROR SUMMARY: 0 errors"
ONE_ERROR = "========= ERROR SUMMARY: 1 error"
API_ERROR = '========= Program hit an error due to "{}" on CUDA API call to {}.'


@pytest.fixture
def run(tmp_path, monkeypatch, cpu_library, tiny_checkpoint):
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU)
    run = RunFolder.create(tmp_path / "my runs")
    absent = dict.fromkeys(("compute-sanitizer", "nsys", "ncu"), "/absent")
    settings = Settings(
        shapes=["2x16"],
        checkpoint=str(tiny_checkpoint),
        model=TINY,
        arch="sm_86",
        budget_s=0.1,
        tool_paths=absent,
    )
    variants = [
        VariantRecord(name=name, steps={step: Step() for step in STEPS}) for name in ("baseline", "req_0")
    ]
    run.save(Manifest(tool_version="0", created=now(), settings=settings, variants=variants))
    for variant in variants:
        run.library(variant.name).parent.mkdir(parents=True)
        shutil.copy(cpu_library, run.library(variant.name))
    return run


@pytest.fixture
def single(run):
    """The same run with the baseline alone."""
    manifest = run.load()
    del manifest.variants[1:]
    run.save(manifest)


def verified(task):
    return Step(state="passed")


def execute(run, names=STEPS, **runners):
    return pipeline.execute(run, names, lambda _: None, CPU_RUNNERS | runners)


def use_tool(run, name, path):
    manifest = run.load()
    manifest.settings.tool_paths[name] = str(path)
    run.save(manifest)


def use_script(run, name, body):
    script = run.path / name
    script.write_text(f'#!/bin/bash\n[ "$1" = --version ] && exit\n{body}\n')
    script.chmod(0o755)
    use_tool(run, name, script)


@pytest.mark.slow
def test_missing_tools_cost_only_their_own_steps(run):
    manifest = execute(run)
    for variant in manifest.variants:
        states = {name: step.state for name, step in variant.steps.items()}
        assert states == {"verify": "passed", "timing": "passed"} | dict.fromkeys(
            ("memcheck", "nsys", "ncu"), "unavailable"
        )
        assert "[tools] ncu" in variant.steps["ncu"].detail
    rounds = open_database(run).execute("select distinct variant, round from timings where ms > 0").fetchall()
    assert len(rounds) == 6
    assert manifest.gpu == GPU


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "timed", "compared"),
    [("partial-tile", "passed", True), ("no-bias", "passed", False), ("segfault", "skipped", False)],
)
@pytest.mark.usefixtures("single")
def test_a_wrong_variant_is_timed_if_it_runs_and_compared_if_right_at_that_shape(
    run, monkeypatch, bug, timed, compared
):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    (variant,) = execute(run, ["verify", "timing"]).variants
    assert (variant.state("verify"), variant.state("timing")) == ("failed", timed)
    results = load_results(run)
    assert bool(results.timings) is compared
    assert results.ranking(Shape(2, 16)) == []


@pytest.mark.usefixtures("single")
def test_printing_is_counted_and_cut_but_fails_nothing(run, monkeypatch):
    monkeypatch.setenv("STAND_IN_BUG", "chatty")
    assert execute(run, ["verify", "timing"], verify=verified).variants[0].sound
    assert open_database(run).execute("select max(printed_lines) from timings").fetchone() == (30_000,)
    printed = run.output("baseline", "timing").read_text()
    assert "line 0 of" in printed and "line 29999 of" in printed and "bytes of output are left out" in printed
    assert len(printed) < 7 * KEPT_BYTES  # of three processes


def test_an_unverified_variant_is_not_timed(run):
    assert execute(run, ["timing"]).variants[0].state("timing") == "unavailable"


def test_a_terminated_run_resumes_where_it_stopped(run):
    calls = []

    def verify(task):
        calls.append(task.variant.name)
        if len(calls) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return Step(state="passed")

    with pytest.raises(SystemExit):
        execute(run, ["verify"], verify=verify)
    assert [variant.state("verify") for variant in run.load().variants] == ["passed", "running"]
    execute(run, ["verify"], verify=verify)
    assert calls == ["baseline", "req_0", "req_0"]


@pytest.mark.parametrize(
    ("bug", "state", "words"),
    [
        ("segfault", "failed", "Segmentation fault"),
        ("terminated", "unavailable", "SIGTERM"),
        ("full-gpu", "unavailable", "smaller --shape"),
        ("unreadable", "unavailable", "timing.out"),
    ],
)
@pytest.mark.usefixtures("single")
def test_timing_blames_the_kernels_only_for_their_own_faults(run, monkeypatch, bug, state, words):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    step = execute(run, ["verify", "timing"], verify=verified).variants[0].steps["timing"]
    assert step.state == state
    assert words in step.detail


@pytest.mark.parametrize(("slow_calls", "state"), [(1, "passed"), (2, "failed")])
def test_a_hang_beside_other_variants_is_tried_again_alone(run, monkeypatch, slow_calls, state):
    monkeypatch.setattr(pipeline, "widths", lambda *_: Widths(2, 2, 2))
    calls = []

    def child(job, output, _):
        calls.append(output.parent.name)
        case = VerifyCase("forward", "forward", Shape(2, 16), None)
        if calls.count("baseline") <= slow_calls and output.parent.name == "baseline":
            begun = JournalEntry(
                state="kernels", kind="Starting", result=Starting(case=case).model_dump(mode="json")
            )
            output.parent.mkdir(parents=True, exist_ok=True)
            output.touch()
            return ChildOutcome(Ending(None, ""), [begun])
        right = case.result(Accuracy(passed=True)).model_dump(mode="json")
        return ChildOutcome(Ending(0, ""), [JournalEntry(state="done", kind="Check", result=right)])

    monkeypatch.setattr("gpt2_prof.measure.verify.parent.run_in_child", child)
    monkeypatch.setattr("gpt2_prof.measure.verify.step.plan_cases", lambda *_: [])
    manifest = execute(run, ["verify", "memcheck"], memcheck=verified)
    assert calls[2:] == ["baseline"]
    assert [variant.state("verify") for variant in manifest.variants] == [state, "passed"]
    assert manifest.variants[0].state("memcheck") == ("passed" if state == "passed" else "skipped")


def test_variables_that_change_the_times_are_dropped_or_noted(run, monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    printed = run_child(["env"], run.path / "env.out", 60)
    assert printed.ok
    assert "CUDA_LAUNCH_BLOCKING" not in (run.path / "env.out").read_text()
    execute(run, [])
    (note,) = execute(run, []).notes
    assert "NVIDIA_TF32_OVERRIDE=0" in note


@pytest.mark.usefixtures("single")
def test_leaving_with_status_zero_is_not_a_timing(run, monkeypatch):
    monkeypatch.setenv("STAND_IN_BUG", "exit")
    assert execute(run, ["verify", "timing"], verify=verified).variants[0].state("timing") == "failed"


@pytest.mark.parametrize(
    ("lines", "then", "state"),
    [
        ([HEADER, CLEAN], '"${@:7}"', "passed"),
        ([HEADER, CLEAN], "true", "unavailable"),
        ([HEADER], '"${@:7}"', "unavailable"),
        (
            [
                HEADER,
                "========= Invalid __global__ write of size 4 bytes",
                "========= ERROR SUMMARY: 1 error",
            ],
            "true",
            "failed",
        ),
        ([HEADER, API_ERROR.format("invalid argument", "cudaMemcpy"), ONE_ERROR], '"${@:7}"', "failed"),
        ([HEADER, API_ERROR.format("out of memory", "cudaMalloc"), ONE_ERROR], '"${@:7}"', "unavailable"),
        (
            [HEADER, API_ERROR.format("not found", "cuGetProcAddress_v2"), ONE_ERROR],
            '"${@:7}"',
            "unavailable",
        ),
        ([HEADER, API_ERROR.format("device busy", "cudaFree"), ONE_ERROR], "false", "unavailable"),
    ],
    ids=[
        "clean",
        "program never ran",
        "no summary",
        "finding",
        "bad call",
        "full GPU",
        "old driver",
        "busy GPU",
    ],
)
@pytest.mark.usefixtures("single")
def test_a_sanitizer_passes_only_with_a_summary_and_a_finished_program(run, lines, then, state):
    use_script(run, "compute-sanitizer", "".join(f"echo '{line}' >> \"$4\"\n" for line in lines) + then)
    assert execute(run, ["verify", "memcheck"], verify=verified).variants[0].state("memcheck") == state
    verdicts = {verdict for (verdict,) in open_database(run).execute("select verdict from sanitizers")}
    assert (
        verdicts - {"incomplete"} == {"passed": {"clean"}, "failed": {"failed"}, "unavailable": set()}[state]
    )


@pytest.mark.usefixtures("single")
def test_refused_counters_name_the_constraint_and_ncu_sees_no_secret(run, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "a-secret")
    use_script(
        run, "ncu", "env; echo '==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'; exit 1"
    )
    step = execute(run, ["verify", "ncu"], verify=verified).variants[0].steps["ncu"]
    assert step.state == "unavailable"
    assert "projects,perf,nvperf" in step.detail
    printed = run.output("baseline", "ncu").read_text()
    assert "PATH=" in printed
    assert "a-secret" not in printed


@pytest.mark.slow
@pytest.mark.skipif(not find_tool("nsys"), reason="needs nsys")
def test_a_trace_without_kernels_is_no_result_and_is_not_kept(run):
    use_tool(run, "nsys", find_tool("nsys"))
    step = execute(run, ["verify", "nsys"], verify=verified).variants[0].steps["nsys"]
    assert step.state == "unavailable"
    assert "no GPU work" in step.detail
    assert [path.name for path in run.results("baseline").iterdir()] == ["nsys.out"]


def test_one_run_has_one_gpu(run, monkeypatch):
    execute(run, [])
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU.model_copy(update={"name": "another"}))
    with pytest.raises(InputError, match="began on CPU stand-in"):
        execute(run)


def test_kernels_for_another_architecture_are_refused(run, monkeypatch):
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU.model_copy(update={"compute_capability": "8.0"}))
    with pytest.raises(InputError, match="built for sm_86"):
        execute(run)


def test_two_processes_never_share_a_run(run):
    with exclusive(run.path / ".lock"), pytest.raises(InputError, match="another gpt2prof"):
        execute(run)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_stops_the_children_of_every_thread(run, monkeypatch, ending):
    monkeypatch.setattr(pipeline, "widths", lambda *_: Widths(2, 2, 2))
    signal.signal(ending, signal.SIG_DFL)  # nohup would have it ignored
    both_started = threading.Barrier(2, action=lambda: signal.pthread_kill(threading.get_ident(), ending))

    def endless(task):
        both_started.wait()
        run_child(["sleep", "600"], task.output, 600)
        return Step(state="passed")

    with pytest.raises(SystemExit):
        execute(run, verify=endless)
    assert [variant.state("verify") for variant in run.load().variants] == ["running", "running"]


@pytest.mark.usefixtures("single")
def test_a_flood_of_findings_is_cut_short(run):
    finding = "========= Uninitialized __global__ memory read of size 4 bytes"
    use_script(
        run, "compute-sanitizer", f"(echo '{HEADER}'; yes '{finding}' | head -2000) > \"$4\"; sleep 6000"
    )
    step = execute(run, ["verify", "memcheck"], verify=verified).variants[0].steps["memcheck"]
    assert step.state == "failed"
    assert "Uninitialized" in step.detail


@pytest.mark.parametrize(("format", "version"), [(1, "0.1.0"), (2, "0.2.0")])
def test_a_run_of_an_earlier_format_is_not_continued(run, format, version):
    run.save(run.load().model_copy(update={"format": format, "tool_version": version}))
    before = run.manifest_file.read_bytes()
    with pytest.raises(InputError, match=f"{version}, and can't be run any more; start a new run"):
        execute(run)
    assert run.manifest_file.read_bytes() == before
    assert next_action(run, run.load(), {}).endswith(f"{version}, and can't be continued. Start a new run.")


def test_a_manifest_of_format_2_has_the_newer_fields_in_its_sentences(run):
    fields = json.loads(run.manifest_file.read_text())
    verified = {"state": "passed", "detail": "9 comparisons; warning: gelu at 4x64: it is off"}
    fields["variants"][0]["steps"] = {"verify": verified}
    note = "NVIDIA_TF32_OVERRIDE=0 was set, which changes the kernels that run"
    del fields["switches"]
    run.manifest_file.write_text(
        json.dumps(fields | {"format": 2, "notes": [note], "caveats": [{"text": note}]})
    )
    assert run.load().switches == {"NVIDIA_TF32_OVERRIDE": "0"}
    assert run.load().variants[0].steps["verify"].warnings == ["gelu at 4x64: it is off"]


def cublas(folder, minor):
    """Two small libraries that play one copy of it, under names that PyTorch does not ask for."""
    folder.mkdir()
    answer = f"int cublasGetProperty(int part, int* to) {{ *to = part == 0 ? 13 : part == 1 ? {minor} : 0; }}"
    for name, code in (("cublasLt", "void cublasLtGetProperty() {}"), ("cublas", answer)):
        file = folder / f"lib{name}.so.0"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{file.name}", "-o", file]
        subprocess.run(command, input=code, text=True, check=True)
    return sorted(folder.iterdir())


@pytest.fixture
def verified_with(run, single, tmp_path, monkeypatch):
    """The model links to 13.0.0, but verification's process has 13.1.0 loaded already."""
    toolkits, torchs = cublas(tmp_path / "toolkit", 0), cublas(tmp_path / "torch", 1)
    compile_library(
        run.library("baseline"), link=["-Wl,--no-as-needed", *toolkits, f"-Wl,-rpath,{toolkits[0].parent}"]
    )
    with monkeypatch.context() as verifying:
        verifying.setenv("LD_PRELOAD", " ".join(map(str, torchs)))
        execute(run, ["verify"])
    return torchs


@pytest.mark.slow
def test_timing_uses_the_cublas_that_was_verified(run, verified_with, gpt2prof, tmp_path):
    manifest = execute(run, ["timing"])
    assert manifest.variants[0].state("timing") == "passed"
    assert (manifest.tools["cuBLAS"], manifest.caveats) == ("13.1.0", [])
    packed = RunFolder(tmp_path / "packed")
    assert gpt2prof("pack", run.path, "--out", packed.path).returncode == 0
    assert str(tmp_path) not in packed.record("baseline", "verify").read_text()
    assert packed.verification("baseline").cublas.version == "13.1.0"


@pytest.mark.slow
def test_the_run_says_so_if_that_cublas_has_gone(run, verified_with):
    verified_with[0].unlink()
    (caveat,) = execute(run, ["timing"]).caveats
    assert "used cuBLAS 13.0.0, but verification used 13.1.0" in caveat.text
