import os
import re
import shutil
import tomllib

import pytest
from pydantic import BaseModel

from gpt2_prof.cluster.site import Site, load_site
from gpt2_prof.workspace.assignment import BUNDLED, load_assignment
from gpt2_prof.workspace.config import Config, OverlayConfig, load_config
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace


def switch_on(root, keys=r"[\w.\"-]+"):
    """Removes the # before these settings, as a user would."""
    path = root / "gpt2prof.toml"
    text = re.sub(rf"(?m)^# (?={keys} = )", "", path.read_text(encoding="utf-8"))
    path.write_text(text, encoding="utf-8")
    return tomllib.loads(text)


def merge_cublas(root):
    shutil.copy(root / "kernels_req_2" / "matmul.cuh", root / "kernels")


def test_the_file_goes_to_the_workspaces_top_and_changes_nothing(gpt2prof, workspace):
    done = gpt2prof("init", cwd=workspace / "kernels")
    assert (done.returncode, done.stdout) == (0, f"{workspace / 'gpt2prof.toml'}\n")
    assert "baseline is kernels/" in done.stderr
    assert load_config(workspace / "gpt2prof.toml") == Config()


def test_outside_a_workspace_the_bundled_kernels_are_still_used(gpt2prof, tmp_path, monkeypatch):
    assert gpt2prof("init").returncode == 0
    monkeypatch.chdir(tmp_path)
    assert Project.here().config.model_dump() == Config().model_dump()
    assert Workspace.open(Project.here()).is_bundled


def test_beside_a_workspace_it_asks_for_the_flag(gpt2prof, tmp_path, workspace):
    assert "--workspace" in gpt2prof("init").stderr
    assert gpt2prof("init", "--workspace", workspace.name).returncode == 0
    assert list(tmp_path.rglob("*.toml")) == [workspace / "gpt2prof.toml"]


def test_it_shows_every_key_with_a_value_that_works(gpt2prof, workspace, monkeypatch):
    gpt2prof("init", "--assignment", cwd=workspace)
    shown = switch_on(workspace)
    assert shown.keys() == Config.model_fields.keys()
    for name, section in Config():
        if isinstance(section, BaseModel):
            assert shown[name].keys() == type(section).model_fields.keys()
    assert [one.keys() for one in shown["overlays"].values()] == [OverlayConfig.model_fields.keys()]
    assert shown["slurm"].keys() == {"site", *Site.model_fields}
    assert all(shown[key] == getattr(Config(), key) for key in ("milestone", "shapes", "weights", "runs"))

    monkeypatch.chdir(workspace)
    project = Project.here()
    assert load_site(project, {}).account and load_assignment(project).overlays
    assert len(Workspace.open(project).resolve(project.config.variants)) > 5


@pytest.mark.parametrize(
    "name", ["kernels_baseline", "m1/kernels", 'our "old" \\ $guess', "two\nlines\x7f", "Zoë 😀\u2028"]
)
def test_the_guess_is_valid_toml_whatever_the_folders_name(gpt2prof, workspace, name):
    shutil.copytree(workspace / "kernels", workspace / name)
    merge_cublas(workspace)
    assert "remove the # before `baseline`" in gpt2prof("init", cwd=workspace).stderr
    assert load_config(workspace / "gpt2prof.toml") == Config()
    assert switch_on(workspace, "baseline") == {"baseline": name}


@pytest.mark.parametrize(("copy", "guess"), [("kernels_naive", "kernels_naive"), ("backup", "kernels")])
def test_only_a_name_wins_over_plain_kernels(gpt2prof, workspace, copy, guess):
    shutil.copytree(workspace / "kernels", workspace / copy)
    gpt2prof("init", cwd=workspace)
    assert switch_on(workspace, "baseline") == {"baseline": guess}


@pytest.mark.parametrize("copy", ["kernels_op_7", os.fsdecode(b"plain\xff")])
def test_it_says_when_no_folder_fits(gpt2prof, workspace, copy):
    shutil.copytree(workspace / "kernels", workspace / copy)
    merge_cublas(workspace)
    assert "No other folder fits" in gpt2prof("init", cwd=workspace).stderr


@pytest.mark.parametrize("name", ["cpu_kernels", "reference", "original"])
@pytest.mark.parametrize(
    "text",
    [
        "void OP_forward_cpu(float* out) { out[0] = 0; }",
        "// no __global__ k<<<1, 1>>>() yet\nvoid OP_forward(float* out) { out[0] = 0; }",
        "__global__ void OP_kernel(float* out) {}\nvoid OP_forward(float* out) { /* to do */ }",
    ],
)
def test_host_code_and_stubs_are_never_the_guess(gpt2prof, workspace, name, text):
    (workspace / name).mkdir()
    for header in (workspace / "kernels").glob("*.cuh"):
        (workspace / name / header.name).write_text(text.replace("OP", header.stem))
    merge_cublas(workspace)
    assert "No other folder fits" in gpt2prof("init", cwd=workspace).stderr
    assert switch_on(workspace, "baseline") == {"baseline": "kernels"}


def test_a_backup_that_uses_cublas_too_is_guessed_with_that_said(gpt2prof, workspace):
    merge_cublas(workspace)
    shutil.copytree(workspace / "kernels", workspace / "kernels_backup")
    assert "not over plain kernels" in gpt2prof("init", cwd=workspace).stderr
    shown = switch_on(workspace, "(?:baseline|variants)")
    assert shown["baseline"] == "kernels_backup" and "backup" not in shown["variants"]


def test_a_backup_wins_once_tiled_kernels_are_merged(gpt2prof, workspace):
    shutil.copytree(workspace / "kernels", workspace / "kernels_old")
    with (workspace / "kernels" / "matmul.cuh").open("a") as header:
        header.write("__global__ void tiled() { __shared__ float tile[16][16]; }")
    gpt2prof("init", cwd=workspace)
    assert switch_on(workspace, "baseline") == {"baseline": "kernels_old"}


def test_the_assignment_is_copied_out_and_named(gpt2prof, workspace):
    assert gpt2prof("init", "--assignment", cwd=workspace).returncode == 0
    assert (workspace / "assignment.toml").read_text() == BUNDLED.read_text()
    assert load_config(workspace / "gpt2prof.toml") == Config(assignment="assignment.toml")


def test_the_assignment_can_be_copied_out_later(gpt2prof, workspace):
    (workspace / "gpt2prof.toml").write_text("team = 'A'")
    done = gpt2prof("init", "--assignment", cwd=workspace)
    assert done.returncode == 0 and 'assignment = "assignment.toml"' in done.stderr
    assert (workspace / "gpt2prof.toml").read_text() == "team = 'A'"


@pytest.mark.parametrize(("name", "flags"), [("gpt2prof.toml", []), ("assignment.toml", ["--assignment"])])
def test_nothing_is_replaced(gpt2prof, workspace, name, flags):
    (workspace / name).write_text("# ours")
    done = gpt2prof("init", *flags, cwd=workspace)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "already exists" in done.stderr
    assert {path.name: path.read_text() for path in workspace.glob("*.toml")} == {name: "# ours"}
