"""How a new run is set up to try repairs, and when it is resumed for them."""

import pytest

from gpt2_prof.cluster.by_hand import scripts_for
from gpt2_prof.cluster.estimates import job_s
from gpt2_prof.cluster.site import Site
from gpt2_prof.core import Variant
from gpt2_prof.measure.prepare import RunRequest
from gpt2_prof.measure.repairs.recipe import RepairRecipe
from gpt2_prof.measure.resume import find_resumable, resume_or_prepare
from gpt2_prof.runs.manifest import Step
from gpt2_prof.toolchain.build import build
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace


@pytest.fixture
def request_for(workspace, tiny_checkpoint):
    project = Project.here(workspace)
    asked = project, Workspace.open(project, workspace), [Variant()], "sm_86", ["2x16"], str(tiny_checkpoint)
    return lambda tries_repairs: RunRequest(*asked, tries_repairs=tries_repairs)


def test_a_job_is_given_time_for_the_repairs_unless_they_are_off(request_for, workspace):
    on, off = request_for(True), request_for(False)
    whole_s = job_s(off, "correctness") + job_s(off, "profiling")
    assert job_s(on, "profiling") - job_s(off, "profiling") == pytest.approx(whole_s / 5)
    scripts = (scripts_for(own, Site(arch="sm_86"), ["correctness"], workspace)[0] for own in (on, off))
    assert ["--no-fix" in script for script in scripts] == [False, True]


@pytest.mark.nvcc
@pytest.mark.slow
def test_a_run_can_repeat_its_build_and_is_resumed_only_for_interrupted_repairs(request_for, workspace):
    run = resume_or_prepare(request_for(True), False, lambda _: None)
    manifest = run.load()
    assert manifest.repairs == Step()
    recipe = RepairRecipe.read(run, manifest.settings)
    assert build(recipe.sources(run, manifest.variants[0]), recipe.options(manifest.settings)).cached

    assert resume_or_prepare(request_for(False), False, lambda _: None) == run
    assert run.load().repairs is None
    for step in manifest.every_step:
        step.state = "passed"
    for state, resumed in {"running": run, "unavailable": None, "skipped": None}.items():
        manifest.repairs.state = state
        run.save(manifest)
        assert (find_resumable(request_for(True)), find_resumable(request_for(False))) == (resumed, None)
