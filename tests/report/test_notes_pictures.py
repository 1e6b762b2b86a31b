"""Pictures, links, formulas and sections of the team's own."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfReader
from test_report_command import timed_run

from gpt2_prof.report.notes import pictures
from gpt2_prof.report.notes.formulas import Formulas
from gpt2_prof.report.notes.parsing import parse_notes, read_notes
from gpt2_prof.report.render.nodes import pictures_in

SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 80 20">{}<text y="15">DRAWN</text></svg>'
ORIENTATION, TURN_RIGHT, CAMERA = 0x112, 6, 0x110


def png(path, size=(40, 20), mode="RGB", colour="red"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, "png")


@pytest.fixture
def home(tmp_path):
    png(tmp_path / "team" / "img" / "a.png")
    return tmp_path / "team"


def notes_in(home, text, name="notes.md"):
    (home / name).parent.mkdir(exist_ok=True)
    (home / name).write_text(text, encoding="utf-8")
    notes = read_notes(home / name, ["baseline", "req_1"], home)
    return notes.sections["summary"], notes.remarks


def words(spans):
    return "".join(span["text"] or "@" for span in spans)


def decoded(node):
    return Image.open(io.BytesIO(node["on_screen"].data))


@pytest.mark.parametrize(
    ("file", "typed"),
    [
        ("img/My Shot (1).PNG", "![Ours](img/My Shot (1).PNG)"),
        ("img/My Shot.png", "![Ours](img/My%20Shot.png)"),
        ("img/My Shot.png", "![Ours](<./img/My Shot.png>)"),
        ("img/100%25.png", "![Ours](img/100%25.png)"),
        ("img/_é_.jpg", "![Ours](img\\_é_.jpg)"),
        ("b.png", '![](b.png "Ours")'),
        ("img/é.png", "![Ours][shot]\n\n[Shot]: img/é.png"),
        ("b&c.png", '<img alt="Ours" src="b&amp;c.png"/>'),
        ("b.png", "<p align='center'>\n    <IMG SRC=b.png ALT=Ours>\n</p>"),
    ],
)
def test_the_ways_to_name_a_picture(home, file, typed):
    png(home / file)
    (node,), remarks = notes_in(home, typed)
    assert (node["path"], words(node["caption"]), remarks) == (file, "Ours", [])


def test_a_path_starts_at_the_notes_file(home):
    (node,), _ = notes_in(home, "![Ours](../img/a.png)", "docs/notes.md")
    assert node["path"] == "img/a.png"


def test_a_picture_splits_a_paragraph_or_is_cited_in_it(home):
    text = "Before\n![1](img/a.png)\nsee ![2](img/a.png) here\n\n- ![3](img/a.png)\n\n|![4](img/a.png)|\n|-|"
    nodes, remarks = notes_in(home, text)
    assert [words(node["spans"]).strip() for node in nodes if "spans" in node] == ["Before", "see @ here"]
    assert [words(node["caption"]) for node in pictures_in(nodes)] == ["1", "2", "3", "4"]
    assert nodes[2]["spans"][1]["cites"] == nodes[3]["name"] and not remarks


def test_a_photo_is_upright_and_without_its_metadata(home):
    photo, exif = Image.new("RGB", (40, 20), "white"), Image.Exif()
    photo.paste("black", (0, 0, 20, 20))
    exif.update({ORIENTATION: TURN_RIGHT, CAMERA: "Our phone"})
    photo.save(home / "p.JPG", "jpeg", exif=exif)
    (node,), _ = notes_in(home, "![Board](p.JPG)")
    image = decoded(node).convert("L")
    assert image.size == (20, 40) and image.getpixel((10, 5)) < 50 < image.getpixel((10, 35))
    assert b"Our phone" not in node["printed"].data


def test_sixteen_bits_of_grey_stay_grey(home):
    png(home / "g.png", mode="I;16", colour=0x8000)
    (node,), _ = notes_in(home, "![Grey](g.png)")
    assert decoded(node).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(("size", "warned"), [((5000, 100), False), ((500, 900), False), ((300, 4000), True)])
def test_a_large_picture_fits_the_page(home, size, warned):
    png(home / "b.png", size)
    (node,), remarks = notes_in(home, "![Large](b.png)")
    width = node["printed"].width_pt
    assert width <= 465 and width * size[1] / size[0] <= 500.01 and max(decoded(node).size) <= 3200
    assert ["so tall" in remark for remark in remarks] == [True] * warned


def test_an_img_tag_may_ask_for_a_width(home):
    (node,), _ = notes_in(home, '<img src="img/a.png" alt="Ours" width="200">')
    assert node["printed"].width_pt == 150


@pytest.mark.parametrize("alt", ["", "alt text"])
def test_a_picture_without_a_caption_is_shown_and_named(home, alt):
    (node,), (remark,) = notes_in(home, f"![{alt}](img/a.png)")
    assert node["kind"] == "picture" and "lacks a caption" in remark


@pytest.mark.parametrize(
    ("target", "content", "cause"),
    [
        ("../secret.png", None, "outside the workspace"),
        ("%2e%2e/secret.png", None, "outside the workspace"),
        ("link.png", None, "outside the workspace"),
        ("https://example.invalid/a.png", None, "never fetched"),
        ("img/A.PNG", None, "did you mean `a.png`"),
        ("img", None, "not found"),
        ("loop.png", None, "not found"),
        ("a%00.png", None, "not found"),
        ("x" * 300, None, "can't be read"),
        ("b.png", b"", "not a PNG"),
        ("b.gif", b"GIF89a", "not a PNG"),
        ("b.png", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("cut.png", None, "cut short"),
        ("b.svg", b"<svg", "well-formed"),
        ("b.svg", b"<html/>", "can't be drawn"),
        ("b.svg", SVG.format('<image href="../secret.png"/>').encode(), "another file"),
        ("b.svg", SVG.format("<foreignObject>words</foreignObject>").encode(), "HTML text"),
    ],
)
def test_a_picture_that_cannot_be_shown_stays_as_typed(home, target, content, cause):
    png(home.parent / "secret.png")
    (home / "link.png").symlink_to(home.parent / "secret.png")
    (home / "loop.png").symlink_to(home / "loop.png")
    (home / "cut.png").write_bytes((home / "img" / "a.png").read_bytes()[:-30])
    if content is not None:
        (home / target).write_bytes(content)
    (node,), (remark,) = notes_in(home, f"<!-- a\nb -->\nSee\n![Ours]({target})")
    assert words(node["spans"]) == f"See ![Ours]({target})"
    assert remark.startswith("line 4 ") and cause in remark


@pytest.mark.parametrize(
    ("limit", "value", "shown"),
    [
        ("MAX_PICTURES", 1, 1),
        ("MAX_TOTAL_BYTES", 150, 1),
        ("MAX_TOTAL_PIXELS", 800, 1),
        ("MAX_FILE_BYTES", 10, 0),
        ("MAX_PIXELS", 799, 0),
    ],
)
def test_the_limits(home, monkeypatch, limit, value, shown):
    monkeypatch.setattr(pictures, limit, value)
    nodes, remarks = notes_in(home, "![1](img/a.png)\n\n![2](img/a.png)")
    assert (len(list(pictures_in(nodes))), len(remarks)) == (shown, 2 - shown)


def test_an_svg_reaches_a_browser_only_as_pixels(home):
    (home / "b.SVG").write_text(SVG.format("<script>alert(1)</script>"))
    (node,), remarks = notes_in(home, "![Ours](b.SVG)")
    assert decoded(node).format == "PNG" and len(decoded(node).getcolors(1 << 20)) > 1 and not remarks


@pytest.mark.parametrize(
    ("typed", "shown", "links"),
    [
        ("[a *b*](https://x.org/c_(d))", "a b", {"a b": "https://x.org/c_(d)"}),
        ('[a](HTTP://x.org "b")', "a (b)", {"a": "HTTP://x.org"}),
        ("(see https://x.org/a_b).", "(see https://x.org/a_b).", {"https://x.org/a_b": "https://x.org/a_b"}),
        ("<mailto:a@x.org>", "mailto:a@x.org", {"mailto:a@x.org": "mailto:a@x.org"}),
        ("[a][r]\n\n[r]: https://x.org", "a", {"a": "https://x.org"}),
        ("[1], m[i][1], v[1]\n\n[1]: https://x.org", "[1], m[i][1], v[1]", {"[1]": "https://x.org"}),
        ("[i]: index", "[i]: index", {}),
        ("[a][r]\n\n[r]: notes.md", "[a][r][r]: notes.md", {}),
        ("`https://x.org` k[i](x.y)", "https://x.org k[i](x.y)", {}),
    ],
)
def test_links(typed, shown, links):
    notes = parse_notes(typed, [])
    spans = [span for node in notes.sections["summary"] for span in node["spans"]]
    urls = {span["url"] for span in spans if "url" in span}
    assert {words(span for span in spans if span.get("url") == url): url for url in urls} == links
    assert words(spans) == shown and not notes.remarks


@pytest.mark.parametrize("target", ["javascript:alert(1)", "file:///etc/passwd", "kernels/a.cuh", "#req_1"])
def test_another_target_stays_as_typed(target):
    notes = parse_notes(f"[here]({target})", [])
    assert notes.sections["summary"][0]["spans"] == [{"text": f"[here]({target})", "style": ""}]
    assert "only http" in notes.remarks[0]


PIECES = [*'[]()!<>"*`\n: ', "Ж", "Ж", "](https://x.org)", "![Ж](img/a.png)", "](img/a.png)", "\n\n[Ж]: "]


@pytest.fixture(scope="module")
def lasting_home(tmp_path_factory):
    png((home := tmp_path_factory.mktemp("team")) / "img" / "a.png")
    return home


@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_no_word_is_lost_around_links_and_pictures(lasting_home, pieces):
    numbers = iter(range(100, 200))
    typed = re.sub("Ж", lambda _: f"w{next(numbers)}", "".join(pieces)).replace("```", "")
    nodes, _ = notes_in(lasting_home, typed)

    def shown(value):
        if isinstance(value, dict):
            return "".join(shown(inner) for key, inner in value.items() if key != "typed")
        return "".join(map(shown, value)) if isinstance(value, list) else str(value)

    assert set(re.findall(r"w\d+", typed)) <= set(re.findall(r"w\d{3}", shown(nodes)))


@pytest.mark.parametrize(
    ("latex", "rows"),
    [
        (r"\text{FLOP/B} \le \frac{2MNK}{4 \bmod x} \cdot 50\%", 1),
        ("$$a^2$$", 1),
        ("a = 1\nb = 2", 2),
        ("a = \\frac{b +\nc}\n{d}", 1),
        ("\\begin{aligned}\na &= b \\\\\n&= c\n\\end{aligned}", 2),
    ],
)
def test_formulas(latex, rows):
    notes = parse_notes(f"```math\n{latex}\n```", [])
    assert len(notes.sections["summary"][0]["rows"]) == rows and not notes.remarks


@pytest.mark.parametrize(
    ("latex", "like"),
    [
        ("tid & 31", r"tid \,\text{&}\, 31"),
        (r"tid \& 31", r"tid \,\text{&}\, 31"),
        (r"\begin{aligned} a &= 1 & b &= 2 \\ &= c \end{aligned}", r"a = 1 \quad b = 2 \\ = c"),
    ],
)
def test_an_ampersand_is_drawn_unless_it_aligns(latex, like):
    assert Formulas().draw(latex) == Formulas().draw(like)


@pytest.mark.parametrize(
    ("latex", "cause"),
    [
        (r"\underbrace{a}", r"\underbrace"),
        (r"\begin{cases} a \end{cases}", r"\begin{cases}"),
        (r"\frac{a", "braces"),
        ("50% more", r"\%"),
        (r"\text{中}", "font lacks"),
        ("{" * 200 + "a" + "}" * 200, "braces"),
        ("a+" * 100, "too large"),
        ("a" * 2001, "2,000"),
    ],
    ids=range(8),
)
def test_a_formula_that_cannot_be_set_stays_as_typed(latex, cause):
    notes = parse_notes(f"\n```math\n{latex}\n```", [])
    assert notes.sections["summary"] == [{"kind": "code", "text": latex}]
    assert notes.remarks[0].startswith("line 2 ") and cause in notes.remarks[0]


@given(st.lists(st.sampled_from([*"a{}^_$&% \n", r"\frac", r"\\", r"\left(", r"\right)", r"\text"])))
def test_any_formula_is_set_or_named(pieces):
    notes = parse_notes(f"```math\n{''.join(pieces)}\n```", [])
    assert (notes.sections["summary"][0]["kind"], len(notes.remarks)) in (("formula", 0), ("code", 1))


@pytest.mark.parametrize("heading", ["# Lessons", "# Proposal: Tiles", "## How"])
@pytest.mark.parametrize("typed", ["![Ours](a.png)", "[a worklog](https://example.com)"])
def test_what_a_title_cannot_hold_is_named(heading, typed):
    (remark,) = parse_notes(f"# req_0\na\n{heading} {typed}\nb", ["req_0"]).remarks
    assert remark.startswith("line 3 ") and "in a title" in remark


def test_a_section_of_their_own_keeps_its_subheadings():
    notes = parse_notes("# Baseline\na\n# Lessons\nb\n## Summary\nc\n# Findings\nd", [])
    (own,) = notes.own_sections
    assert (own.title, [words(node["spans"]) for node in own.nodes]) == ("Lessons", ["b", "Summary", "c"])
    assert not notes.remarks


def test_a_title_above_the_known_sections_stays_first():
    notes = parse_notes("# Our notes\n## Summary\na\n## Baseline\nb", [])
    assert [words(node["spans"]) for node in notes.sections["summary"]] == ["# Our notes", "a"]
    assert notes.sections["baseline"] and not notes.own_sections


@pytest.mark.parametrize(
    ("heading", "hint"),
    [
        ("# Baselin", "`# Baseline`"),
        ("# Our findings", "`# Findings`"),
        ("# Req 1", "`# req_1`"),
        ("# req_1: tensor cores", "`# req_1`"),
        ("## req1", "`req_1`"),
        ("# fastes", "`# fastest`"),
        ("# req_7", "no variant req_7"),
        ("# Proposal 1: FP8", "`# Proposal: Its title`"),
    ],
)
def test_a_near_miss_is_kept_and_named(heading, hint):
    notes = parse_notes(f"{heading}\nKEPT", ["baseline", "req_1", "fastest"])
    (remark,) = notes.remarks
    assert remark.startswith("line 1 ") and hint in remark and "KEPT" in repr(notes)


@pytest.mark.slow
@pytest.mark.parametrize("milestone", [2, 3])
def test_pictures_are_numbered_with_the_charts(gpt2prof, home, milestone):
    timed_run(home, baseline=8.0, req_0=2.0)
    (home / "b.svg").write_text(SVG.format('<script href="https://example.invalid/a.js"/>'))
    (home / "report-notes.md").write_text(
        "![First](img/a.png)\n\n# Lessons\nSee ![Last](b.svg) and [this](https://example.com/a).\n"
        "```math\nx^2\n```"
    )
    done = gpt2prof("report", "--team", "A", "--milestone", milestone, cwd=home)
    pages = PdfReader(done.stdout.strip()).pages
    text = " ".join(" ".join(page.extract_text() for page in pages).split())
    with (home / "report" / "figures" / "index.csv").open(encoding="utf-8-sig") as file:
        figures = [row for row in csv.DictReader(file) if row["number"].startswith("Figure")]
    assert [row["number"] for row in figures] == [f"Figure {n + 1}" for n in range(len(figures))]
    assert [row["name"] for row in (*figures[:2], figures[-1])] == ["pass", "img/a.png", "b.svg"]
    for row in figures:
        assert f"{row['number']}. {row['caption'][:5]}" in text
    assert re.search(rf"\d Lessons .* See {figures[-1]['number']} and this.*DRAWN.*Appendix", text)
    links = {
        note.get_object().get("/A", {}).get("/URI") for page in pages for note in page.get("/Annots", [])
    }
    assert "https://example.com/a" in links and "https://example.com/a" in text
    assert "of the notes" not in done.stderr


def test_later_pictures_keep_fewer_pixels_and_their_size(home, monkeypatch):
    monkeypatch.setattr(pictures, "SHARP_PIXELS", 1)
    png(home / "b.png", (2000, 100))
    nodes, _ = notes_in(home, "![1](b.png)\n\n![2](b.png)")
    assert [(decoded(node).width, node["printed"].width_pt) for node in nodes] == [(2000, 465), (1200, 465)]
