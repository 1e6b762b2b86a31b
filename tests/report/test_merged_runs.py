import csv
import json
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from pypdf import PdfReader
from report_snapshot import lines_of

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.compare.merging import merged_run
from gpt2_prof.core import Caveat, InputError, ModelConfig, Shape
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.core.units import NBSP
from gpt2_prof.report.document import compose
from gpt2_prof.report.interactive.side_by_side import side_by_side
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.runs.checks import Verification
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.rule_results import RuleResult, Rules
from gpt2_prof.runs.stacks import RefusedStack
from gpt2_prof.runs.timings import Measurement, Rounds
from gpt2_prof.workspace.assignment import BUNDLED, Assignment
from gpt2_prof.workspace.config import Config, read_toml
from gpt2_prof.workspace.project import Project

RELEASED = RunFolder(Path(__file__).parent.parent / "released" / "measured_run")
SMALL, LARGE = Shape(4, 64), Shape(4, 1024)
FAILED = Step(state="failed")


@dataclass
class Team:
    """Each overlay replaces the header of its own name, and each run is a day newer than the last."""

    home: Path
    stack: ExitStack
    day: int = 0

    def run(self, name, ms, versions=(), shapes=(SMALL,), change=lambda _: None):
        self.day += 1
        versions, records = dict(versions), []
        run = RunFolder(self.home / "gpt2prof-runs" / name)
        for variant, time in ms.items():
            own = {f"kernels/{one}.cuh": one for one in variant.split("+") if one != "baseline"}
            files = {"gpt2.cuh": "baseline"} | own
            files = {file: f"{owner} {versions.get(owner, 1)}" for file, owner in files.items()}
            records.append(
                VariantRecord(
                    name=variant,
                    files=files,
                    changed=list(own),
                    origins={file: f"kernels_{owner}/{owner}.cuh" for file, owner in own.items()},
                    source_hash=str(files),
                    flags=["-O3", f"-I/home/{name}"],
                    steps={"timing": Step(state="passed")},
                )
            )
            rounds = [Measurement(shape=shape, ms=[time]) for shape in shapes] * 3
            write_record(run.record(variant, "timing"), Rounds(rounds=rounds))
        manifest = Manifest(
            tool_version="0",
            created=f"2026-11-0{self.day}T10:00:00+00:00",
            command=f"gpt2prof run {' '.join(ms)}",
            gpu=Gpu(name="A40", sm_count=84),
            settings=Settings(shapes=list(shapes), weights="random"),
            tools={"nvcc": "13.0.88"},
            variants=records,
        )
        change(manifest)
        run.save(manifest)
        return run

    def merge(self, *runs, take=()):
        project = Project(self.home, Config(), self.home)
        return load_results(self.stack.enter_context(merged_run(runs, take, project)))


@pytest.fixture
def team(tmp_path):
    with ExitStack() as stack:
        yield Team(tmp_path, stack)


def origins(results):
    return {variant: run.name for run in results.manifest.merge.runs for variant in run.variants}


def notes(results):
    return "\n".join(results.manifest.notes)


