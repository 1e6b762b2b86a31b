"""A folder's subsection: its heading, its table, its one cause, and the repairs that were measured."""

import re
from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT, LARGE, PLAIN, SMALL, Kernel, made_up
from report_snapshot import lines_of

from gpt2_prof.analysis.design_facts import KernelDesign, OutputTile, TileSize
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core import metrics
from gpt2_prof.core.units import number
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.diagnoses.time_lost import notable_faults
from gpt2_prof.diagnoses.tried import identity_of
from gpt2_prof.ops import MATMULS
from gpt2_prof.report.blocks import Heading, Table, present
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections import plain_kernel
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.optimizations import optimizations
from gpt2_prof.report.sections.verdicts import title_remark
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.runs.manifest import KernelFacts
from gpt2_prof.runs.trials import RepairTrial, TrialGain, TrialState
from gpt2_prof.techniques.effects import from_to

CONFLICTED = Kernel("tiled", over_floor=8, l1=97, dram=10, wavefronts=4)


def blocks_of(results, milestone=2):
    palette = Palette.of(results.variants, results.flagged)
    return present(*optimizations(Narrator(results, ASSIGNMENT, Notes(), palette, None, milestone)))


def text_of(blocks):
    return "\n".join(lines_of(blocks)).replace("\u00a0", " ")


def printed(results, milestone=2):
    return text_of(block for block in blocks_of(results, milestone) if block.in_pdf)


def heading_of(results):
    return next(block.text for block in blocks_of(results) if isinstance(block, Heading))


def run_of(before=PLAIN, shapes=(LARGE,), **variants):
    results = made_up({"baseline": before, **variants}, shapes)
    for name in variants:
        results.manifest.record(name).changed = ["kernels/matmul.cuh"]
    return results


def test_a_heading_gives_a_reversal_between_the_shapes():
    before = PLAIN.having(MATMULS, Kernel("a", over_floor=60))
    after = before.having(MATMULS, Kernel("b", over_floor=30))
    after = after.having([(part, SMALL) for part in MATMULS], Kernel("b", over_floor=120))
    heading = heading_of(run_of(before, (SMALL, LARGE), op_17=after))
    assert heading.endswith("2.00× faster in the matmuls at 4×1024, but 2.00× slower at 4×64")


def test_a_heading_names_a_part_that_got_slower():
    before = PLAIN.having(MATMULS, Kernel("a", over_floor=20))
    after = before.having(MATMULS, Kernel("b", over_floor=2)).having(["fc"], Kernel("b", over_floor=40))
    assert heading_of(run_of(before, req_0=after)).endswith("but 2.00× slower in the fc matmul")


def test_a_heading_sets_idle_tensor_cores_against_the_gain():
    after = PLAIN.having(MATMULS, Kernel("wmma", over_floor=30, tensor=10))
    assert heading_of(run_of(req_1=after)).endswith("yet the tensor cores are idle 90% of the time")


def test_a_loss_to_cublas_is_called_one():
    before = PLAIN.having(MATMULS, Kernel("ampere_sgemm", over_floor=2))
    results = run_of(before, req_0=PLAIN.having(MATMULS, CONFLICTED))
    assert "4.00× slower than cuBLAS" in heading_of(results)


def test_a_reduction_gets_no_credit_for_the_folders_matmuls():
    after = PLAIN.having(MATMULS, CONFLICTED).having(["layernorm"], Kernel("shuffle", over_floor=2))
    results = run_of(PLAIN.having(["layernorm"], Kernel("norm", over_floor=20)), req_3=after)
    assert "10.0× faster in layernorm" in heading_of(results)
    assert "Through the folder's other changes, the matmuls fall" in printed(results)


def test_a_wrong_kernel_has_counters_but_no_speedup():
    results = run_of(req_3=PLAIN.having(["layernorm"], Kernel("shuffle", over_floor=2)))
    profile = results.profiles["req_3", LARGE]
    profile.parts["layernorm"] = replace(profile.parts["layernorm"], wrong=True)
    results.profiles["req_3", LARGE] = replace(profile, right=False)
    del results.timings["req_3", LARGE]
    text = printed(results)
    assert re.search(r"layernorm takes \S+ \S+ against \S+ ms in the baseline. No speedup is claimed", text)
    assert "Duration" in text and "In req_3, layernorm is wrong." in text
    assert "faster" not in text and "10.0×" not in text


