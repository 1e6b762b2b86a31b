"""What the report infers from single folders' profiles, and the window's and final kernels' references."""

from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT, LARGE, LIBRARY, PLAIN, REDUCED, SITES, SMALL, Kernel, made_up
from report.final_runs import FLASH, final_run
from report.report_snapshot import lines_of

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.loans import loans_to
from gpt2_prof.analysis.profile import HelperKernel, KernelConfig, KernelTotal
from gpt2_prof.core import Timing
from gpt2_prof.core.units import duration, times
from gpt2_prof.diagnoses.findings.buried_kernel import BuriedKernel
from gpt2_prof.diagnoses.findings.ranking_flip import RankingFlip
from gpt2_prof.diagnoses.findings.slow_fused_attention import SlowFusedAttention
from gpt2_prof.diagnoses.findings.softmax_beats_flash import SoftmaxBeatsFlash
from gpt2_prof.ops import MATMULS, local_attention
from gpt2_prof.proposals.bounds import bases_of
from gpt2_prof.proposals.idea import candidates
from gpt2_prof.report.blocks import Chart, Table
from gpt2_prof.report.charts.end_to_end import end_to_end_chart
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections import final_kernels as final_section
from gpt2_prof.report.sections.final_kernels import final_kernels
from gpt2_prof.report.sections.interactions import read_from_profiles
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.window import window_blocks, window_result
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Step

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
    rows = [row for row in chart.rows if row[0] in results.variants and row[-1] == LARGE]
    assert [row[0] for row in rows] == ["baseline", "req_0", "req_2"]
    assert [sum(row[2:-1]) for row in rows] == pytest.approx([row[1] for row in rows], rel=0.02)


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


def test_a_repaired_proposal_also_gives_its_gain_against_todays_code():
    results = load_results(RunFolder.example("first_attempt"))
    (best,) = (p.best for p in candidates(bases_of(results, ASSIGNMENT), ()) if p.idea.key == "bf16")
    today = best.cost_ms - best.left_ms / 2
    assert best.gain.endswith(f"beyond those repairs; the two together, {duration(today)}")
    assert best.gain.startswith(duration(best.ms))


@pytest.mark.parametrize(("gap_ns", "still_loses"), [(100, False), (3_000_000, True)])
def test_a_lead_in_kernel_time_is_not_claimed_for_the_pass(gap_ns, still_loses):
    split = replace(LIBRARY, gap_ns=gap_ns)
    results = made_up({"baseline": PLAIN, "req_2": split, "req_3": REDUCED, "req_4": with_flash(30)})
    (finding,) = (f for f in SoftmaxBeatsFlash.detect(results, ASSIGNMENT) if f.loan.host.variant == "req_2")
    assert ("in kernel time" in finding.headline) is still_loses
    assert ("would still lose" in finding.detail) is still_loses


def test_a_faulty_variant_that_beats_the_fastest_at_the_small_shape_is_explained_by_idle_time():
    racy = replace(LIBRARY, states={"racecheck": Step(state="failed")})
    variants = {
        "baseline": PLAIN,
        "req_1": racy.having(SITES, Kernel("own", over_floor=5)),
        "req_2": replace(LIBRARY.having(SITES, Kernel("fast")), gap_ns=50_000),
    }
    flips = RankingFlip.detect(made_up(variants), ASSIGNMENT)
    (flip,) = (found for found in flips if found.variants == ("req_1", "req_2"))
    assert "despite slower kernels, as req_2 leaves the GPU idle" in flip.detail


def test_the_end_to_end_chart_marks_a_wrong_pass_and_gives_its_measured_time():
    results = with_wrong_softmax(made_up({"baseline": PLAIN, "req_2": LIBRARY, "req_3": REDUCED}))
    results = replace(results, wrong_timings={("req_3", LARGE): Timing(987, 0.002, 3, 9)})
    chart = end_to_end_chart(results, results.all_profiles_at(LARGE), Palette.of(results.variants))
    marked = [text.get_text() for ax in chart.figure.axes for text in ax.texts if "wrong" in text.get_text()]
    assert marked == ["987, wrong"]
    assert {row[-1] for row in chart.rows} == {SMALL, LARGE}


