"""Which overlay gives a stack each op, and what a built stack is found to lose."""

import shutil

import pytest
from analysis.made_up_runs import ASSIGNMENT
from team_workspaces import REPOSITORY, open_workspace

from gpt2_prof.core import InputError, Variant
from gpt2_prof.measure import prepare
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.measure.stacks.automatic import composed_stacks
from gpt2_prof.workspace.sources import same_code

STACK = Variant.named("req_2+req_3")
SPARE = "\nconst int spare = 0;\n"
CALL = "launch_softmax(att, preatt, 1.0f / sqrtf(HS), B * NH * T, T);"
OWN_SOFTMAX = """
__global__ void row_kernel(float* att, const float* scores) { att[blockIdx.x] = expf(scores[blockIdx.x]); }
void attention_forward("""


@pytest.fixture
def team(tmp_path):
    example = REPOSITORY / "examples" / "first_attempt"
    for folder in ("utils", "kernels", "kernels_req_2", "kernels_req_3"):
        shutil.copytree(example / folder, tmp_path / "team" / folder)
    shutil.copy(example / "gpt2.cuh", tmp_path / "team")
    return tmp_path / "team"


def write(team, target, source, *replacements, more=""):
    text = (team / source).read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (team / target).write_text(text + more)


def folders(team):
    """Return the folder that each of the stack's headers comes from."""
    _, workspace = open_workspace(team)
    (sources,) = composed_stacks(workspace, workspace.resolve([]), ASSIGNMENT).values()
    return {path.stem: path.parent.name for path in sources.origins.values()}


def test_each_op_comes_from_the_overlay_that_is_for_it(team):
    for name in ("matmul", "attention", "gelu"):
        write(team, f"kernels_req_3/{name}.cuh", f"kernels/{name}.cuh", more=SPARE)
    write(team, "kernels_req_2/softmax.cuh", "kernels/softmax.cuh", more=SPARE)
    found = folders(team)
    assert found["matmul"] == found["attention"] == "kernels_req_2"
    assert found["softmax"] == found["layernorm"] == found["gelu"] == "kernels_req_3"


def test_a_commented_copy_of_the_baseline_replaces_nothing(team):
    write(team, "kernels_req_2/gelu.cuh", "kernels/gelu.cuh", more=SPARE)
    write(team, "kernels_req_3/gelu.cuh", "kernels/gelu.cuh", ("\n\n", "\n\n\n// a note\n"))
    assert folders(team)["gelu"] == "kernels_req_2"


def test_an_op_that_its_overlay_leaves_to_the_baseline_stays_the_baselines(team):
    write(team, "kernels_req_3/matmul.cuh", "kernels/matmul.cuh")
    shutil.move(team / "kernels_req_2" / "matmul.cuh", team / "kernels" / "matmul.cuh")
    assert folders(team)["matmul"] == "kernels"


def test_the_softmax_keeps_its_attention_if_no_other_overlay_changes_that(team):
    (team / "kernels_req_2" / "attention.cuh").unlink()
    write(team, "kernels_req_3/attention.cuh", "kernels/attention.cuh", more=SPARE)
    assert folders(team)["attention"] == "kernels_req_3"


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("int a; // one\n\n\nint b;", "/* two */ int a;\r\nint b;\n", True),
        ("#define N 4 // threads\n", "\n#define N  4\n", True),
        ('puts("a // b");', 'puts("a // c");', False),
        ("#define F (x)\n", "#define F(x)\n", False),
        ("k = i++ + j;", "k = i + ++j;", False),
        ("#define A\nB\n", "#define A B\n", False),
    ],
)
def test_only_code_makes_a_file_differ(first, second, same):
    assert same_code(first, second) == same


def test_a_commented_copy_is_unchanged_but_is_the_file_that_is_compiled(team):
    write(team, "kernels_req_3/gelu.cuh", "kernels/gelu.cuh", ("#pragma once", "// a note\n\n#pragma once"))
    _, workspace = open_workspace(team)
    sources, baseline = workspace.sources(Variant(("req_3",))), workspace.sources(Variant())
    changed = ["kernels/layernorm.cuh", "kernels/softmax.cuh"]
    assert sources.changed_from(baseline) == changed
    assert sorted(sources.hashes.keys() - workspace.unchanged_in(sources, baseline)) == changed
    assert sources.text("kernels/gelu.cuh").startswith("// a note")


def test_a_header_that_the_baseline_has_but_never_includes_is_no_change(team):
    write(team, "kernels/attention.cuh", "kernels/attention.cuh", ('#include "softmax.cuh"', ""))
    _, workspace = open_workspace(team)
    sources, baseline = workspace.sources(Variant(("req_2",))), workspace.sources(Variant())
    assert "kernels/softmax.cuh" not in baseline.contents
    assert "kernels/softmax.cuh" in workspace.unchanged_in(sources, baseline)


