"""A run whose profilers' exports are compressed reads as the plain one does."""

import shutil
from pathlib import Path

import pytest
from compress_recordings import compress, plain_exports

from gpt2_prof.core.files import bundled
from gpt2_prof.runs.folder import RunFolder

PLAIN = Path(__file__).parents[1] / "released" / "measured_run"
EXPORTS = ["nsys.sqlite", "ncu.csv"]


@pytest.fixture
def run(tmp_path):
    for path in plain_exports(shutil.copytree(PLAIN, tmp_path / "run")):
        compress(path)
    return RunFolder(tmp_path / "run")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_recordings_are_compressed():
    assert plain_exports(bundled() / "reports") == [], "run scripts/compress_recordings.py"


def test_it_compares_as_the_plain_run_does_and_packs_into_plain_files(gpt2prof, tmp_path, run):
    shutil.copytree(PLAIN, tmp_path / "plain")
    assert len(list(run.path.rglob("*.xz"))) == 4
    for name in ("run", "plain"):
        assert gpt2prof("pack", name, "--out", f"packed-{name}").returncode == 0
    assert contents(tmp_path / "packed-run") == contents(tmp_path / "packed-plain")
    assert gpt2prof("compare", "run").stdout == gpt2prof("compare", "plain").stdout != ""


@pytest.mark.parametrize("name", EXPORTS)
def test_inspect_reads_a_compressed_export(gpt2prof, run, name):
    done = gpt2prof("inspect", run.results("baseline") / f"{name}.xz")
    assert (done.returncode, done.stdout) == (
        0,
        gpt2prof("inspect", PLAIN / "variants/baseline" / name).stdout,
    )


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data[:500] + data[501:], bytes.upper]
)
def test_a_damaged_export_is_named_and_left_out(gpt2prof, run, name, damage):
    path = run.results("baseline") / f"{name}.xz"
    path.write_bytes(damage(path.read_bytes()))
    done = gpt2prof("compare", run.path)
    assert done.returncode == 0
    assert f"variants/baseline/{name}.xz is damaged" in " ".join(done.stderr.split())


def test_an_export_that_was_unpacked_by_hand_is_the_one_that_is_read(run):
    plain = shutil.copy(PLAIN / "variants/baseline/ncu.csv", run.results("baseline"))
    assert run.ncu_export("baseline") == Path(plain)
