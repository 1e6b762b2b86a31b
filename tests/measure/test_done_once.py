"""What several variants share is verified and profiled once."""

import re
from dataclasses import replace

import pytest
from loop_runs import execute, give_library, new_run
from recorded_runs import editable_copy
from stand_in import GPU
from team_workspaces import build_variants, ours

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core.metrics import DURATION, GRID_SIZE
from gpt2_prof.core.records import read_record
from gpt2_prof.core.timing import Speedup, Timing
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.engine.memory import Widths
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.freezing import code_paths
from gpt2_prof.measure.profile import profilers
from gpt2_prof.measure.profile.shortcuts import CounterRecord
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.report.charts.times import _with_spread
from gpt2_prof.report.sections.appendix import _counter_notes
from gpt2_prof.runs.code_paths import CodePaths
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Step, VariantRecord
from gpt2_prof.runs.records import SourceCounters

pytestmark = pytest.mark.slow


def verified_pair(tmp_path, monkeypatch, bugs, digests, precisions=("fp32", "fp32")):
    """Verify two variants side by side, whose matmuls have these bugs and are said to have these digests."""
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU)
    monkeypatch.setattr(pipeline, "widths", lambda *_: Widths(2, 2, 2))
    run = new_run(tmp_path, ["verify"], ["matmul"])
    manifest = run.load()
    manifest.variants = []
    for name, bug, digest, precision in zip("ab", bugs, digests, precisions, strict=True):
        paths = CodePaths(kernels={"matmul": ["small_tiles", "large_tiles"]}, digests={"matmul": digest})
        manifest.variants.append(
            VariantRecord(name=name, paths=paths, precision=precision, steps={"verify": Step()})
        )
        give_library(run, name, bug)
    run.save(manifest)
    return run, execute(run).variants[1]


def test_an_op_with_the_same_code_is_not_checked_again(tmp_path, monkeypatch):
    run, second = verified_pair(tmp_path, monkeypatch, ["", "no-bias"], "11")  # a check would find the bug
    assert (second.state("verify"), second.verified_in) == ("passed", {"matmul": "a"})
    assert run.verification("b") == run.verification("a")


@pytest.mark.parametrize(
    ("bugs", "digests", "precisions"),
    [
        (["", "no-bias"], "12", ["fp32", "fp32"]),
        (["", "no-bias"], "11", ["tf32", "fp32"]),
        (["few-rows", "few-rows"], "11", ["fp32", "fp32"]),
    ],
    ids=["other code", "looser limits", "wrong in the first"],
)
def test_any_other_op_gets_a_verdict_of_its_own(tmp_path, monkeypatch, bugs, digests, precisions):
    _, second = verified_pair(tmp_path, monkeypatch, bugs, digests, precisions)
    assert (second.state("verify"), second.verified_in) == ("failed", {})


