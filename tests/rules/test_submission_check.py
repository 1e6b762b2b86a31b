"""`check --submission`: the folders, their points, the course's programs and the report."""

import re
import shutil

import pytest
from submissions import (
    EXAMPLE,
    MAKEFILE,
    PDF,
    REQUIRED,
    add_folders,
    contents,
    failed,
    said,
    write,
)

from gpt2_prof.rules.report_file import find_report, report_row
from gpt2_prof.workspace.assignment import BUNDLED, Assignment
from gpt2_prof.workspace.config import read_toml

pytestmark = [pytest.mark.nvcc, pytest.mark.usefixtures("sandbox")]


def test_a_complete_repository_passes_and_is_left_as_it_was(check, ready):
    before = contents(ready.parent)
    done = check()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "milestone 3, since kernels_req_4/" in done.stderr
    assert "[7/7]" in done.stderr
    assert "worth 10 points" in said(done, "points", "optional", "pass")
    assert said(done, "op_9", "changes", "pass")
    assert "pass these checks for milestone 3" in done.stdout
    assert contents(ready.parent) == before


def test_only_the_best_of_three_counts_and_an_empty_folder_earns_nothing(check, ready):
    add_folders(ready, "op_14", "op_16")
    (ready / "kernels_op_17" / "gelu.cuh").rename(ready / "kernels_op_17" / "notes.txt")
    (ready / "kernels_req_5" / "gelu.cuh").write_text("")
    shutil.rmtree(ready / "kernels_req_6")
    done = check()
    assert (done.returncode, failed(done)) == (1, {"req_5", "req_6", "points"})
    assert "op_15 here, and not op_16 or op_14" in said(done, "points", "one-of", "warning")
    assert "worth 6 points, of 10" in said(done, "points", "optional", "failure")
    assert "earns nothing" in said(done, "op_17", "present", "warning")


def test_every_file_is_merged_alone_and_errors_name_the_folders_own(check, ready):
    write(ready, {"test_gpt2.cu": '#include "kernels/sizes/tile.def"\nint main() { return TILE; }\n'})
    write(ready, {"kernels/sizes/tile.def": "const int TILE = 16;\n"})
    write(ready, {f"kernels_{name}/sizes/tile.def": "\nconst int TILE = typo;\n" for name in ("op_9", "old")})
    shutil.copy(ready / "kernels_op_9" / "gelu.cuh", ready / "kernels_old")
    done = check()
    assert (done.returncode, failed(done)) == (1, {"op_9", "points"})
    assert "fails: kernels_op_9/sizes/tile.def(2)" in said(done, "op_9", "compile", "failure")
    assert "leaves out op_9" in said(done, "points", "optional", "failure")
    assert "the assignment has no such folder" in said(done, "old", "compile", "warning")


def test_op_13_holds_only_the_model_which_goes_to_the_root_and_op_7_a_script(check, team):
    model = (team / "gpt2.cuh").read_text()
    write(team, {"kernels_op_13/gpt2.cuh": model, "kernels_op_13/extra.cuh": "// Left over.\n"})
    write(team, {"kernels_op_7/sweep.py": "print('block sizes')\n"})
    write(team, {"Makefile": MAKEFILE + "\ttest ! -e kernels/gpt2.cuh\n"})
    done = check()
    assert "remove extra.cuh" in said(done, "op_13", "only-gpt2.cuh", "failure")
    assert said(done, "op_13", "make", "pass")
    assert "sweep.py" in said(done, "op_7", "script", "pass")
    assert "worth 3 points, of 10 needed: op_7 (3)" in said(done, "points", "optional", "failure")

    shutil.rmtree(team / "kernels_op_13")
    write(team, {"kernels_op_7/sweep.py": "for size in\n"})
    assert "may not run" in said(check(), "op_7", "script", "warning")
    (team / "kernels_op_7" / "sweep.py").rename(team / "kernels_op_7" / "results.txt")
    assert "holds no script" in said(check("--milestone", "3"), "op_7", "present", "warning")


def test_the_examples_cache_links_only_with_its_own_test(check, team):
    for name in ("Makefile", "test_gpt2.cu", "verify_kv_cache.cu", "local_attn_verify.cu"):
        shutil.copy(EXAMPLE / name, team)
    shutil.copytree(EXAMPLE / "kernels_req_6", team / "kernels_req_6")
    done = check()
    assert said(done, "baseline", "compile", "pass") == "nvcc builds test_gpt2", done.stdout
    assert "verify_kv_cache; as in the course, test_gpt2 can't" in said(done, "req_6", "compile", "pass")
    assert said(done, "req_6", "make", "pass") == "make builds verify_kv_cache"


def test_the_windows_test_is_built_with_its_folder_alone(check, team):
    add_folders(team, "req_4")
    write(team, {"local_attn_verify.cu": '#include "kernels/window.h"\nint main() { return KEYS; }\n'})
    write(team, {"kernels_req_5/window.h": "const int WINDOW = 129;\n"})
    done = check()
    assert '"KEYS" is undefined' in said(done, "req_5", "compile", "failure")
    assert said(done, "req_4", "compile", "pass") == "nvcc builds test_gpt2"


def test_the_courses_milestone_2_layout_passes(check, team):
    """It has no PDF, and a target for a program that comes only with milestone 3."""
    add_folders(team, "req_0", "req_1", "req_2", "req_3")
    later = "local_attn_verify: local_attn_verify.cu\n\tnvcc -o $@ $<\n"
    write(team, {"Makefile": f"all: test_gpt2\n{MAKEFILE}{later}"})
    done = check()
    assert done.returncode == 0, done.stdout
    assert "Gradescope" in said(done, "report", "pdf", "warning")
    assert "But the grader takes the main branch as pushed" in done.stdout


