"""Which variant each one is measured against, and the settings that say so."""

import shutil

import pytest
from team_workspaces import REPOSITORY, copy

from gpt2_prof.core import InputError, Variant
from gpt2_prof.rules.basis import measured_against
from gpt2_prof.workspace.assignment import load_assignment
from gpt2_prof.workspace.config import load_config
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace


@pytest.fixture
def root(tmp_path):
    copy(REPOSITORY / "examples" / "first_attempt", tmp_path)
    return tmp_path


def project_with(root, settings):
    (root / "gpt2prof.toml").write_text(settings)
    return Project(root, load_config(root / "gpt2prof.toml"), root)


def bases(root, names=None, settings=""):
    project = project_with(root, settings)
    workspace = Workspace.open(project, root)
    variants = [Variant.named(name) for name in names or workspace.overlays]
    return {one.name: one.against for one in measured_against(variants, workspace, load_assignment(project))}


def on_others(found):
    return {name: against for name, against in found.items() if against != "baseline"}


def test_only_what_plainly_builds_on_another_is_set_against_it(root):
    expected = {"op_11": "req_0", "op_12": "req_0", "op_17": "op_12", "op_18": "op_12"}
    assert on_others(bases(root)) == expected | {"draft_cache": "req_6"}


def test_an_absent_basis_is_added_with_its_own(root):
    assert list(bases(root, ["op_17", "baseline"]).items()) == [
        ("baseline", "baseline"),
        ("req_0", "baseline"),
        ("op_12", "req_0"),
        ("op_17", "op_12"),
    ]


def test_two_that_share_a_missing_ancestor_are_not_set_against_each_other(root):
    shutil.rmtree(root / "kernels_req_0")
    assert on_others(bases(root, ["op_11", "op_12"])) == {}


def test_the_order_of_writing_counts_and_not_the_folders_numbers(root):
    text = (root / "kernels_op_12" / "matmul.cuh").read_text()
    (root / "kernels_op_9" / "matmul.cuh").write_text(text.replace("float* ", "float* __restrict__ "))
    found = bases(root)
    assert (found["op_9"], found["op_12"], found["op_18"]) == ("op_12", "req_0", "op_12")


def test_the_file_that_was_edited_counts_before_those_that_are_carried_along(root):
    copy(root / "kernels_req_4", root / "kernels_op_11")
    copy(root / "kernels_op_12", root / "kernels_op_8")
    found = bases(root)
    assert (found["op_11"], found["op_8"]) == ("req_0", "op_12")


def test_milestone_2_and_stacks_stay_with_the_baseline(root):
    copy(root / "kernels_op_12", root / "kernels_req_1")
    assert on_others(bases(root, ["req_1", "op_12+op_8"])) == {}


@pytest.mark.parametrize(
    ("against", "name"),
    [("baseline", "baseline"), ("kernels_op_11/", "op_11"), ("req_0+req_3", "req_0+req_3")],
)
def test_the_settings_win(root, against, name):
    found = bases(root, ["baseline", "op_12"], f'[overlays.op_12]\nagainst = "{against}"')
    assert found["op_12"] == name and name in found


def test_nothing_is_inferred_that_would_close_a_circle(root):
    found = bases(root, ["req_0"], '[overlays.req_0]\nagainst = "op_12"')
    assert found == {"op_12": "baseline", "req_0": "op_12"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('[overlays.op_12]\nagainst = "req_9"', r"`against` of \[overlays.op_12\].*no variant 'req_9'"),
        ('[overlays.op_12]\nagainst = "op_12"', "circle"),
        ('[overlays.op_12]\nagainst = "req_0+op_12"', "circle"),
        ('[overlays.op_12]\nagainst = "op_11"\n[overlays.op_11]\nagainst = "op_12"', "op_11 against op_12"),
        ('[overlays.op12]\ntechnique = "padding"', "no folder kernels_op12"),
        ('[overlays.op_12]\ntechnique = " "', "empty `technique`"),
    ],
)
def test_a_wrong_setting_is_named(root, settings, words):
    with pytest.raises(InputError, match=words):
        bases(root, ["req_0"], settings)


@pytest.mark.parametrize(
    ("word", "technique", "title"),
    [
        ("padding", "padding", "shared-memory padding"),
        ("Shared memory padding", "padding", "shared-memory padding"),
        ("cp.async", "cp-async", "cp.async pipelines"),
        ("loop unrolling", "loop unrolling", "loop unrolling"),
    ],
)
def test_a_folder_takes_any_technique_and_keeps_its_points(root, word, technique, title):
    project = project_with(root, f'[overlays.kernels_op_9]\ntechnique = "{word}"')
    overlay = load_assignment(project).overlays["op_9"]
    assert (overlay.technique, overlay.title, overlay.points) == (technique, title, 1)