class Replay:
    """Plays ncu from a recording: it gives the launches that it is not told to leave out."""

    def __init__(self, recording):
        self.recording, self.launches, self.first_blocks_take = recording, {}, 1

    def __call__(self, task, shortcuts):
        name = task.variant.name
        export = read_ncu(self.recording.ncu_export(name))
        lines = {
            own.launch_id: own.lines
            for own in read_record(self.recording.record(name, "lines"), SourceCounters).launches
        }
        grids = shortcuts.short_grids if shortcuts else ()

        def passed_over(launch):
            label, op = [*launch.ranges, ""][:2]
            return shortcuts and re.sub(r" \d+x", " ", op) in shortcuts.passed_over.get(label, ())

        kept = [n for n, launch in enumerate(export.launches) if not passed_over(launch)]
        launches = [export.launches[n] for n in kept]
        for at, launch in enumerate(launches):
            if any(grid.blocks == launch.metrics[GRID_SIZE] for grid in grids):
                grows = re.compile(rf"{GRID_SIZE}|launch__thread_count|inst_executed|memory_.*|.*\.(sum|avg)")
                cut = {
                    name: value / 8
                    for name, value in launch.metrics.items()
                    if value and grows.fullmatch(name)
                }
                cut[DURATION] *= self.first_blocks_take
                launches[at] = replace(launch, metrics=launch.metrics | cut)
                lines[kept[at]] = [
                    line.model_copy(update={key: n // 8 for key, n in line if key not in ("file", "line")})
                    for line in lines[kept[at]]
                ]
        self.launches.setdefault(name, []).append(len(launches))
        export = replace(export, launches=launches)
        task.run.ncu_export(name).write_text(export.as_csv())
        return CounterRecord(export, {at: lines[n] for at, n in enumerate(kept) if n in lines}, {}), ""


@pytest.fixture
def profiled(request, tmp_path, monkeypatch):
    """Return a function that profiles a copy of the bundled run anew, and the stand-in for ncu."""
    recording = getattr(request, "param", RunFolder.example())
    run, replay = editable_copy(recording, tmp_path / "run"), Replay(recording)
    monkeypatch.setattr(profilers, "_profile", replay)
    monkeypatch.setattr(Task, "tool", lambda *_: None)

    def profile(change=lambda _: None):
        manifest = run.load()
        variants = [variant for variant in manifest.variants if variant.state("ncu") == "passed"]
        for variant in variants:
            variant.steps["ncu"] = Step()
            for name, op in MODEL_OPS.items():  # the recordings have no digests
                headers = ["gpt2.cuh", op.header, *(["kernels/softmax.cuh"] if name == "attention" else [])]
                variant.paths.digests[name] = str([variant.files.get(header) for header in headers])
            if facts := variant.kernels.get("matmul_forward_kernel"):
                facts.reads_grid_size = False
                variant.paths.kernels = {"matmul": ["_Z21matmul_forward_kernelPf"]}
        change(manifest)
        shared = pipeline.Shared()
        for variant in variants:
            variant.steps["ncu"] = profilers.run_ncu(
                Task(run, manifest, variant, "ncu", say=print, shared=shared)
            )
        run.save(manifest)
        return load_results(run)

    return profile, replay


def test_a_shared_launch_is_profiled_once_and_every_figure_stays(profiled):
    profile, replay = profiled
    results, recorded = profile(), load_results(RunFolder.example())
    assert list(replay.launches.values()) == [[28], [16], [16], [28], [12], [8]]  # of 28, 24, 24, 36, 28, 24
    assert results.profiles.keys() == recorded.profiles.keys()
    for key, before in recorded.profiles.items():
        for name, part in before.parts.items():
            now = results.profiles[key].parts[name].counters
            assert bool(now) == bool(part.counters)
            if not now:
                continue
            assert (now.kernel, now.blocks) == (part.counters.kernel, part.counters.blocks)
            assert now.instructions == pytest.approx(part.counters.instructions, rel=0.01)
            assert now.of_lines("instructions") == pytest.approx(
                part.counters.of_lines("instructions"), rel=0.01
            )
    logits = [
        found.profiles["req_3", found.shapes[-1]].parts["logits"].counters for found in (results, recorded)
    ]
    assert logits[0].dram_bytes == pytest.approx(logits[1].dram_bytes, rel=0.01)
    shared, shortened = _counter_notes(results.manifest)
    assert "req_3 has 16 from the baseline" in shared and "`matmul_forward_kernel`" in shortened


@pytest.mark.parametrize("profiled", [RunFolder.example("first_attempt", final=True)], indirect=True)
def test_a_launch_is_shared_between_the_phases_of_generation_too(profiled):
    profile, replay = profiled
    results, recorded = profile(), load_results(replay.recording)
    assert all(len(tries) == 1 for tries in replay.launches.values())
    assert replay.launches["req_6"] == [54 - 9 - 9]  # all but attention, in the pass and in the second step
    for phase in ("prefill", "decode"):
        for key, before in recorded.generation[phase].profiles.items():
            now = results.generation[phase].profiles[key].parts
            for name, part in before.parts.items():
                if part.counters:
                    assert now[name].counters.instructions == pytest.approx(
                        part.counters.instructions, rel=0.02
                    )


def test_a_grid_whose_first_blocks_are_unlike_the_rest_is_profiled_in_full(profiled):
    profile, replay = profiled
    replay.first_blocks_take = 0.5
    notes = [note for variant in profile().manifest.variants for note in variant.counter_notes]
    assert replay.launches["baseline"] == [28, 28]
    assert notes and all(note.share == 1 for note in notes)


@pytest.mark.parametrize(
    ("change", "launches"),
    [
        (lambda variant: variant.paths.digests.update(gelu="other"), [14]),
        (lambda variant: variant.paths.digests.clear(), [28]),
        (lambda variant: variant.files.update({"kernels/gelu.cuh": "other"}), [12, 28]),
    ],
    ids=["its code", "code that is not known", "its lines"],
)
def test_a_launch_is_not_shared_if_anything_behind_it_differs(profiled, change, launches):
    profile, replay = profiled
    profile(lambda manifest: change(manifest.record("req_3")))
    assert replay.launches["req_3"] == launches


@pytest.mark.nvcc
def test_an_ops_digest_changes_with_anything_that_it_uses_and_with_nothing_else(tmp_path):
    root = ours(tmp_path)
    (root / "kernels_op_1").mkdir()
    softmax = (root / "kernels" / "softmax.cuh").read_text()
    assert "expf(" in softmax
    (root / "kernels_op_1" / "softmax.cuh").write_text(softmax.replace("expf(", "exp2f("))
    before, after = (code_paths(b).digests for b in build_variants(root, ["baseline", "op_1"]).values())
    assert [op for op in before if before[op] != after[op]] == ["attention"]


def test_a_pass_that_was_timed_once_is_given_no_spread():
    results = load_results(RunFolder.example())
    shape = results.shapes[-1]
    speedup = Speedup.of(results.timings["baseline", shape], results.timings["req_0", shape])
    assert "±" in _with_spread(results, "req_0", shape, speedup)
    once = replace(results, timings=results.timings | {("baseline", shape): Timing.of([[9000]])})
    assert "±" not in _with_spread(once, "req_0", shape, speedup)
