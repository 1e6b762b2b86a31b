"""Workspaces for tests, put together from our own kernels and the folders under workspaces/ and faults/."""

import shutil
from pathlib import Path

from gpt2_prof.core import Variant
from gpt2_prof.toolchain.build import BuildOptions, build_all
from gpt2_prof.workspace.config import Config
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

TESTS = Path(__file__).resolve().parent
REPOSITORY = TESTS.parent


def copy(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)


def ours(root, *additions):
    """This repository's workspace, with the contents of more folders on top."""
    for folder in (REPOSITORY / "utils", *REPOSITORY.glob("kernels*")):
        copy(folder, root / folder.name)
    shutil.copy(REPOSITORY / "gpt2.cuh", root)
    for folder in additions:
        copy(folder, root)
    return root


def course(parent):
    """A team's repository with every oddity that real ones have. Its plain kernels are in milestone1/."""
    root = parent / "team"
    for folder in ("kernels", "milestone1"):
        copy(REPOSITORY / "kernels", root / folder)
        for header in (root / folder).iterdir():
            header.write_text(header.read_text().replace("inline ", ""))
    copy(TESTS / "workspaces" / "course", parent)

    clutter = root / "kernels_req_0"
    shutil.copy(root / "milestone1" / "gelu.cuh", clutter)
    (clutter / "matmul_v2.cuh").write_text("#error an abandoned attempt\n")
    (clutter / "job.slurm").write_text("#!/bin/bash\n")
    (clutter / "test_gpt2").write_bytes(b"\x7fELF" + bytes(100))
    (clutter / "results").mkdir()
    (clutter / "results" / "profile.csv").write_text("kernel,ms\n")

    # An overlay's own model, saved on Windows.
    model = (root / "gpt2.cuh").read_text().replace("[GPT-2]", "[op_17]").replace("\n", "\r\n")
    (root / "kernels_op_17" / "gpt2.cuh").write_bytes(model.encode("utf-8-sig"))
    return root


def with_slow_matmuls(root):
    """Our tiled and reduced kernels as the baseline, and op_90..93, which each slow its matmul in one way."""
    ours(root, TESTS / "faults" / "slow")
    for overlay in ("kernels_req_0", "kernels_req_3"):
        copy(root / overlay, root / "kernels")
    return root


def open_workspace(root, baseline=None):
    project = Project(root, Config(), root)
    return project, Workspace.open(project, root, baseline and Path(baseline))


def build_variants(root, variants, baseline=None, arch="sm_86"):
    project, workspace = open_workspace(root, baseline)
    options = BuildOptions.of(project, arch)
    return dict(
        zip(
            variants,
            build_all([workspace.sources(Variant.named(name)) for name in variants], options),
            strict=True,
        )
    )
