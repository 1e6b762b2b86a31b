import shutil

import pytest
from submissions import EXAMPLE, MAKEFILE, PDF, REQUIRED, add_folders, rows_of, write

from gpt2_prof.toolchain.sandbox import NoSandbox, find_bubblewrap


@pytest.fixture(scope="session")
def sandbox():
    try:
        find_bubblewrap()
    except NoSandbox as reason:
        pytest.skip(str(reason))


@pytest.fixture
def team(tmp_path):
    root = tmp_path / "fall term" / "team"
    for folder in ("kernels", "utils"):
        shutil.copytree(EXAMPLE / folder, root / folder)
    shutil.copy(EXAMPLE / "gpt2.cuh", root)
    write(root, {"Makefile": MAKEFILE, "test_gpt2.cu": "int main() {}\n"})
    write(root, {"gpt2prof.toml": 'team = "Warp Speed"\n'})
    return root


@pytest.fixture
def ready(team):
    add_folders(team, *REQUIRED, "op_15", "op_17", "op_9")
    write(team, {"Warp_Speed_Final_Report.pdf": PDF})
    return team


@pytest.fixture
def check(gpt2prof, team):
    def run(*arguments, submission=True, env=None):
        flags = ["--submission"] if submission else []
        done = gpt2prof("check", *flags, "--arch", "sm_86", *arguments, cwd=team, env=env)
        assert "Traceback" not in done.stderr, done.stderr
        done.rows = rows_of(done.stdout)
        return done

    return run