def stored(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_variant_keeps_its_own_time_whatever_the_order(team):
    ana, ben = (
        team.run("ana", {"baseline": 8.0, "req_1": 2.0}),
        team.run("ben", {"baseline": 8.2, "req_0": 4.0}),
    )
    for results in (team.merge(ana, ben), team.merge(ben, ana)):
        assert results.variants == ["baseline", "req_0", "req_1"]
        assert origins(results) == {"req_1": "ana", "baseline": "ben", "req_0": "ben"}
        assert [results.timings[name, SMALL].ms for name in results.variants] == [8.2, 4.0, 2.0]
        assert "differ by up to 2.5%" in notes(results) and "flags" not in notes(results)


def test_an_overlays_copy_with_other_comments_is_no_other_baseline(team):
    def with_copy(manifest):
        own = manifest.record("req_0")
        own.files["gpt2.cuh"], own.origins["gpt2.cuh"] = "with a comment", "kernels_req_0/gpt2.cuh"

    ana = team.run("ana", {"baseline": 8.0, "req_0": 2.0}, change=with_copy)
    assert team.merge(ana, team.run("ben", {"baseline": 8.0, "req_1": 4.0})).speedup("req_0", SMALL)


@pytest.mark.parametrize(("version", "kept"), [(1, 1), (2, 0)])
def test_a_refused_stack_is_told_of_until_one_of_its_overlays_changes(team, version, kept):
    def refuse(manifest):
        manifest.refused_stacks = [RefusedStack(name="req_0+req_1", error="a clash")]

    ana = team.run("ana", {"baseline": 8.0, "req_0": 2.0, "req_1": 3.0}, change=refuse)
    ben = team.run("ben", {"baseline": 8.0, "req_1": 4.0}, {"req_1": version})
    assert len(team.merge(ana, ben).manifest.refused_stacks) == kept


def test_a_faster_machine_is_not_taken_for_a_faster_variant(team):
    ana, ben = (
        team.run("ana", {"baseline": 8.0, "req_0": 8.0}),
        team.run("ben", {"baseline": 8.6, "req_1": 4.0}),
    )
    results = team.merge(ana, ben)
    assert [results.speedup(name, SMALL).verdict for name in ("req_0", "req_1")] == [
        "too close to call",
        "faster",
    ]


def test_a_speedup_is_that_of_the_variants_own_run(team):
    ana = team.run("ana", {"baseline": 8.6, "req_0": 2.0, "req_1": 8.0})
    ben = team.run("ben", {"baseline": 8.0, "req_2": 2.02})
    results = team.merge(ana, ben)
    speedups = [results.speedup(name, SMALL) for name in ("req_0", "req_1", "req_2")]
    assert [speedup.ratio for speedup in speedups] == [8.6 / 2.0, 8.6 / 8.0, 8.0 / 2.02]
    assert speedups[1].verdict == "faster"
    assert results.speedup("req_0", SMALL, over="req_2") is None
    assert results.fastest(SMALL).ties == ["req_2"]


def test_a_run_without_a_baseline_gives_its_times_and_no_speedup(team):
    results = team.merge(team.run("ana", {"baseline": 8.0}), team.run("ben", {"req_0": 4.0}))
    assert results.timings["req_0", SMALL].ms == 4.0 and results.speedup("req_0", SMALL) is None
    assert "req_0 has no speedup, since its run did not measure the baseline" in notes(results)
    assert "The fastest variant at 4×64 is req_0" in report_text(results, 2)
    assert "req_0" in report_text(results, 3)


def test_a_rerun_without_the_baseline_does_not_erase_a_speedup(team):
    runs = [
        team.run(name, ms) for name, ms in (("a", {"baseline": 8.0, "req_0": 4.0}), ("b", {"baseline": 8.0}))
    ]
    assert team.merge(*runs, team.run("c", {"req_0": 4.1})).speedup("req_0", SMALL).ratio == 2


def test_no_speedup_is_over_sources_that_are_not_shown(team):
    ana = team.run("ana", {"baseline": 8.0, "req_0": 4.0, "req_1": 2.0})
    ben = team.run("ben", {"baseline": 8.0, "req_0": 3.0}, {"req_0": 2})
    assert team.merge(ana, ben).speedup("req_1", SMALL, over="req_0") is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda record: record.changed.clear(), "runs the baseline's code in `ben`"),
        (lambda record: record.steps.update(ncu=Step(state="running")), "not measured to the end in `ben`"),
        (lambda record: record.steps.update(verify=FAILED, nsys=Step()), "not measured to the end in `ben`"),
    ],
)
def test_a_stub_or_an_unfinished_run_does_not_displace_measured_work(team, change, words):
    ana = team.run("ana", {"baseline": 8.0, "req_0": 2.0})
    times = {"baseline": 8.0, "req_0": 8.0}
    ben = team.run("ben", times, {"req_0": 2}, change=lambda manifest: change(manifest.record("req_0")))
    results = team.merge(ana, ben)
    assert results.speedup("req_0", SMALL).ratio == 4 and words in notes(results)
    assert origins(team.merge(ana, ben, take=["req_0=ben"]))["req_0"] == "ben"


