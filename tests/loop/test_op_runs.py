"""Runs with --op. The kernels are the CPU's stand-in, and a script plays the sanitizer."""

import re
import shutil

import pytest
from loop_runs import execute, op_run
from stand_in import GPU
from team_workspaces import REPOSITORY

from gpt2_prof.cli.results import conclude, show_op_run
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.measure.timing.op_choice import checked_ops, steps_for
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

FIRST_ATTEMPT = REPOSITORY / "examples" / "first_attempt"
SANITIZER = """#!/bin/bash
[ "$1" = --version ] && exit
printf '========= COMPUTE-SANITIZER\\n========= ERROR SUMMARY: 0 errors\\n' > "$4"
exec "${@:7}"
"""


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU)
    return tmp_path / "gpt2prof-runs"


@pytest.fixture
def shown(capsys):
    def show(run):
        show_op_run(run)
        return capsys.readouterr().out.replace("\u00a0", " ")

    return show


@pytest.mark.slow
def test_a_run_ends_with_the_change_since_the_last_that_timed_the_same_thing(runs, shown, gpt2prof):
    execute(first := op_run(runs, "slow-matmul"))
    text = shown(first)
    assert text.rstrip().endswith("No earlier run has timed it on this GPU, by the same clock.")
    assert re.findall(r"req_0 +2x16 +(\w+)", text) == ["qkv", "attproj", "fc", "fcproj", "logits"]
    assert float(re.search(r"matmul at 2x16: ([\d.]+) ms in a pass", text)[1]) >= 9 * 20  # two layers

    execute(wrong := op_run(runs, "no-bias"))
    text = shown(wrong)
    assert "the bias is left out" in text
    assert "in a pass" not in text
    assert "passed" not in text
    with pytest.raises(CheckFailed):
        conclude(wrong.load())

    execute(second := op_run(runs))
    last = shown(second).splitlines()[-1]
    assert re.search(
        rf"× faster than the [\d.]+ ms of {first.path.name}\. Edited since: kernels/matmul", last
    )

    manifest = first.load()
    manifest.gpu = GPU.model_copy(update={"name": "Another"})
    first.save(manifest)
    assert "No earlier run" in shown(second)

    assert "only sweeps or runs with --op" in gpt2prof("advise").stderr
    assert "is a run with --op" in gpt2prof("advise", second.path.name).stderr
    assert "in a pass" in gpt2prof("status", second.path.name).stdout


@pytest.mark.slow
def test_an_op_that_is_wrong_only_elsewhere_is_timed_and_marked(runs, shown):
    execute(run := op_run(runs, "partial-tile"))
    assert "req_0‡ matmul at 2x16" in shown(run)
    assert run.load().variants[0].failed_steps == ["verify"]


@pytest.mark.slow
def test_values_that_may_differ_on_purpose_are_not_called_passed(runs, shown):
    execute(run := op_run(runs, "no-bias", changes_output=True))
    text = shown(run)
    assert "req_0 (not judged) matmul at 2x16" in text
    assert "passed" not in text


@pytest.mark.slow
def test_one_wrong_op_costs_the_others_nothing(runs, shown):
    manifest = (run := op_run(runs, "no-bias")).load()
    manifest.settings.ops.append("gelu")
    run.save(manifest)
    execute(run)
    assert re.findall(r"(\w+) at 2x16: .* in a pass", shown(run)) == ["gelu"]


@pytest.mark.slow
def test_an_op_that_goes_wrong_while_it_is_timed_has_no_time(runs, shown):
    execute(run := op_run(runs, "tires"))
    assert run.load().variants[0].failed_steps == ["timing"]
    assert "in a pass" not in shown(run)


@pytest.mark.slow
@pytest.mark.parametrize("op", REQUIRED_OPS)
def test_each_op_is_verified_sanitized_and_timed_although_the_model_crashes(runs, tmp_path, op):
    (tool := tmp_path / "sanitizer").write_text(SANITIZER)
    tool.chmod(0o755)
    steps = ("verify", "memcheck", "timing")
    run = op_run(runs, "segfault", steps, op, tools={"compute-sanitizer": str(tool)})
    assert [step.state for step in execute(run).variants[0].steps.values()] == ["passed"] * 3
    verification = run.verification("req_0")
    assert {one.op for one in (*verification.checks, *verification.sanitized_calls)} == {op}


@pytest.mark.nvcc
def test_only_the_variant_is_built_and_its_other_kernels_may_be_empty(tmp_path, tiny_checkpoint):
    root = shutil.copytree(FIRST_ATTEMPT, tmp_path / "team")
    for op in ("gelu", "residual", "layernorm"):
        function = REQUIRED_OPS[op].function
        (root / "kernels" / f"{op}.cuh").write_text(f"void {function}({REQUIRED_OPS[op].parameters}) {{}}\n")
    project, said = Project.here(root), []
    space, steps = Workspace.open(project, root), steps_for(["matmul"], with_counters=False)
    variants = space.resolve(["req_0"])
    request = RunRequest(
        project, space, variants, "sm_86", ["4x64"], str(tiny_checkpoint), steps=steps, ops=["matmul.cuh"]
    )
    manifest = prepare_run(request, tmp_path / "runs" / "ops", said.append).load()
    assert said[1:] in (["[1/1] req_0: built"], ["[1/1] req_0: unchanged"])
    assert (manifest.kind, manifest.peers, tuple(manifest.variants[0].steps)) == ("op", None, steps)
    assert RunFolder.all(tmp_path / "runs") == []
    assert (tmp_path / "runs" / ".gitignore").exists()


@pytest.mark.parametrize(
    ("typed", "words"),
    [("softmax", "use --op attention"), ("matmull", "choose from matmul"), ("forward", "no op 'forward'")],
)
def test_an_unknown_op_is_refused_with_the_remedy(typed, words):
    with pytest.raises(InputError, match=words):
        checked_ops([typed])


def test_an_op_that_the_variant_lacks_is_refused_before_any_build(gpt2prof):
    done = gpt2prof("verify", "req_0", "--op", "local_attention", "--workspace", FIRST_ATTEMPT)
    assert (done.returncode, "req_0 has no local_attention_forward_gpu" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "constraint"),
    [([], "projects"), (["--counters"], "projects,perf,nvperf"), (["--set", "full"], "projects,perf,nvperf")],
)
def test_on_delta_it_is_one_short_job_that_takes_the_node_only_for_counters(gpt2prof, flags, constraint):
    asked = ("submit", "req_0", "--op", "matmul", "--account", "a", "--dry-run", *flags)
    script = gpt2prof(*asked, cwd=FIRST_ATTEMPT).stdout
    assert script.count("#!/bin/bash") == 1
    assert f'--constraint="{constraint}"\n' in script
    assert "minutes of work, with a limit of" in script
    assert ("--set=" in script) == bool(flags)
    assert "--time=1:00" in gpt2prof(*asked, "--time", "1:00", cwd=FIRST_ATTEMPT).stdout
