"""The final report, its notes, and the advice that goes with it."""

import json
import re
from dataclasses import replace
from itertools import takewhile

import pytest
from analysis.made_up_runs import ASSIGNMENT, LARGE
from pypdf import PdfReader
from report.final_runs import BEST, CACHED, final_run
from report.report_snapshot import lines_of

from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.analysis.stacking import final_variant, main_path
from gpt2_prof.core.units import times
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.report.advice import advice_json
from gpt2_prof.report.blocks import Chart, Heading, Table, TeamText
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.document import compose
from gpt2_prof.report.notes.missing import unwritten_sections
from gpt2_prof.report.notes.parsing import parse_notes, read_notes, team_notes
from gpt2_prof.report.notes.scaffold import write_scaffold
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.combinations import combinations
from gpt2_prof.report.sections.generation import generation_blocks
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.outlook import findings
from gpt2_prof.report.sections.outside_pass import outside_the_pass
from gpt2_prof.report.summary import summary_table
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.manifest import Step
from gpt2_prof.workloads.generate import Method

pytestmark = pytest.mark.slow


def report_of(results, notes=None, milestone=3):
    return compose(results, ASSIGNMENT, Notes() if notes is None else notes, Prototypes(), None, milestone)


def text_of(blocks):
    return "\n".join(lines_of(blocks)).replace("\u00a0", " ")


def exhibit(blocks, name):
    return next(block for block in blocks if isinstance(block, Chart | Table) and block.name == name)


def sections(blocks):
    return [block.text for block in blocks if isinstance(block, Heading) and block.level == 1]


@pytest.fixture(scope="module")
def whole():
    results = final_run()
    return results, report_of(results)


def test_it_has_the_five_topics_and_no_proposals(whole):
    _, report = whole
    assert sections(report) == [
        "The baseline",
        "Each optimization",
        "How the optimizations combine",
        "The final kernels against the baseline",
        "Findings",
        "Verification",
        "Reproducing the results",
        "Appendix: method",
    ]
    text = text_of(report)
    assert not re.search("propos|next milestone", text, re.IGNORECASE)
    assert "`gpt2prof run --milestone 3`" in text


@pytest.mark.parametrize("cache", [[], ["req_6"]])
def test_the_findings_are_cited_by_their_own_number(cache):
    blocks = report_of(final_run(["req_2", "op_12", *cache], ["req_2+op_12"]))
    assert set(re.findall(r"[Ss]ection (\d+|#)", text_of(blocks))) == {
        str(sections(blocks).index("Findings") + 1)
    }


def test_the_path_sets_each_steps_gain_against_its_gain_alone(whole):
    results, report = whole
    assert [step.after for step in main_path(results)] == ["req_2", "req_2+req_3", BEST, CACHED]
    ms = {name: timing.ms for (name, shape), timing in results.timings.items() if shape == LARGE}
    rows = {row[1]: row[3:] for row in exhibit(report, "path").rows if row[0] == LARGE}
    assert rows[BEST] == pytest.approx([ms["req_2+req_3"] / ms[BEST], ms["baseline"] / ms["req_4"]])
    assert CACHED not in rows
    told = {line.split()[1]: line for line in lines_of(report) if line.startswith("Adding ")}
    assert "either way" in told["req_3"]
    assert "req_4's `attention.cuh` replaces req_2's" in told["req_4"] and "overlap" in told["req_4"]
    assert "50.0× when recomputing, and 10.0× with the cache" in told["req_6"]
    assert "req_6's `attention.cuh` replaces req_4's" in told["req_6"]
    assert f"{times(ms['req_2'] / ms['req_2+req_3'])} faster" in told["req_3"]


def test_stacks_that_the_team_names_count_too_and_one_that_hinders_is_told_so():
    stacks = ["req_2+op_12", "req_2+req_3", "req_0+req_3"]
    blocks = report_of(final_run(["req_0", "req_2", "req_3", "op_12"], stacks, automatic=False))
    assert len(exhibit(blocks, "stacks").rows) == 3
    hinders = next(line for line in lines_of(blocks) if line.startswith("Adding op_12"))
    assert "slower (alone:" in hinders and text_of(blocks).count("faster code") == 1
    assert "The run added" not in text_of(blocks)


