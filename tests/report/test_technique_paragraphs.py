"""What each technique's section says of a gain, of no effect and of a loss, on made-up runs."""

from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT, LARGE, PLAIN, Kernel, made_up
from report_snapshot import lines_of

from gpt2_prof.analysis.changes import change_of, changes_of
from gpt2_prof.core import metrics
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.optimizations import variant_blocks
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.techniques.technique import Evidence
from gpt2_prof.workloads.generate import Method

MATMUL, ATTENTION = "kernels/matmul.cuh", "kernels/attention.cuh"
LOADS, SHARED = metrics.GLOBAL_LOADS, "launch__shared_mem_per_block_static"
WAITING = "smsp__average_warps_issue_stalled_long_scoreboard_per_issue_active.ratio"
STORES = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
OLD = Kernel("tiled", over_floor=8, l1=97, dram=10, wavefronts=4)
PARTS = ["qkv", "attproj", "fc", "fcproj", "logits"]


def kernel(over_floor=8, more=None, **fields):
    return replace(OLD, over_floor=over_floor, more=more or {}, **fields)


def launch(shared, by_shared, by_registers=6):
    limits = {"warps": 8, "blocks": 16, "shared_mem": by_shared, "registers": by_registers}
    values = {f"launch__occupancy_limit_{name}": blocks for name, blocks in limits.items()}
    return values | {SHARED: shared, "launch__shared_mem_per_block_dynamic": 0, metrics.REGISTERS: 40}


def with_files(results, **changed):
    """Gives each variant its own version of these files, and the baseline's of the others."""
    for record in results.manifest.variants:
        record.changed = changed.get(record.name, [])
        names = (MATMUL, ATTENTION, "gpt2.cuh")
        record.files = {name: record.name if name in record.changed else "plain" for name in names}
    return results


def blocks_of(results, variant):
    narrator = Narrator(results, ASSIGNMENT, Notes(), Palette.of(results.variants, results.flagged), None)
    return variant_blocks(narrator, variant)


def printed(blocks):
    return " ".join(lines_of(block for block in blocks if block.in_pdf)).replace("\u00a0", " ")


def told(technique, before, after, edited=MATMUL, **facts):
    """Return the PDF's subsection on a folder that has this technique."""
    if isinstance(before, Kernel):
        before, after = PLAIN.having(PARTS, before), PLAIN.having(PARTS, after)
    name = next(name for name, overlay in ASSIGNMENT.overlays.items() if overlay.technique == technique)
    results = with_files(made_up({"baseline": before, name: after}, [LARGE]), **{name: [edited]})
    results.rules[name].append(RuleResult.of(technique, "pass", "", **facts))
    return printed(blocks_of(results, name))


