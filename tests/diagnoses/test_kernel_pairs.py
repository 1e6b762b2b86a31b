"""Each diagnosis finds its bad kernel at the right line, and lets its good kernel pass."""

import shutil
from functools import cache
from importlib import import_module
from inspect import getmodule

import pytest
from analysis.made_up_runs import ASSIGNMENT
from kernel_pairs import PAIRS, RECORDED, STEPS

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.diagnoses import correctness, speed
from gpt2_prof.diagnoses.problem import VariantCase, VariantProblem, kinds_in
from gpt2_prof.diagnoses.time_lost import diagnose, faults_in
from gpt2_prof.runs.folder import RunFolder

# A limit is no fault of a line, so it borrows a pair: the side that has it, and the part.
LIMITS = {
    "at_floor": ("uncoalesced", "good", "residual"),
    "saturated": ("double_precision", "bad", "gelu"),
    "no_busy_unit": ("low_occupancy", "bad", "residual"),
    "short_launch": ("many_launches", "bad", "encoder"),
}
# These are about a whole pass or the run's own record, and are tested on made-up runs.
WITHOUT_KERNELS = {"launch_gaps", "unmerged_stack", "warnings"}
WITH_MADE_UP_COUNTS = {"tile_filling"}  # in test_one_kernel.py
# These have the example's drafts for their kernels, in test_factors.py.
OF_DRAFTS = {
    *("atomics", "extra_arithmetic", "idle_lanes", "many_instructions", "serial_section", "shared_tree"),
    *("short_steps", "unshared_tile"),
}


def name_of(kind):
    return getmodule(kind).__name__.rpartition(".")[2]


def problems(results, pair, side):
    """Return what the pair's own diagnosis finds in the variant with that side's kernel."""
    variant, module = (
        f"{side}_{pair.overlay}",
        import_module(f"gpt2_prof.diagnoses.{pair.family}.{pair.name}"),
    )
    (kind,) = (kind for kind in (*kinds_in(speed), *kinds_in(correctness)) if getmodule(kind) is module)
    if issubclass(kind, VariantProblem):
        return list(kind.detect(VariantCase(results, results.manifest.record(variant)), ASSIGNMENT))
    (profile,) = results.main_profiles(variant)
    found = (fault for fault in faults_in(profile, results) if type(fault) is kind)
    return [fault for fault in found if any(spot.place.file == pair.header for spot in fault.spots)]


def check_bad(results, pair):
    bad = problems(results, pair, "bad")
    assert bad
    assert bad[0].case.source.text(bad[0].spots[0].place).partition("//")[0].strip() in pair.lines_at_fault
    assert f"kernels_bad_{pair.overlay}/" in bad[0].place.file
    assert bad[0].repair or bad[0].checker_output


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    @cache
    def load(family):
        return load_results(
            RunFolder(shutil.copytree(RECORDED / family, tmp_path_factory.mktemp("run") / family))
        )

    return load


def test_every_diagnosis_has_a_pair():
    names = {name_of(kind) for kind in (*kinds_in(speed), *kinds_in(correctness))}
    assert names == PAIRS.keys() | LIMITS.keys() | WITHOUT_KERNELS | WITH_MADE_UP_COUNTS | OF_DRAFTS


@pytest.mark.parametrize("name", PAIRS)
def test_the_bad_kernel_has_the_problem_at_its_line(recorded, name):
    check_bad(recorded(PAIRS[name].family), PAIRS[name])


@pytest.mark.parametrize("name", PAIRS)
def test_the_good_kernel_does_not_have_it(recorded, name):
    pair, results = PAIRS[name], recorded(PAIRS[name].family)
    steps = results.manifest.record(f"good_{pair.overlay}").steps
    if missing := [step for step, result in steps.items() if result.due]:
        pytest.skip(f"the recording lacks {missing[0]} for this kernel; run kernel_pairs.py on a GPU")
    assert not problems(results, pair, "good")


@pytest.mark.parametrize("name", LIMITS)
def test_only_one_side_meets_the_limit(recorded, name):
    results, (borrowed, limited_side, part) = recorded("speed"), LIMITS[name]
    for side in ("bad", "good"):
        (profile,) = results.main_profiles(f"{side}_{PAIRS[borrowed].overlay}")
        found = [name_of(type(problem)) for problem in diagnose(profile.parts[part], results)]
        assert (name in found) == (side == limited_side), found


def test_the_slow_kernels_and_the_good_ones_are_right(recorded):
    variants = (variant for family in STEPS for variant in recorded(family).manifest.variants)
    failing = {variant.name for variant in variants if variant.failed_steps}
    assert failing == {f"bad_{pair.overlay}" for pair in PAIRS.values() if pair.family == "correctness"}
