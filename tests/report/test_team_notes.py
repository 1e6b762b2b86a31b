import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader
from test_report_command import timed_run

from gpt2_prof.core import InputError
from gpt2_prof.report.notes.parsing import MAX_NOTES_BYTES, parse_notes, read_notes
from gpt2_prof.report.notes.scaffold import write_scaffold
from gpt2_prof.report.outline import NOTES_KEYS

CASE = Path(__file__).parents[3] / "shared" / "cases" / "notes_lose_text.md"


def text_of(nodes):
    return "\n".join("".join(span["text"] for span in node["spans"]) for node in nodes)


def test_headings_send_text_to_sections_and_proposals():
    notes = parse_notes(
        "First.\n\n# Baseline\nSecond.\n\n## REQ_1\nThird.\n\n# Proposal: Use FP8 (replaces BF16)\nFourth.",
        ["req_1"],
    )
    assert {name: text_of(nodes) for name, nodes in notes.sections.items()} == {
        "summary": "First.",
        "baseline": "Second.",
        "req_1": "Third.",
    }
    assert [(p.title, p.replaces, text_of(p.nodes)) for p in notes.proposals] == [
        ("Use FP8", "bf16", "Fourth.")
    ]


@pytest.mark.parametrize(
    "typed",
    [
        "#1 costs $5 <b>bold</b> a/b // c @ref &amp; C:\\new [x](y) é 中文",
        "__restrict__ and B*T*C and kernel<<<g, b>>>(x)",
        "# of threads is 256",
        "g(int *p, int*q) reads y[j]*N*K and 2**n + 2**m",
        "h(float *src, float* dst), k(Tile *a, Tile* b) and m(char **argv, char** env)",
        "(float*)x + (half*)y and *p = n* m",
        "*.cu and *.h, or kernels_*/ and op_*",
    ],
)
def test_text_stays_as_typed(typed):
    assert text_of(parse_notes(typed, []).sections["summary"]) == typed


def test_comments_are_left_out_except_in_code():
    assert text_of(parse_notes("a <!-- b --> `<!-- c -->`", []).sections["summary"]) == "a  <!-- c -->"


@given(st.text("ab #*_`|-1.<>!\n:", max_size=80))
def test_no_letter_is_lost(typed):
    typed = typed.replace("<!--", "").replace("```", "").replace("|", "")
    assert repr(parse_notes(typed.replace("a", "Ж"), []).sections).count("Ж") == typed.count("a")


def test_the_scaffold_adds_nothing_and_never_overwrites(tmp_path):
    path = tmp_path / "notes.md"
    write_scaffold(path, ["baseline", "req_0"])
    assert "# req_0" in path.read_text()
    notes = read_notes(path, ["baseline", "req_0"])
    assert not notes and not notes.remarks
    path.write_text("ours")
    with pytest.raises(InputError, match="exists"):
        write_scaffold(path, [])
    assert path.read_text() == "ours"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_notes_saved_on_windows(tmp_path, encoding):
    (tmp_path / "n.md").write_bytes("# Baseline\r\nZoë\r\n".encode(encoding))
    assert text_of(read_notes(tmp_path / "n.md", []).sections["baseline"]) == "Zoë"


@pytest.mark.parametrize("content", [b"\xff\x00\x81", b"a" * (MAX_NOTES_BYTES + 1)], ids=["binary", "huge"])
def test_unusable_notes_are_refused(tmp_path, content):
    (tmp_path / "n.md").write_bytes(content)
    with pytest.raises(InputError):
        read_notes(tmp_path / "n.md", [])


@pytest.mark.parametrize(
    ("typed", "styled"),
    [
        ("it *spilled*.", {"spilled": "em"}),
        ("12 ms -> **3 ms**, ≈**4**x, gain = **75%**", {"3 ms": "strong", "4": "strong", "75%": "strong"}),
        ("a**2 + b**2", {}),
        ("**Result:** (*much*) faster", {"Result:": "strong", "much": "em"}),
        ("a float **twice as wide**, or ***both***", {"twice as wide": "strong", "both": "strong"}),
    ],
)
def test_emphasis_is_set_as_such(typed, styled):
    (paragraph,) = parse_notes(typed, []).sections["summary"]
    assert {span["text"]: span["style"] for span in paragraph["spans"] if span["style"]} == styled


