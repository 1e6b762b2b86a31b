"""The HTML report, in a real browser."""

import csv
import io
import json
import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from forked_command import run_forked
from PIL import Image, ImageStat
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.report.advice import NO_PATCHES
from gpt2_prof.report.blocks import Table
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.render.html.page import web_page
from gpt2_prof.report.render.nodes import Title, citations_of
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Debian's chromium on PATH")]

RELEASED = Path(__file__).parents[1] / "released"
HOSTILE = "</script></style><img src=x onerror=hacked=1>\"'{{7*7}}&lt;"
TEAM = "</title><b id=ours>{{7*7}}"
NOTES = f"""\
`{HOSTILE}` <script>hacked=1</script> [link](https://example.invalid/"onclick="hacked=1) {"long" * 60}

# Baseline
![Our <u id=ours>tile](a.png)
![Drawn](b.svg)
```math
a < b
```

# <b id=ours>Lessons
[run](javascript:hacked=1)
"""
SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 1"><script>top.hacked=1</script></svg>'
OPEN_ALL = "document.querySelectorAll('details').forEach((one) => { one.open = true; })"


def written(home, *arguments, team="A"):
    done = run_forked(["report", *map(str, arguments), "--team", team], home, os.environ)
    assert done.returncode == 0, done.stderr
    (pdf,) = done.stdout.splitlines()
    assert str(Path(pdf).with_suffix(".html")) in done.stderr
    return Path(pdf).with_suffix(".html")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of the first attempt, with markup in the team's name, its notes and its source."""
    home = tmp_path_factory.mktemp("html")
    run = RunFolder(shutil.copytree(RunFolder.example(FIRST_ATTEMPT).path, home / "run"))
    sources = json.loads(run.source_texts.read_text(encoding="utf-8"))
    sources["by_hash"] = {key: f"{text}// {HOSTILE}\n" for key, text in sources["by_hash"].items()}
    run.source_texts.write_text(json.dumps(sources), encoding="utf-8")
    Image.new("RGB", (900, 300)).save(home / "a.png")
    (home / "b.svg").write_text(SVG)
    (home / "report-notes.md").write_text(NOTES)
    return written(home, run.path, team=TEAM)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """No page may ask for anything but itself, or report an error, such as a breach of its policy."""
    troubles = []
    with ExitStack() as contexts:

        def open_page(path, width=1280, scripts=True, theme="light"):
            options = {"viewport": {"width": width, "height": 800}, "java_script_enabled": scripts}
            page = contexts.enter_context(
                browser.new_context(offline=True, color_scheme=theme, **options)
            ).new_page()
            own = (path.as_uri(), "data:")
            page.on("request", lambda request: request.url.startswith(own) or troubles.append(request.url))
            page.on("console", lambda message: troubles.append(message.text))
            page.on("pageerror", troubles.append)
            page.goto(path.as_uri())
            return page

        yield open_page
    assert not troubles


def plain(text):
    return " ".join(text.split())


def rows_of(table):
    script = (
        "(table) => [...table.rows].filter((r) => !r.hidden).map((r) => [...r.cells].map((c) => c.innerText))"
    )
    header, *rows = ([plain(cell) for cell in row] for row in table.evaluate(script))
    return [dict(zip(header, row, strict=True)) for row in rows]


