import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import FIVE, LARGE, PLAIN, TILED, Kernel, Variant, made_up

from gpt2_prof.analysis.attribution import attention_roles
from gpt2_prof.analysis.changes import best_combination, change_of
from gpt2_prof.analysis.comparison import Obstacle, mismatches
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core import ModelConfig, Shape, Speedup, Timing
from gpt2_prof.core.metrics import ACTIVE
from gpt2_prof.core.units import number, percent
from gpt2_prof.core.work import ceilings_of
from gpt2_prof.ops import MATMULS, PARTS
from gpt2_prof.proposals.bounds import combination_name
from gpt2_prof.report.summary import summary_table
from gpt2_prof.runs.manifest import Step

ROUNDS = st.lists(st.lists(st.floats(0.01, 1e4), min_size=1, max_size=5), min_size=1, max_size=4)


def verdict(before, after):
    return Speedup.of(Timing.of(before), Timing.of(after)).verdict


@given(ROUNDS)
def test_a_variant_against_itself_is_too_close_to_call(rounds):
    assert verdict(rounds, rounds) == "too close to call"


@given(ROUNDS, ROUNDS)
def test_a_verdict_reverses_with_its_sides(a, b):
    assert {verdict(a, b), verdict(b, a)} in ({"faster", "slower"}, {"too close to call"})


def test_noise_between_processes_counts_however_steady_each_is():
    steady, drifting = [[10.0] * 9] * 3, [[9.0] * 9, [9.5] * 9, [10.1] * 9]
    assert verdict(steady, [[9.5] * 9] * 3) == "faster"
    assert verdict(steady, drifting) == "too close to call"


def test_one_process_earns_less_trust():
    assert verdict([[10.0]] * 3, [[10.2]] * 3) == "slower"
    assert verdict([[10.0]], [[10.2]]) == "too close to call"


def test_work_by_hand():
    shape, model = Shape(2, 3), ModelConfig(heads=2, channels=8)
    fc, qk = PARTS["fc"].work(shape, model), PARTS["qk"].work(shape, model)
    assert (fc.flops, fc.bytes) == (2 * 6 * 32 * 8, 4 * (6 * 8 + 32 * 8 + 6 * 32))
    assert qk.flops == 2 * (2 * 2 * (1 + 2 + 3)) * 4  # only the causal half
    assert PARTS["layout"].work(shape, model) is None


def test_ceilings_are_measured_or_from_a_data_sheet_or_unknown():
    assert ceilings_of({"dram_bytes_per_s": 1, "fp32_flops_per_s": 2}, "NVIDIA A40").measured
    assert not ceilings_of({}, "NVIDIA A40").measured
    assert ceilings_of({}, "NVIDIA A4000") is None


@pytest.mark.parametrize(
    ("kernels", "roles"),
    [
        ("permute gemm softmax gemm unpermute", "layout qk softmax pv layout"),
        ("gemm gemm Softmax gemm gemm", "qk qk softmax pv pv"),
        ("gemm softmax gemm gemm softmax gemm", "qk softmax pv qk softmax pv"),
        ("permute flash unpermute", "attention attention attention"),
        ("scores_softmax values", "attention attention"),
    ],
)
def test_attention_is_split_only_around_a_softmax(kernels, roles):
    assert attention_roles(kernels.split()) == roles.split()


def test_launches_of_one_call_merge_and_unmeasured_stays_unmeasured():
    time, hits = "gpu__time_duration.sum", "l1tex__t_sector_hit_rate.pct"
    a = Counters("short", {time: 1e6, hits: 100, "launch__grid_size": 1})
    b = Counters("long", {time: 3e6, hits: 0, "launch__grid_size": 9, "lts__t_bytes.sum": 5})
    merged = Counters.merged([a, b])
    assert (merged.kernel, merged.ms, merged.l1_hits, merged.blocks) == ("long", 4, 0.25, 9)
    assert merged.l2_bytes is merged.occupancy is None


def test_a_change_finds_what_was_touched_and_amdahls_limit():
    change = change_of(made_up(FIVE), "req_3", LARGE)
    assert change.touched == ["softmax", "layernorm"]
    assert change.local_speedup == pytest.approx(20 / 1.2, rel=0.01)
    assert 1 < change.before.ms / change.after.ms < 1 / (1 - change.share) < 1.02


def test_the_best_combination_borrows_only_what_is_better():
    results = made_up(FIVE)
    best = best_combination(results, LARGE)
    assert combination_name(best) == "req_1 with req_3's softmax and layernorm"
    assert best.profile.ms_of(MATMULS) == results.profiles["req_1", LARGE].ms_of(MATMULS)


def test_ncus_times_stand_in_only_without_a_trace_and_never_meet_one():
    traced, counted = (made_up(FIVE, without=w).profiles["req_0", LARGE] for w in ([], ["launches"]))
    assert (traced.clock, counted.clock) == ("nsys", "ncu")
    assert counted.ms == pytest.approx(3 * traced.ms)
    assert Obstacle.CLOCKS in mismatches(traced, counted)


def test_the_summary_flags_a_failed_variant_and_calls_nothing_clean_unseen():
    variants = {
        "baseline": PLAIN,
        "req_0": Variant(TILED.kernels, states={"racecheck": Step(state="failed")}),
        "req_1": Variant(
            PLAIN.kernels, states=dict.fromkeys(["memcheck", "verify"], Step(state="unavailable"))
        ),
    }
    header, rows = summary_table(results := made_up(variants, [LARGE]))
    assert header == ["variant", "4x1024 ms", "speedup", "correctness", "sanitizers"]
    assert rows[0][2:] == ["1×", "passed", "clean"]
    assert rows[1][1] == number(results.timings["req_0", LARGE].ms) and rows[1][-1] == "FAILED racecheck"
    assert "req_0" not in results.ranking(LARGE)
    assert rows[2][2:] == ["1.00× (too close to call)", "not checked", "incomplete"]


@given(st.floats(1e-6, 1e9))
def test_a_written_number_is_within_half_a_percent(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=0.0051)


def test_a_share_is_never_rounded_to_all_or_nothing():
    assert [percent(share) for share in (0, 1e-5, 0.996, 0.99999, 1)] == [
        "0%",
        "<0.1%",
        "99.6%",
        ">99.9%",
        "100%",
    ]


def test_without_counters_or_a_build_a_product_gets_a_floor_only_on_evidence():
    def fc(kernel):
        variants = {"req_1": Variant({"fc": kernel}, precision=None)}
        return made_up(variants, [LARGE], without=["counters"]).profiles["req_1", LARGE].parts["fc"]

    assert fc(Kernel("mine")).floor_ms is None
    assert fc(Kernel("mine", over_floor=2, tensor=50)).of_floor == pytest.approx(0.5, rel=0.01)  # beats FP32
    assert fc(Kernel("ampere_sgemm")).of_floor == pytest.approx(0.5, rel=0.01)


def test_a_trace_of_tensor_activity_is_not_use_of_tensor_cores():
    def used(tensor, fma):
        pipes = {"tensor": tensor, "fma": fma}
        values = {f"sm__pipe_{pipe}_cycles_active{ACTIVE}": busy for pipe, busy in pipes.items()}
        return Counters("k", values).uses_tensor_cores

    assert used(4.7, 5) and not used(1.8, 19) and not used(0.1, 0.1)
