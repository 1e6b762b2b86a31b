import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from analysis.made_up_runs import FIVE, LARGE, PLAIN, SITES, SMALL, TILED, Kernel, Variant, made_up

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core.metrics import ACTIVE, ADDRESS_PIPE, CONSTANT_CACHE, FP64_PIPE, SPECIAL_PIPE
from gpt2_prof.diagnoses.speed.at_floor import AtFloor
from gpt2_prof.diagnoses.speed.bank_conflicts import BankConflicts
from gpt2_prof.diagnoses.speed.double_precision import DoublePrecision
from gpt2_prof.diagnoses.speed.excess_traffic import ExcessTraffic
from gpt2_prof.diagnoses.speed.host_calls import HostCalls
from gpt2_prof.diagnoses.speed.launch_gaps import LaunchGaps
from gpt2_prof.diagnoses.speed.low_occupancy import LowOccupancy
from gpt2_prof.diagnoses.speed.no_busy_unit import NoBusyUnit
from gpt2_prof.diagnoses.speed.ragged_wave import RaggedWave
from gpt2_prof.diagnoses.speed.saturated import Saturated
from gpt2_prof.diagnoses.speed.small_grid import SmallGrid
from gpt2_prof.diagnoses.speed.spills import Spills
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import diagnose, host_limiter, notable_faults
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.techniques.tensor_cores import idle_tensor_cores

REPORTS = Path(__file__).resolve().parents[2] / "reports"
LIMITS = {f"launch__occupancy_limit_{cap}": 16 for cap in ("warps", "blocks", "shared_mem")}
CAPPED = LIMITS | {"launch__occupancy_limit_registers": 1, "sm__maximum_warps_per_active_cycle_pct": 12.5}
LOCAL = {
    "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum": 50_000,
    "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum": 50_000,
}
SCATTERED_STORES = {  # fewer sectors than the loads, which are coalesced
    "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum": 200,
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": 6400,
    "memory_l2_theoretical_sectors_global": 14_400,
    "memory_l2_theoretical_sectors_global_ideal": 8800,
}


def diagnoses(kernel, **options):
    results = made_up({"baseline": Variant({"fc": kernel})}, [LARGE], **options)
    return diagnose(results.profiles["baseline", LARGE].parts["fc"], results)


@pytest.mark.parametrize(
    ("kernel", "cause", "evidence"),
    [
        (Kernel(sectors=32, l1=95), Uncoalesced, "32 sectors against an ideal 4"),
        (Kernel(wavefronts=8, l1=95), BankConflicts, "8.00×"),
        (Kernel(blocks=8), SmallGrid, "92 of the 100 SMs"),
        (
            Kernel(blocks=110, more={"sm__cycles_active.avg": 6, "sm__cycles_elapsed.avg": 10}),
            RaggedWave,
            "40%",
        ),
        (Kernel(dram=90, more={"dram__bytes_read.sum": 1e9}), ExcessTraffic, "DRAM"),
        (Kernel(l1=80, more=LOCAL), Spills, "local memory"),
        (Kernel(l1=20, occupancy=12, more=CAPPED), LowOccupancy, "1 block an SM by registers"),
        (Kernel(over_floor=1.25), AtFloor, "40.0\u00a0TFLOP/s, 80%"),
        (Kernel(over_floor=1.25, tensor=70), AtFloor, "240\u00a0TFLOP/s, 80%"),
        (Kernel(l1=90), Saturated, "90%"),
        (Kernel(l1=30), NoBusyUnit, "long_scoreboard"),
    ],
)
def test_the_right_cause_leads(kernel, cause, evidence):
    first = diagnoses(kernel)[0]
    assert type(first) is cause
    assert evidence in first.evidence


@pytest.mark.parametrize(
    "kernel",
    [
        Kernel(),
        Kernel(sectors=16, l1=95, more={"memory_l2_theoretical_sectors_global_ideal": 16_000}),  # float4
        Kernel(wavefronts=8, more={"sm__cycles_active.avg": 1e12}),  # shared memory is hardly used
        Kernel(occupancy=12, tensor=65, more=CAPPED),  # few warps, but a busy pipe
        Kernel(dram=10, more={"dram__bytes_read.sum": 1e9}),  # spare bandwidth
        Kernel(blocks=110),  # the SMs are seen to be busy
        Kernel(over_floor=1.1, sectors=8, l1=95),  # at its floor all the same
    ],
)
def test_a_harmless_reading_is_no_fault(kernel):
    assert not [diagnosis for diagnosis in diagnoses(kernel) if diagnosis.is_fault]


