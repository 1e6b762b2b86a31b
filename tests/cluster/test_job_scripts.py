"""Settings and the scripts made from them. No Slurm is needed."""

import math
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from team_workspaces import REPOSITORY

from gpt2_prof.cluster.limits import TimeLimit, time_limit
from gpt2_prof.cluster.scripts import check_folder, job_script
from gpt2_prof.cluster.site import FORMS, Site, bundled_sites, load_site
from gpt2_prof.cluster.slurm import parse_time
from gpt2_prof.cluster.submission import check_modules
from gpt2_prof.core import InputError
from gpt2_prof.workspace.config import Config
from gpt2_prof.workspace.project import Project

ACCOUNT = "abcd-delta-gpu"
LIMIT = TimeLimit("00:30:00", "some work")


def site_of(flags=None, **settings):
    project = Project(Path("/team"), Config(slurm={"account": ACCOUNT} | settings), Path("/team"))
    return load_site(project, flags or {})


def directives(site, stage="correctness"):
    limit = time_limit(site, 60, math.inf)
    script = job_script(site, stage, "name", Path("/run"), Path("/team"), Path("/"), limit)
    return re.findall(r"^#SBATCH (.*)", script, re.M)


def test_a_dry_run_needs_no_program_and_writes_nothing(gpt2prof, tmp_path):
    done = gpt2prof("submit", "--account", ACCOUNT, "--dry-run", env=os.environ | {"PATH": ""})
    assert done.returncode == 0, done.stderr
    _, correctness, profiling = done.stdout.split("#!/bin/bash\n")
    for script in (correctness, profiling):
        for option in (
            "--partition=gpuA40x4",
            "--gpus-per-node=1",
            "--gpu-bind=closest",
            f"--account={ACCOUNT}",
        ):
            assert f"#SBATCH {option}\n" in script
    assert '#SBATCH --constraint="projects"\n' in correctness
    assert '#SBATCH --constraint="projects,perf,nvperf"\n' in profiling
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--account", ACCOUNT], "sbatch was not found"),
        ([], "--account"),
        (["--account", ACCOUNT, "--dry-run", "--shape", "4x"], "not a shape"),
        (["--account", ACCOUNT, "--dry-run", "--tool", "gdb=/bin/gdb"], "--tool"),
    ],
)
def test_bad_input_gets_one_line_before_any_build(gpt2prof, tmp_path, arguments, words):
    done = gpt2prof("submit", *arguments, env=os.environ | {"PATH": "", "SBATCH_ACCOUNT": ""})
    assert done.returncode == 2
    assert words in done.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "more"),
    [
        (["submit"], ["--shape", "16x1024"]),
        (["submit", "baseline"], ["--generate", "8x512+256"]),
        (["sweep", "op_12", "--submit", "-DTILE=32,64"], ["-DPER=1,2,3,4,5,6,7,8,9,10,11,12"]),
    ],
)
def test_scripts_for_more_work_ask_for_more_time_though_nothing_is_built(gpt2prof, command, more):
    def limits(*arguments):
        place = ("--account", ACCOUNT, "--workspace", REPOSITORY / "examples" / "first_attempt")
        scripts = gpt2prof(*arguments, *place, "--dry-run", env=os.environ | {"PATH": ""}).stdout
        said = re.findall(r"minutes? of work, with a limit of ([\d,]+) minutes", scripts)
        asked = [parse_time(time) for time in re.findall("#SBATCH --time=(.*)", scripts)]
        assert asked == [60 * int(minutes.replace(",", "")) for minutes in said]
        return sum(asked)

    assert 0 < limits(*command) < limits(*command, *more)


def test_each_site_builds_for_its_own_gpu():
    found = {name: (site_of(site=name).arch, site_of(site=name).partition) for name in bundled_sites()}
    assert found == {
        "delta-a40": ("sm_86", "gpuA40x4"),
        "delta-a100": ("sm_80", "gpuA100x4"),
        "delta-h200": ("sm_90a", "gpuH200x8"),
        "generic": ("sm_86", ""),
    }


def test_the_generic_site_asks_for_nothing_of_delta():
    asked = " ".join(directives(site_of(site="generic", account=""), "profiling"))
    assert "--gres=gpu:1" in asked
    assert not re.search("account|partition|constraint", asked)


def test_flags_win_over_settings_which_win_over_a_site_file(tmp_path):
    (tmp_path / "ours.toml").write_text('arch = "sm_89"\ntime = "1:00"\nmemory = "1G"\ncpus = 2\n')
    site = site_of(
        {"time": "3:00", "memory": None}, site=str(tmp_path / "ours.toml"), time="2:00", memory="2G"
    )
    assert (site.arch, site.cpus, site.memory, site.time) == ("sm_89", 2, "2G", "3:00")


