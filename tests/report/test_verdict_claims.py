"""A sentence that gives the reason for a speedup must be borne out by the run. These runs are made up."""

from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT, LARGE, PLAIN, SITES, SMALL, TENSOR, TILED, Kernel, made_up
from report_snapshot import lines_of

from gpt2_prof.analysis.changes import change_of, changes_of, speedup_gap
from gpt2_prof.analysis.window import scores_saved
from gpt2_prof.compare.parts import matched_parts
from gpt2_prof.diagnoses.findings.beats_library import BeatsLibrary
from gpt2_prof.ops import MATMULS
from gpt2_prof.report.blocks import present
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.comparison import comparison
from gpt2_prof.report.sections.cover import cover
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.optimizations import optimizations, variant_blocks
from gpt2_prof.runs.manifest import KernelFacts

PRODUCTS = [*MATMULS, "qk", "pv"]
FAST = PLAIN.having(PRODUCTS, Kernel("tiled", over_floor=1.3))
STARVED = FAST.having([(part, SMALL) for part in PRODUCTS], Kernel("tiled", over_floor=20, blocks=48))
CUBLAS = PLAIN.having(MATMULS, Kernel("ampere_sgemm", over_floor=1.2))
FUSED = dict.fromkeys(["layout", "softmax", "pv"]) | {"qk": Kernel("flash", over_floor=9000, l1=5, dram=1)}


def narrator_of(results):
    return Narrator(results, ASSIGNMENT, Notes(), Palette.of(results.variants, results.flagged), None)


def plain(blocks):
    return " ".join(lines_of(filter(None, blocks))).replace("\u00a0", " ")


def run_of(before, after, edited="matmul", shapes=(SMALL, LARGE)):
    results = made_up({"baseline": before, "mine": after}, shapes)
    results.manifest.record("mine").changed = [f"kernels/{edited}.cuh"]
    return results


def section(results):
    return plain(variant_blocks(narrator_of(results), "mine"))


def test_a_smaller_speedup_from_underfilled_grids_is_not_put_down_to_the_unchanged_kernels():
    text = section(run_of(PLAIN, STARVED))
    assert "mainly because the changed kernels gain only 3.00×" in text
    assert "grids with fewer blocks than the 100 SMs" in text


def test_full_grids_are_not_blamed_for_a_smaller_speedup():
    slow = FAST.having([(part, SMALL) for part in PRODUCTS], Kernel("tiled", over_floor=20))
    text = section(run_of(PLAIN, slow))
    assert "mainly because the changed kernels" in text and "grids with" not in text


def test_a_smaller_speedup_is_put_down_to_the_unchanged_kernels_if_their_share_grows():
    norm = [("layernorm", SMALL)], Kernel("norm", over_floor=4000)
    text = section(run_of(PLAIN.having(*norm), FAST.having(*norm)))
    assert "mainly because the unchanged kernels are" in text and "gain only" not in text


def test_the_two_factors_multiply_to_the_gap_between_the_speedups():
    small, large = changes_of(run_of(PLAIN, STARVED), "mine")
    by_share, by_kernels = speedup_gap(small, large)
    gap = (large.before.ms / large.after.ms) / (small.before.ms / small.after.ms)
    assert by_share * by_kernels == pytest.approx(gap) and by_kernels > 3 * by_share


def test_a_gain_between_the_same_launches_is_not_credited_to_the_change():
    text = section(run_of(replace(FAST, gap_ns=20_000), replace(FAST, gap_ns=15_000), shapes=[SMALL]))
    assert "faster at 4×64, but not in its kernels" in text and "not credited to this change" in text


@pytest.mark.parametrize("before", [replace(FAST, host_call="cudaDeviceSynchronize"), PLAIN])
def test_a_gain_from_fewer_host_calls_or_faster_kernels_is_credited(before):
    text = section(run_of(before, FAST, shapes=[SMALL]))
    assert "× faster" in text and "not credited" not in text


def with_faster_layernorm():
    before, after = (PLAIN.having(["layernorm"], Kernel("norm", over_floor=n)) for n in (20, 17))
    return run_of(before, after, "layernorm", [LARGE])


def test_a_steady_gain_in_one_op_is_told_though_it_is_under_one_percent_of_the_pass():
    results = with_faster_layernorm()
    text = section(results)
    assert "1.18× faster in layernorm, which the pass does not show" in text and "none differs" not in text
    assert "Layernorm falls from 1.76 to 1.50 ms" in text
    assert [new.name for _, new in matched_parts(change_of(results, "mine", LARGE))] == ["layernorm"]


