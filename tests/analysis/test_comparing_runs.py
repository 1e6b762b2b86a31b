from dataclasses import replace

from made_up_runs import GPU, LARGE, PLAIN, SITES, SMALL, TILED, Kernel, made_up

from gpt2_prof.compare.runs import compare_runs
from gpt2_prof.report.terminal.run_changes import changes, problems, regressions, times_table, warnings
from gpt2_prof.runs.manifest import Step

BEFORE = made_up({"baseline": PLAIN, "req_0": TILED})


def against(variant, **options):
    return compare_runs(BEFORE, made_up({"baseline": PLAIN, "req_0": variant}, **options))


def test_a_run_against_itself():
    comparison = against(TILED)
    assert {row[-1] for row in times_table(comparison)[1]} == {"too close to call"}
    assert regressions(comparison) == warnings(comparison) == changes(comparison) == []


def test_a_slowdown_is_a_regression_with_its_place_and_cause():
    comparison = against(replace(TILED.having(["fc"], Kernel(over_floor=9, wavefronts=9, l1=95)), source="b"))
    assert len(regressions(comparison)) == 2
    assert all("the fc matmul" in change and "bank conflicts" in change for change in changes(comparison))


def test_a_gain_is_no_regression():
    comparison = against(replace(TILED.having(SITES, Kernel(over_floor=1.05)), source="b"))
    assert not regressions(comparison)
    assert times_table(comparison)[1][-1][-1].endswith("faster")


def test_a_new_failure_is_a_regression_but_a_missing_tool_is_not():
    assert regressions(against(replace(TILED, states={"verify": Step(state="failed")}))) == [
        "req_0 now fails verify"
    ]
    assert not regressions(against(replace(TILED, states={"memcheck": Step(state="unavailable")})))


def test_a_lost_sanitizer_verdict_could_hide_a_regression():
    gaps = against(replace(TILED, states={"memcheck": Step(state="unavailable")})).gaps
    assert [(gap.variant, gap.step) for gap in gaps] == [("req_0", "memcheck")]


def test_unlike_runs_are_warned_of():
    assert "GPU differs" in warnings(against(TILED, gpu=GPU.model_copy(update={"name": "Other"})))[0]
    assert warnings(against(TILED, shapes=[LARGE])) == [f"only the first run has {SMALL}"]
    assert "same sources" in warnings(against(replace(TILED, rounds=(1.2, 1.2, 1.2))))[0]


def test_on_another_gpu_a_failure_is_a_regression_and_a_longer_time_is_not():
    slower, other = replace(TILED, rounds=(1.2, 1.2, 1.2)), GPU.model_copy(update={"name": "Other"})
    assert regressions(against(slower)) and not regressions(against(slower, gpu=other))
    assert regressions(against(replace(slower, states={"verify": Step(state="failed")}), gpu=other))


def test_a_new_host_call_is_named_as_a_problem_of_the_second_run():
    ((text, _),) = problems(against(replace(TILED, host_call="cudaMalloc", source="b")))
    assert text.startswith("Problems that only req_0 in the second run has:") and "cudaMalloc" in text


def test_without_timings_the_ratio_of_gpu_times_is_given_unless_the_gpus_differ():
    faster = replace(TILED.having(SITES, Kernel(over_floor=1.05)), source="b")
    assert times_table(against(faster, without=["timings"]))[1][-1][-1].endswith("faster by GPU time")
    elsewhere = against(faster, without=["timings"], gpu=GPU.model_copy(update={"name": "Other"}))
    assert "faster" not in str(times_table(elsewhere))
