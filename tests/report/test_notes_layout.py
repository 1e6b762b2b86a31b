"""Notes that are wide, deep or huge: all of the text stays on the page, or the notes are refused."""

import re
import shutil
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_html_report import CHROMIUM, browser, visit, written  # noqa: F401
from test_report_command import timed_run

from gpt2_prof.core import InputError
from gpt2_prof.report.notes import formulas
from gpt2_prof.report.notes.parsing import parse_notes, read_notes
from gpt2_prof.report.wrapping import BREAK, LONGEST_PIECE, divided, with_breaks

RIGHT_MARGIN_PT, FOOTER_PT = 556, 735
METRICS = ["gpu__time_duration.sum", "launch__registers_per_thread", "l1tex__t_sector_hit_rate.pct"] * 2
NUMBERS = [f"{1111.1 * n:,.1f}" for n in range(1, 41)]


def table(*rows):
    header, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([header, "|-" * len(rows[0]), "|\n", *body])


# Ж counts what must be on the page.
WIDE = "\n\n".join(
    [
        "# req_0",
        table(["Kernel", *METRICS], ["matmul_forward_kernel_register_tiledЖ", *NUMBERS[:6]]),
        table(["Shape", *["Ж"] * 40], ["baseline", *NUMBERS]),
        table(["a", "b"], ["Ж" * 200, "some words Ж " * 900]),
        f"```sh\nncu --metrics {','.join(METRICS)} Ж\n{'Ж' * 300}\n{' ' * 200}Ж\n```",
        f"{'Ж' * 300} `{'Ж' * 300}` {'**Ж**`Ж`' * 60} {'Ж) ' + ') ' * 200}Ж {chr(39) * 300}Ж",
        f"https://example.com/{'Ж' * 200} and [a link](https://example.com/{'q' * 300})",
        "\n".join(f"{'  ' * depth}- {'Ж' * 50}" for depth in range(30)),
        f"> - Ж\n>   ```\n>   {'Ж+' * 100}\n>   ```",
        f"![{'A long caption Ж. ' * 400}](a.png)",
        f"# {'Ж' * 150}\ntext",
    ]
)


@pytest.fixture(scope="module")
def wide_report(tmp_path_factory):
    timed_run(home := tmp_path_factory.mktemp("wide"), baseline=8.0, req_0=2.0)
    Image.new("RGB", (40, 20)).save(home / "a.png")
    (home / "report-notes.md").write_text(WIDE, encoding="utf-8")
    return written(home, team="W" * 150)