def test_a_gain_that_one_call_lacks_is_not_called_steady():
    results = with_faster_layernorm()
    launches = results.profiles["mine", LARGE].timeline.launches
    first = next(n for n, launch in enumerate(launches) if launch.part == "layernorm")
    launches[first] = replace(launches[first], duration_ns=round(1.2 * launches[first].duration_ns))
    assert "faster in layernorm" not in section(results)


def test_a_steady_gain_is_not_picked_out_from_a_larger_loss():
    before = PLAIN.having(["fc", "logits"], Kernel("a", over_floor=2))
    after = before.having(["fc"], Kernel("b", over_floor=1.8)).having(["logits"], Kernel("b", over_floor=2.2))
    results = run_of(before, after, shapes=[LARGE])
    assert change_of(results, "mine", LARGE).moves_steadily("fc")
    text = section(results)
    assert "too close to call" in text and "faster in every call" not in text


def test_the_windows_saving_counts_only_the_scores_that_are_needed():
    assert round(scores_saved(1024), 2) == 4.24


def printing_run(lines_after=0):
    results = run_of(replace(FAST, kernels=FAST.kernels | FUSED), FAST, "attention", [LARGE])
    results.manifest.record("baseline").kernels = {"flash_qk": KernelFacts(multiplies=True, prints=True)}
    for name, lines in (("baseline", 9000), ("mine", lines_after)):
        results.profiles[name, LARGE] = replace(results.profiles[name, LARGE], printed_lines=lines)
    return results


def test_a_gain_from_replacing_a_kernel_that_prints_is_not_the_optimizations():
    assert "from dropping its `printf` in attention" in plain(
        present(*optimizations(narrator_of(printing_run())))
    )
    still_printing = optimizations(narrator_of(printing_run(lines_after=9000)))
    assert "`printf` in attention" not in plain(present(*still_printing))
    assert "mostly because it does not print" in plain(cover(narrator_of(printing_run())))
    assert "does not print" not in plain(cover(narrator_of(printing_run(lines_after=9000))))


def test_printfs_counters_are_left_out_of_the_comparison():
    text = plain(comparison(narrator_of(printing_run())))
    assert "softmax | mine" in text and "attention | baseline" not in text


def test_a_comparison_with_cublas_says_so():
    assert "measured against cuBLAS" in section(run_of(CUBLAS, TILED))
    assert "measured against cuBLAS" not in section(run_of(PLAIN, TILED))


def test_work_outside_the_ops_is_not_an_overlays_change():
    results = run_of(PLAIN, FAST, shapes=[LARGE])
    parts = results.profiles["baseline", LARGE].parts
    parts["other"] = replace(parts["gelu"], name="other")
    assert "other" not in change_of(results, "mine", LARGE).touched


def test_few_blocks_are_blamed_for_a_lower_rate_only_where_there_are_few():
    assert "fewer blocks than there are SMs" in plain(comparison(narrator_of(run_of(PLAIN, STARVED))))
    slow = FAST.having([(part, SMALL) for part in PRODUCTS], Kernel("tiled", over_floor=20))
    assert "fewer blocks than" not in plain(comparison(narrator_of(run_of(PLAIN, slow))))


def beaten(**variants):
    return list(BeatsLibrary.detect(made_up({"baseline": PLAIN} | variants), ASSIGNMENT))


def test_a_win_over_cublas_at_one_shape_names_the_loss_at_the_other():
    small = [(site, SMALL) for site in SITES]
    library = CUBLAS.having(small, Kernel("ampere_sgemm", over_floor=30))
    own = PLAIN.having(MATMULS, Kernel("mma", over_floor=100, tensor=5))
    (finding,) = beaten(req_1=own, req_2=library)
    assert "but only at 4×64" in finding.headline.replace("\u00a0", " ")
    assert "But req_2 wins" in finding.detail and "uneven" not in finding.detail


def test_cublas_in_another_variant_is_not_called_hand_written():
    slower = PLAIN.having(MATMULS, Kernel("ampere_sgemm_small", over_floor=3))
    assert beaten(req_1=TENSOR, req_2=slower)
    assert not beaten(req_1=CUBLAS, req_2=slower)