def exhibit(report, name):
    with (report.parent / "figures" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def assert_whole_and_narrow(page):
    page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map((link) => link.hash.slice(1))"
    assert page.evaluate(f"{links}.filter((id) => !document.getElementById(id))") == []


def test_the_advice_comes_first_and_is_that_of_advise(visit, report, gpt2prof):
    page = visit(report)
    assert page.locator("section").first.get_attribute("id") == "advice"
    assert "H100" in page.locator("#advice > p").inner_text()
    expected = json.loads(gpt2prof("advise", report.parents[1] / "run", "--json").stdout)
    shown = [plain(text) for text in page.locator(".advice").all_text_contents()]
    for one, text in zip(expected, shown, strict=True):
        assert plain(one["fix"]) in text.replace("‡", "").replace("’", "'")
        assert (f"{one['variant']}‡" in text[:20]) == (one["variant"] in ("req_1", "req_3", "req_2+req_3"))


def test_numbers_mean_what_they_mean_in_the_pdf(visit, report):
    page = visit(report)
    printed = "".join(
        "".join(one.extract_text().split()) for one in PdfReader(report.with_suffix(".pdf")).pages
    )
    numbers = [plain(row["number"]) for row in exhibit(report, "index")]
    labels = [plain(text) for text in page.locator("figcaption > b").all_inner_texts()]
    assert labels == [f"{number}." for number in numbers if number]
    assert page.locator(".detail figcaption").count() == numbers.count("") > 0
    for text in page.locator("#report :is(h3, h4, figcaption):not(.detail *)").all_inner_texts():
        assert "".join(text.split())[:22] in printed
    assert not any(re.match(r"\d+(\.\d+)? ", text) for text in page.locator(".detail h4").all_inner_texts())


def test_kernels_have_the_pdfs_figures(visit, report):
    page = visit(report)
    times, counters = (rows_of(page.locator(".sortable").nth(n)) for n in (0, 1))
    ours = {row["Op"]: row for row in times if row["Variant"] == "baseline"}
    for row in exhibit(report, "baseline"):
        own = ours[row["Kernel"]]
        printed = [cell or "–" for cell in row.values()]
        assert [own[key] for key in ("ms", "Share", "Over floor", "Limiter")] == printed[-4:]
    assert {row["Variant"] for row in times if "‡" in row["Variant"]} == {"req_1‡", "req_3‡", "req_2+req_3‡"}
    first = exhibit(report, "counters")[0]
    own = next(row for row in counters if row["Op"] == f"{first['Kernel']} matmul")
    assert (own["Sectors over ideal"], own["L2 traffic"]) == (
        first["Over the ideal Sectors"],
        first["Traffic L2"],
    )
    assert "encoder" not in {row["Op"] for row in counters}  # it prints


def test_sorting_goes_by_value_and_leaves_gaps_last(visit, report):
    table = visit(report).locator(".sortable").nth(1)
    units = {"kB": 1e3, "MB": 1e6, "GB": 1e9}
    for arrow in (True, False):
        table.get_by_role("button", name="DRAM traffic").click()
        cells = [row["DRAM traffic"] for row in rows_of(table)]
        sizes = [float(cell.split()[0]) * units[cell[-2:]] for cell in cells if cell != "–"]
        assert sizes == sorted(sizes, reverse=arrow) and {*cells[len(sizes) :]} == {"–"}
    table.get_by_role("button", name="Op", exact=True).click()
    ops = [row["Op"].lower() for row in rows_of(table)]
    assert ops == sorted(ops)


def test_rows_can_be_filtered(visit, report):
    page = visit(report)
    page.get_by_role("searchbox").first.fill("req_0 Softmax")
    assert [(row["Variant"], row["Op"]) for row in rows_of(page.locator(".sortable").first)] == [
        ("req_0", "softmax")
    ]


def test_the_filter_isolates_a_variant_from_its_stacks(visit, report):
    panel = visit(report).locator("#kernels .panel").first
    panel.get_by_role("searchbox").fill("req_2")
    assert {row["Variant"] for row in rows_of(panel.locator("table"))} == {"req_2", "req_2+req_3‡"}
    panel.get_by_label("Variant").select_option("req_2")
    assert {row["Variant"] for row in rows_of(panel.locator("table"))} == {"req_2"}


def is_on_top(locator):
    """Whether it is on the screen, with nothing drawn over its middle."""
    return locator.evaluate("""(element) => {
      const box = element.getBoundingClientRect();
      return element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
    }""")


@pytest.mark.parametrize("scripts", [True, False])
def test_a_phones_menu_is_within_reach_and_leads_to_each_optimization(visit, report, scripts):
    page = visit(report, width=375, scripts=scripts)
    page.locator("footer").scroll_into_view_if_needed()
    assert is_on_top(page.locator("nav summary")) and not page.locator("nav a:visible").count()
    page.locator("nav summary").click()
    entries = page.locator("nav a .variant").all_inner_texts()
    assert {"req_0", "req_1‡", "req_2", "req_3‡"} <= {*entries}
    page.locator("nav a", has=page.get_by_text("req_2", exact=True)).click()
    if not scripts:
        page.locator("nav summary").click()
    assert "req_2" in page.locator(":target").inner_text() and is_on_top(page.locator(":target"))
    assert not page.locator("nav a:visible").count()


@pytest.mark.parametrize("width", [375, 1280])
def test_names_headings_and_first_columns_stay_in_view(visit, report, width):
    page = visit(report, width=width)
    frame = page.locator("#kernels .scroll").nth(1)
    frame.evaluate("(frame) => { frame.scrollIntoView({ block: 'end' }); frame.scrollTo(9999, 9999); }")
    assert frame.evaluate("(frame) => frame.scrollTop > 0 && frame.scrollLeft > 0")
    assert all(is_on_top(frame.locator(cell).last) for cell in ("th", "td:first-child", "td.op"))
    page.locator("#advice .about a", has_text="kernels_req_0/matmul.cuh:31").first.click()
    file = page.locator(".file:has(:target)")
    assert all(is_on_top(file.locator(part).first) for part in ("summary code", "select", "thead th"))
    assert not is_on_top(file.locator("tbody tr").first)
    file.locator("summary").click()
    assert is_on_top(file.locator("summary code")) and not file.locator("table").is_visible()


def lightness(locator):
    picture = Image.open(io.BytesIO(locator.screenshot())).convert("L")
    return ImageStat.Stat(picture).median[0], picture.getextrema()


def test_the_dark_theme_keeps_charts_on_paper_and_prints_light(visit, report):
    page = visit(report, theme="dark")
    ground, (_, ink) = lightness(page.locator("#advice"))
    assert ground < 50 and ink > 200
    paper, (ink, _) = lightness(page.locator(".chart").first)
    assert paper > 200 and ink < 80
    page.emulate_media(media="print")
    ground, (ink, _) = lightness(page.locator("#advice"))
    assert ground > 240 and ink < 80


@pytest.mark.parametrize("scripts", [True, False])
def test_a_demos_answer_is_folded_and_leads_to_its_line(visit, report, scripts):
    page = visit(report, scripts=scripts)
    folder = page.locator(".folder", has=page.locator("summary .variant", has_text="req_0"))
    folder.locator("> summary").click()
    assert folder.locator(".question > summary:visible").count() > 5
    assert not folder.locator(".question > p:visible").count()
    question = folder.locator(".question", has_text="at line 25?")
    question.locator("summary").click()
    assert "writes to inp_tile and weight_tile" in question.inner_text()
    question.get_by_role("link", name="matmul.cuh:25").click()
    assert "__syncthreads()" in page.locator("tr:has(:target)").inner_text()


def test_narrow_exhibits_share_a_row_where_there_is_room(visit, tmp_path):
    results = load_results(RunFolder(shutil.copytree(RELEASED / "imported_run", tmp_path / "run")))
    tables = [Table(name, name, ["a"], [["1"]], "l", narrow=True) for name in ("left", "right")]
    colours = Palette.of(results.variants).colours
    html = web_page(
        Title("", "A", "", "", ""), tables, citations_of(tables), colours, {}, results, [], NO_PATCHES
    )
    (path := tmp_path / "page.html").write_bytes(html)
    for width, in_a_row in ((1280, True), (375, False)):
        left, right = (figure.bounding_box() for figure in visit(path, width).locator("figure").all())
        assert (left["y"] == right["y"]) == in_a_row


def test_any_two_variants_stand_side_by_side(visit, report):
    section = visit(report).locator("#compare")
    table = {row["Variant"]: row for row in exhibit(report, "variants")}
    section.get_by_label("Left").select_option("req_1‡")
    section.get_by_label("Right").select_option("baseline")
    assert section.locator("thead th:visible").all_inner_texts() == ["req_1‡", "baseline"]
    timed = section.locator("tr:has-text('Timed pass') td:visible").all_inner_texts()
    assert list(map(plain, timed)) == [f"{table[name]['4×1024 ms']} ms" for name in ("req_1‡", "baseline")]
    verdict = section.locator(".verdict:visible").inner_text()
    assert f"req_1‡ is {table['req_1‡']['4×1024 Speedup']} faster" in verdict and "not ranked" in verdict
    assert "Occupancy" not in section.inner_text()
    section.get_by_label("Counters").check()
    assert "Occupancy" in section.inner_text()


def test_advice_leads_to_its_line_and_that_lines_counters(visit, report):
    page = visit(report)
    page.locator("#advice .about a", has_text="kernels_req_0/matmul.cuh:31").first.click()
    line = page.locator("tr:has(:target)")
    assert re.fullmatch(r"31 \d+% shared 8\.00× b\[i\] = weight_tile.*", plain(line.inner_text()))
    assert 0 < line.bounding_box()["y"] < 800
    file, before = page.locator(".file:has(:target)"), line.inner_text()
    shares = [float(text.strip("<>%")) for text in file.locator(".heat:visible").all_inner_texts()]
    assert sum(shares) == pytest.approx(100, abs=3)
    file.locator("select").select_option("req_0, forward pass at 4×64: fcproj matmul")
    assert file.locator(".owner:visible").inner_text().strip().startswith("fcproj matmul")
    assert line.inner_text() != before


def test_it_reads_without_scripts(visit, report):
    page = visit(report, scripts=False)
    assert page.locator(":is(select, input, button):visible").count() == 0
    page.locator(".advice:not([open]) summary").first.click(position={"x": 5, "y": 10})
    page.locator(".file summary", has_text="kernels_req_0/matmul.cuh").click()
    text = plain(page.locator("main").inner_text())
    for words in (
        "Put __syncwarp()",
        "Result.",
        "tiled_matmul_kernel",
        "req_2 is 15.8× faster",
        "shared 8.00×",
    ):
        assert words in text
    assert page.locator("#compare thead th:visible").all_inner_texts() == ["baseline", "req_2"]


def test_nothing_overflows_a_phone(visit, report):
    page = visit(report, width=375)
    page.locator("#compare").get_by_label("Counters").check()
    assert_whole_and_narrow(page)


def test_the_teams_name_notes_and_source_stay_text(visit, report):
    page = visit(report)
    page.evaluate(OPEN_ALL)
    assert TEAM in page.title() and TEAM in page.locator("header").inner_text()
    assert HOSTILE in page.locator(".team").first.inner_text()
    assert HOSTILE in page.locator(".source").first.inner_text()
    assert page.locator("#ours, [onerror], [onclick], [href^=javascript], svg").count() == 0
    assert page.locator("script").count() == 1 and page.evaluate("window.hacked") is None
    assert page.locator(".team img").count() == 3


def test_the_policy_would_stop_a_script_that_got_in(browser, report, tmp_path):
    changed = tmp_path / "changed.html"
    changed.write_bytes(report.read_bytes().replace(b"<main>", b"<main><script>hacked=1</script>"))
    with browser.new_context(offline=True) as context:
        (page := context.new_page()).goto(changed.as_uri())
        assert page.evaluate("window.hacked") is None and page.locator(".sortable button").count()


def test_a_kernels_name_stays_text_and_mixed_gpus_get_no_speedup(visit, tmp_path):
    run = shutil.copytree(RELEASED / "imported_run", tmp_path / "run")
    name = '<img src="x" onclick="hacked=1">'
    for export in run.rglob("*.csv"):
        text = export.read_text(encoding="utf-8")
        export.write_text(re.sub('encoder_forward_kernel[^"]*', name.replace('"', '""'), text), "utf-8")
    page = visit(written(tmp_path, run), width=375)
    assert_whole_and_narrow(page)
    assert name in page.locator("#kernels").inner_text()
    assert page.locator("[onclick]").count() == 0
    assert "different GPUs" in page.locator("main > .notice").inner_text()
    assert "×" not in page.locator(".verdict").inner_text() and page.locator(".bar").count() == 0
    assert "has not kept its source" in page.locator("#source").inner_text()


def test_a_run_of_the_first_release_withholds_what_is_wrong(visit, tmp_path):
    page = visit(written(tmp_path, shutil.copytree(RELEASED / "measured_run", tmp_path / "run")), width=375)
    assert_whole_and_narrow(page)
    assert "FAILED" in page.locator("#table-1").inner_text() and page.locator(".sortable").count()


def test_a_final_report_gives_no_speedup_for_what_a_pass_does_not_use(visit, tmp_path):
    page = visit(written(tmp_path, "--example", "--milestone", 3), width=375)
    assert_whole_and_narrow(page)
    assert "lack your text" in page.locator("#advice").inner_text()
    assert "Decode step for 4 sequences" in page.locator("#kernels").inner_text()
    for variant in ("req_5", "req_6"):
        page.get_by_label("Right").select_option(variant)
        verdict = page.locator(".verdict:visible").first.inner_text()
        assert "No speedup" in verdict and "×" not in verdict
    generating = page.locator("#compare .panel", has_text="Generating 32 tokens")
    assert re.search(
        r"req_6 is [\d.]+× faster.*recomputes KV cache Tokens per", plain(generating.inner_text())
    )
    fused = page.locator("#compare .panel").first.locator("tr", has=page.get_by_text("fc + GELU", exact=True))
    assert not fused.is_visible()
    page.get_by_label("Right").select_option("fastest")
    assert "unfused: fc and GELU" in fused.inner_text()


def test_long_names_of_variants_do_not_widen_a_phones_page(visit, report):
    page = visit(report, width=375)
    page.evaluate("document.querySelectorAll('.side option').forEach((one) => one.append('+op_8'.repeat(6)))")
    assert_whole_and_narrow(page)