def test_a_baseline_elsewhere_takes_no_file_from_kernels(team):
    shutil.copytree(team / "kernels", team / "plain")
    (team / "kernels" / "local_attention.cuh").write_text("// written later\n")
    (team / "kernels" / "tiles.cuh").write_text("// written later\n")
    write(team, "kernels_req_2/matmul.cuh", "kernels_req_2/matmul.cuh", more='#include "tiles.cuh"\n')
    _, workspace = open_workspace(team, "plain")
    assert not any(path.parent.name == "kernels" for path in workspace.sources(Variant()).origins.values())
    borrowed = [p.name for p in workspace.sources(STACK).origins.values() if p.parent.name == "kernels"]
    assert borrowed == ["tiles.cuh"]  # which the grader gives that overlay too


@pytest.mark.parametrize(("name", "includer"), [("gelu.cuh", "gpt2.cuh"), ("permute.cuh", "attention.cuh")])
def test_a_baseline_that_lacks_a_file_is_told_to_copy_it(team, name, includer):
    shutil.copytree(team / "kernels", team / "plain", ignore=shutil.ignore_patterns(name))
    with pytest.raises(InputError, match=f"plain/ lacks {name}, which {includer} includes.* copy"):
        open_workspace(team, "plain")[1].sources(Variant())


@pytest.fixture
def prepared(team, tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "build_standalone", lambda *_: None)

    def stack_of(*names):
        """Return the stack's record, and what the team is told of it."""
        (project, workspace), said = open_workspace(team), []
        request = RunRequest(
            project, workspace, workspace.resolve(names), "sm_86", weights="random", typed=bool(names)
        )
        manifest = prepare_run(request, tmp_path / "runs", said.append).load()
        record = (manifest.stacks or manifest.variants)[-1]
        return record, [line for line in said if line.startswith(f"warning: {STACK.name}")]

    return stack_of


def launching(team, folder, source, sizes, before=""):
    launch = f"{before}softmax_kernel<<<{sizes}>>>(att, preatt, 1.0f / sqrtf(HS), T);"
    write(team, f"{folder}/attention.cuh", f"{source}/attention.cuh", (CALL, launch))


@pytest.mark.nvcc
@pytest.mark.slow
def test_spare_files_cost_a_stack_nothing_unless_it_is_named(team, prepared):
    for name in ("matmul", "attention"):
        write(team, f"kernels_req_3/{name}.cuh", f"kernels/{name}.cuh", more=SPARE)
    spare = ["kernels_req_3/attention.cuh", "kernels_req_3/matmul.cuh"]
    record, warnings = prepared()
    assert (record.state("build"), record.stack.by_op, record.stack.left_out) == ("passed", True, spare)
    assert not (record.stack.losses or warnings)

    record, (warning,) = prepared(STACK.name)
    assert record.origins["kernels/matmul.cuh"] == spare[1] and not record.stack.by_op
    assert [loss.rival for loss in record.stack.losses] == spare
    assert all(f"leave out {file}" in warning for file in spare)


@pytest.mark.nvcc
@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "source", "kernel"),
    [("kernels_req_2", "kernels_req_2", "softmax_kernel"), ("kernels_req_3", "kernels", "row_kernel")],
)
def test_a_softmax_that_attention_defines_has_to_be_merged(team, prepared, folder, source, kernel):
    own = ("\nvoid attention_forward(", OWN_SOFTMAX), (CALL, "row_kernel<<<T, 1>>>(att, preatt);")
    write(team, f"{folder}/attention.cuh", f"{source}/attention.cuh", *own)
    record, (warning,) = prepared()
    (loss,) = record.stack.losses
    assert (loss.kind, loss.overlay, loss.part, loss.kernels) == ("kernels", "req_3", "softmax", [kernel])
    assert f"make kernels_req_2/attention.cuh use `{kernel}` of kernels_req_3/" in warning


@pytest.mark.nvcc
@pytest.mark.slow
@pytest.mark.parametrize(("threads", "kinds"), [(128, []), (32, ["launch"])])
def test_a_softmax_that_attention_launches_needs_the_same_sizes(team, prepared, threads, kinds):
    shutil.copy(team / "kernels_req_3" / "softmax.cuh", team / "kernels_req_2")
    launching(team, "kernels_req_3", "kernels", "B * NH * T, 128")
    launching(
        team, "kernels_req_2", "kernels_req_2", "rows, size", f"int rows = B * NH * T, size = {threads};"
    )
    assert [loss.kind for loss in prepared()[0].stack.losses] == kinds


@pytest.mark.nvcc
@pytest.mark.slow
def test_two_versions_of_a_helper_have_to_be_merged(team, prepared):
    write(team, "kernels_req_2/permute.cuh", "kernels/permute.cuh", more=SPARE)
    write(team, "kernels_req_3/permute.cuh", "kernels/permute.cuh", more=SPARE.replace("0", "1"))
    assert "merge kernels_req_2/permute.cuh with kernels_req_3/permute.cuh" in prepared()[1][0]
