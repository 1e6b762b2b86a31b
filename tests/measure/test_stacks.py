"""Which stack of a team's overlays a default run adds."""

import pytest
from analysis.made_up_runs import ASSIGNMENT
from team_workspaces import REPOSITORY, open_workspace

from gpt2_prof.core import Variant
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.stacks.automatic import adopt_best_stack, composed_stacks
from gpt2_prof.runs.checks import Check, Verification
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.stacks import StackFacts, StackLoss
from gpt2_prof.runs.timings import Measurement, Rounds

MS = {"baseline": 100, "req_0": 30, "req_1": 10, "req_2": 20, "req_3": 95}
STACKS = ["req_0+req_3", "req_1+req_3", "req_2+req_3"]


def candidates(*names):
    _, workspace = open_workspace(REPOSITORY / "examples" / "first_attempt")
    return [stack.name for stack in composed_stacks(workspace, list(map(Variant.named, names)), ASSIGNMENT)]


def test_only_overlays_that_optimize_different_things_are_stacked():
    assert candidates(*MS) == STACKS
    assert candidates("baseline", "req_0", "req_1") == []
    assert candidates(*MS, "req_0+req_3") == []  # the team has named its own


@pytest.mark.parametrize(
    ("failures", "chosen"),
    [
        ({}, "req_1+req_3"),
        ({"req_1": "racecheck"}, "req_2+req_3"),
        ({"req_3": "racecheck"}, "req_1+req_3"),
        ({"req_1": "verify", "req_3": "racecheck"}, "req_2+req_3"),
        ({"req_3": "verify"}, None),
        ({"req_1+req_3": "build"}, "req_2+req_3"),
        ({"req_1+req_3": "loss", "req_0+req_3": "loss"}, "req_2+req_3"),
        (dict.fromkeys(STACKS, "loss"), None),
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
    loss = StackLoss(
        kind="file", overlay="req_3", file="kernels_req_3/sum.cuh", rival="kernels_req_1/sum.cuh"
    )
    stacks = [
        VariantRecord(
            name=name,
            steps={
                "build": Step(state="failed", detail="clash") if failure == "build" else Step(state="passed")
            },
            stack=StackFacts(losses=[loss] if failure == "loss" else []),
        )
        for name, failure in zip(STACKS, map(failures.get, STACKS), strict=True)
    ]
    manifest = Manifest(
        tool_version="0", created=now(), settings=Settings(shapes=["4x64"]), variants=variants, stacks=stacks
    )
    adopt_best_stack(run, manifest)
    assert [variant.name for variant in manifest.variants[len(MS) :]] == ([chosen] if chosen else [])
    # Only a stack that promised more than the measured one is worth the team's merging.
    better = [name for name in STACKS if name in failures and (not chosen or name == "req_1+req_3")]
    assert sorted(stack.name for stack in manifest.refused_stacks) == better
