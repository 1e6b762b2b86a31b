"""A kernel's time is split into factors, and the diagnosis of the largest leads.

recorded/drafts is an H100's run of the example's drafts at 4x256. recorded/attention_drafts has the decode
step's counters, and the flash kernel as it is now.
"""

import math
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from analysis.made_up_runs import ASSIGNMENT
from hypothesis import given
from hypothesis import strategies as st
from kernel_pairs import RECORDED

from gpt2_prof.analysis.changes import best_combination
from gpt2_prof.analysis.factors import Factor, factors_of
from gpt2_prof.analysis.loading import read_results
from gpt2_prof.diagnoses.account import account_of
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.speed.atomics import Atomics
from gpt2_prof.diagnoses.speed.extra_arithmetic import ExtraArithmetic
from gpt2_prof.diagnoses.speed.idle_lanes import IdleLanes
from gpt2_prof.diagnoses.speed.launch_gaps import LaunchGaps
from gpt2_prof.diagnoses.speed.many_instructions import ManyInstructions
from gpt2_prof.diagnoses.speed.serial_section import SerialSection
from gpt2_prof.diagnoses.speed.shared_tree import SharedTree
from gpt2_prof.diagnoses.speed.short_steps import ShortSteps
from gpt2_prof.diagnoses.speed.small_grid import SmallGrid
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.speed.unshared_tile import UnsharedTile
from gpt2_prof.diagnoses.time_lost import diagnose
from gpt2_prof.proposals.bounds import Basis
from gpt2_prof.proposals.ideas import cuda_graph
from gpt2_prof.runs.database import database_in_memory
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.records import SourceTexts
from gpt2_prof.source.patterns import sections_for_few_threads
from gpt2_prof.source.queries import Code
from gpt2_prof.source.rewriting.written import WrittenCode

REPORTS = Path(__file__).resolve().parents[2] / "reports"
DRAFTS = RECORDED / "drafts"
ATTENTION_DRAFTS = RECORDED / "attention_drafts"
PATTERNS = (Atomics, ExtraArithmetic, IdleLanes, SerialSection, SharedTree, ShortSteps, UnsharedTile)


@cache
def recorded(path):
    run = RunFolder(path)
    texts = SourceTexts.model_validate_json(run.source_texts.read_bytes()).by_hash
    return read_results(run.load(), database_in_memory(run, run.load()), texts=texts)


def all_parts(path):
    """Yield each part with the results of its phase."""
    whole = recorded(path)
    for results in filter(None, [whole, whole.window, *whole.generation.values()]):
        yield from ((part, results) for part in results.all_parts if part.counters)


def draft(variant, name, path=DRAFTS):
    return [(p, results) for p, results in all_parts(path) if (p.variant, p.name) == (variant, name)][-1]


def with_lines(part, change):
    lines = [line.model_copy(update=change(line)) for line in part.counters.lines]
    return replace(part, counters=replace(part.counters, lines=lines))


@pytest.mark.parametrize(
    ("variant", "name", "factor", "cause", "code"),
    [
        ("draft_window", "local-attention", Factor.UNIT, Atomics, "atomicAdd"),
        ("draft_wmma", "logits", Factor.INSTRUCTIONS, ShortSteps, "mma_sync(sum"),
        ("draft_tiles", "softmax", Factor.INSTRUCTIONS, SharedTree, "stride /= 2"),
        ("draft_tiles", "pv", Factor.INSTRUCTIONS, UnsharedTile, "att_tile[ty][tx] ="),
        ("baseline", "logits", Factor.UNIT, Uncoalesced, "weight[col * K + k]"),
        ("baseline", "layernorm", Factor.SMS, SmallGrid, "<<<"),
        ("baseline", "pv", Factor.INSTRUCTIONS, ManyInstructions, "sum += att"),
    ],
)
def test_a_kernel_leads_with_its_largest_factor_its_cause_and_its_line(variant, name, factor, cause, code):
    part, results = draft(variant, name)
    first = diagnose(part, results)[0]
    assert (next(iter(factors_of(part).sizes)), type(first)) == (factor, cause)
    assert code in first.case.source.text(first.spots[0].place)
    assert ("No known fault" in account_of(part, results)) != first.is_fault


def test_a_decode_kernel_that_repeats_each_score_leads_with_that():
    part, results = draft("draft_cache", "attention", ATTENTION_DRAFTS)
    first = diagnose(part, results)[0]
    assert (next(iter(factors_of(part).sizes)), type(first)) == (Factor.WORK, ExtraArithmetic)
    assert ["score += q[i]" in first.case.source.text(spot.place) for spot in first.spots] == [True, True]