SAME = "no faster: the L1 and shared-memory pipeline is 97% busy"
CASES = [
    ("padding", OLD, kernel(4, wavefronts=1), ["loses its bank conflicts", "against 4.00×", "2.00× faster"]),
    ("padding", OLD, kernel(6, wavefronts=2), ["some remain"]),
    ("padding", OLD, OLD, ["keeps its bank conflicts", SAME]),
    ("padding", kernel(wavefronts=1), kernel(wavefronts=1), ["had no bank conflicts to remove", SAME]),
    (
        "padding",
        kernel(more=launch(32768, 3)),
        kernel(10, launch(33792, 2), wavefronts=1),
        ["1.25× slower", "room for 2 blocks on an SM, not 3"],
    ),
    ("padding", kernel(more=launch(8192, 9)), kernel(4, launch(8448, 8)), ["cost no occupancy"]),
    ("padding", kernel(60, wavefronts=0), kernel(wavefronts=1), ["does not measure padding"]),
    (
        "padding",
        kernel(more={metrics.GLOBAL_SECTORS + "_ideal": 16000}),
        kernel(2, wavefronts=1),
        ["4.00× less global data", "not due to padding alone"],
    ),
    ("swizzling", OLD, kernel(4, wavefronts=1), ["loses its bank conflicts", "2.00× faster"]),
    ("swizzling", OLD, kernel(wavefronts=0), ["no use of shared memory"]),
    (
        "swizzling",
        kernel(more={metrics.INSTRUCTIONS: 1e6}),
        kernel(10, {metrics.INSTRUCTIONS: 2e6}, wavefronts=8),
        ["gains bank conflicts", "slower", "2.00× as many instructions"],
    ),
    ("constant-memory", OLD, kernel(4), ["50% of the global loads are gone @", "2.00× faster"]),
    ("constant-memory", OLD, kernel(more={LOADS: 4000}), ["but they were cheap ones", SAME]),
    (
        "constant-memory",
        OLD,
        kernel(16, {metrics.CONSTANT_LOADS: 10, metrics.CONSTANT_REQUESTS: 160}),
        ["replace no global load", "16.0 requests", "2.00× slower"],
    ),
    ("restrict", OLD, kernel(4), ["global loads fall from 8,000 to 4,000", "2.00× faster"]),
    ("restrict", OLD, OLD, ["8,000 global loads all remain", SAME]),
    ("restrict", OLD, kernel(10, occupancy=25), ["1.25× slower", "Occupancy falls from 50% to 25%"]),
    (
        "cp-async",
        kernel(more={metrics.REGISTERS: 96}),
        kernel(4, {metrics.ASYNC_COPIES: 500, WAITING: 0.2, metrics.REGISTERS: 64}),
        ["as overlapping intends", "Registers Per Thread | 96 | 64", "2.00× faster"],
    ),
    ("cp-async", OLD, kernel(more={metrics.ASYNC_COPIES: 500}), ["shows no overlap", SAME]),
    ("cp-async", OLD, kernel(4, {metrics.ASYNC_COPIES: 0}), ["counts no `cp.async`"]),
    (
        "cp-async",
        OLD,
        kernel(10, {metrics.ASYNC_COPIES: 500}, wavefronts=8, sectors=32),
        ["1.25× slower", "8.00× the ideal wavefronts against 4.00×", "32 sectors"],
    ),
    (
        "block-order",
        kernel(dram=90, more={metrics.DRAM_READS: 9e9, metrics.L2_HITS: 50}),
        kernel(4, {metrics.DRAM_READS: 1e9, metrics.L2_HITS: 95}),
        ["L2 Hit Rate | 50% | 95%", "falls from 9.00 GB to 1.00 GB", "2.00× faster"],
    ),
    ("block-order", OLD, OLD, ["DRAM traffic stays", "no clear change", "DRAM was only 10% busy"]),
    ("block-order", OLD, kernel(10, {metrics.DRAM_READS: 9e9}), ["DRAM traffic rises", "slower"]),
    ("configuration-sweep", OLD, kernel(4, blocks=1000), ["from 4,000 blocks to 1,000 blocks", "faster"]),
    ("configuration-sweep", OLD, OLD, ["none of the others", SAME]),
    (
        "cutlass",
        OLD,
        kernel(
            4, launch(49152, 2), name="Kernel<GemmShape<(int)128, (int)64, (int)16>>", tensor=70, blocks=48
        ),
        ["128×64×16", "21.3 FLOP", "2 blocks, limited by shared memory", "70% busy", "only 48 blocks"],
    ),
    ("cutlass", OLD, kernel(16), ["without tensor cores", "2.00× slower"]),
    (
        "raw-mma",
        OLD,
        kernel(4, {metrics.MATRIX_LOADS: 900}, tensor=60),
        ["0% to 60%", "× faster in the matmuls"],
    ),
    ("raw-mma", OLD, OLD, ["tensor cores are idle", SAME]),
    ("fused-epilogue", OLD, kernel(4), ["GELU still has 3 launches"]),
]


@pytest.mark.parametrize(("technique", "before", "after", "phrases"), CASES)
def test_a_paragraph_says_what_the_counters_show(technique, before, after, phrases):
    text = told(technique, before, after)
    assert [phrase for phrase in phrases if phrase not in text] == [], text


