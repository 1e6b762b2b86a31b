"""`report --draft` and `report --from`, through the real command."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image, ImageChops
from pypdf import PdfReader
from test_report_command import pages_of, timed_run

pytestmark = pytest.mark.slow
SMOOTHING = 80  # of 255: rounding may move the edge of a letter by a part of a pixel
NOTES = r"""Our *summary*, a [link](https://example.org/a_(b)), https://x.org/y_z, `a|b`,
x[i]*T*C, \n, $5 <T> @me.

# req_1
## A subheading
1. one
   - nested **bold**
3. three

> quoted

| a | b |
|---|---|
| `x|y` | ![In a cell](own.png) |

```math
I = \frac{2MNK}{4(MK + NK + MN)}
```

```
#include <x>
```

# Our own section
Table: not a caption.
"""


def drawn(pdf, folder):
    subprocess.run(["pdftoppm", "-r", "50", pdf, folder / "page"], check=True)
    return [Image.open(path).convert("L") for path in sorted(folder.glob("page*"))]


@pytest.fixture(scope="module")
def drafted(tmp_path_factory):
    """The draft of the first attempt, which has a notice and faulty variants."""
    folder = tmp_path_factory.mktemp("drafted")
    command = ["report", "--example", "first_attempt", "--team", "Team A", "--draft", "r.md"]
    subprocess.run([sys.executable, "-m", "gpt2_prof", *command], cwd=folder, check=True)
    return folder


@pytest.fixture
def edit(drafted, gpt2prof, tmp_path):
    """Typeset a change to that draft, in a folder that has nothing else. Return the text and the warnings."""
    shutil.copytree(drafted, tmp_path, dirs_exist_ok=True)

    def typeset(change):
        text = (drafted / "r.md").read_text(encoding="utf-8")
        (tmp_path / "r.md").write_text(change(text), encoding="utf-8")
        result = gpt2prof("report", "--from", "r.md")
        return " ".join(pages_of(result, tmp_path)), result.stderr.splitlines()

    return typeset


def with_body(body):
    return lambda text: text[: text.index("<!--")] + body


def line_of(path, words):
    return next(n for n, line in enumerate(path.read_text(encoding="utf-8").split("\n"), 1) if words in line)


@pytest.mark.parametrize("milestone", [2, 3])
@pytest.mark.parametrize("example", [[], ["first_attempt"]])
def test_an_unedited_draft_typesets_as_the_report(gpt2prof, tmp_path, example, milestone):
    run = ["report", "--example", *example, "--milestone", milestone, "--team", "T"]
    report = gpt2prof(*run, "--out", "plain")
    assert gpt2prof(*run, "--draft", "r.md").stdout == "r.md\n"
    again = gpt2prof("report", "--from", "r.md", "--out", "again")
    assert again.stderr == "" and again.stdout == report.stdout.replace("plain", "again")
    assert pages_of(again, tmp_path) == pages_of(report, tmp_path)
    if shutil.which("pdftoppm"):
        first, second = (tmp_path / result.stdout.strip() for result in (report, again))
        for pair in zip(drawn(first, first.parent), drawn(second, second.parent), strict=True):
            assert ImageChops.difference(*pair).getextrema()[1] < SMOOTHING


def test_the_notes_pass_through_a_draft(gpt2prof, tmp_path):
    timed_run(tmp_path, baseline=8.0, req_1=2.0)
    Image.new("RGB", (200, 80), "red").save(tmp_path / "own.png")
    (tmp_path / "report-notes.md").write_text(NOTES, encoding="utf-8")
    pages = pages_of(gpt2prof("report", "--team", "T"), tmp_path)
    gpt2prof("report", "--team", "T", "--draft", "r.md")
    (tmp_path / "own.png").unlink()
    again = gpt2prof("report", "--from", "r.md")
    assert pages_of(again, tmp_path) == pages and again.stderr == ""
    assert "except for the passages marked" in pages[0]


@pytest.mark.skipif(not shutil.which("pandoc"), reason="needs pandoc")
def test_pandoc_reads_every_heading_table_figure_and_reference(drafted):
    text = (drafted / "r.md").read_text(encoding="utf-8")
    page = subprocess.run(["pandoc", "r.md"], cwd=drafted, capture_output=True, encoding="utf-8", check=True)
    for tag, typed in {"<h[12]": "^##? ", "<caption": "^Table: ", "<figcaption": r"^!\["}.items():
        assert len(re.findall(tag, page.stdout)) == len(re.findall(typed, text, re.MULTILINE)) > 0
    targets = re.findall(r'href="#(\w+:.*?)"', page.stdout)
    assert targets and all(f'id="{target}"' in page.stdout for target in targets)
    assert all((drafted / file).is_file() for file in re.findall(r'src="(.*?)"', page.stdout))
    assert not re.search(
        r"\{#|:::|\*\*", re.sub("<code>.*?</code>|<!--.*?-->", "", page.stdout, flags=re.DOTALL)
    )


def test_numbers_and_references_follow_the_edit(edit, tmp_path):
    Image.new("RGB", (200, 80), "red").save(tmp_path / "own.png")
    chart = next((tmp_path / "r-figures").glob("*.svg")).name
    text, warnings = edit(
        with_body(f"""
See [Figure 7](#fig:ours), [Table 9](#tbl:mine), section [5](#sec:b), [section 1.1](#deeper)
and [](#fig:mine).
It is gone ([Figure 1](#fig:cut)). So is [Table 2](#tbl:cut). Figure 4 is typed.

# First
![My picture](own.png){{#fig:mine}}

# Second {{#sec:b}}
## Deeper
![Their chart](r-figures/{chart}){{#fig:ours}}

| a | b |
|---|--:|
| 1 | 2 |

Table: My table {{#tbl:mine}}

$$ x^2 $$

A [link](https://example.org/page).
""")
    )
    assert "See Figure 2, Table 1, section 2, section 2.1 and Figure 1. It is gone. So is Table ?." in text
    assert all(words in text for words in ("Figure 1. My picture", "Table 1. My table", "2.1 Deeper"))
    assert "https://example.org/page" in text and "x^2" not in text
    on_line = [w for w in warnings if f"line {line_of(tmp_path / 'r.md', 'It is gone')} " in w]
    assert [re.search(r'#\w+:cut|"Figure 4"', w)[0] for w in on_line] == [
        "#fig:cut",
        "#tbl:cut",
        '"Figure 4"',
    ]


def test_only_the_number_in_a_references_words_is_filled_in(edit):
    text, _ = edit(
        with_body("""
[The times at T = 1024](#tbl:t), [Milestone 2](#sec:a), [Section 9: Ours](#sec:a), [**Table 9**](#tbl:t),
[Tables 8](#tbl:t), [section](#sec:deep).

# Ours {#sec:a}
### Deep {#sec:deep}
Table: Wrapped by an editor []{#tbl:t
.narrow}

| a |
|---|
| b |
""")
    )
    assert "The times at T = 1024, Milestone 2, Section 1: Ours, Table 1, Tables 1, section “Deep”." in text


def test_what_a_draft_can_not_set_stays_as_typed_with_a_warning(edit, tmp_path):
    typed = [
        "::: Remember the tiles",
        "It is $O(T^2)$ here.",
        r"It is \(x^2\) here.",
        "A footnote[^1].",
        "Some <b>bold</b>.",
        "See @fig:ours.",
        r"\newpage",
        "<<<<<<< HEAD",
        "# 3. Typed",
    ]
    text, warnings = edit(lambda text: "\n\n".join([text, *typed, "It costs $5 or $6.", "\\[\ny^2\n\\]"]))
    assert all(line.lstrip("# ") in text for line in typed) and "y^2" not in text
    assert [int(warning.split()[2]) for warning in warnings] == [line_of(tmp_path / "r.md", t) for t in typed]


def test_nothing_typed_at_the_top_vanishes(edit):
    fields = 'title: GPT-2, "fast"\nauthor: ["Ana Li", Ben]\nand Cy\nabstract: Ours\n'

    def change(text):
        text = re.sub(r"title: .*\nauthor: .*\n", fields, text, count=1)
        return text.replace(
            "this report from its measurements.", "this report\nfrom its measurements. We too."
        )

    text, (warning,) = edit(change)
    assert all(words in text for words in ('GPT-2, "fast"', "Ana Li, Ben", "and Cy", "We too."))
    assert "gpt2prof wrote" not in text and "`abstract` is left out" in warning


def test_a_failed_check_that_is_made_to_pass_gets_a_warning(edit):
    _, (warning,) = edit(lambda text: re.sub(r"\| FAILED[^|]*", "| passed ", text, count=1))
    assert "results that the run's table does not have" in warning


def test_a_screenshot_of_macos_is_found_by_the_name_that_one_types(edit, tmp_path):
    Image.new("RGBA", (200, 80), "red").save(tmp_path / "Shot 1.02\u202fPM.png")
    text, warnings = edit(lambda text: text + "\n![Ours](Shot 1.02 PM.png) {#fig:ours width=2in}\n")
    assert re.search(r"Figure \d+\. Ours", text) and not warnings


def test_a_damaged_run_does_not_hold_up_an_edit(gpt2prof, tmp_path):
    manifest = timed_run(tmp_path, baseline=8.0, req_0=2.0) / "manifest.json"
    gpt2prof("report", "--team", "T", "--draft", "r.md")
    manifest.write_text("{")
    assert gpt2prof("report", "--from", "r.md").returncode == 0


def test_page_one_stays_truthful(edit):
    body = "We wrote all of this ourselves.\n\n# Ours\nOur req_1 is the one that we like best of all.\n"
    text, (warning,) = edit(with_body(body))
    assert "gpt2prof drafted this report" in text and "about 100% of the words" in text
    assert "not the team’s kernels" in text and "page 1 has it again" in warning
    assert "Our req_1‡ is" in text and "Faulty: " in text and "Team Team" not in text


def test_generated_text_can_not_be_marked_as_the_teams(edit):
    def claim_longest(text):
        longest = max(text[text.index("\n# ") :].split("\n"), key=len)
        return text.replace(longest, f"::: team\n{longest}\n:::")

    text, (warning,) = edit(claim_longest)
    assert "Written by the team" not in text and "under 1% of the words" in text
    assert "mostly gpt2prof's" in warning


def test_false_figures_are_named_by_their_line(edit, tmp_path):
    def falsify(text):
        text = re.sub(r"^## .*\{#sec:req_1\}$", "## Ours {#sec:req_1}\n\nIt is 9x faster.", text, flags=re.M)
        return re.sub(r"^(\| req_1‡ .*?)[\d.]+×", r"\g<1>77.7×", text, count=1, flags=re.M)

    _, (row, sentence) = edit(falsify)
    assert f"line {line_of(tmp_path / 'r.md', '| req_1‡')} " in row
    assert f'line {line_of(tmp_path / "r.md", "9x faster")} of the draft says "9x faster"' in sentence


def test_typesetting_an_edit_loads_neither_matplotlib_nor_the_analysis(drafted, tmp_path):
    command = ["-X", "importtime", "-m", "gpt2_prof", "report", "--from", drafted / "r.md"]
    result = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "typst" in result.stderr and not re.search(r"matplotlib|pandas|analysis\.loading", result.stderr)


def test_line_ends_and_a_byte_order_mark_are_no_edit(edit, tmp_path):
    for chart in tmp_path.glob("r-figures/*.svg"):  # as git checks it out on Windows
        chart.write_bytes(chart.read_bytes().replace(b"\n", b"\r\n"))
    text, warnings = edit(lambda text: "\ufeff" + text.replace("\n", "\r\n"))
    assert "gpt2prof wrote this report" in text and not warnings


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda home: (home / "r.md").unlink(), "No such file"),
        (lambda home: (home / "r.md").write_bytes(b"caf\xe9 au lait"), "not UTF-8"),
        (lambda home: (home / "r.md").write_text("a " * 300_000), "is over 400 kB"),
        (lambda home: [path.unlink() for path in home.glob("r-figures/*.svg")], "was not found"),
        (lambda home: shutil.rmtree(home / "r-figures"), "facts.json was not found"),
        (lambda home: (home / "r-figures/facts.json").write_text("{"), "is damaged"),
    ],
)
def test_bad_input_gets_one_line(drafted, gpt2prof, tmp_path, damage, said):
    damage(shutil.copytree(drafted, tmp_path, dirs_exist_ok=True))
    result = gpt2prof("report", "--from", "r.md")
    assert result.returncode == 2 and said in result.stderr and result.stderr.count("\n") == 1
    assert not list(tmp_path.rglob("*.pdf"))


@pytest.mark.parametrize("other", [["--from", "r.md"], ["--scaffold"], ["--out", "."]])
def test_flags_that_do_not_go_together(gpt2prof, other):
    result = gpt2prof("report", "--draft", "r.md", *other)
    assert result.returncode == 2 and "does not go with" in result.stderr


@pytest.mark.parametrize("edited", ["r.md", "copy.md", "r-figures/*.svg"])
def test_a_new_draft_replaces_nothing_that_was_edited(drafted, gpt2prof, tmp_path, edited):
    shutil.copytree(drafted, tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "r.md", tmp_path / "copy.md")
    with next(tmp_path.glob(edited)).open("a") as file:
        file.write("<!-- ours -->")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    result = gpt2prof("report", "--example", "--team", "T", "--draft", "r.md")
    assert result.returncode == 2 and "was edited" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_an_edit_and_a_plain_report_spare_each_other(gpt2prof, tmp_path):
    timed_run(tmp_path, baseline=8.0, req_0=2.0, req_1=1.0)
    pdf = tmp_path / gpt2prof("report", "--team", "T").stdout.strip()
    others = {path for path in pdf.parent.rglob("*.*") if path != pdf}
    for _ in range(2):  # an unedited draft may be written anew
        assert gpt2prof("report", "--team", "T", "--draft", "r.md").returncode == 0
    for words in ("Our first edit.", "Our second edit."):
        with (tmp_path / "r.md").open("a") as file:
            file.write(f"\n{words}\n")
        assert tmp_path / gpt2prof("report", "--from", "r.md").stdout.strip() == pdf
    assert others and all(path.exists() for path in others)
    plain = gpt2prof("report", "--team", "T")
    assert plain.stdout.strip().endswith(".new.pdf") and "was typeset from your draft" in plain.stderr
    assert "Our second edit." in PdfReader(pdf).pages[-1].extract_text()


def test_a_draft_or_chart_of_an_older_run_gets_a_warning(drafted, gpt2prof, tmp_path):
    timed_run(tmp_path, baseline=8.0, req_0=2.0)
    gpt2prof("report", "--team", "T", "--draft", "old.md")
    manifest = timed_run(tmp_path, baseline=8.0, req_0=1.0) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"created": "2999-01-01"}))
    assert "from an older run (2000-01-01)" in gpt2prof("report", "--from", "old.md").stderr

    shutil.copy(next(drafted.glob("r-figures/*.svg")), tmp_path / "chart.svg")
    (tmp_path / "report-notes.md").write_text("![Old](chart.svg)\n\n# req_0\nIt is 4x faster.")
    warnings = gpt2prof("report", "--team", "T").stderr
    assert "line 1 of the notes shows `chart.svg`, which is from an older run" in warnings
    assert 'line 4 of the notes says "4x faster", but the run has 8.00× faster' in warnings


def test_two_narrow_tables_stand_side_by_side_and_wrap_a_long_name(edit, tmp_path):
    name = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
    table = (
        "Table: {0} []{{.narrow}}\n\n| Metric | Before | After |\n|-|-:|-:|\n| `{1}` | 1,234,567 | {0} |\n\n"
    )
    text, _ = edit(with_body(table.format("Left", name) + table.format("Right", name)))
    page = PdfReader(next(tmp_path.glob("report/**/*.pdf"))).pages[0].extract_text(extraction_mode="layout")
    assert re.search(r"Table\s1\..*Left.*Table\s2\..*Right", page)
    assert name not in page and text.replace(" ", "").count(name) == 2