def test_a_fault_that_costs_half_of_the_time_goes_before_a_larger_count_of_instructions():
    part, results = draft("draft_flash", "attention", ATTENTION_DRAFTS)
    first, second, *_ = diagnose(part, results)
    assert (type(first), type(second)) == (SerialSection, ManyInstructions) and second.stake > first.stake
    assert "if (column == 0)" in first.case.source.text(first.spots[0].place)


def test_barriers_are_not_blamed_for_a_product_that_reads_global_memory():
    part, results = draft("draft_wmma", "logits")
    unstaged = with_lines(part, lambda line: {"load_requests": line.load_requests or bool(line.flops)})
    assert ShortSteps not in map(type, diagnose(unstaged, results))


def test_no_other_kernel_is_given_those_faults():
    found = {
        (part.variant, part.main.kernel, type(problem))
        for part, results in all_parts(DRAFTS)
        for problem in diagnose(part, results)
        if isinstance(problem, PATTERNS)
    }
    assert found == {
        ("draft_flash", "flash_kernel", SerialSection),
        ("draft_window", "local_attention_kernel", Atomics),
        ("draft_wmma", "wmma_matmul_kernel", ShortSteps),
        ("draft_tiles", "softmax_kernel", SharedTree),
        ("draft_tiles", "layernorm_kernel", SharedTree),
        ("draft_tiles", "values_kernel", UnsharedTile),
    }


def test_the_window_and_the_kernels_that_a_slow_baseline_dwarfs_get_advice():
    advised = {type(problem): problem for problem in advise(recorded(DRAFTS), ASSIGNMENT)}
    assert re.search(r"of the \S+\sms call at 4×1024\. Under ncu, a call takes", advised[Atomics].advice)
    assert advised[SharedTree].share < 0.005
    assert "if (column == 0)" in advised[SerialSection].case.source.text(
        advised[SerialSection].spots[0].place
    )


def test_a_cache_is_not_told_to_stop_allocating_itself():
    problems = advise(recorded(DRAFTS), ASSIGNMENT)
    assert not [problem for problem in problems if "cudaMalloc" in problem.headline]
    assert any("decode step" in problem.advice for problem in problems)


def test_idle_lanes_lead_where_the_time_goes_to_lines_with_one_lane():
    part, results = draft("baseline", "pv")
    first = diagnose(with_lines(part, lambda line: {"lanes": line.instructions}), results)[0]
    assert type(first) is IdleLanes and "only 1.0 of a warp's 32" in first.evidence


def test_a_products_masked_half_gets_the_repair_that_fits_it():
    part, results = draft("baseline", "pv")
    doubled = diagnose(with_lines(part, lambda line: {"flops": 2 * line.flops}), results)
    (extra,) = (problem for problem in doubled if isinstance(problem, ExtraArithmetic))
    assert "inner loop" in extra.repair and "copy" not in extra.repair
    as_matmul = replace(extra.part, name="qk", main=results.main_profiles("baseline")[0].parts["fc"].main)
    assert "needs a copy or a flag" in replace(extra, case=replace(extra.case, part=as_matmul)).repair


def test_a_line_that_is_coalesced_in_another_call_is_not_told_to_change_its_indices():
    part, results = draft("baseline", "logits")
    assert "alignment" not in diagnose(part, results)[0].repair
    profile = results.profiles["baseline", part.shape]
    aligned = with_lines(profile.parts["qkv"], lambda line: {"load_sectors": line.ideal_load_sectors})
    profiles = {("baseline", part.shape): replace(profile, parts=profile.parts | {"qkv": aligned})}
    repair = diagnose(part, replace(results, profiles=profiles))[0].repair
    assert "alignment" in repair and "Stage" not in repair


def test_a_small_grid_is_priced_by_its_own_kernel_alone():
    part, results = draft("baseline", "layernorm")
    with_another = diagnose(replace(part, ms=4 * part.ms), results)[0]
    assert with_another.weight == pytest.approx(diagnose(part, results)[0].weight / 4)


def test_a_graph_is_not_credited_with_the_gaps_that_batching_would_close():
    results = recorded(REPORTS / "first_attempt/run").measuring_only(["baseline", "req_0"])
    basis = Basis(results, ASSIGNMENT, best_combination(results, results.shapes[0]))
    (gaps,) = LaunchGaps.detect(PassCase(results, basis.best.host))
    assert 0 < cuda_graph.bound(basis).profiled_ms < 0.2 * gaps.ms


def test_padding_is_not_blamed_for_the_time_that_goes_into_filling_tiles():
    part, _ = draft("draft_wmma", "logits")
    assert factors_of(with_lines(part, lambda line: {"flops": 16 * line.flops})).sizes[Factor.WORK] < 2.5