def test_a_faulty_stack_is_never_the_final_one():
    assert final_variant(final_run(racy=[BEST, CACHED])) == "req_2+req_3"


def test_the_final_kernels_are_traced_to_their_folders(whole):
    rows = {row[0]: row[1:] for row in exhibit(whole[1], "final-kernels").rows}
    assert [rows[name][0] for name in ("fc matmul", "attention", "layernorm")] == ["req_2", "req_4", "req_3"]
    assert rows["GELU"][0] == "baseline" and rows["GELU"][3] == "same"
    base = whole[0].profiles["baseline", LARGE]
    assert float(rows["attention"][1]) == pytest.approx(base.ms_of(["qk", "softmax", "pv", "layout"]), 0.01)


def test_what_a_forward_pass_does_not_use_is_neither_a_gain_nor_a_failure(whole):
    results, report = whole
    rows = {row[0]: row[1:] for row in exhibit(report, "variants").rows}
    assert "cache off" in rows["req_6"][0] and "cache off" in rows[CACHED][0]
    assert "not in the pass" in rows["req_5"][0]
    for name in ("req_5", "req_6"):
        assert rows[name][2] == rows[name][4] == "–" and rows[name][-1] == "passed"
    terminal = {row[0]: row[2] for row in summary_table(results)[1]}
    assert (terminal["req_5"], terminal["req_6"]) == ("same pass", "cache off") and "off" in terminal[CACHED]


def test_an_overlay_is_not_credited_with_the_gain_of_what_it_builds_on():
    blocks = report_of(final_run(["req_0", "op_12"], []))
    row = next(row for row in exhibit(blocks, "variants").rows if row[0] == "op_12")
    assert row[1].endswith("over req_0") and row[5] == "2.00×†"
    assert "op_12 (shared-memory padding built on req_0)" in text_of(blocks)


def test_eighteen_variants_have_a_colour_each(whole):
    assert len(set(Palette.of(whole[0].variants).colours.values())) == len(whole[0].variants) == 18


NOTES = """\
# req_2
We call cuBLAS.
## Difficulties
<!-- a comment is no text -->
# req_4
## How we did it
Tiles of 32 keys.
## Difficulties
- The rescaling.
# Proposal: BF16
Halve the bytes.
"""


def test_the_teams_text_appears_under_its_optimization_and_none_is_lost_silently():
    results = final_run(["req_2", "req_4"], [])
    notes = parse_notes(NOTES + "# Generation\nIt was slow.\n", results.variants)
    blocks = report_of(results, notes)
    start = next(n for n, block in enumerate(blocks) if getattr(block, "variant", None) == "req_4")
    own = takewhile(lambda block: not isinstance(block, Heading), blocks[start + 1 :])
    assert re.search("How we did it.*Tiles of 32.*Difficulties.*rescaling", repr(list(own)))
    team = repr([block for block in blocks if isinstance(block, TeamText)])
    assert team.count("Difficulties") == 1 and "Halve" not in team
    (missing,) = unwritten_sections(results, notes, 3)
    assert missing.headline == "The notes on req_2 do not say what the difficulties were."
    assert [any(words in remark for remark in notes.remarks) for words in ("'BF16'", "# generation")] == [
        True
    ] * 2


def test_the_scaffold_asks_for_both_topics_and_advice_points_at_their_lines(tmp_path):
    results, path = final_run(["req_2", "req_4"], ["req_2+req_4"]), tmp_path / "report-notes.md"
    first, _ = unwritten_sections(results, team_notes(None, tmp_path, results.variants), 3)
    assert first.place is None and "--scaffold" in first.repair
    write_scaffold(path, results.variants, 3)
    assert not read_notes(path, results.variants) and "Proposal" not in path.read_text()
    path.write_text(path.read_text().replace("# req_2\n", "# req_2\nWe call cuBLAS.\n"))
    found = [
        advice_json(problem)
        for problem in unwritten_sections(results, team_notes(None, tmp_path, results.variants), 3)
    ]
    lines = path.read_text().split("\n")
    assert [(one["variant"], lines[one["line"] - 1]) for one in found] == [
        ("req_2", "## Difficulties"),
        ("req_4", "## How"),
    ]


