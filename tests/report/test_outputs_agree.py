"""`compare`, the PDF and the HTML give the same figures, and withhold the same speedups."""

import re
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest
from analysis.made_up_runs import FIVE, LARGE, SMALL, made_up
from final_runs import final_run
from report_snapshot import lines_of

from gpt2_prof.analysis.comparison import Obstacle
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.compare.pairs import Pair
from gpt2_prof.core import metrics
from gpt2_prof.core.units import FAULT_MARK, times
from gpt2_prof.core.words import pretty_shape
from gpt2_prof.diagnoses.time_lost import own_faults
from gpt2_prof.report.blocks import Table
from gpt2_prof.report.document import compose
from gpt2_prof.report.interactive.cases import cases_of
from gpt2_prof.report.interactive.kernel_tables import kernel_tables
from gpt2_prof.report.interactive.line_counts import counts_by_line
from gpt2_prof.report.interactive.side_by_side import side_by_side
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.summary import summary_table
from gpt2_prof.report.terminal.variant_changes import sections
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.workspace.assignment import BUNDLED, Assignment, with_bundled_titles
from gpt2_prof.workspace.config import read_toml

FINAL_ATTEMPT = RunFolder.example(FIRST_ATTEMPT, final=True)
RELEASED = RunFolder(Path(__file__).parent.parent / "released" / "measured_run")
recorded = cache(load_results)
RUNS = {
    "untimed": lambda: made_up(FIVE, without=["timings"]),
    "made-up": lambda: final_run(["req_0", "req_1", "req_5", "req_6", "op_12"], [], racy=["req_1"]),
    "released": lambda: recorded(RELEASED),
    "first attempt": lambda: recorded(RunFolder.example(FIRST_ATTEMPT)),
    "final attempt": lambda: recorded(FINAL_ATTEMPT),
}
EACH_RUN = [pytest.param(name, marks=pytest.mark.slow if "attempt" in name else ()) for name in RUNS]


def compared(results, first, second):
    return sections(Pair(results, first, results, second), Path())


def final_report(results):
    assignment = with_bundled_titles(Assignment.model_validate(read_toml(BUNDLED)))
    prototypes = load_prototypes(FINAL_ATTEMPT, "another GPU")
    return compose(results, assignment, Notes(), prototypes, None, 3)


def quoted(text):
    return re.search(r"\S+× (?:faster|slower)|too close to call|no clear change|$", text)[0]


def terminal_verdict(shown, results, shape):
    """Return the cell of `compare A B` that has the whole pass's verdict."""
    if results.timings:
        return next((row[3] for row in shown[1][1][1] if row[0] == str(shape)), "")
    return next(table[1][-1][-1] for about, table in shown if f"part at {pretty_shape(shape)} " in about)


@pytest.mark.parametrize("run", EACH_RUN)
def test_compare_and_the_html_agree_on_every_pair(run):
    results = RUNS[run]()
    html = side_by_side(results)
    for (i, first), (j, second) in combinations(enumerate(html.variants), 2):
        shown = compared(results, first, second)
        for shape, sheet in zip(reversed(results.shapes), html.sheets, strict=True):
            verdict, given = sheet.verdicts[i, j], not results.compare(second, shape, first).obstacles
            assert quoted(verdict) == quoted(terminal_verdict(shown, results, shape))
            assert bool(quoted(verdict)) == given == (not results.compare(first, shape, second).obstacles)
            if not given and any((name, shape) in results.timings for name in (first, second)):
                assert verdict.partition("because")[2] in shown[1][0]


@pytest.mark.parametrize("run", EACH_RUN)
def test_page_1_and_the_summary_give_the_same_speedups(run):
    results = RUNS[run]()

    def expected(variant, shape, over):
        pair = results.compare(variant, shape, over)
        ratio = pair.speedup.ratio if pair.speedup else pair.gpu_speedup
        return [times(ratio)] if ratio else []

    table = next(b for b in final_report(results) if isinstance(b, Table) and b.name == "variants")
    page_1 = {row[0].removesuffix(FAULT_MARK): row for row in table.rows}
    summary = {row[0]: row for row in summary_table(results)[1]}
    for name in results.measured[1:]:
        variant = results.variant(name)
        basis = variant.against if len(variant.overlays) == 1 else "baseline"
        for shape, cell in zip(results.main_shapes, page_1[name][3::2], strict=False):
            # A dagger marks the ratio of the changed kernels alone.
            assert re.findall(r"[\d.]+×(?!†)", cell) == expected(name, shape, basis)
        for shape, cell in zip(results.shapes, summary[name][2::2], strict=False):
            assert re.findall(r"[\d.]+×", cell) == expected(name, shape, "baseline")


