"""Which kernels the sanitizers watch. The kernels are the CPU's stand-in, and a script plays the tool."""

import pytest
from loop_runs import execute, give_library, new_run
from stand_in import GPU, TINY

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core import Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.verify.sanitize import Sanitizer
from gpt2_prof.report.sections.verification import coverage
from gpt2_prof.report.summary import sanitizer_verdict
from gpt2_prof.runs.code_paths import CodePaths
from gpt2_prof.runs.manifest import Step

pytestmark = pytest.mark.slow

# It finds a race whenever it is told to look at `few_rows` and RACY is set.
SANITIZER = """#!/bin/bash
[ "$1" = --version ] && exit
echo "$*" >> calls
echo '========= COMPUTE-SANITIZER' > "$4"
if [[ $RACY && $* = *kns=few_rows* ]]
then echo '========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)'
else echo '========= ERROR SUMMARY: 0 errors'; fi >> "$4"
while [[ $1 = --* ]]; do shift 2; done
exec "$@"
"""
KERNELS = ["small_tiles", "large_tiles", "few_rows"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A verified run of a matmul whose kernel `few_rows` none of the usual sanitized calls launches."""
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU)
    (tool := tmp_path / "sanitizer").write_text(SANITIZER)
    tool.chmod(0o755)
    paths = CodePaths(kernels={"matmul": [*KERNELS, "dead"]}, with_shared_memory=["few_rows"])
    run = new_run(tmp_path, ["verify"], [], {"compute-sanitizer": str(tool)}, paths=paths)
    give_library(run, "req_0", "few-rows-right")
    execute(run)
    return run


def sanitize(run, *tools):
    manifest = run.load()
    manifest.variants[0].steps |= {tool: Step() for tool in tools}
    run.save(manifest)
    return execute(run).variants[0].steps


def filters(run):
    return [line.count("kns=") for line in (run.results("req_0") / "calls").read_text().splitlines()]


def test_one_process_also_watches_what_the_usual_calls_do_not_launch(run):
    steps = sanitize(run, "memcheck", "racecheck")
    assert "never launched, and so not verified: dead" in steps["verify"].detail
    for step in (steps["memcheck"], steps["racecheck"]):
        assert (step.detail, step.missed_kernels) == ("0 errors", [])
    assert filters(run) == [0, 0]
    assert "so they are not verified: in req_0, `dead`" in coverage(load_results(run))


@pytest.mark.parametrize(("racy", "state"), [("", "passed"), ("1", "failed")])
def test_racecheck_watches_a_pass_only_for_the_kernels_that_no_call_launches(run, monkeypatch, racy, state):
    verification = run.verification("req_0")
    (visit,) = (visit for visit in verification.visits if "few_rows" in visit.kernels)
    visit.call, visit.phase, visit.shape, visit.model = None, "forward", Shape(1, 4), TINY
    write_record(run.record("req_0", "verify"), verification)
    monkeypatch.setenv("RACY", racy)
    step = sanitize(run, "racecheck")["racecheck"]
    assert (step.state, step.missed_kernels) == (state, [])
    assert filters(run) == [0, 1]  # large_tiles has no shared memory for racecheck to watch


def test_a_kernel_that_a_visit_does_not_launch_after_all_is_not_called_clean(run):
    verification = run.verification("req_0")
    for visit in verification.visits:
        visit.call = verification.visits[-1].call  # that of the large tiles
    write_record(run.record("req_0", "verify"), verification)
    step = sanitize(run, "memcheck", "racecheck", "initcheck", "synccheck")["memcheck"]
    assert (step.state, step.missed_kernels) == ("passed", ["`few_rows`"])
    assert sanitizer_verdict(results := load_results(run), "req_0") == "missed some kernels"
    assert "Some sanitizer missed these: in req_0, `few_rows`" in coverage(results)


def test_a_sanitizer_waits_for_verification(run):
    manifest = run.load()
    manifest.variants[0].steps = {"verify": Step(state="unavailable"), "memcheck": Step()}
    run.save(manifest)
    step = pipeline.execute(run, ["memcheck"], print).variants[0].steps["memcheck"]
    assert (step.state, step.detail) == ("unavailable", "the variant is not verified yet")


@pytest.mark.parametrize(("digest", "calls_matmul"), [("same", False), ("other", True)])
def test_racecheck_leaves_out_an_op_that_it_has_found_clean(run, monkeypatch, digest, calls_matmul):
    manifest, ops = run.load(), []
    (first,) = manifest.variants
    first.steps, first.paths.digests = {"verify": Step(), "racecheck": Step()}, {"matmul": "same"}
    manifest.variants.append(second := first.model_copy(deep=True, update={"name": "req_1"}))
    second.paths.digests = {"matmul": digest}
    give_library(run, "req_1", "few-rows-right")
    run.save(manifest)
    watch = Sanitizer._watch

    def noting(self, job, **how):
        ops.append({call.op for call in (*job.calls, *(visit.call for visit, _ in job.visits))})
        return watch(self, job, **how)

    monkeypatch.setattr(Sanitizer, "_watch", noting)
    step = execute(run).variants[1].steps["racecheck"]
    assert (step.state, step.missed_kernels) == ("passed", [])
    assert ["matmul" in called for called in ops] == [True, calls_matmul]