@pytest.mark.parametrize(
    ("settings", "expected_s", "cap_s", "time", "warns"),
    [
        ({}, 1, math.inf, "00:15:00", False),
        ({}, 1800, math.inf, "02:10:00", False),
        ({}, 1800, 3600, "01:00:00", False),
        ({}, 3601, 3600, "01:00:00", True),
        ({"time": "20"}, 1200, math.inf, "20", False),
        ({"time": "20"}, 1201, math.inf, "20", True),
        ({"time": "0"}, 9999, math.inf, "0", False),
        ({"time": "2:00:00", "options": ["--time=5"]}, 301, math.inf, "5", True),
    ],
)
def test_a_limit_is_the_teams_own_or_generous_within_the_cap(settings, expected_s, cap_s, time, warns):
    limit = time_limit(site_of(**settings), expected_s, cap_s)
    assert (limit.time, bool(limit.warning)) == (time, warns)


def test_each_of_slurms_forms_of_a_time_is_read():
    forms = {"5": 300, "5:07": 307, "1:00:07": 3607, "1-2": 93600, "1-0:05": 86700, "2-00:00:07": 172807}
    assert {text: parse_time(text) for text in forms} == forms
    assert parse_time("UNLIMITED") is parse_time("INVALID") is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"site": "summit"}, "delta-a40"),
        ({"acount": "x"}, "unknown key `acount`"),
        ({"time": "an hour"}, "00:30:00"),
        ({"arch": "a40"}, "sm_86"),
        ({"partition": "gpuH200x8-interactive"}, "--site delta-h200"),
        ({"partition": "gpuA100x8"}, "--site delta-a100"),
        ({"account": "a\n#SBATCH --exclusive"}, "account"),
        ({"account": "a --exclusive"}, "account"),
        ({"constraint": 'a" --exclusive "'}, "constraint"),
        ({"modules": ["gcc; reboot"]}, "modules"),
        ({"options": ["--qos=a\nreboot"]}, "options"),
        ({"options": ["--wrap=reboot"]}, "--wrap"),
        ({"options": ["--wra=reboot"]}, "--wrap"),
        ({"options": ["--constraint=perf"]}, "profiling_constraint"),
    ],
)
def test_unusable_settings_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        site_of(**settings)


@given(
    st.sampled_from(sorted(set(FORMS) - {"modules"})), st.text(" \t\n\r\"'\\#-=a1:,", min_size=1, max_size=6)
)
def test_a_setting_is_refused_or_stays_within_one_option(key, text):
    value = [f"--comment={text}"] if key.endswith("options") else f"1{text}"
    try:
        site = site_of(**{key: value})
    except InputError:
        return
    lines = directives(site, "profiling")
    assert len(lines) <= len(directives(site_of(), "profiling")) + (key == "options")
    assert all(len(shlex.split(line, comments=True)) == 1 for line in lines)


@pytest.fixture
def bash(tmp_path):
    """Run a script with an srun that prints its arguments, one a line."""
    srun = tmp_path / "bin" / "srun"
    srun.parent.mkdir()
    srun.write_text('#!/bin/bash\nprintf "%s\\n" "$@"\n')
    srun.chmod(0o755)
    env = {"PATH": f"{srun.parent}:{os.environ['PATH']}"}
    return lambda script: subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)


def test_paths_reach_the_job_as_they_are(tmp_path, bash):
    home = tmp_path / "it's `id` $HOME; {{ 1 }} \\ é"
    home.mkdir()
    done = bash(
        job_script(
            Site(arch="sm_86", setup=["pwd"]), "profiling", "name", home / "run", home, tmp_path, LIMIT
        )
    )
    lines = done.stdout.splitlines()
    assert (lines[0], lines[-3:]) == (str(home), ["job", "profiling", str(home / "run")])


def test_a_path_with_a_line_break_is_refused():
    with pytest.raises(InputError, match="rename"):
        job_script(
            site_of(), "profiling", "name", Path("/a\n#SBATCH --exclusive"), Path("/"), Path("/"), LIMIT
        )


def test_a_folder_that_slurm_cannot_write_to_is_refused():
    with pytest.raises(InputError, match="backslash"):
        check_folder(Path("/team\\runs"))


def test_modules_load_before_the_set_up_lines_and_a_failing_line_ends_the_job(tmp_path, bash):
    script = job_script(
        site_of(modules=["a/1", "b"], setup=["echo ready", "false"]),
        "profiling",
        "n",
        tmp_path,
        tmp_path,
        tmp_path,
        LIMIT,
    )
    done = bash(f'module() {{ echo "$@"; }}\n{script}')
    assert (done.returncode, done.stdout) == (1, "reset\nload a/1 b\nready\n")


def test_a_module_that_does_not_load_is_found_on_the_login_node(monkeypatch):
    monkeypatch.setenv(
        "BASH_FUNC_module%%", '() { [ "$2" != gone/1 ] || { echo "unknown: $2" >&2; return 1; }; }'
    )
    check_modules(site_of(modules=["here/1"]))
    with pytest.raises(InputError, match="unknown: gone/1"):
        check_modules(site_of(modules=["gone/1"]))