def words_by_page(pdf):
    """Each word with its left, top, right and bottom."""
    markup = subprocess.run(["pdftotext", "-bbox", pdf, "-"], capture_output=True, check=True).stdout
    return [
        [(word.text, *(float(word.get(side)) for side in ("xMin", "yMin", "xMax", "yMax"))) for word in page]
        for page in ElementTree.fromstring(markup).iterfind(".//{*}page")
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler's pdftotext on PATH")
def test_wide_text_is_whole_and_readable_in_the_pdf(wide_report):
    pages = words_by_page(wide_report.with_suffix(".pdf"))
    words = [word for page in pages for word in page]
    assert [word for word in words if word[3] > RIGHT_MARGIN_PT] == []
    shown = [word[0] for word in words if word[4] < FOOTER_PT]
    assert "".join(shown).count("Ж") == WIDE.count("Ж") and {*NUMBERS} <= {*shown}
    assert BREAK not in "".join(shown)
    for page in pages:
        for first, second in combinations(page, 2):
            on_one_line = abs(first[2] - second[2]) < 1
            assert not on_one_line or min(first[3], second[3]) - max(first[1], second[1]) < 1


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Debian's chromium on PATH")
def test_wide_text_is_whole_in_the_browser_and_its_print(visit, wide_report):  # noqa: F811
    page = visit(wide_report, width=700)
    assert page.locator("#report").inner_text().count("Ж") == WIDE.count("Ж")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every((e) => e.scrollWidth <= 700)")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_links_take_little_memory(tmp_path):
    timed_run(tmp_path, baseline=8.0, req_0=2.0)
    notes = "".join(f"Some words and [a](https://example.com/{n}) here.\n\n" for n in range(1500))
    (tmp_path / "report-notes.md").write_text(notes)
    program = (
        "import atexit; from gpt2_prof.cli import main;"
        "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "report", "--team", "A"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) < 600_000


@given(st.lists(st.text("aW_/.,1 ()'\n", max_size=60), max_size=5))
def test_breaks_change_no_text_and_leave_no_long_piece(texts):
    broken = [span["text"] for span in with_breaks([{"text": text} for text in texts])]
    assert [text.replace(BREAK, "") for text in broken] == texts
    assert max(map(len, re.split(f"[ \n{BREAK}]", "".join(broken)))) <= LONGEST_PIECE


@given(st.lists(st.integers(1, 150), min_size=1, max_size=40))
def test_a_divided_table_has_each_column_in_order(lengths):
    row = [[{"text": "a" * length, "column": column}] for column, length in enumerate(lengths)]
    columns = [cell[0]["column"] for (part,) in divided([row]) for cell in part]
    assert columns[0] == 0 and [column for column in columns if column] == list(range(1, len(lengths)))


def shown_text(value):
    if isinstance(value, dict):
        return value.get("text", "") + shown_text(list(value.values()))
    return "".join(map(shown_text, value)) if isinstance(value, list) else ""


MARKUP = ["Ж", "Ж ", "\n", "\n\n", "> ", ">", "- ", "- " * 9, "1. ", "    ", "*", "**", "`", "|", "\n|-|-|\n"]
MARKUP += ["[", "]", "(", ")", "![", "<", "[r]", "\n\n[r]: https://x.org\n\n", "https://x.org/", "\n```\n"]


@given(st.lists(st.sampled_from(MARKUP), max_size=40))
def test_no_nesting_loses_a_letter(pieces):
    typed = "".join(pieces)
    assert repr(parse_notes(typed, []).sections).count("Ж") >= typed.count("Ж")


@pytest.mark.parametrize(
    "typed",
    [
        "*" * 3000 + "Ж" + "*" * 3000,
        "*a " * 3000 + "Ж" + " b*" * 3000,
        "- " * 3000 + "Ж",
        "> " * 3000 + "Ж",
        "[![" * 3000 + "Ж",
        "![" * 3000 + "Ж" + "](a.png)" * 3000,
        "[r](Ж b[r]\n\n[r]: https://x.org",
    ],
    ids=range(7),
)
def test_deep_nesting_keeps_its_text(typed):
    assert "Ж" in shown_text(parse_notes(typed, []).sections["summary"])


@pytest.mark.parametrize(
    ("typed", "limit"),
    [
        ("a\n\n" * 11_000, "20,000 parts"),
        ("```\n" + "a\n" * 21_000, "20,000 parts"),
        (("|a" * 200 + "|\n" + "|-" * 200 + "|\n" + "|\n" * 200 + "\n") * 100, "20,000 parts"),
        ("|a|\n|-|\n" + "|b" * 3000 + "\nc" * 3000, "20,000 parts"),
        (f"[r]: https://x.org '{'a ' * 40_000}'\n\n" + "[r] " * 9000, "20,000 parts"),
        ("# Ours\ntext\n" * 101, "100 sections"),
        ("".join(map(chr, range(0x4E00, 0x6E00))), "6,000 different"),
    ],
    ids=range(7),
)
def test_notes_that_would_take_gigabytes_are_refused(tmp_path, typed, limit):
    (tmp_path / "n.md").write_text(typed, encoding="utf-8")
    with pytest.raises(InputError, match=limit):
        read_notes(tmp_path / "n.md", [])


def test_formulas_past_the_limit_stay_as_typed(monkeypatch):
    monkeypatch.setattr(formulas, "MAX_TOTAL_ROWS", 2)
    notes = parse_notes("```math\na\n```\n" * 100, [])
    assert [node["kind"] for node in notes.sections["summary"]] == ["formula"] * 2 + ["code"] * 98
    assert "past 2 rows" in notes.remarks[0] and "48 more warnings" in notes.remarks[-1]


@pytest.mark.parametrize(
    "heading", ["#\xa0req_2", "#req_2", "##REQ_2 ", "\u200b# req_2", "#\u3000req_2", "req_2\n====="]
)
def test_a_sections_name_is_a_heading_however_it_is_spaced(heading):
    notes = parse_notes(f"First.\n\n{heading}\nKEPT", ["req_2"])
    assert shown_text(notes.sections["req_2"]) == "KEPT" and not notes.remarks


@pytest.mark.parametrize(
    ("line", "warned"),
    [("#Lessons", True), ("##more", True), ("#req_9", True), ("#pragma unroll", False), ("#1 is it", False)],
)
def test_another_heading_without_its_space_is_named(line, warned):
    notes = parse_notes(line, ["req_2"])
    assert shown_text(notes.sections["summary"]) == line and bool(notes.remarks) == warned


@pytest.mark.parametrize(
    "address",
    ["https://de.wikipedia.org/wiki/Größe", "https://例え.jp/行列", "https://x.org/__init__.py?a=%20&b=(c)"],
)
def test_a_bare_address_is_linked_whole(address):
    (paragraph,) = parse_notes(f"See ({address}), matmul.cu and a@b.cu.", []).sections["summary"]
    assert [span["text"] for span in paragraph["spans"] if "url" in span] == [address]


def test_a_hash_in_a_cell_or_in_code_is_no_heading():
    notes = parse_notes("| #Threads |\n|-|\n\n```\n#req_2\n#Comment\n```", ["req_2"])
    assert shown_text(notes.sections["summary"]) == "#Threads#req_2\n#Comment" and not notes.remarks


def test_code_in_a_quote_keeps_its_lines():
    notes = parse_notes("> ```\n> a(); <!-- b -->\n> c();\n> ```\n\n> 5 ms", [])
    quote, paragraph = notes.sections["summary"]
    assert quote["items"] == [[{"kind": "code", "text": "a(); <!-- b -->\nc();"}]]
    assert shown_text(paragraph) == "> 5 ms" and not notes.remarks
