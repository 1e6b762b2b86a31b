"""A stack that a run made is never shown as the team's failure, nor as theirs if it loses a part."""

from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.stacking import idle_files
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.diagnoses.correctness.unmerged_stack import FailedStack, UnmeasuredStack, UnusedInStack
from gpt2_prof.report.summary import checks_cell, correctness, sanitizer_verdict
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.stacks import RefusedStack, StackLoss

STACK = "req_2+req_3"


@pytest.fixture(scope="module")
def recorded():
    return load_results(RunFolder.example("first_attempt"))


@pytest.fixture
def results(recorded):
    return replace(recorded, manifest=recorded.manifest.model_copy(deep=True))


def found(results, kind):
    return [problem for problem in advise(results, ASSIGNMENT) if isinstance(problem, kind)]


def test_a_fault_that_a_stack_inherits_is_its_overlays(results):
    assert sanitizer_verdict(results, "req_3") == "FAILED racecheck"
    assert sanitizer_verdict(results, STACK) == checks_cell(results, STACK) == "fault of req_3"
    assert not found(results, FailedStack)


def test_a_failure_of_the_stack_alone_is_not_the_teams_unless_they_named_it(results):
    record = results.manifest.record(STACK)
    record.steps["verify"] = Step(state="failed", detail="attention is wrong")
    assert correctness(results, STACK) == "fault of req_3"  # whose race may be the cause
    results.manifest.record("req_3").steps["racecheck"] = Step(state="passed")
    assert correctness(results, STACK) == checks_cell(results, STACK) == "needs merging by hand"
    (problem,) = found(results, FailedStack)
    assert problem.steps == ["verify", "racecheck"] and "kernels_req_3/softmax.cuh" in problem.repair
    assert not any(other.is_defect for other in advise(results, ASSIGNMENT) if other.variant == STACK)
    record.automatic = False
    assert correctness(results, STACK) == "FAILED" and not found(results, FailedStack)


def test_the_trace_shows_a_softmax_that_the_stack_never_runs(results):
    assert idle_files(results, STACK) == []
    profiles = {
        (name, shape): replace(
            profile, parts={k: part for k, part in profile.parts.items() if k != "softmax"}
        )
        for (name, shape), profile in results.profiles.items()
        if name == STACK
    }
    (problem,) = found(replace(results, profiles={**results.profiles, **profiles}), UnusedInStack)
    assert problem.idle == ("req_3", "kernels/softmax.cuh", ["softmax_kernel"])


def test_a_refused_stack_is_advised_with_the_line_to_merge(results):
    file, rival = "kernels_req_3/attention.cuh", "kernels_req_1/attention.cuh"
    loss = StackLoss(kind="launch", overlay="req_3", file=file, line=41, rival=rival, kernels=["softmax"])
    results.manifest.refused_stacks = [RefusedStack(name="req_1+req_3", losses=[loss])]
    (problem,) = found(results, UnmeasuredStack)
    assert problem.place == (file, 41) and rival in problem.repair and not problem.is_defect
