"""scripts/stale_recordings.py, on a made-up checkout whose recordings are all fresh at first."""

import json
import shutil
import subprocess

import pytest
from stale_recordings import stale_recordings
from team_workspaces import REPOSITORY, open_workspace

from gpt2_prof.core import Variant
from gpt2_prof.runs.folder import RunFolder

EXAMPLE = "examples/first_attempt"
SWEEP = "reports/first_attempt/sweeps/1/sweep.json"


def sources(home, variant):
    return open_workspace(home)[1].sources(Variant.named(variant))


def write_changed(recorded, target, **fields):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(json.dumps(json.loads(recorded.read_text()) | fields))


def record_run(home, variant, target):
    staged = sources(home, variant)
    origins = {name: str(path.relative_to(home)) for name, path in staged.origins.items()}
    record = {"name": variant, "source_hash": staged.digest, "files": staged.hashes, "origins": origins}
    write_changed(RunFolder.example().manifest_file, target / "manifest.json", variants=[record])


@pytest.fixture
def checkout(workspace):
    example, reports = shutil.copytree(REPOSITORY / EXAMPLE, workspace / EXAMPLE), workspace / "reports"
    record_run(workspace, "req_0", reports / "run")
    record_run(example, "op_12", reports / "first_attempt" / "run")
    sweep = next(REPOSITORY.glob("reports/*/sweeps/*/sweep.json"))
    write_changed(sweep, workspace / SWEEP, variant="op_12", source_hash=sources(example, "op_12").digest)
    digests = {name: sources(workspace, name).digest for name in ("req_0", "req_2")}
    write_changed(REPOSITORY / "reports/bench.json", reports / "bench.json", sources=digests)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=A", "-c", "user.email=a@b", "commit", "-m", "A"],
    ):
        subprocess.run(["git", *command], cwd=workspace, check=True, capture_output=True)
    return workspace


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("kernels_req_3/softmax.cuh", []),
        ("kernels_req_2/matmul.cuh", ["reports/bench.json"]),
        ("kernels/gelu.cuh", ["reports/bench.json", "reports/run"]),
        (f"{EXAMPLE}/kernels_op_12/matmul.cuh", ["reports/first_attempt/run", SWEEP]),
    ],
)
def test_an_edit_makes_just_the_recordings_of_that_file_stale(checkout, file, stale):
    with (checkout / file).open("a") as source:
        source.write("// An edit.\n")
    assert stale_recordings(checkout) == {recording: [file] for recording in stale}


def test_a_new_file_and_a_deleted_variant_count(checkout):
    (checkout / "kernels_req_0" / "gelu.cuh").write_text("// A new kernel.\n")
    shutil.rmtree(checkout / "kernels_req_2")
    assert stale_recordings(checkout) == {
        "reports/bench.json": ["some source of req_0", "some source of req_2"],
        "reports/run": ["kernels_req_0/gelu.cuh"],
    }
