import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.core import InputError
from gpt2_prof.report.notes import MAX_NOTES_BYTES, parse_notes, read_notes, write_scaffold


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