def test_a_stub_with_other_comments_is_known_by_its_rule(team):
    ana = team.run("ana", {"baseline": 8.0, "req_0": 2.0})
    ben = team.run(
        "ben",
        {"baseline": 8.0, "req_0": 8.0},
        {"req_0": 2},
        change=lambda manifest: manifest.record("req_0").steps.update(rules=FAILED),
    )
    nothing = RuleResult(rule="changes", level="failure", message="it changes nothing")
    write_record(ben.record("req_0", "rules"), Rules(results=[nothing]))
    assert origins(team.merge(ana, ben))["req_0"] == "ana"


def test_another_variant_can_stand_in_for_the_baseline_as_a_yardstick(team):
    ana, ben = team.run("ana", {"baseline": 8.0, "req_0": 4.0}), team.run("ben", {"req_0": 5.0, "req_1": 1.0})
    with pytest.raises(InputError, match="off by 25%"):
        team.merge(ana, ben)


def test_the_newest_sources_count_unless_others_are_taken(team):
    ana = team.run("ana", {"baseline": 8.0, "req_0": 2.0})
    ben = team.run("ben", {"baseline": 8.0, "req_0": 7.0}, {"req_0": 2})
    results = team.merge(ben, ana)
    assert origins(results)["req_0"] == "ben" and "req_0 has other sources in `ana`" in notes(results)
    assert team.merge(ben, ana, take=["kernels_req_0=ana"]).timings["req_0", SMALL].ms == 2.0


def test_a_fault_in_the_same_sources_is_never_hidden_by_a_newer_run(team):
    times = {"baseline": 8.0, "req_0": 2.0}
    ana = team.run(
        "ana", times, change=lambda manifest: manifest.record("req_0").steps.update(racecheck=FAILED)
    )
    ben, fixed = team.run("ben", times), team.run("fixed", times, {"req_0": 2})
    assert team.merge(ana, ben).sound == ["baseline"]
    assert "In `ana`, req_0 failed racecheck" in notes(team.merge(ana, ben, take=["req_0=ben"]))
    assert team.merge(ana, fixed).sound == ["baseline", "req_0"]


def test_a_finished_measurement_wins_over_a_newer_one_that_waits(team):
    ana = team.run("ana", {"baseline": 8.0})
    ben = team.run(
        "ben", {"baseline": 8.0}, change=lambda manifest: manifest.variants[0].steps.update(timing=Step())
    )
    results = team.merge(ana, ben)
    assert origins(results) == {"baseline": "ana"} and ": nothing" in notes(results)


@pytest.mark.parametrize("parts", [{}, {"req_1": 4.0}])
def test_a_stack_of_other_sources_is_left_out(team, parts):
    ana = team.run("ana", {"baseline": 8.0, **parts, "req_1+req_3": 1.0})
    same, edited = (
        team.run(name, {"baseline": 8.0, "req_1": 4.0}, {"req_1": n}) for name, n in (("a", 1), ("b", 2))
    )
    assert "req_1+req_3" in team.merge(ana, same).variants
    results = team.merge(ana, edited)
    assert results.variants == ["baseline", "req_1"] and "req_1+req_3 is left out" in notes(results)


def test_a_variant_is_not_set_against_other_sources_of_its_basis(team):
    def on_req_0(manifest):
        manifest.record("op_11").against = "req_0"

    ana = team.run("ana", {"baseline": 8.0, "req_0": 4.0, "op_11": 3.0}, change=on_req_0)
    ben = team.run("ben", {"baseline": 8.0, "req_0": 2.0}, {"req_0": 2})
    with pytest.raises(InputError, match="give --take req_0=ana"):
        team.merge(ana, ben)
    assert team.merge(ana, ben, take=["req_0=ana"]).speedup("op_11", SMALL, "req_0").verdict == "faster"


