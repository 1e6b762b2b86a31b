"""The final report, its notes, and the advice that goes with it."""

import json
import re
from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT, LARGE
from pypdf import PdfReader
from report.final_runs import BEST, CACHED, FOLDERS, final_run
from report.report_snapshot import lines_of

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.analysis.stacking import final_variant, main_path
from gpt2_prof.core.units import times
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.report import Chart, Heading, Table, TeamText, outline
from gpt2_prof.report.advice import advice_json
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.document import compose, write_report
from gpt2_prof.report.notes.missing import unwritten_sections
from gpt2_prof.report.notes.parsing import parse_notes, read_notes, team_notes
from gpt2_prof.report.notes.scaffold import write_scaffold
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.summary import summary_table
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Step
from gpt2_prof.workloads.generate import Method
from gpt2_prof.workspace.config import Config
from gpt2_prof.workspace.project import Project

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
        "Generating text",
        "How the optimizations combine",
        "The final kernels against the baseline",
        "Findings",
        "Reproducing the results",
        "Appendix: method",
    ]
    text = text_of(report)
    assert not re.search("propos|next milestone", text, re.IGNORECASE)
    assert text.count("Built and verified.") == len(FOLDERS) and "`gpt2prof run --milestone 3`" in text


@pytest.mark.parametrize("milestone", [2, 3])
@pytest.mark.parametrize("cache", [[], ["req_6"]])
def test_the_findings_are_cited_by_their_own_number(milestone, cache):
    blocks = report_of(final_run(["req_0", "req_1", *cache], []), milestone=milestone)
    assert ("Generating text" in sections(blocks)) is bool(cache)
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
    assert "The savings add up" in told["req_3"]
    assert "req_4's `attention.cuh` replaces req_2's" in told["req_4"] and "overlap" in told["req_4"]
    assert f"10.0× on the baseline and 2.00× on {BEST}" in told["req_6"]
    assert "req_6's `attention.cuh` replaces req_4's" in told["req_6"]
    gain = times(ms["req_2"] / ms["req_2+req_3"])
    assert f"{gain} faster at 4×1024" in told["req_3"]


def test_stacks_that_the_team_names_count_too_and_one_that_hinders_is_told_so():
    stacks = ["req_2+op_12", "req_2+req_3", "req_0+req_3"]
    blocks = report_of(final_run(["req_0", "req_2", "req_3", "op_12"], stacks, automatic=False))
    assert len(exhibit(blocks, "stacks").rows) == 3
    hinders = next(line for line in lines_of(blocks) if line.startswith("Adding op_12"))
    assert "slower at 4×1024" in hinders and "it replaces faster code" in hinders
    assert "The run began with" not in text_of(blocks)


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
    assert re.search("How we did it.*Tiles of 32.*Difficulties.*rescaling", repr(blocks[start + 2]))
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
    assert f"Likely cause: {bug}." in text_of(report_of(results))


def test_the_commands_follow_the_milestone(gpt2prof, tmp_path):
    done = gpt2prof("report", "--example", "--milestone", 3, "--team", "Warp Speed")
    assert done.returncode == 0, done.stderr
    pages = PdfReader(tmp_path / "report" / "Warp_Speed_Final_Report.pdf").pages
    assert len(pages) <= 20 and "final report" in pages[0].extract_text()

    (tmp_path / "gpt2prof.toml").write_text("milestone = 3\n")
    (tmp_path / "own.md").write_text(NOTES)
    for flags, expected in (
        (["--notes", "own.md"], ["req_1", "req_5", "req_6", "fastest"]),
        (["--milestone", 2], []),
    ):
        found = json.loads(gpt2prof("advise", "--example", "--json", *flags).stdout)
        assert [one["variant"] for one in found if one["problem"].startswith("The notes")] == expected


@pytest.mark.parametrize(
    ("milestone", "first", "last"),
    [
        (2, ["layer", "rates", "roofline", "counters", "stalls", "proposals", "memory"], "change-req_0"),
        (3, ["roofline"], "baseline"),
    ],
)
def test_exhibits_are_left_out_by_their_own_priority_and_then_their_sections(milestone, first, last):
    report = report_of(
        load_results(RunFolder.example("first_attempt", final=milestone == 3)), None, milestone
    )
    spare = [report[index] for index in report.spare]
    names = [block.name for block in spare if isinstance(block, Chart | Table)]
    assert (names[: len(first)], names[-1]) == (first, last) and "variants" not in names
    assert (len(spare) > len(names)) == (milestone == 3)


def test_a_long_report_drops_asides_first_and_keeps_the_faults(tmp_path, monkeypatch):
    monkeypatch.setitem(outline.MOST_PAGES, 3, 8)
    project = Project(tmp_path, Config(milestone=3), tmp_path)
    pages = PdfReader(write_report(RunFolder.example("first_attempt"), project, "T")).pages
    text = " ".join(page.extract_text() for page in pages)
    assert len(pages) == 8 and "Where it loses time" not in text
    assert "Limiter now" in text and "dim3 grid" in text  # the line of req_1's fault
    assert (tmp_path / "report" / "figures" / "roofline.svg").is_file()
