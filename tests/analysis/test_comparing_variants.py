import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from made_up_runs import LARGE, PLAIN, SITES, TENSOR, TILED, Kernel, made_up

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.compare.pairs import Pair
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.records import write_record
from gpt2_prof.report.terminal.variant_changes import rule_out_regression, sections
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.timings import Measurement, Rounds

RELEASED = Path(__file__).parent.parent / "released" / "measured_run"
FAILED, UNAVAILABLE = Step(state="failed"), Step(state="unavailable")


def pair_of(first, second, **options):
    results = made_up({"req_0": first, "req_1": second}, **options)
    return Pair(results, "req_0", results, "req_1")


def printed(pair):
    """Each text and each row as a line."""
    shown = ([about, *map(" | ".join, table[1] if table else [])] for about, table in sections(pair, Path()))
    return "\n".join(line for lines in shown for line in lines)


def timed_run(home, name, day, ops=(), **ms):
    run = RunFolder(home / "gpt2prof-runs" / name)
    records = [VariantRecord(name=variant, steps={"timing": Step(state="passed")}) for variant in ms]
    run.save(
        Manifest(tool_version="0", created=f"2026-11-0{day}", variants=records, settings=Settings(ops=ops))
    )
    for variant, time in ms.items():
        write_record(run.record(variant, "timing"), Rounds(rounds=[Measurement(shape="4x64", ms=[time])] * 3))


def test_no_counters_are_missed_where_no_part_differs():
    assert "No part that differs" not in printed(pair_of(TILED, TILED))


def test_it_shows_the_pass_the_parts_and_the_counters():
    pair = pair_of(TILED, TENSOR)
    before, after = (pair.new.timings[name, LARGE].ms for name in pair.names)
    text = printed(pair)
    assert re.search(rf"4x1024 \|.*\| {before / after:.2f}× faster", text)
    assert re.search(r"fc matmul \|.*faster", text) and re.search(r"softmax \|.*no clear change", text)
    assert "tensor pipe busy | 0% | 70%" in text and "L2 busy" not in text


def test_a_difference_within_the_noise_is_a_tie_and_no_regression():
    pair = pair_of(TILED, replace(TILED, rounds=(1.0, 1.03, 1.06)))
    assert printed(pair).count("too close to call") == 2
    rule_out_regression(pair)


def test_a_part_that_a_helper_file_slowed_is_not_called_unchanged():
    pair = pair_of(TILED, TILED.having(SITES, Kernel("tiled", over_floor=1.5, occupancy=25)))
    for record, digest in zip(pair.records, "ab", strict=True):
        record.files = {"kernels/matmul.cuh": "same", "kernels/tile.cuh": digest}
    text = printed(pair)
    assert re.search(r"fc matmul \|.*1\.15× slower", text) and "Files that differ: kernels/tile.cuh." in text


@pytest.mark.parametrize("step", ["verify", "racecheck"])
def test_a_faulty_variant_is_marked_and_never_passes_on_either_side(step):
    faulty = replace(TENSOR, states={step: FAILED})
    for pair, verdict in ((pair_of(PLAIN, faulty), CheckFailed), (pair_of(faulty, PLAIN), InputError)):
        assert f"Faulty, so not ranked: {next(r.name for r in pair.records if not r.sound)}." in printed(pair)
        with pytest.raises(verdict):
            rule_out_regression(pair)


@pytest.mark.parametrize(
    ("pair", "verdict", "words"),
    [
        (pair_of(TILED, PLAIN), CheckFailed, "slower than req_0 at 4×64"),
        (pair_of(PLAIN, replace(TILED, states={"rules": FAILED})), CheckFailed, "fails rules"),
        (pair_of(PLAIN, replace(TILED, states={"verify": UNAVAILABLE})), InputError, "req_1's verify"),
        (pair_of(PLAIN, replace(TILED, states={"memcheck": UNAVAILABLE})), InputError, "req_1's memcheck"),
        (pair_of(PLAIN, TILED, without=["timings"]), InputError, "no timed pass"),
    ],
)
def test_what_fails_on_regression_and_what_leaves_it_open(pair, verdict, words):
    with pytest.raises(verdict, match=words):
        rule_out_regression(pair)


def test_a_shape_that_lost_its_timing_could_hide_a_regression():
    pair = pair_of(PLAIN, TILED)
    del pair.new.timings["req_1", LARGE]
    with pytest.raises(InputError, match="req_1's timing at 4×1024"):
        rule_out_regression(pair)