def test_a_gain_is_not_explained_by_a_counter_that_goes_against_it():
    def norm(name, over_floor, occupancy, instructions):
        kernel = Kernel(name, over_floor, occupancy=occupancy, more={metrics.INSTRUCTIONS: instructions})
        return PLAIN.having(["layernorm"], kernel)

    text = printed(run_of(norm("tree", 8, 90, 9000), req_3=norm("shuffle", 4, 60, 3000)))
    assert "issues 3,000 instructions instead of 9,000" in text and "occupancy" not in text


def test_a_table_with_equal_columns_is_left_to_the_page():
    assert [block.in_pdf for block in blocks_of(run_of(op_9=PLAIN)) if isinstance(block, Table)] == [False]


def marked_run(other_blocks):
    """op_9 marks a matmul kernel that the baseline lacks, and that req_0 has without the keyword."""
    mine = Kernel("mine", over_floor=6, one_name=True)
    results = run_of(
        req_0=PLAIN.having(MATMULS, replace(mine, blocks=other_blocks)), op_9=PLAIN.having(MATMULS, mine)
    )
    for name, keyword in (("req_0", ""), ("op_9", "__restrict__")):
        text = f"__global__ void mine(float* {keyword} out) {{ out[0] = 1; }}"
        results.sources[name].texts["kernels/matmul.cuh"] = text
    return results


def test_a_marking_gets_no_credit_for_a_kernel_that_another_folder_has_without_it():
    text = printed(marked_run(other_blocks=4000)).partition("## op_9")[2]
    assert text.startswith(", __restrict__: no clear change\n") and "`mine` | req_0 |" in text
    assert "Apart from __restrict__, the folder brings a new kernel" in text


def test_a_kernel_with_another_grid_is_not_the_same_kernel():
    assert "the same kernels" not in printed(marked_run(other_blocks=2000))


def test_a_kernel_that_prints_is_no_yardstick():
    def fused(kernel):
        return PLAIN.having(["layout", "softmax", "pv"], None).having(["qk"], kernel)

    printing = fused(Kernel("flash", over_floor=9000, l1=5, dram=1))
    results = made_up({"baseline": printing, "req_4": fused(Kernel("mine", 3)), "req_3": PLAIN}, [LARGE])
    results.manifest.record("req_4").changed = ["kernels/attention.cuh"]
    results.manifest.record("baseline").kernels = {"flash_qk": KernelFacts(multiplies=True, prints=True)}
    for name, lines in (("baseline", 9000), ("req_4", 0)):
        results.profiles[name, LARGE] = replace(results.profiles[name, LARGE], printed_lines=lines)
    assert heading_of(results).endswith("faster than req_3 in attention at 4×1024")
    assert printed(results).count("`printf`") == 1 and "The pass is" not in printed(results).split("##")[1]
    assert "Nsight Compute | req_3 | req_4" in printed(results)


def test_the_table_has_nsights_excess_and_no_ratio_of_ours():
    def tiled(wavefronts):
        counts = {metrics.SHARED_WAVEFRONTS: wavefronts, metrics.SHARED_WAVEFRONTS + "_ideal": 1000}
        return PLAIN.having(MATMULS, replace(CONFLICTED, more=counts))

    (table,) = (b for b in blocks_of(run_of(tiled(4000), op_12=tiled(1000))) if isinstance(b, Table))
    assert ["L1 Wavefronts Shared Excessive", "3,000", "0"] in table.rows
    assert table.narrow and not any("×" in cell for row in table.rows for cell in row)


def test_a_shared_cause_has_its_evidence_once():
    after = PLAIN.having(["logits"], CONFLICTED)
    text = printed(run_of(req_0=after, op_9=after))
    assert text.count("wavefronts of conflict-free access") == 1
    assert re.search(r"As in req_0, the pass loses an estimated .* to bank conflicts", text)


def with_trial(state, after_ms, **fields):
    results = run_of(req_0=PLAIN.having(["logits"], CONFLICTED))
    (fault,) = (fault for fault in notable_faults(results, "req_0") if fault.name == "bank conflicts")
    gain = TrialGain(shape=LARGE, before_ms=351, after_ms=after_ms, noise=0.02)
    trial = RepairTrial(
        digest="", kind="padding", summary="Pad it.", state=state, problem=identity_of(fault), gains=[gain]
    )
    results.manifest.record("req_0").trials = [trial.model_copy(update=fields)]
    return printed(results)