@pytest.mark.parametrize(
    "makefile",
    [
        "test_gpt2:\n\tg++ -x c++ -o $@ {root}/test_gpt2.cu\n",
        "test_gpt2:\n\tg++ -x c++ -o $@ test_gpt2.cu 2>&1 | tee build.log | tail -1\n",
    ],
)
def test_no_recipe_makes_a_broken_merge_pass(check, team, makefile):
    add_folders(team, "req_0")
    write(team, {"Makefile": makefile.format(root=f"'{team}'")})
    write(team, {"test_gpt2.cu": '#include "kernels/tile.h"\nint main() { return TILE; }\n'})
    write(
        team, {"kernels/tile.h": "const int TILE = 1;\n", "kernels_req_0/tile.h": "const int TILE = typo;\n"}
    )
    done = check()
    assert said(done, "baseline", "compile", "pass")
    assert "kernels_req_0/tile.h(1)" in said(done, "req_0", "compile", "failure")


def test_an_include_that_goes_around_the_merge_fails(check, team):
    write(
        team, {"test_gpt2.cu": f'#include "{team}/kernels/tile.h"\nint main() {{}}\n', "kernels/tile.h": "\n"}
    )
    assert "reaches kernels/tile.h by a path" in said(check(), "baseline", "compile", "failure")


def test_without_the_courses_test_nothing_is_called_built(check, team):
    (team / "test_gpt2.cu").unlink()
    done = check()
    assert "test_gpt2.cu is not here" in said(done, "baseline", "compile", "unchecked")
    assert not said(done, "baseline", "compile", "pass") + said(done, "baseline", "make", "pass")


@pytest.mark.parametrize(
    ("files", "milestone", "level", "words"),
    [
        ({"report/Warp_Speed_Final_Report.pdf": PDF}, 3, "failure", "lies only in report/"),
        ({"Warp_Speed_M2_Profiling_Report.pdf": PDF}, 3, "failure", "has no Warp_Speed_Final_Report.pdf"),
        ({"report/Warp_Speed_M2_Profiling_Report.pdf": PDF}, 2, "pass", "upload it to Gradescope"),
        ({"Warp_Speed_M2_Profiling_Report.pdf": PDF[:-30]}, 2, "failure", "cut short"),
        ({"Warp_Speed_Final_Report.pdf": PDF[: len(PDF) // 2]}, 3, "failure", "cut short"),
        ({"Warp_Speed_Final_Report.pdf": PDF[:5000].ljust(len(PDF), b"\0")}, 3, "failure", "cut short"),
        ({"Warp_Speed_Final_Report.pdf": PDF}, 3, "pass", "in the repository's root"),
        ({"Warp_Speed_Final_Report.pdf": b""}, 3, "failure", "not a PDF"),
        ({"[team_name]_Final_Report.pdf": PDF}, 3, "failure", "placeholder"),
        ({"warpspeed_Final_Report.pdf": PDF}, 3, "warning", "makes it Warp_Speed_Final_Report.pdf"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None,
)
def test_the_reports_name_and_place(tmp_path, files, milestone, level, words):
    write(tmp_path, files)
    settings = "Warp Speed", Assignment.model_validate(read_toml(BUNDLED)), milestone
    row = report_row(tmp_path, find_report(tmp_path, *settings), *settings)
    assert row.level == level and words in row.message


def test_the_milestone_comes_from_the_flag_then_the_settings_then_the_folders(check, team):
    done = check()
    assert "milestone 2, since nothing here" in done.stderr
    assert failed(done) == {"req_0", "req_1", "req_2", "req_3"}
    write(team, {"gpt2prof.toml": "milestone = 2\n", "kernels_op_7/sweep.sh": "echo\n"})
    assert "milestone 2, as gpt2prof.toml says" in check().stderr
    assert failed(check("--milestone", "3")) == {*REQUIRED, "points", "report"}


def test_plain_check_warns_of_what_fails_for_the_grader_and_names_what_it_skipped(check, team):
    add_folders(team, "op_9", "op_8")
    shutil.copytree(team / "kernels", team / "plain")
    write(team, {"kernels/gelu.cuh": (team / "kernels_op_9" / "gelu.cuh").read_text()})
    write(team, {"kernels/residual.cuh": "#error half done\n"})
    done = check("op_9", "--baseline", "plain", submission=False)
    assert done.returncode == 0, done.stdout
    assert re.search("does not compile: .*half done", said(done, "op_9", "graders-merge", "warning"))
    assert "Skipped: kernels_op_8/." in done.stdout
    shutil.rmtree(team / "kernels_op_8")
    shutil.rmtree(team / "kernels_op_9")
    assert "half done" in said(check("--baseline", "plain"), "baseline", "build", "failure")


def test_it_takes_no_variants_and_needs_a_repository(gpt2prof, team):
    for done, words in [
        (gpt2prof("check", "--submission", "baseline", cwd=team), "checks every folder"),
        (gpt2prof("check", "--submission"), "go to your repository"),
    ]:
        assert (done.returncode, words in done.stderr) == (2, True)


def test_a_file_with_the_name_of_a_folder_in_kernels_fails_the_merge(check, team):
    add_folders(team, "req_0")
    write(team, {"kernels/tiles/a.h": "\n", "kernels_req_0/tiles": "\n"})
    assert "can't be merged: tiles" in said(check(), "req_0", "compile", "failure")