@pytest.mark.parametrize("technique", [key for key, one in TECHNIQUES.items() if one.in_forward_pass])
@pytest.mark.parametrize("without", [["counters"], ["launches", "api_calls"]])
def test_a_paragraph_needs_neither_profiler(technique, without):
    variants = {"baseline": PLAIN, "mine": PLAIN.having(PARTS, OLD)}
    results = made_up(variants, [LARGE], without)
    evidence = Evidence(results, ASSIGNMENT, changes_of(results, "mine"), False, lambda _: True, "mine")
    assert "None" not in (TECHNIQUES[technique].paragraph(evidence) or "")


def test_the_mapping_of_threads_is_that_of_the_instruction_in_the_build():
    assert "columns t and t + 4" in told(
        "raw-mma", OLD, kernel(tensor=60), mma_shapes=["m16n8k8"], formats=["TF32"]
    )
    assert "lane holds" not in told("raw-mma", OLD, kernel(tensor=60))


@pytest.mark.parametrize(
    ("before", "after", "phrases"),
    [
        (
            5,
            4,
            ["from 1.25× to 1.00× the ideal", "loses its excess", "caches had absorbed it", "scattered"],
        ),
        (5, 5, ["No part at 4×1024 touches clearly fewer sectors"]),
    ],
)
def test_alignment_is_judged_in_every_part(before, after, phrases):
    old, new = (PLAIN.having(["gelu", "residual"], Kernel(sectors=sectors)) for sectors in (before, after))
    text = told("host-alignment", old, new, "gpt2.cuh")
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def flash(over_floor, stored):
    one = Kernel("flash", over_floor, l1=90, more={STORES: stored / 32, metrics.DRAM_READS: 50e6})
    return PLAIN.having(["layout", "qk", "softmax"], None).having(["pv"], one)


def test_flash_attention_is_set_against_the_sum_of_what_it_replaces():
    results = made_up({"baseline": PLAIN, "req_4": flash(3, 0)}, [LARGE])
    change = change_of(results, "req_4", LARGE)
    ((old, new),) = change.pairs
    parts = change.before.among(["layout", "qk", "softmax", "pv"])
    assert new.name == "attention" and old.ms == pytest.approx(sum(part.ms for part in parts))
    assert old.counters.dram_bytes == pytest.approx(sum(part.counters.dram_bytes for part in parts))


@pytest.mark.parametrize(
    ("after", "phrases"),
    [
        (
            flash(3, 13e6),
            ["3 launches a pass", "less DRAM traffic", "stay on the chip", "faster in attention"],
        ),
        (flash(900, 200e6), ["slower: the L1", "stores touch 200 MB"]),
        (PLAIN, ["still has a softmax kernel"]),
    ],
)
def test_flash_attention(after, phrases):
    text = told("flash-attention", PLAIN, after, ATTENTION)
    assert [phrase for phrase in phrases if phrase not in text] == [], text
    assert ("stay on the chip" in text) == ("stay on the chip" in phrases)


def test_a_fused_epilogue_is_set_against_the_matmul_and_gelu():
    before = PLAIN.having(["fc"], OLD)
    text = told("fused-epilogue", before, before.having(["gelu"], None))
    assert "GELU's 3 launches are gone" in text and "DRAM traffic falls" in text


def section(results, variant):
    heading, *rest = blocks_of(results, variant)
    charts = [block for block in rest if isinstance(block, Chart) and block.name.startswith("change-")]
    return heading.text, printed(rest), charts


def padded_run(name="op_12", basis_files=(MATMUL, ATTENTION)):
    tiled = PLAIN.having(PARTS, OLD)
    own_attention = tiled.having(["qk", "pv"], OLD) if ATTENTION in basis_files else tiled
    padded = replace(PLAIN.having(PARTS, kernel(4, wavefronts=1)), against="req_0")
    results = made_up({"baseline": PLAIN, "req_0": own_attention, name: padded}, [LARGE])
    return with_files(results, **{"req_0": list(basis_files), name: [MATMUL]})


