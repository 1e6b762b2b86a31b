"""What the HTML report adds, before any markup."""

from dataclasses import replace

import pytest
from final_runs import final_run
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core.units import percent
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.report.advice import lines_of
from gpt2_prof.report.interactive import source_files
from gpt2_prof.report.interactive.cases import cases_of
from gpt2_prof.report.interactive.kernel_tables import kernel_tables
from gpt2_prof.report.interactive.side_by_side import side_by_side
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder


@pytest.fixture(scope="module")
def recorded():
    return load_results(RunFolder.example())


def sources_of(results):
    return source_files.source_files(results, cases_of(results), cited=())


@given(st.lists(st.sampled_from(["a", "/*", "*/", "//", '"', "\\", "\n", "\r\n", "\f"])))
def test_a_listing_has_every_line_as_it_is(pieces):
    text = "".join(pieces) + "end"
    lines = source_files.SourceFile("a.cuh", text, "baseline").lines
    assert ["".join(piece.text for piece in line) for line in lines] == text.replace("\r", "").split("\n")


@pytest.mark.slow
def test_a_lines_warp_time_is_the_one_that_a_diagnosis_quotes(recorded):
    shown = {
        ((file.path, line), f"{percent(count.warp_time)} of warp time")
        for file in sources_of(recorded).files
        for reading in file.readings
        for line, count in reading.counts.items()
    }
    limits = filter(None, (limiter_of(part, recorded) for part in recorded.all_parts))
    lines = (line for limit in limits for line in lines_of(limit))
    quoted = {
        (line.place, remark) for line in lines for remark in line.remarks if remark.endswith("of warp time")
    }
    assert quoted and quoted <= shown


@pytest.mark.slow
def test_too_much_source_keeps_the_files_with_counters(recorded, monkeypatch):
    whole = sources_of(recorded).files
    counted = [file.path for file in whole if file.readings]
    monkeypatch.setattr(source_files, "MAX_CHARACTERS", sum(len(f.text) for f in whole if f.readings))
    kept, left_out = sources_of(recorded)
    assert [file.path for file in kept] == counted and len(kept) + len(left_out) == len(whole)


@pytest.mark.slow
def test_a_wrong_op_shows_no_time_and_no_counters(recorded):
    key = "req_0", recorded.shapes[-1]
    parts = recorded.profiles[key].parts
    wrong = replace(
        recorded.profiles[key], parts={**parts, "fc": replace(parts["fc"], wrong=True)}, right=False
    )
    timings = {own: timing for own, timing in recorded.timings.items() if own != key}
    results = replace(recorded, profiles={**recorded.profiles, key: wrong}, timings=timings)
    (timed,), counted = (
        [row for row in table.rows if (row.variant, row.op) == ("req_0", "fc matmul")]
        for table in kernel_tables(cases_of(results))[:2]
    )
    assert [value.text for value in timed.values] == ["wrong", "–", "–", "12", "–"] and not counted
    sheet = side_by_side(results).sheets[0]
    cells = {title: entries[1].text for title, entries in sheet.rows.items()}
    assert [cells[title] for title in ("Timed pass", "GPU time", "fc matmul")] == [None, None, "wrong"]
    assert "No speedup" in sheet.verdicts[0, 1]


def test_a_variant_that_builds_on_another_says_so():
    verdicts = side_by_side(final_run(["req_0", "op_12"], [])).sheets[0].verdicts
    assert "takes over from req_0" in verdicts[0, 2]
    assert "No speedup" in verdicts[1, 2]  # page 1 compares only the kernels that it changed


@pytest.mark.slow
def test_a_stack_has_the_pdfs_speedup_over_what_it_was_built_on():
    sides = side_by_side(load_results(RunFolder.example(FIRST_ATTEMPT, final=True)))
    columns = sides.variants.index("req_2"), sides.variants.index("req_2+op_8")
    assert sides.sheets[0].verdicts[columns] == "req_2+op_8 is 1.03× faster than req_2."


@pytest.mark.slow
def test_a_fused_part_stands_beside_the_sum_of_what_it_replaces():
    sides = side_by_side(load_results(RunFolder.example(final=True)))
    rows, flash = sides.sheets[0].rows, sides.variants.index("req_4")
    steps = ["attention QKᵀ", "softmax", "attention PV", "head permutes"]
    assert rows["attention"][0].ms == pytest.approx(sum(rows[step][0].ms for step in steps))
    assert {rows[step][flash].remark for step in steps} == {"within attention"}
    assert sides.generation[0].verdicts[0, flash] == "This run generates no text with req_4."
