"""gpt2prof's own kernels never stand in for a repository that lacks something."""

import pytest

from gpt2_prof.core import InputError
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

WHOLE = ["gpt2.cuh", "kernels/matmul.cuh"]
BOTH = "gpt2.cuh and no kernels/"


def lay_out(root, names):
    for name in names:
        name, _, text = name.partition(":")
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir(exist_ok=True) if name.endswith("/") else (root / name).write_text(text)


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def open_from(start, names, named=None):
        lay_out(tmp_path, [*names, f"{start}/"])
        monkeypatch.chdir(tmp_path / start)
        root = named and tmp_path / named
        return Workspace.open(Project.here(root), root)

    return open_from


@pytest.mark.parametrize("start", [".", "docs/figures"])
@pytest.mark.parametrize(
    ("names", "lacks"),
    [
        (["kernels/matmul.cuh"], "gpt2.cuh;"),
        (["kernels/matmul.cuh", "GPT2.cuh"], "gpt2.cuh;"),
        (["kernels/matmul.cuh", "gpt2.cuh/"], "gpt2.cuh;"),
        (["gpt2.cuh"], "kernels/;"),
        (["gpt2.cuh", "Kernels/matmul.cuh"], "kernels/;"),
        (["kernels_req_0/matmul.cuh"], BOTH),
        (["kernels_req_0/matmul.cuh", "gpt2prof.toml:[slurm]"], BOTH),
        (["gpt2prof.toml"], BOTH),
        (["gpt2prof.toml:team = 'A'"], BOTH),
        (["matmul.cuh"], BOTH),
        (["test_gpt2.cu"], BOTH),
        (["utils/cuda_utils.cuh"], BOTH),
    ],
)
def test_part_of_a_workspace_is_refused_with_what_it_lacks(opened, tmp_path, start, names, lacks):
    with pytest.raises(InputError) as refusal:
        opened(start, names)
    assert str(refusal.value).startswith(f"{tmp_path} ")
    assert f"has no {lacks}" in str(refusal.value)


@pytest.mark.parametrize("names", [["kernels/"], ["kernels_req_0/notes.md"], ["milestone1/matmul.cuh"]])
def test_so_is_a_weaker_sign_in_the_working_directory(opened, names):
    with pytest.raises(InputError, match=r"has no gpt2\.cuh"):
        opened(".", names)


def test_a_link_that_leads_nowhere_is_no_model(opened, tmp_path):
    (tmp_path / "gpt2.cuh").symlink_to("gone")
    with pytest.raises(InputError, match=f"has no {BOTH}"):
        opened(".", [])


def test_from_an_overlay_with_its_own_model_the_repository_is_named(opened, tmp_path):
    with pytest.raises(InputError, match=f"^{tmp_path} .* has no gpt2.cuh;"):
        opened("kernels_op_1", ["kernels/matmul.cuh", "kernels_op_1/gpt2.cuh"])


@pytest.mark.parametrize(
    "inner", [["kernels/matmul.cuh", ".git/"], ["gpt2.cuh", ".git/"], ["gpt2prof.toml:[slurm]"]]
)
def test_a_workspace_further_up_does_not_stand_in_either(opened, tmp_path, inner):
    with pytest.raises(InputError, match=f"^{tmp_path}/ours .* has no"):
        opened("ours", [*WHOLE, *(f"ours/{name}" for name in inner)])


def test_from_the_folder_above_a_workspace_the_flag_is_given(opened):
    with pytest.raises(InputError, match="--workspace 'our repo'"):
        opened(".", [f"our repo/{name}" for name in WHOLE])


def test_our_own_checkout_never_stands_in_for_a_copy_inside_it(opened, tmp_path, monkeypatch):
    monkeypatch.setattr("gpt2_prof.workspace.detection.bundled", lambda: tmp_path)
    with pytest.raises(InputError, match=f"^{tmp_path}/ours .* has no gpt2.cuh"):
        opened("ours", [*WHOLE, "ours/kernels/matmul.cuh"])


@pytest.mark.parametrize(("start", "flag"), [(".", "project/gpt"), ("docs", "../project/gpt")])
def test_from_elsewhere_in_its_repository_the_flag_is_given(opened, start, flag):
    with pytest.raises(InputError, match=f"--workspace {flag}$"):
        opened(start, [".git/", *(f"project/gpt/{name}" for name in WHOLE)])


def test_a_named_folder_is_refused_with_what_it_lacks(opened):
    with pytest.raises(InputError, match=r"ours has no kernels/;"):
        opened(".", ["ours/gpt2.cuh"], named="ours")
    with pytest.raises(InputError, match="absent is not a folder"):
        opened(".", [], named="absent")


@pytest.mark.parametrize("start", [".", "kernels", "kernels_op_1", "milestone1", "tests", "cpu", "m2"])
def test_a_whole_workspace_is_used_from_any_of_its_folders(opened, tmp_path, start):
    others = ["kernels_op_1/gpt2.cuh", "milestone1/gpt2.cuh", "milestone1/matmul.cuh", "tests/test_gpt2.cu"]
    assert opened(start, [*WHOLE, *others, "cpu/gpt2.cuh", "m2/kernels_req_0/matmul.cuh"]).root == tmp_path


@pytest.mark.parametrize(
    "names", [[], ["kernels/python3/kernel.json"], ["work/gpt2prof.toml:[slurm]\naccount = 'a'"]]
)
def test_with_no_sign_of_a_workspace_the_bundled_kernels_are_used(opened, names):
    assert opened("work", names).is_bundled


@pytest.mark.parametrize(
    "command",
    [
        "check",
        "check --submission",
        "build --baseline kernels",
        "verify",
        "run",
        "submit --account a --dry-run",
        "bench",
        "generate hello",
        "doctor",
    ],
)
def test_every_command_refuses_a_repository_without_its_model(gpt2prof, tmp_path, command):
    lay_out(tmp_path, ["kernels/matmul.cuh"])
    done = gpt2prof(*command.split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"{tmp_path} " in done.stderr and "has no gpt2.cuh;" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["kernels"]


def test_doctor_says_whose_kernels_would_be_used(gpt2prof, workspace, tmp_path):
    assert str(workspace) in gpt2prof("doctor", cwd=workspace / "kernels").stdout
    lay_out(tmp_path, ["empty/"])
    assert "gpt2prof's own kernels" in gpt2prof("doctor", cwd=tmp_path / "empty").stdout


@pytest.mark.nvcc
def test_a_verdict_on_the_bundled_kernels_says_so_itself(gpt2prof):
    assert "gpt2prof's own kernels" in gpt2prof("check", "baseline").stdout