@pytest.mark.parametrize(
    ("method", "function", "line"),
    [(Method.GLOBALS, "attention_forward", 2), (Method.OWN_LOOP, "gpt2_step", 3)],
)
def test_a_cache_bug_is_named_at_the_function_that_handles_the_cache(method, function, line):
    results, bug = final_run(["req_6"], []), "the layers share one cache; its index must include the layer"
    record = results.manifest.record("req_6")
    record.generation, record.steps["verify"] = method, Step(state="failed")
    problem = "40 of 100 values are wrong, after the step at position 17"
    results.checks["req_6"].append(
        Check(op="generate", site="generate", shape="2x17+8", passed=False, problem=problem, cause=bug)
    )
    code = "\nvoid attention_forward(float* out) {}\nvoid gpt2_step(GPT2* model) {}\n"
    results = replace(results, sources={**results.sources, "req_6": TeamSource(record, {"req_6": code})})
    advice = advice_json(advise(results, ASSIGNMENT)[0])
    assert (advice["file"], advice["line"]) == ("kernels_req_6/attention.cuh", line)
    assert bug in advice["problem"] and "position 17" in advice["problem"] and function in advice["fix"]
    assert summary_table(results)[1][1][-2] == "FAILED in generation"
    assert f"kernels_req_6/attention.cuh:{line}" in text_of(report_of(results))


def test_the_commands_follow_the_milestone(gpt2prof, tmp_path):
    done = gpt2prof("report", "--example", "--milestone", 3, "--team", "Warp Speed")
    assert done.returncode == 0, done.stderr
    pages = PdfReader(tmp_path / "report" / "Warp_Speed_Final_Report.pdf").pages
    assert "final report" in pages[0].extract_text()

    (tmp_path / "gpt2prof.toml").write_text("milestone = 3\n")
    (tmp_path / "own.md").write_text(NOTES)
    for flags, expected in (
        (["--notes", "own.md"], ["req_1", "req_5", "req_6", "fastest"]),
        (["--milestone", 2], []),
    ):
        found = json.loads(gpt2prof("advise", "--example", "--json", *flags).stdout)
        assert [one["variant"] for one in found if one["problem"].startswith("The notes")] == expected


def narrator_of(results, notes=None):
    return Narrator(results, ASSIGNMENT, notes or Notes(), Palette.of(results.variants), None, 3)


def test_the_cache_leads_with_its_rate_and_is_told_once():
    narrator = narrator_of(final_run(["req_6"], []))
    result, body = outside_the_pass(narrator, "req_6")
    assert result == "200 tokens/s, 10.0× the rate of recomputing"
    assert exhibit(body, "decode").in_pdf and not exhibit(body, "generation").in_pdf
    assert generation_blocks(narrator) is None


def test_a_cache_that_the_baseline_has_too_is_not_set_against_recomputing():
    results = final_run(["req_6"], [])
    results.manifest.record("baseline").generation = Method.GLOBALS
    result, body = outside_the_pass(narrator_of(results), "req_6")
    assert result == "200 tokens/s" and "with a cache of its own" in text_of(body)


def test_a_faster_prompt_is_not_credited_to_the_cache():
    assert "part of the gain comes from other changes" in text_of(
        outside_the_pass(narrator_of(final_run(["req_6"], [])), "req_6")[1]
    )


def test_notes_on_generation_keep_its_section():
    results = final_run(["req_6"], [])
    notes = parse_notes("# Generation\nIt was slow.\n", results.variants)
    blocks = report_of(results, notes)
    start = next(n for n, block in enumerate(blocks) if getattr(block, "text", "") == "Generating text")
    assert "It was slow" in repr(blocks[start + 1])


def test_generation_without_a_caches_subsection_has_its_own_section():
    blocks = generation_blocks(narrator_of(final_run(["req_6"], [])))
    assert "req_6 makes 200 tokens/s" in text_of(blocks) and exhibit(blocks, "decode")


def test_a_run_without_findings_says_nothing_of_them():
    results = final_run([], [])
    assert findings(narrator_of(replace(results, profiles={}))) is None


def test_an_overlay_whose_file_is_replaced_shows_no_interaction():
    results = final_run(["req_0", "op_9", "op_12"], ["op_9+op_12"], automatic=False)
    text = text_of(combinations(narrator_of(results)))
    assert "op_12's `matmul.cuh` replaces op_9's. So the added code is not run there" in text