def test_only_the_shared_shapes_are_shown(team):
    ana = team.run("ana", {"baseline": 8.0, "req_0": 4.0}, shapes=(SMALL, LARGE))
    results = team.merge(ana, team.run("ben", {"baseline": 8.0, "req_1": 2.0}))
    assert results.shapes == [SMALL] and "Only the shapes that all the runs have" in notes(results)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda m: setattr(m.settings, "weights", "gpt2"),
            "weights differ (random in `ana`, and gpt2 in `ben`)",
        ),
        (lambda m: m.tools.update(nvcc="12.4.1"), "nvcc version differs"),
        (lambda m: m.variants[0].flags.append("--use_fast_math"), "`-O3 --use_fast_math` in `ben`"),
        (lambda m: m.add_caveat(Caveat("X=1 was set")), "In `ben`: X=1 was set"),
        (
            lambda m: m.settings.workloads.update(generate=[Shape(4, 64, 32)]),
            "No text was generated in `ana`",
        ),
    ],
)
def test_other_conditions_are_told(team, change, words):
    ana = team.run("ana", {"baseline": 8.0, "req_0": 4.0})
    assert words in notes(team.merge(ana, team.run("ben", {"baseline": 8.0, "req_1": 2.0}, change=change)))


def test_a_sanitizers_log_is_judged_by_its_own_runs_compiler(team):
    def checked(manifest):
        manifest.tools["nvcc"], manifest.record("req_1").steps["synccheck"] = "12.4.1", Step(state="passed")

    ana, ben = team.run("ana", {"baseline": 8.0}), team.run("ben", {"req_1": 2.0}, change=checked)
    ben.sanitizer_log("req_1", "synccheck").write_text(
        "========= COMPUTE-SANITIZER\n========= Barrier error detected. Divergent thread(s) in block.\n"
        "=========     at cooperative_groups::sync()+0x10 in sync.h:7\n=========\n"
        "========= ERROR SUMMARY: 1 error\n"
    )
    assert team.merge(ana, ben).sanitizers["req_1"] == {"synccheck": "failed"}


@pytest.mark.parametrize(
    ("options", "flags", "words"),
    [
        (
            {"change": lambda m: setattr(m.gpu, "name", "H200")},
            [],
            "different GPUs (A40 in ana, and H200 in ben)",
        ),
        ({"change": lambda m: setattr(m.gpu, "sm_count", 42)}, [], "42 SMs in ben"),
        ({"change": lambda m: setattr(m, "gpu", None)}, [], "does not name its GPU"),
        ({"change": lambda m: setattr(m.settings, "model", ModelConfig(layers=2))}, [], "layers 2 in ben"),
        ({"change": lambda m: setattr(m.settings, "ops", ["gelu"])}, [], "covers only gelu"),
        ({"change": lambda m: setattr(m, "origin", "imported")}, [], "measure all, or import all"),
        ({"change": lambda m: setattr(m, "bundled_kernels", True)}, [], "gpt2prof's own in ben"),
        ({"versions": {"baseline": 2}}, [], "different baselines (gpt2.cuh)"),
        ({"versions": {"baseline": 2}, "ms": {"req_1": 2.0}}, [], "different baselines (gpt2.cuh)"),
        ({"ms": {"baseline": 10.0, "req_1": 2.0}}, [], "off by 25%"),
        ({"shapes": [LARGE]}, [], "no shape in common"),
        ({}, ["--take", "req_0"], "VARIANT=RUN"),
        ({}, ["--take", "req_0=ben"], "ben has no variant req_0"),
        ({}, ["--take", "baseline=ana", "--take", "baseline=ben"], "keep one"),
        ({}, ["--example"], "can't be merged"),
    ],
)
def test_what_would_mislead_is_refused_in_one_line(gpt2prof, team, tmp_path, options, flags, words):
    team.run("ana", {"baseline": 8.0, "req_0": 4.0})
    team.run("ben", **{"ms": {"baseline": 8.0, "req_1": 2.0}} | options)
    before = stored(tmp_path)
    done = gpt2prof("report", "ana", "ben", "--team", "A", *flags)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and words in done.stderr
    assert stored(tmp_path) == before


def test_one_run_named_twice_is_not_merged(gpt2prof, team, tmp_path):
    run = team.run("ana", {"baseline": 8.0, "req_0": 4.0})
    done = gpt2prof("report", "ana", run.path, "--scaffold")
    assert done.returncode == 0 and "nothing is merged" in done.stderr