def test_each_reason_for_no_speedup():
    results = RUNS["made-up"]()
    del results.timings["req_0", SMALL]
    assert results.compare("req_0", SMALL).obstacles == [Obstacle.UNMEASURED]
    assert results.compare("req_5", LARGE).obstacles == [Obstacle.NOT_IN_PASS]
    assert results.compare("req_0", LARGE, over="req_6").obstacles == [Obstacle.NOT_IN_PASS]
    assert results.compare("op_12", LARGE, over="req_0").obstacles == [Obstacle.OTHER_FILES]
    racy = results.compare("req_1", LARGE)
    assert racy.speedup and [side.variant for side in racy.faulty] == ["req_1"]


def test_a_stack_has_a_speedup_over_the_unused_overlay_that_it_contains():
    results = final_run(["req_0", "req_6"], ["req_0+req_6"])
    assert results.speedup("req_0+req_6", LARGE, over="req_6").verdict == "faster"


def test_the_cache_has_a_speedup_in_generation():
    about, (_, (*_, row)) = compared(RUNS["made-up"](), "baseline", "req_6")[1]
    assert about.count("forward pass") == 1
    assert row[0].endswith("(generation)") and row[3].endswith("× faster")


def test_every_metric_is_collected():
    read = {name for metric in metrics.TABLE for name in (*metric.names, metric.over) if name}
    for_techniques = {getattr(metrics, name) for name in ("ASYNC_COPIES", "MATRIX_LOADS")}
    for_techniques |= {metrics.CONSTANT_LOADS, metrics.CONSTANT_REQUESTS}
    assert read - set(metrics.METRICS) == {*for_techniques, *Counters.sm_busy.names}


@pytest.mark.slow
def test_scattered_copies_are_no_bank_conflicts():
    results = recorded(FINAL_ATTEMPT)
    counters = results.profiles["op_17", results.shapes[-1]].parts["fc"].counters
    sampled = Counters.merged([counters], scale=12)
    assert Counters.conflict_excess.cell(counters) == Counters.conflict_excess.cell(sampled) == "1.18×"
    assert Counters.conflict_excess.cell(replace(counters, lines=())) == "2.82×"
    lines = counts_by_line(counters).by_place.values()
    shared = [excess.ratio for line in lines for excess in line.excesses if excess.access == "shared"]
    assert shared == [4] and max(n.wavefronts / (n.ideal_wavefronts or 1) for n in counters.lines) == 32


@pytest.mark.slow
def test_all_four_outputs_print_one_figure_for_bank_conflicts():
    """With half the ideal, op_17 has conflicts enough for every output to name them."""
    results = load_results(FINAL_ATTEMPT)
    for part in results.profiles["op_17", results.shapes[-1]].parts.values():
        if part.counters and part.counters.async_copies:
            part.counters.values[metrics.SHARED_WAVEFRONTS + "_ideal"] /= 2
    rows = (row for table in kernel_tables(cases_of(results)) for row in table.rows)
    outputs = {
        "advise": [fault.statement for fault in own_faults(results, "op_17")],
        "compare": [table for _, table in compared(results, "op_12", "op_17")],
        "PDF": [line for line in lines_of(final_report(results)) if "wavefronts" in line],
        "HTML": [row.values for row in rows if row.variant == "op_17"],
    }
    for name, output in outputs.items():
        assert "2.35×" in str(output) and "5.65×" not in str(output), name


@pytest.mark.slow
def test_compare_names_the_handles_as_advise_does():
    results = recorded(RunFolder.example(FIRST_ATTEMPT))
    (handles,) = (fault for fault in own_faults(results, "req_2") if "cublasCreate" in fault.name)
    for names in (("baseline", "req_2"), ("req_2", "baseline")):
        (own,) = (about for about, _ in compared(results, *names) if "only req_2 has" in about)
        assert handles.statement.replace("`", "") in own
    assert "cublasCreate" not in str(compared(results, "req_2", "req_2+req_3"))
