import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from gpt2_prof.cli import app
from gpt2_prof.cli.kernels import conclude
from gpt2_prof.core import InputError
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.toolchain import discovery, doctor
from gpt2_prof.toolchain.gpu import find_gpu
from gpt2_prof.workspace.project import Project

REFERENCE = Path(__file__).resolve().parent.parent / "docs" / "commands.md"


def reference_page():
    """To rewrite the page: python tests/test_command_line.py"""
    group = typer.main.get_command(app)
    parent = group.context_class(group, info_name="gpt2prof", terminal_width=100, max_content_width=100)
    sections = [
        "# Commands\n\nGenerated from `--help`. "
        "Exit status: 0 success, 1 a check failed, 2 unusable input or set-up.\n"
    ]
    for name, command in group.commands.items():
        if not command.hidden:
            text = command.get_help(command.context_class(command, info_name=name, parent=parent))
            sections.append(f"## {name}\n\n```\n{text}\n```\n")
    return "\n".join(sections)


def test_the_reference_page_is_current():
    assert REFERENCE.read_text() == reference_page(), reference_page.__doc__


def heavy_imports(statement):
    check = (
        f"import sys; {statement}; print(*{{'torch', 'pandas', 'matplotlib', 'pydantic'}} & set(sys.modules))"
    )
    return set(subprocess.check_output([sys.executable, "-c", check], text=True).split())


def test_help_imports_nothing_heavy():
    assert heavy_imports("import gpt2_prof.cli") == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "module", ["report.document", "measure.engine.passes_worker", "measure.pipeline", "measure.prepare"]
)
def test_only_workers_import_torch(module):
    assert "torch" not in heavy_imports(f"import gpt2_prof.{module}")


def assert_refused(done, words):
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert words in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["build", "req_9"], "choose from baseline"),
        (["build", "../kernels"], "has no variant"),
        (["build", "--arch", "ampere"], "write sm_86"),
        (["build", "--workspace", "."], "has no gpt2.cuh"),
        (["build", "--baseline", "absent"], "holds no kernel headers"),
        (["run", "--shape", "4x2000"], "keep T within"),
        (["verify", "--shape", "four"], "such as 4x64"),
        (["run", "--resume", "absent"], "not a run folder"),
        (["run", "--resume", "any", "--set", "full"], "leave those out"),
        (["submit", "--resume", "any", "--budget", "60"], "leave those out"),
    ],
)
def test_bad_input_gets_one_line(gpt2prof, tmp_path, arguments, words):
    assert_refused(gpt2prof(*arguments), words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("taem = 'x'", "unknown key `taem`"),
        ("shapes = '4x64'", "`shapes`"),
        ("team = ", "as TOML"),
        ("baseline = '~no-such-user/kernels'", "holds no kernel headers"),
        ("tools.nvcc = '~no-such-user/nvcc'", "is not a program"),
    ],
)
def test_a_mistake_in_the_settings_is_named(gpt2prof, tmp_path, text, words):
    (tmp_path / "gpt2prof.toml").write_text(text)
    assert_refused(gpt2prof("build"), words)


@pytest.mark.parametrize(
    ("manifest", "words"), [(json.dumps({"format": 99}), "upgrade"), ("{", "can't be read")]
)
def test_an_unreadable_run_is_refused(gpt2prof, tmp_path, manifest, words):
    (tmp_path / "manifest.json").write_text(manifest)
    assert_refused(gpt2prof("run", "--resume", "."), words)


@pytest.mark.skipif(find_gpu() is not None, reason="needs a machine without a GPU")
def test_without_a_gpu_run_says_what_to_do_instead(gpt2prof):
    done = gpt2prof("run")
    assert_refused(done, "gpt2prof submit")
    assert "gpt2prof's own kernels" in done.stderr


def test_waiting_without_slurm_is_refused(gpt2prof, tmp_path):
    variants = [{"name": "baseline", "steps": {"verify": {}}}]
    manifest = {"format": 1, "tool_version": "0", "created": "", "variants": variants}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert_refused(gpt2prof("status", ".", "--wait", env={"PATH": str(tmp_path)}), "squeue was not found")


def test_doctor_gives_the_remedy_for_a_missing_compiler(gpt2prof, tmp_path):
    (tmp_path / "gpt2prof.toml").write_text('[tools]\nnvcc = "/absent/nvcc"')
    done = gpt2prof("doctor")
    assert_refused(done, "nvcc")
    assert "correct [tools] nvcc" in done.stdout


def test_doctor_gives_the_remedy_for_a_missing_pytorch(monkeypatch):
    monkeypatch.setattr(discovery, "torch_folder", lambda: None)
    monkeypatch.setattr(doctor, "version", lambda _: importlib.metadata.version("no-such-package"))
    (finding,) = [finding for finding in doctor.examine({}) if finding.item == "PyTorch"]
    assert "pytorch.org" in finding.detail


def test_a_tools_path_is_relative_to_the_settings_file(tmp_path, monkeypatch):
    (tmp_path / "gpt2prof.toml").write_text('[tools]\nncu = "nsight/ncu"')
    (tmp_path / "kernels").mkdir()
    monkeypatch.chdir(tmp_path / "kernels")
    assert Project.here().config.tools.chosen() == {"ncu": str(tmp_path / "nsight" / "ncu")}


def saved_run(path, created="2026-11-02T10:00:00+00:00", **fields):
    run = RunFolder(path)
    run.save(Manifest(tool_version="0", created=created, **fields))
    return run


def test_resuming_takes_up_a_tools_path_and_a_longer_timeout(gpt2prof, tmp_path):
    run = saved_run(tmp_path / "run", settings=Settings(checkpoint=__file__, timeout_s=5))
    (tmp_path / "gpt2prof.toml").write_text('[tools]\nncu = "/opt/ncu"')
    gpt2prof("run", "--resume", "run")
    assert run.load().settings == Settings(checkpoint=__file__, timeout_s=5, tool_paths={"ncu": "/opt/ncu"})
    gpt2prof("run", "--resume", "run", "--timeout", "300")
    assert run.load().settings.timeout_s == 300


def test_a_renamed_run_does_not_become_the_latest(tmp_path):
    saved_run(tmp_path / "before-tiling")
    latest = saved_run(tmp_path / "20261103-100000", "2026-11-03T10:00:00+00:00")
    assert RunFolder.find(None, tmp_path) == latest


def test_a_run_without_times_is_no_success():
    steps = {"verify": Step(state="passed"), "timing": Step(state="unavailable", detail="too slow")}
    manifest = Manifest(tool_version="0", created="", variants=[VariantRecord(name="req_0", steps=steps)])
    with pytest.raises(InputError, match="req_0 is not timed: too slow"):
        conclude(manifest)


if __name__ == "__main__":
    REFERENCE.write_text(reference_page())