def test_folders_of_one_name_are_told_apart(team):
    runs = team.run("ana/run", {"baseline": 8.0}), team.run("ben/run", {"req_0": 4.0})
    assert origins(team.merge(*runs)) == {"baseline": "ana/run", "req_0": "ben/run"}


def part_of(run, folder, variants, **fields):
    shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("results.db"))
    manifest = json.loads(run.manifest_file.read_text())
    manifest["variants"] = [one for one in manifest["variants"] if one["name"] in variants]
    (folder / "manifest.json").write_text(json.dumps(manifest | fields))
    return RunFolder(folder)


def report_text(results, milestone):
    assignment = Assignment.model_validate(read_toml(BUNDLED))
    prototypes = load_prototypes(RELEASED, results.gpu_name)
    return "\n".join(lines_of(compose(results, assignment, Notes(), prototypes, None, milestone)))


def slow_down(run, variant, factor):
    """As on a node with lower clocks: its timer and its trace alike."""
    rounds = read_record(run.record(variant, "timing"), Rounds).rounds
    slower = [one.model_copy(update={"ms": [factor * ms for ms in one.ms]}) for one in rounds]
    write_record(run.record(variant, "timing"), Rounds(rounds=slower))
    for path in run.results(variant).glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as trace, trace:
            for (table,) in trace.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                if {"start", "end"} <= {row[1] for row in trace.execute(f"PRAGMA table_info({table})")}:
                    scaled = (f"{column} = CAST({column} * {factor} AS INT)" for column in ("start", "end"))
                    trace.execute(f"UPDATE {table} SET {', '.join(scaled)}")


@pytest.fixture(scope="module")
def drifted_report(tmp_path_factory):
    """The baseline comes from a node that is 9% slower than that of the other variants."""
    home, whole = tmp_path_factory.mktemp("drift"), RunFolder.example(FIRST_ATTEMPT, final=True)
    ana = part_of(whole, home / "ana", ["baseline", "req_2", "op_8", "op_9", "req_2+op_8"])
    ben = part_of(whole, home / "ben", ["baseline"], created="2027-01-01T09:00:00+00:00")
    slow_down(ben, "baseline", 1.09)
    with ExitStack() as stack:
        return report_text(Team(home, stack).merge(ana, ben), 3).replace(NBSP, " ")


@pytest.mark.slow
def test_a_faster_machine_is_not_taken_for_a_faster_kernel(drifted_report):
    assert "The matmuls take 283 ms against 283 ms" in drifted_report


@pytest.mark.slow
def test_a_merged_report_does_not_speak_as_one_run(drifted_report):
    assert not re.findall(r".{0,40}\b(?:[Tt]his run|The run began|the run's)\b.{0,40}", drifted_report)
    assert "measured peaks, from the run `ben`" in drifted_report
    assert "the largest here, with half of the runs' drift added, is" in drifted_report


@pytest.mark.slow
def test_page_1_has_the_speedups_of_the_run_that_measured_them(drifted_report):
    assert "that is 10.6× from cuBLAS, then 1.03× from constant memory" in drifted_report


@pytest.mark.slow
def test_no_speedup_changes_with_the_pace_of_another_run(tmp_path):
    def speedups(factor):
        home, whole = tmp_path / str(factor), RunFolder.example(FIRST_ATTEMPT)
        ana = part_of(whole, home / "ana", ["baseline", "req_0", "req_1"])
        later = ["baseline", "req_2", "req_3"]
        ben = part_of(whole, home / "ben", later, created="2027-01-01T09:00:00+00:00")
        for variant in later:
            slow_down(ben, variant, factor)
        with ExitStack() as stack:
            return re.findall(
                r"[\d.]+× (?:faster|slower|as long)", report_text(Team(home, stack).merge(ana, ben), 2)
            )

    assert len(steady := speedups(1)) > 5 and speedups(1.08) == steady