def with_helper(results, variant, names, kernel, share):
    """Give each of these parts a helper kernel that takes this share of its time."""
    profile, config = results.profiles[variant, LARGE], KernelConfig(kernel, kernel, 4000, 256, 16)
    parts = dict(profile.parts)
    for part in profile.among(names):
        ms, main = share * part.ms, part.by_kernel[part.main.kernel]
        kernels = {part.main.kernel: main._replace(ms=part.ms - ms), kernel: KernelTotal(3, ms, config)}
        parts[part.name] = replace(part, helpers=[HelperKernel(config, ms)], by_kernel=kernels)
    return replace(results, profiles={**results.profiles, (variant, LARGE): replace(profile, parts=parts)})


def test_a_helper_kernel_stands_under_its_op_and_is_left_out_of_the_distance_to_the_floor():
    results = with_helper(final_run(["req_2"], []), "req_2", ["logits"], "transpose", 0.5)
    results = with_helper(results, "req_2", ["fc", "qkv"], "bias", 0.5)
    (table,) = (block for block in final_kernels(narrator_of(results)) if isinstance(block, Table))
    names, logits = [row[0] for row in table.rows], results.profiles["req_2", LARGE].parts["logits"]
    assert names[names.index("logits matmul") + 1] == "of which `transpose`"
    assert names[-2:] == ["all", "of which `bias`"]
    assert table.rows[names.index("logits matmul")][-2] == times(logits.ms / 2 / logits.floor_ms)


def test_the_fair_reference_is_the_slowest_sound_folder_that_does_not_print(monkeypatch):
    def told(results, printing):
        monkeypatch.setattr(final_section, "gains_by_not_printing", lambda *_: printing and [MATMULS[0]])
        monkeypatch.setattr(
            final_section, "held_by_printing", lambda _, parts: any(p.variant in printing for p in parts)
        )
        return text_of(final_kernels(narrator_of(results)))

    folders = ["req_0", "req_2", "req_3"]
    assert "fairer reference" not in told(final_run(folders, []), [])
    assert "fairer reference is req_3" in told(final_run(folders, []), ["baseline"])
    assert "fairer reference is req_0" in told(final_run(folders, []), ["baseline", "req_3"])
    assert "fairer reference is req_0" in told(final_run(folders, [], racy=["req_3"]), ["baseline"])


def with_window(call_ms, kernels_ms):
    """Return a run in which req_5's window was timed and profiled, beside a fast flash attention."""
    results, name = (
        made_up({"baseline": PLAIN, "req_4": with_flash(1.5), "req_5": PLAIN}),
        local_attention.NAME,
    )
    results.manifest.record("req_5").steps["window"] = Step()
    results.checks["req_5"].append(Check(op=name, site=name, shape="4x1024", passed=True))
    profile = results.profiles["req_5", LARGE]
    part = replace(profile.parts["softmax"], name=name, ms=kernels_ms, calls=1, by_kernel={})
    call = replace(profile, parts={name: part}, timeline=None, whole_pass=False)
    return replace(
        results,
        op_timings={("req_5", name, LARGE): Timing(call_ms, 0.002, 3, 9)},
        window=replace(results, profiles={("req_5", LARGE): call}),
    )


@pytest.mark.parametrize(("kernels_ms", "loses"), [(0.001, False), (400, True)])
def test_the_window_loses_to_a_traced_attention_only_if_its_kernels_do(kernels_ms, loses):
    results = with_window(500, kernels_ms)
    assert (window_result(results, "req_5") == "no faster than req_4's full attention") is loses
    assert ("yet it takes" in text_of(window_blocks(narrator_of(results), "req_5"))) is loses


@pytest.mark.parametrize(("keys", "is_square"), [(local_attention.WINDOW + 1, False), (LARGE.T, True)])
def test_stores_grow_with_the_square_only_if_they_cover_every_score(monkeypatch, keys, is_square):
    results = with_window(2, 2)
    values = LARGE.tokens * results.manifest.settings.model.heads * keys
    monkeypatch.setattr(Counters, "sectors", lambda *_: values / 8)
    monkeypatch.setattr(Counters, "requests", lambda *_: values / 32)
    text = text_of(window_blocks(narrator_of(results), "req_5"))
    assert ("stores still grow with T²" in text) is is_square