def test_a_measured_repair_replaces_the_estimate():
    text = with_trial(TrialState.KEPT, 233, passes=["verify"])
    assert (
        "In a copy that gpt2prof edited, padding the rows took the pass from 351 to 233 ms, and it "
        "still verified." in text
    )
    assert not re.search(r"estimated \S+ ms to bank", text)


def test_a_copy_that_fails_as_its_variant_does_is_not_said_to_verify():
    text = with_trial(TrialState.KEPT, 233, still_fails=["verify"])
    assert "with no new failure" in text and "verified" not in text


def test_a_cause_whose_repair_gained_nothing_is_not_priced():
    assert not re.search(r"loses .* to bank conflicts", with_trial(TrialState.NO_GAIN, 351))


@pytest.mark.slow
@pytest.mark.parametrize("milestone", [2, 3])
def test_what_advise_orders_is_in_neither_the_pdf_nor_the_page(milestone):
    results = load_results(RunFolder.example(FIRST_ATTEMPT, final=milestone == 3))
    orders = {problem.repair for problem in advise(results, ASSIGNMENT) if problem.repair}
    text = text_of(blocks_of(results, milestone))
    assert len(orders) > 5 and [order for order in orders if order in text] == []


@pytest.mark.parametrize("has_sources", [True, False])
def test_the_source_settles_an_online_softmax_that_the_build_left_open(has_sources):
    results = load_results(RunFolder.example(FIRST_ATTEMPT, final=True))
    rules = results.rules["req_4"]
    rules[:] = [
        rule.model_copy(update={"use": "unsettled"}) if rule.rule == "flash-attention" else rule
        for rule in rules
    ]
    if not has_sources:
        results.sources["req_4"].texts.clear()
    narrator = Narrator(results, ASSIGNMENT, Notes(), Palette.of(results.variants), None, 3)
    assert ("does not settle" in (title_remark(narrator, "req_4") or "")) != has_sources


def test_a_wrong_pass_has_its_time_but_no_speedup():
    results = run_of(req_0=PLAIN.having(MATMULS, CONFLICTED))
    results.profiles["req_0", LARGE] = replace(results.profiles["req_0", LARGE], right=False)
    timing = results.timings.pop(("req_0", LARGE))
    text = printed(replace(results, wrong_timings={("req_0", LARGE): timing}))
    assert f"The pass takes {number(timing.ms)} ms, with wrong logits." in text and "The pass is" not in text


@pytest.mark.parametrize(("of_thread", "is_yardstick"), [(TileSize(1, 1), True), (TileSize(4, 4), False)])
def test_a_loss_to_cublas_is_also_set_against_a_plain_kernel(of_thread, is_yardstick, monkeypatch):
    design = KernelDesign("plain", output=OutputTile(TileSize(16, 16), of_thread=of_thread))
    monkeypatch.setattr(
        plain_kernel, "design_of", lambda _, part: design if part.variant == "req_3" else None
    )
    results = run_of(
        PLAIN.having(MATMULS, Kernel("ampere_sgemm", over_floor=2)),
        req_3=PLAIN.having(MATMULS, Kernel("plain", over_floor=40)),
        req_0=PLAIN.having(MATMULS, CONFLICTED),
    )
    text = printed(results)
    found = re.search(r"Against req_3's shared-memory kernel .*, the matmuls are 5.00× faster", text)
    assert bool(found) == is_yardstick


def test_a_lead_over_another_folder_is_not_told_without_its_reversal():
    printing, products = KernelFacts(multiplies=True, prints=True), ["qk", "pv"]
    library = PLAIN.having(products, Kernel("ampere_sgemm", over_floor=10))
    results = run_of(
        PLAIN.having(products, Kernel("printing", over_floor=9000, l1=5, dram=1)),
        (SMALL, LARGE),
        req_1=PLAIN.having(products, Kernel("wmma", over_floor=100)),
        req_2=library.having([(part, SMALL) for part in products], Kernel("ampere_sgemm", over_floor=200)),
    )
    results.manifest.record("baseline").kernels = {f"printing_{part}": printing for part in products}
    results.manifest.record("req_2").changed = ["kernels/attention.cuh"]
    for (name, shape), profile in results.profiles.items():
        results.profiles[name, shape] = replace(profile, printed_lines=9000 if name == "baseline" else 0)
    text = printed(results).partition("## req_2")[2]
    assert "but slower at 4×64" in text and "At 4×64 the order is reversed" in text


def test_two_times_in_one_clause_have_one_unit():
    assert from_to(0.125, 0.08) == "from 0.125 to 0.0800\u00a0ms"