def exhibit(folder, name):
    with (folder / "figures" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def in_format_3(run):
    """Write the manifest and the records again, as this release would have written them."""
    manifest = run.load().model_copy(update={"format": 3})
    run.save(manifest)
    for variant in manifest.variants:
        for step, kind in (("timing", Rounds), ("verify", Verification), ("rules", Rules)):
            if (path := run.record(variant.name, step)).is_file():
                write_record(path, read_stored(path, kind))
    return run


@pytest.mark.slow
@pytest.mark.parametrize("whole", [RELEASED, RunFolder.example(FIRST_ATTEMPT)], ids=["format 1", "format 2"])
def test_an_old_run_merges_with_a_new_one_to_the_figures_of_the_whole(team, whole):
    expected = load_results(whole)
    _, first, second, *_ = expected.variants
    old = part_of(whole, team.home / "old", ["baseline", first])
    new = in_format_3(part_of(whole, team.home / "new", ["baseline", second]))
    merged = team.merge(old, new)
    for name in ("baseline", first, second):
        assert merged.manifest.record(name) == expected.manifest.record(name)
        for field in ("checks", "rules", "sanitizers"):
            assert getattr(merged, field)[name] == getattr(expected, field)[name]
        assert [merged.speedup(name, s) for s in merged.shapes] == [
            expected.speedup(name, s) for s in merged.shapes
        ]


def test_variants_that_no_one_run_measured_get_that_reason(team):
    ana, ben = (
        team.run("ana", {"baseline": 8.0, "req_0": 4.0}),
        team.run("ben", {"baseline": 8.0, "req_1": 2.0}),
    )
    verdicts = side_by_side(team.merge(ana, ben)).sheets[0].verdicts
    assert verdicts[1, 2] == "No speedup is given, because no one run measured both."


@pytest.mark.slow
def test_a_run_in_two_formats_and_parts_reports_as_the_whole_and_says_which_is_whose(gpt2prof, tmp_path):
    whole = part_of(RELEASED, tmp_path / "whole", ["baseline", "req_1+req_3", "partial_tiles"])
    part_of(
        RELEASED, tmp_path / "runs" / "ana", ["baseline", "req_1+req_3"], command="gpt2prof run req_1+req_3"
    )
    ben = part_of(
        RELEASED, tmp_path / "ben", ["baseline", "partial_tiles"], created="2026-12-26T09:00:00+00:00"
    )
    ben.save(ben.load().model_copy(update={"format": 2}))
    assert gpt2prof("pack", ben.path, "--out", "runs/ben").returncode == 0
    before = stored(tmp_path / "runs")

    gpt2prof("report", whole.path, "--team", "A", "--milestone", "3", "--out", "alone")
    done = gpt2prof("report", "runs/ana", "runs/ben", "--team", "A", "--milestone", "3")
    assert done.returncode == 0 and stored(tmp_path / "runs") == before
    for name in ("variants", "accuracy", "baseline"):
        assert sorted(exhibit(tmp_path / "report", name)) == sorted(exhibit(tmp_path / "alone", name))
    pages = [" ".join(page.extract_text().split()) for page in PdfReader(done.stdout.strip()).pages]
    assert "From ana, measured 2026-12-25: req_1+req_3." in pages[0]
    assert "From ben, measured 2026-12-26: the baseline and partial_tiles." in pages[0]
    text = " ".join(pages)
    assert "gpt2prof run req_1+req_3 --budget 0.1 repeats the run ana" in text
    assert "gpt2prof report ana ben --milestone 3" in text and str(tmp_path) not in text


@pytest.mark.slow
def test_generation_is_told_as_the_variants_own_run_measured_it(tmp_path):
    """417 and 461 tokens/s differ clearly within their run, and by less than twice the runs' drift."""
    whole = RunFolder.example(FIRST_ATTEMPT, final=True)
    ana = part_of(whole, tmp_path / "ana", ["baseline", "req_6", "req_2+op_8+req_4+req_6"])
    ben = part_of(whole, tmp_path / "ben", ["baseline"], created="2027-01-01T09:00:00+00:00")
    slow_down(ben, "baseline", 1.09)
    with ExitStack() as stack:
        text = report_text(Team(tmp_path, stack).merge(ana, ben), 3).replace(NBSP, " ")
    assert "against an estimated 34.5 tokens/s for the baseline" in text
    assert "That is too close to call" not in text