def test_the_latest_run_with_both_is_used_and_named(gpt2prof, tmp_path):
    timed_run(tmp_path, "first", 1, req_0=8.0, req_1=4.0)
    timed_run(tmp_path, "second", 2, req_0=8.0, req_1=2.0)
    timed_run(tmp_path, "one-op", 3, ops=["gelu"], req_0=8.0, req_1=1.0)
    timed_run(tmp_path, "alone", 4, req_0=8.0)
    told = gpt2prof("compare", "kernels_req_0/", "req_1").stdout
    assert "4.00× faster" in told and "gpt2prof-runs/second" in told
    assert "2.00× faster" in gpt2prof("compare", "req_0", "req_1", "--run", "first").stdout


def test_a_run_of_that_name_wins_unless_the_run_is_given(gpt2prof, tmp_path):
    timed_run(tmp_path, "req_0", 1, req_0=8.0, req_1=4.0)
    timed_run(tmp_path, "req_1", 2, req_0=8.0, req_1=1.0)
    assert "the second is" in gpt2prof("compare", "req_0", "req_1").stdout
    assert "8.00× faster" in gpt2prof("compare", "req_0", "req_1", "--run", "req_1").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("req_0 req_9", "choose from req_2, req_0, req_1"),
        ("req_0 req_2", "use `gpt2prof run req_0 req_2`"),
        ("req_0 req_2 --run a", "has no variant req_2"),
        ("req_0 req_0", "named twice"),
        ("a req_0", "req_0 is not a run folder"),
        ("--run a", "two variants"),
    ],
)
def test_bad_names_get_one_line(gpt2prof, tmp_path, arguments, words):
    timed_run(tmp_path, "a", 1, req_0=8.0, req_1=4.0)
    timed_run(tmp_path, "b", 2, req_2=8.0)
    done = gpt2prof("compare", *arguments.split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and words in done.stderr


@pytest.mark.slow
def test_a_stack_in_a_released_run(gpt2prof, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "gpt2prof-runs" / "old")
    done = gpt2prof("compare", "baseline", "req_1+req_3", "--fail-on-regression")
    assert done.returncode == 0 and "kernels/layernorm.cuh" in done.stdout and "tensor pipe" in done.stdout
    assert gpt2prof("compare", "req_1+req_3", "baseline", "--fail-on-regression").returncode == 1
    assert gpt2prof("compare", "baseline", "partial_tiles", "--fail-on-regression").returncode == 1


@pytest.mark.slow
def test_a_fused_part_is_set_against_what_it_replaces_on_either_side():
    results = load_results(RunFolder.example(final=True))
    texts = (printed(Pair(results, a, results, b)) for a, b in (("req_1", "fastest"), ("fastest", "req_1")))
    gain, loss = (re.search(r"fc \+ GELU .* (\S+) (\w+) \((.*) against (.*) for", text) for text in texts)
    assert gain.groups() == (loss[1], "faster", loss[4], loss[3]) and loss[2] == "slower"


def test_a_problem_is_named_only_if_the_other_side_would_show_it():
    conflicted = TILED.having(SITES, Kernel("padded", over_floor=9, wavefronts=9, l1=95))
    pair = pair_of(TILED, conflicted)
    assert "Problems that only req_1 has:\n- Bank conflicts" in printed(pair)
    for shape in pair.new.shapes:
        profile = pair.new.profiles["req_0", shape]
        uncounted = {name: replace(part, counters=None) for name, part in profile.parts.items()}
        pair.new.profiles["req_0", shape] = replace(profile, parts=uncounted)
    assert "Bank conflicts" not in printed(replace(pair))


def test_a_problem_that_an_op_keeps_in_a_renamed_kernel_is_neither_sides_alone():
    old, new = (TILED.having(SITES, Kernel(name, over_floor=9, wavefronts=9, l1=95)) for name in ("a", "b"))
    assert "Bank conflicts" in printed(pair_of(TILED, new))
    assert "Bank conflicts" not in printed(pair_of(old, new))


def test_a_problem_is_still_named_if_the_other_side_has_it_only_in_a_cheaper_part():
    old = TILED.having(["attproj"], Kernel("a", over_floor=9, wavefronts=9, l1=95))
    new = TILED.having(SITES, Kernel("b", over_floor=9, wavefronts=9, l1=95, one_name=True))
    assert "Bank conflicts in b." in printed(pair_of(old, new))