@given(st.lists(st.lists(st.sampled_from(["Ж", "`Ж|Ж`", "Ж\\|Ж", "", "`"]), min_size=1), max_size=4))
def test_a_table_keeps_every_cell(rows):
    typed = "| a |\n|-|\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)
    (table,) = parse_notes(typed, []).sections["summary"]
    assert repr(table).count("Ж") == typed.count("Ж")
    assert len(set(map(len, table["rows"]))) == 1


@pytest.mark.parametrize(
    "typed",
    [
        "    one();\n    two();",
        "So:\n    one();\n    two();",
        "one();\ntwo();",
        "- item\n\n    one();\n    two();",
        "~~~\none();\ntwo(); <!-- kept -->\n~~~",
        "``` one();\ntwo();\n```",
    ],
)
def test_code_keeps_its_line_breaks(typed):
    shown = repr(parse_notes(typed, []).sections).replace("', 'style': ''}, {'text': '", "")
    assert "one();\\ntwo();" in shown
    assert ("kept" in shown) == ("kept" in typed)


@pytest.mark.parametrize(
    "typed",
    [
        "a <!-- b\n\n# req_1\nKEPT <!-- c -->",
        "<!-- b\n\n# req_1\nKEPT <!-- c -->",
        "a <!-- b\n\n# req_1\nKEPT, 9 ms --> 3 ms",
        "# req_1\n## Findings\nKEPT",
        "# Optimizations\n## req_1\n### Baseline\nKEPT",
        "# req_1\n## Difficulties: KEPT\n# Findings",
        "# Title\r## Summary\r## req_1\rKEPT",
    ],
)
def test_text_stays_in_its_section(typed):
    assert "KEPT" in text_of(parse_notes(typed, ["req_1"]).sections["req_1"])


@pytest.mark.parametrize("above", ["# Optimizations\n## req_1\ntext", "# Summary\ntext"])
def test_a_section_may_be_a_subheading_beside_the_variants(above):
    assert "MOVED" in text_of(parse_notes(f"{above}\n## Findings\nMOVED", ["req_1"]).sections["findings"])


@pytest.mark.parametrize(
    "typed",
    [
        "<!-- never closed\n\n# req_1\n9 ms --> 3 ms",
        "```\nnever closed\n\n# req_1\ntext",
        "![our chart](chart.png)",
        "$$ a^2 $$",
        "# Conclusion",
        "- " * 30 + "deep",
    ],
)
def test_what_is_not_set_as_meant_is_named_by_its_line(typed):
    (remark,) = parse_notes(f"<!-- two\nlines -->\n\n{typed}", ["req_1"]).remarks
    assert remark.startswith("line 4 ")


def report_with(gpt2prof, home, notes):
    timed_run(home, baseline=8.0, req_1=2.0)
    result = gpt2prof("report", "--team", "A", "--notes", notes)
    assert result.returncode == 0, result.stderr
    return "\n".join(page.extract_text() for page in PdfReader(result.stdout.strip()).pages), result.stderr


@pytest.mark.slow
def test_each_sections_text_reaches_the_pdf_or_a_warning(gpt2prof, tmp_path):
    names = [*NOTES_KEYS, "req_1"]
    notes = "".join(f"# {name}\nWORD{number}X\n" for number, name in enumerate(names))
    (tmp_path / "n.md").write_text(f"{notes}\n32. lanes\n1024. threads\n\nOne  \ntwo")
    text, warnings = report_with(gpt2prof, tmp_path, "n.md")
    for number, name in enumerate(names):
        assert (f"WORD{number}X" in text) != (f"`# {name}` (line {2 * number + 1})" in warnings)
    assert "1024." in text and "One\ntwo" in text


@pytest.mark.slow
@pytest.mark.skipif(not CASE.exists(), reason="needs the shared cases")
def test_the_shared_notes_lose_nothing(gpt2prof, tmp_path):
    text, _ = report_with(gpt2prof, tmp_path, CASE)
    capitals = re.findall(r"\b[A-Z_\d]{2,}\b", CASE.read_text())
    assert re.search(".*".join(capitals), text, re.DOTALL)
    assert text.count("*") == CASE.read_text().count("*") and "unroll\nfor" in text