def test_without_counters_only_the_trace_is_judged():
    assert diagnoses(Kernel(sectors=32, l1=95), without=["counters"]) == []
    assert [type(d) for d in diagnoses(Kernel(blocks=8), without=["counters"])] == [SmallGrid]


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        (Variant(), None),
        (Variant(gap_ns=9000), LaunchGaps),
        (Variant(host_call="cudaMalloc"), HostCalls),
    ],
)
def test_idle_time_is_put_down_to_the_host(variant, cause):
    results = made_up({"baseline": variant}, [SMALL])
    found = host_limiter(results.profiles["baseline", SMALL], results)
    assert (found and type(found)) is cause


def test_idle_tensor_cores_need_a_counter_to_show_it():
    partly = {"baseline": PLAIN.having(SITES, Kernel(tensor=50))}
    idle = idle_tensor_cores(made_up(partly).profiles["baseline", LARGE].parts.values())
    assert [part.name for part in idle] == ["qk", "pv"]
    assert not idle_tensor_cores(
        made_up(partly, without=["counters"]).profiles["baseline", LARGE].parts.values()
    )


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        (TILED.having(SITES, Kernel("bad", 9, sectors=32, l1=95)), Uncoalesced),
        (TILED.having(SITES, Kernel("bad", 9, wavefronts=9, l1=95)), BankConflicts),
        (PLAIN.having(SITES, Kernel("bad", 300, blocks=4, sectors=16, l1=98)), SmallGrid),
        (Variant(TILED.kernels, host_call="cudaMalloc"), HostCalls),
    ],
)
def test_a_broken_variant_has_its_fault_named(variant, cause):
    results = made_up({"baseline": PLAIN, "op_7": variant})
    assert type(notable_faults(results, "op_7")[0]) is cause


def test_sound_variants_have_no_fault():
    results = made_up(FIVE)
    assert [notable_faults(results, variant) for variant in list(FIVE)[1:]] == [[]] * 4


def test_the_costlier_fault_comes_first_however_glaring_the_other():
    variant = TILED.having(SITES, Kernel("tiles", 9, wavefronts=3, l1=95))
    variant = variant.having(["gelu"], Kernel("scatter", 30, sectors=32, l1=99))
    first, second = notable_faults(made_up({"baseline": PLAIN, "op_7": variant}, [LARGE]), "op_7")
    assert (type(first), type(second)) == (BankConflicts, Uncoalesced)
    assert first.weight < second.weight and first.ms > second.ms


def test_stores_are_not_blamed_while_warps_wait_for_loads():
    stall = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio".format
    queueing = SCATTERED_STORES | {stall("long_scoreboard"): 0.2, stall("lg_throttle"): 5}
    assert "store touches 32 sectors" in diagnoses(Kernel(l1=95, more=queueing))[0].evidence
    assert type(diagnoses(Kernel(l1=95, more=SCATTERED_STORES))[0]) is Saturated


def test_a_busy_fp64_pipe_is_not_called_latency():
    assert type(diagnoses(Kernel(l1=20, more={FP64_PIPE: 85}))[0]) is DoublePrecision


@cache
def recorded(path):
    return load_results(RunFolder(REPORTS / path))


def without(part, pattern):
    """As an export made by hand has it: without counters by line, or those that match."""
    values = {name: value for name, value in part.counters.values.items() if not re.search(pattern, name)}
    return replace(part, counters=replace(part.counters, values=values, lines=()))


def made_up_part(kernel):
    results = made_up({"baseline": Variant({"fc": kernel})}, [LARGE])
    return results.profiles["baseline", LARGE].parts["fc"], results


