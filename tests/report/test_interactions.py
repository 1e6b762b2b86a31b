"""What the report infers from single folders' profiles, and the window's and final kernels' references."""

from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT, LARGE, LIBRARY, PLAIN, REDUCED, SITES, Kernel, made_up
from report.final_runs import FLASH, final_run
from report.report_snapshot import lines_of

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.loans import loans_to
from gpt2_prof.diagnoses.findings.buried_kernel import BuriedKernel
from gpt2_prof.diagnoses.findings.slow_fused_attention import SlowFusedAttention
from gpt2_prof.diagnoses.findings.softmax_beats_flash import SoftmaxBeatsFlash
from gpt2_prof.ops import local_attention
from gpt2_prof.proposals.bounds import bases_of
from gpt2_prof.proposals.idea import candidates
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.final_kernels import final_kernels
from gpt2_prof.report.sections.interactions import read_from_profiles
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.window import window_blocks
from gpt2_prof.runs.folder import RunFolder

SLOW_REDUCED = REDUCED.having(SITES, Kernel("slower", over_floor=120))


def narrator_of(results):
    return Narrator(results, ASSIGNMENT, Notes(), Palette.of(results.variants), None, 3)


def text_of(blocks):
    return " ".join(lines_of(filter(None, blocks))).replace("\u00a0", " ")


def with_flash(over_floor):
    kernels = FLASH | {"qk": Kernel("flash", over_floor=over_floor, tensor=60)}
    return replace(LIBRARY, kernels=LIBRARY.kernels | kernels)


def with_wrong_softmax(results, **fields):
    profile = results.profiles["req_3", LARGE]
    parts = {**profile.parts, "softmax": replace(profile.parts["softmax"], wrong=True, **fields)}
    wrong = {("req_3", LARGE): replace(profile, right=False, parts=parts)}
    return replace(results, profiles={**results.profiles, **wrong})


def test_a_fast_kernel_in_a_slow_folder_is_a_finding_with_its_caveat():
    def found(results):
        return [f for f in BuriedKernel.detect(results, ASSIGNMENT) if f.loan.group == "softmax"]

    assert not found(made_up({"baseline": PLAIN, "req_2": LIBRARY, "req_3": REDUCED}))
    results = made_up({"baseline": PLAIN, "req_2": LIBRARY, "req_3": SLOW_REDUCED})
    (finding,) = found(results)
    host, donor = (results.profiles[name, LARGE].parts["softmax"].ms for name in ("req_2", "req_3"))
    assert finding.ms == pytest.approx(host - donor)
    assert "own pass hides it" in finding.detail and "verified" not in finding.detail
    assert "has yet to be verified" in found(with_wrong_softmax(results))[0].detail


def test_a_wrong_kernel_that_beats_its_floor_is_not_lent():
    results = with_wrong_softmax(made_up({"baseline": PLAIN, "req_2": LIBRARY, "req_3": REDUCED}), ms=1e-3)
    assert [loan.group for loan in loans_to(results, results.profiles["req_2", LARGE])] == ["layernorm"]


@pytest.mark.parametrize(("over_floor", "loses"), [(1.5, False), (30, True)])
def test_a_better_softmax_beats_only_a_slow_flash_attention(over_floor, loses):
    results = made_up(
        {"baseline": PLAIN, "req_2": LIBRARY, "req_3": REDUCED, "req_4": with_flash(over_floor)}
    )
    assert bool(list(SoftmaxBeatsFlash.detect(results, ASSIGNMENT))) is loses


@pytest.mark.parametrize(("over_floor", "is_slow"), [(1.5, False), (200, True)])
def test_fused_attention_is_set_against_the_matmuls_rate(over_floor, is_slow):
    results = made_up({"baseline": PLAIN, "req_4": with_flash(over_floor)})
    assert bool(list(SlowFusedAttention.detect(results, ASSIGNMENT))) is is_slow


def test_interactions_are_told_only_where_the_profiles_show_them():
    def told(**folders):
        return text_of(
            read_from_profiles(narrator_of(made_up({"baseline": PLAIN, "req_2": LIBRARY} | folders)))
        )

    text = told(req_3=SLOW_REDUCED, req_4=with_flash(1.5))
    assert "has no softmax kernel" in text and "req_3 also brings matmuls" in text
    text = told(req_3=REDUCED)
    assert "with req_3's softmax" in text and "an estimated" in text
    assert "has no softmax kernel" not in text and "also brings" not in text


def test_the_end_to_end_chart_ends_with_the_final_pass_and_adds_up():
    results = final_run(["req_0", "req_2"], [])
    (chart,) = (b for b in final_kernels(narrator_of(results)) if isinstance(b, Chart) and b.in_pdf)
    rows = [row for row in chart.rows if row[0] in results.variants]
    assert [row[0] for row in rows] == ["baseline", "req_0", "req_2"]
    assert [sum(row[2:]) for row in rows] == pytest.approx([row[1] for row in rows], rel=0.02)


def test_only_cases_with_a_strict_result_are_said_to_meet_the_strict_limit():
    results = load_results(RunFolder.example("first_attempt", final=True))
    own = [check for check in results.checks["req_5"] if check.op == local_attention.NAME]
    hard = own[0].model_copy(update={"strict_misses": None, "rounding_misses": None})
    results = replace(results, checks={**results.checks, "req_5": [*own, hard, hard]})
    text = text_of(window_blocks(narrator_of(results), "req_5"))
    assert f"strict limit in {len(own)} cases" in text and "also passes 2 checks" in text


def test_a_repaired_time_names_its_repair():
    results = load_results(RunFolder.example("first_attempt"))
    plans = {proposal.idea.key: proposal.plan for proposal in candidates(bases_of(results, ASSIGNMENT), ())}
    assert "after repairing plain FP32 in cuBLAS" in plans["bf16"].why
