"""`check --submission` and what the grader would clone, with real git."""

import shutil
import subprocess

import pytest
from submissions import MAKEFILE, add_folders, contents, failed, said, write

from gpt2_prof.rules.committed import branch_rows, committed_rows
from gpt2_prof.workspace.git import Repository

FILE = "kernels_req_0/größe a.cuh"


def git(root, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    subprocess.run(["git", *identity, *arguments], cwd=root, check=True, capture_output=True)


def commit(root):
    git(root, "add", "--all")
    git(root, "commit", "--allow-empty", "--message", "Work")


def push_all(root):
    git(root.parent, "init", "--bare", "remote.git")
    git(root, "init", "--initial-branch", "main")
    git(root, "remote", "add", "origin", "../remote.git")
    commit(root)
    git(root, "push", "origin", "main")


@pytest.fixture
def pushed(tmp_path):
    write(tmp_path / "repo", {"README": "Ours.\n"})
    push_all(tmp_path / "repo")
    return tmp_path / "repo"


def verdicts(root, name=FILE):
    return [(row.level, row.message) for row in committed_rows(Repository.open(root), "req_0", [name])]


def test_a_file_counts_only_as_it_is_committed(pushed):
    def problem():
        ((level, message),) = verdicts(pushed)
        assert level == "failure" and FILE in message
        return message.partition(":")[0]

    write(pushed, {FILE: "int a;\n"})
    assert problem() == "never committed"
    write(pushed, {".gitignore": "kernels_*\n"})
    assert problem() == "ignored by git"
    git(pushed, "add", "--force", FILE)
    assert problem()
    commit(pushed)
    (pushed / FILE).chmod(0o755)
    assert not verdicts(pushed)
    git(pushed, "update-index", "--assume-unchanged", FILE)
    write(pushed, {FILE: "int b;\n"})
    assert problem() == "changed or deleted since the last commit"


def test_a_folder_that_a_clone_lacks_fails_though_git_status_is_clean(pushed, tmp_path):
    write(pushed, {FILE: "int a;\n", "cutlass/gemm.h": "\n"})
    for nested in ("kernels_req_0", "cutlass"):
        git(pushed / nested, "init")
        commit(pushed / nested)
    commit(pushed)
    assert verdicts(pushed)[0][0] == "failure" and "a repository of its own" in verdicts(pushed)[0][1]
    assert verdicts(pushed, "cutlass/gemm.h")[0][0] == "warning"

    write(tmp_path, {"elsewhere/matmul.cuh": "\n", "repo/plain/matmul.cuh": "\n"})
    (pushed / "kernels_req_1").symlink_to("../elsewhere")
    (pushed / "kernels_req_2").symlink_to("plain")
    commit(pushed)
    assert "leads outside the repository" in verdicts(pushed, "kernels_req_1/matmul.cuh")[0][1]
    assert not verdicts(pushed, "kernels_req_2/matmul.cuh")


def test_line_endings_that_git_would_convert_are_no_change(pushed):
    write(pushed, {FILE: b"int a;\r\n"})
    commit(pushed)
    write(pushed, {".gitattributes": "*.cuh text eol=lf\n"})
    assert not verdicts(pushed)


@pytest.mark.nvcc
@pytest.mark.usefixtures("sandbox")
@pytest.mark.parametrize(
    ("makefile", "words"),
    [
        (f"include local.mk\n{MAKEFILE}", "local.mk"),
        ("test_gpt2:\n\tg++ -x c++ -o build/$@ test_gpt2.cu\n", "build/test_gpt2"),
        ("include flags.mk\ntest_gpt2:\n\tg++ -x c++ $(FLAGS) -o $@ test_gpt2.cu\n", "error: expected"),
    ],
)
def test_make_has_only_what_a_clone_would(check, team, makefile, words):
    write(team, {"Makefile": makefile, "flags.mk": "FLAGS = -Dmain=1\n", "test_gpt2_kernels.cu": "broken\n"})
    push_all(team)
    write(team, {"local.mk": "\n", "build/.keep": "\n", "flags.mk": "FLAGS =\n"})
    (team / "test_gpt2_kernels.cu").unlink()
    done = check()
    assert words in said(done, "Makefile", "targets", "failure") + said(done, "baseline", "make", "failure")
    assert "test_gpt2_kernels.cu" in said(done, "baseline", "committed", "failure")


def test_it_says_what_main_and_its_remote_lack(pushed):
    def told():
        return [(row.level, row.message) for row in branch_rows(Repository.open(pushed))]

    assert [level for level, _ in told()] == ["pass"]
    git(pushed, "switch", "--create", "tiling")
    commit(pushed)
    assert told() == [
        ("warning", "the branch tiling was checked, but the grader takes main; merge it into main")
    ]
    git(pushed, "switch", "main")
    git(pushed, "merge", "tiling")
    assert told() == [("warning", "main is 1 commit ahead of origin/main; push it")]
    git(pushed, "push", "origin", "main")
    git(pushed, "reset", "--hard", "HEAD~")
    assert "1 commit behind origin/main" in told()[0][1]
    git(pushed, "remote", "remove", "origin")
    assert "never been pushed" in told()[0][1]


@pytest.mark.nvcc
def test_only_what_is_built_or_handed_in_must_be_committed(check, ready):
    write(ready, {"test_gpt2.cu": '#include "utils/extra.h"\nint main() {}\n', "utils/extra.h": "\n"})
    write(ready, {".gitignore": "kernels_req_5/\nextra.h\n", "kernels_op_17/old.cuh": "\n"})
    write(ready, {"Warp_Speed_Final_Report.html": "Our faults."})
    shutil.move(ready / "kernels_req_4", ready.parent)
    push_all(ready)
    shutil.move(ready.parent / "kernels_req_4", ready)
    (ready / "kernels_op_17" / "old.cuh").unlink()
    with (ready / "Warp_Speed_Final_Report.pdf").open("ab") as report:
        report.write(b"\n")
    write(
        ready,
        {"kernels_req_6/attempt.cuh": "\n", "kernels_op_9/job.out": "\n", "kernels_op_7/sweep.py": "1\n"},
    )
    before = contents(ready)
    done = check()
    assert failed(done) == {"baseline", "req_4", "req_5", "op_7", "op_17", "report", "points"}, done.stdout
    assert "ignored by git: utils/extra.h" in said(done, "baseline", "committed", "failure")
    assert "never committed: kernels_req_4/gelu.cuh" in said(done, "req_4", "committed", "failure")
    assert "attempt.cuh" in said(done, "req_6", "committed", "warning")
    assert "lists your faults" in said(done, "report", "page", "warning")
    assert contents(ready) == before


@pytest.mark.nvcc
def test_pushed_work_passes_without_a_reservation(check, team):
    add_folders(team, "req_0")
    write(team, {"assignment.toml": 'milestone = "M2"\n'})
    write(team, {"gpt2prof.toml": 'assignment = "assignment.toml"\n'})
    push_all(team)
    done = check()
    assert done.returncode == 0 and said(done, "git", "pushed", "pass"), done.stdout
    assert "But the grader" not in done.stdout