def test_scattered_sectors_are_not_put_down_to_the_only_kind_that_was_counted():
    more = {
        f"l1tex__t_{of}_pipe_lsu_mem_global_op_st.sum": n for of, n in (("requests", 50), ("sectors", 200))
    }
    part, results = made_up_part(Kernel(sectors=32, l1=95, more=more))
    first = diagnose(without(part, r"sectors_pipe_lsu_mem_global_op_ld"), results)[0]
    assert (type(first), first.access) == (Uncoalesced, None)
    assert "loads or stores is unknown" in first.evidence
    assert not re.search(" read | write ", first.repair)


@pytest.mark.parametrize(
    ("kernel", "missing"),
    [
        (Kernel(l1=95, occupancy=12, more={"smsp__issue_active" + ACTIVE: 20}), "l1tex__throughput"),
        (Kernel(l1=20, occupancy=12, more={FP64_PIPE: 85}), "fp64|sm__throughput"),
        (Kernel(l1=80, more=dict.fromkeys(LOCAL, 10)), "global|lts"),
    ],
)
def test_nothing_is_blamed_when_the_deciding_counter_is_missing(kernel, missing):
    part, results = made_up_part(kernel)
    assert diagnose(part, results)
    assert diagnose(without(part, missing), results) == []


@pytest.mark.parametrize("counter", [ADDRESS_PIPE, CONSTANT_CACHE])
def test_busy_constant_loads_are_not_called_latency_without_the_figure_for_the_whole_sm(counter):
    pipes = dict.fromkeys((FP64_PIPE, SPECIAL_PIPE, "smsp__issue_active" + ACTIVE), 5)
    part, results = made_up_part(Kernel(l1=20, more=pipes | {counter: 95}))
    first = diagnose(without(part, "sm__throughput"), results)[0]
    assert (type(first), first.busy) == (Saturated, 0.95)


def test_stalls_have_no_shares_without_all_their_reasons():
    part, _ = made_up_part(Kernel())
    assert without(part, "imc_miss").counters.main_stall.reason == "long_scoreboard"
    assert not without(part, "long_scoreboard").counters.stalls


def test_a_trace_of_tensor_activity_proves_nothing_without_the_fp32_pipe():
    part, _ = made_up_part(Kernel(tensor=2.8))
    assert part.counters.uses_tensor_cores is False
    assert without(part, "pipe_fma").counters.uses_tensor_cores is None


def claim_of(cause):
    return type(cause), *(getattr(cause, name, None) for name in ("access", "level"))


@pytest.mark.slow
@pytest.mark.parametrize("path", ["run", "first_attempt/run"])
def test_no_missing_counter_shifts_the_blame_in_a_recorded_run(path):
    results = recorded(path)
    parts = [
        part for profile in results.profiles.values() for part in profile.parts.values() if part.counters
    ]
    groups = ("stalled", "op_ld", "op_st", "global", "theoretical", "shared", "throughput", "pipe_", "l1tex")
    for part in parts[::3]:
        whole = without(part, "^$")
        known = {claim_of(cause): cause.weight for cause in diagnose(whole, results)}
        for missing in (*groups, *map(re.escape, whole.counters.values)):
            for cause in diagnose(without(part, missing), results):
                where = part.variant, part.name, missing, cause
                if isinstance(cause, Saturated | NoBusyUnit):
                    assert cause.busy > max(whole.counters.units.values()) - 0.1, where
                elif claim_of(cause) == (Uncoalesced, None, None):
                    assert whole.counters.sector_excess > 1.5, where
                elif cause.is_fault and cause.weight > 0.2:
                    assert cause.weight < known.get(claim_of(cause), 0) + 0.1, where


@pytest.mark.slow
def test_waiting_for_coalesced_loads_is_not_put_down_to_scattered_ones():
    results = recorded("first_attempt/final_run").generation["decode"]
    parts = [profile.parts["attention"] for (name, _), profile in results.profiles.items() if name == "req_6"]
    assert {type(diagnose(part, results)[0]) for part in parts} == {SmallGrid}


@pytest.mark.slow
def test_the_wavefronts_of_scattered_asynchronous_copies_are_no_bank_conflicts():
    results = recorded("first_attempt/final_run")
    for variant, cause in (("op_17", Uncoalesced), ("req_0", BankConflicts)):
        (profile,) = results.main_profiles(variant)
        assert type(diagnose(profile.parts["fc"], results)[0]) is cause