@pytest.mark.parametrize("path", [DRAFTS, REPORTS / "run", REPORTS / "first_attempt/final_run"])
def test_the_factors_multiply_to_the_time_over_the_floor(path):
    split = [(part, factors) for part, _ in all_parts(path) if (factors := factors_of(part))]
    assert len(split) > 30
    for part, factors in split:
        assert min(factors.sizes.values()) >= 1
        assert factors.of(Factor) == pytest.approx(part.alone.counters.ms * part.calls / part.floor_ms)


def test_the_sentence_multiplies_out_too():
    accounts = list(filter(None, (account_of(part, results) for part, results in all_parts(DRAFTS))))
    assert len(accounts) > 20
    for account in accounts:
        whole, *factors = (float(text.replace(",", "")) for text in re.findall(r"([\d.,]+)×", account))
        assert math.prod(factors) == pytest.approx(whole, rel=0.12)


def test_factors_with_one_cause_are_given_as_one():
    account = account_of(*draft("baseline", "layernorm"))
    assert "its floor: 25× from idle SMs with too few warps and 5.9× from queueing" in account


def test_an_older_run_says_what_it_did_not_count():
    part, results = draft("baseline", "pv", REPORTS / "first_attempt/run")
    assert factors_of(part).uncounted == (Factor.WORK, Factor.LANES)
    assert "The counters that could explain the first are lacking" in account_of(part, results)


@given(st.data())
def test_any_readings_give_factors_that_multiply_to_the_whole(data):
    part, _ = draft("draft_flash", "attention")
    names = sorted(name for name in part.counters.values if not name.startswith("launch__"))
    changes = data.draw(st.dictionaries(st.sampled_from(names), st.sampled_from([0, 0.001, 1, 100, 1e9])))
    changed = replace(part, counters=replace(part.counters, values=part.counters.values | changes))
    if factors := factors_of(changed):
        assert factors.of(Factor) == pytest.approx(factors.gap) and min(factors.sizes.values()) >= 1


def texts_with(body):
    head = "const int ROWS = 16;\n__global__ void k(float* x, int n) { __shared__ float s[64]; "
    launch = "void f(float* x, int n) { k<<<9, 64>>>(x, n); }"
    return {"k.cuh": f"{head}int t = threadIdx.x, i = blockIdx.x * 64 + t;\n{body}\n}}\n{launch}"}


def kernel(body):
    return Code(texts_with(body))


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("for (int d = 32; d > 0; d >>= 1) { if (t < d) s[t] += s[t + d]; __syncthreads(); }", True),
        ("for (int d = 1; d < 64; d = d * 2) { if (t % (2 * d) == 0) s[t] = s[t] + s[t + d]; }", True),
        ("for (int d = 16; d > 0; d /= 2) v += __shfl_down_sync(~0, v, d);", False),
        ("for (int d = 0; d < 64; d += 2) s[d] = 0;", False),
    ],
)
def test_a_tree_is_a_halving_loop_that_stores(body, found):
    assert bool(kernel(body).trees("k")) == found


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("if (t == 0) { for (int j = 0; j < n; j++) x[j] = 0; }", True),
        ("if (t < ROWS) for (int j = 0; j < n; j++) x[j] = 0;", True),
        ("for (int r = t; r < ROWS; r += blockDim.x) x[r] = 0;", True),
        ("if (t == 0) x[0] = 0;", False),
        ("if (t < 8) { while (n) x[--n] = 0; } else { while (n) x[--n] = 1; }", False),
        ("int last = n ? 0 : n; for (int j = t; j <= last; j += 64) x[j] = 0;", False),
        ("for (int j = t / 8; j < ROWS; j += 8) x[j] = 0;", False),
        ("if (t < n) for (int j = 0; j < n; j++) x[j] = 0;", False),
        ("if (i < 4096) for (int j = 0; j < n; j++) x[j] = 0;", False),
    ],
)
def test_a_section_is_for_few_threads_only_if_its_test_keeps_most_out(body, found):
    (entry,) = WrittenCode(texts_with(body)).entries("k")
    assert bool(sections_for_few_threads(entry, 64)) == found


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("s[t] = x[i]; x[i] = 2 * s[t];", True),
        ("s[t] = x[i]; x[i] = s[63 - t];", False),
        ("s[0] = x[i]; x[i] = s[0];", False),
        ("s[t] = x[i]; x[i] = s[t] + sum(s);", False),
    ],
)
def test_a_tile_is_unshared_only_if_every_use_has_the_threads_one_index(body, found):
    assert bool(kernel(body).tiles_with_one_index("k")) == found