@pytest.mark.slow
def test_only_the_files_that_were_taken_over_are_set_against_the_basis():
    heading, text, (chart,) = section(padded_run(), "op_12")
    assert "2.00× faster than req_0 in the matmuls" in heading
    assert "also differ in `attention.cuh`" in text and "The pass is" not in text
    assert [row[1] for row in chart.rows] == PARTS and "over req_0" in chart.caption


@pytest.mark.slow
def test_the_whole_pass_is_compared_if_nothing_else_differs():
    results = padded_run(basis_files=[MATMUL])
    ratio = results.speedup("op_12", LARGE, "req_0").ratio
    assert f"The pass is {ratio:.2f}× faster" in section(results, "op_12")[1]


def test_a_file_that_is_copied_from_a_third_overlay_earns_no_credit():
    better = PLAIN.having(["qk", "pv"], OLD)
    mine = replace(better.having(PARTS, kernel(4)), against="req_0")
    variants = {"baseline": PLAIN, "req_0": PLAIN.having(PARTS, OLD), "req_4": better, "op_12": mine}
    results = with_files(
        made_up(variants, [LARGE]), req_0=[MATMUL], req_4=[ATTENTION], op_12=[MATMUL, ATTENTION]
    )
    results.manifest.record("op_12").files[ATTENTION] = "req_4"
    change = change_of(results, "op_12", LARGE)
    assert (change.touched, change.whole) == (PARTS, False)


def ruled(results, variant, rule, **facts):
    results.rules[variant].append(RuleResult.of(rule, "warning", "", **facts))
    return section(results, variant)


@pytest.mark.slow
def test_the_technique_in_the_build_gets_the_credit():
    heading, text, _ = ruled(padded_run("op_11"), "op_11", "title", technique="padding")
    assert heading.startswith("op_11, shared-memory padding, by its build: 2.00× faster")
    assert "listed as swizzling" in text and "loses its bank conflicts" in text


@pytest.mark.slow
def test_a_technique_that_is_used_nowhere_gets_none():
    heading, text, _ = ruled(padded_run("op_11"), "op_11", "swizzling", use="unused")
    assert heading == "op_11, swizzling: not found in its build"
    assert "does not show swizzling" in text and "loses its bank conflicts" not in text


@pytest.mark.slow
def test_a_technique_that_the_build_leaves_open_is_said_to_be_open():
    _, text, _ = ruled(padded_run(), "op_12", "padding", use="unsettled")
    assert "does not settle whether it uses shared-memory padding" in text and "bank conflicts" in text


def test_a_merged_overlay_has_no_verdict():
    results = made_up({"baseline": PLAIN, "op_12": PLAIN}, [LARGE])
    heading, text, _ = ruled(results, "op_12", "changes", merged=True)
    assert heading.endswith("no different from the baseline") and "merged into the root" in text


def test_a_folder_whose_code_never_runs_gets_no_speedup():
    results = made_up({"baseline": replace(PLAIN, gap_ns=90_000), "req_0": PLAIN}, [LARGE])
    results.rules["req_0"].append(RuleResult.of("changes", "failure", ""))
    heading, text, _ = section(results, "req_0")
    assert results.speedup("req_0", LARGE)
    assert heading.endswith("the pass runs none of its code") and "The pass is" not in text


@pytest.mark.parametrize("without", [[], ["launches", "api_calls", "counters"]])
@pytest.mark.parametrize("in_the_root", [False, True])
def test_a_forward_pass_is_no_verdict_on_the_cache(without, in_the_root):
    results = made_up({"baseline": PLAIN, "req_6": PLAIN.having(PARTS, OLD)}, [LARGE], without)
    results.manifest.record("req_6").generation = Method.GLOBALS
    if in_the_root:
        results.manifest.record("baseline").generation = Method.GLOBALS
    heading, text, _ = section(results, "req_6")
    assert "×" not in heading and "The pass is" not in text and "close" not in text
