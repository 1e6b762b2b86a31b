"""Which stack of a team's overlays a default run adds."""

import shutil

import pytest
from analysis.made_up_runs import ASSIGNMENT
from team_workspaces import REPOSITORY, open_workspace

from gpt2_prof.core import Variant
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.stacks.automatic import adopt_best_stack, candidate_stacks, worth_measuring
from gpt2_prof.runs.checks import Check, Verification
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.timings import Measurement, Rounds

MS = {"baseline": 100, "req_0": 30, "req_1": 10, "req_2": 20, "req_3": 95}
STACKS = ["req_0+req_3", "req_1+req_3", "req_2+req_3"]


def candidates(*names):
    _, workspace = open_workspace(REPOSITORY / "examples" / "first_attempt")
    sources = {variant: workspace.sources(variant) for variant in map(Variant.named, names)}
    return [stack.name for stack in candidate_stacks(sources, ASSIGNMENT)]


def test_only_overlays_that_optimize_different_things_are_stacked():
    assert candidates(*MS) == STACKS
    assert candidates("baseline", "req_0", "req_1") == []
    assert candidates(*MS, "req_0+req_3") == []  # the team has named its own


def test_a_stack_that_copies_of_the_baseline_would_undo_is_left_out_with_a_warning(tmp_path):
    team = shutil.copytree(REPOSITORY / "examples" / "first_attempt", tmp_path / "team")
    for name in ("matmul.cuh", "attention.cuh"):
        shutil.copy(team / "kernels" / name, team / "kernels_req_3")
    _, workspace = open_workspace(team)
    hidden, whole = Variant.named("req_2+req_3"), Variant.named("req_3+req_2")
    sources = {variant: workspace.sources(variant) for variant in (hidden, whole, *map(Variant.named, MS))}
    said = []
    assert worth_measuring([hidden, whole], sources, said.append) == [whole]
    assert len(said) == 1 and "kernels_req_3 hides" in said[0]


@pytest.mark.parametrize(
    ("failures", "chosen"),
    [
        ({}, "req_1+req_3"),
        ({"req_1": "racecheck"}, "req_2+req_3"),
        ({"req_3": "racecheck"}, "req_1+req_3"),
        ({"req_1": "verify", "req_3": "racecheck"}, "req_2+req_3"),
        ({"req_3": "verify"}, None),
    ],
)
def test_the_most_promising_stack_is_added_and_sound_overlays_come_first(tmp_path, failures, chosen):
    run, key = RunFolder.create(tmp_path), {"workload": "forward", "phase": "forward", "shape": "4x64"}
    variants = []
    for name, ms in MS.items():
        states = {
            step: "failed" if failures.get(name) == step else "passed"
            for step in ("verify", "racecheck", "timing")
        }
        variants.append(VariantRecord(name=name, steps={step: Step(state=s) for step, s in states.items()}))
        write_record(run.record(name, "timing"), Rounds(rounds=[Measurement(**key, ms=[ms])]))
        check = Check(op="forward", site="forward", shape="4x64", passed=states["verify"] == "passed")
        write_record(run.record(name, "verify"), Verification(checks=[check]))
    stacks = [VariantRecord(name=name, steps={"build": Step(state="passed")}) for name in STACKS]
    manifest = Manifest(
        tool_version="0", created=now(), settings=Settings(shapes=["4x64"]), variants=variants, stacks=stacks
    )
    adopt_best_stack(run, manifest)
    assert [variant.name for variant in manifest.variants[len(MS) :]] == ([chosen] if chosen else [])
