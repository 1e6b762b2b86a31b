"""The links of the recorded reports, followed and left again in a real browser; and the printed page."""

import io

import pytest
from pypdf import PdfReader
from test_html_report import browser, plain, pytestmark, visit, written  # noqa: F401

FOLLOW_ALL = """async () => {
  const moved = (move) => new Promise((done) => {
    addEventListener("hashchange", () => setTimeout(done), { once: true });
    move();
  });
  const text = (node) => node?.textContent.trim() ?? "";
  for (const details of document.querySelectorAll("details:not(.file)")) details.open = true;
  const visits = [];
  // The demo's links are many and alike, so one folder's stand for all.
  for (const link of document.querySelectorAll("a[href^='#']:not(.folder ~ .folder *)")) {
    link.scrollIntoView({ block: "center" });
    const before = link.getBoundingClientRect().top;
    await moved(() => link.click());
    const target = document.querySelector(":target"), file = target.closest(".file");
    const row = link.closest(".sortable tr"), line = target.closest(".source tr");
    const shown = (root, kind) => [...(root?.querySelectorAll(`${kind}:not([hidden])`) ?? [])].map(text);
    const visit = {
      text: text(link),
      top: target.getBoundingClientRect().top,
      place: file ? `${text(file.querySelector("code"))}:${text(line.cells[0])}` : "",
      caption: text(target.querySelector("h2, figcaption b") ?? target),
      chosen: text(file?.querySelector("select")?.selectedOptions[0]),
      options: shown(file, "option"),
      owners: shown(file, ".owner"),
      heat: shown(line, ".heat"),
      remark: text(link.closest(".listing > div")?.querySelector("em")),
      row: row && [text(row.cells[0]), text(row.closest("details").querySelector("summary"))],
    };
    await moved(() => history.back());
    visits.push({ ...visit, drift: link.getBoundingClientRect().top - before });
    if (file) file.open = false;
  }
  return visits;
}"""
RECORDED = [[*name, "--milestone", milestone] for name in ([], ["first_attempt"]) for milestone in (2, 3)]


@pytest.fixture(scope="module", params=RECORDED, ids=str)
def recorded(request, tmp_path_factory):
    return written(tmp_path_factory.mktemp("links"), "--example", *request.param)


@pytest.fixture(scope="module")
def visits(browser, recorded):  # noqa: F811
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
        (page := context.new_page()).goto(recorded.as_uri())
        return page.evaluate(FOLLOW_ALL)


def test_each_link_shows_what_it_names(visits):
    for one in visits:
        assert -1 < one["top"] < 800, one
        if not one["row"]:
            number, _, name = plain(one["text"]).partition(" ")  # the menu has a heading's variant alone
            caption = plain(one["caption"])
            assert one["place"].endswith(one["text"]) or (caption.startswith(number) and name in caption), one


def test_back_returns_to_each_link(visits):
    assert [one for one in visits if abs(one["drift"]) > 2] == []


def test_an_ops_link_opens_its_own_counters_or_none(visits):
    ops = [one for one in visits if one["row"]]
    for one in ops:
        variant, table = one["row"]
        where = f"{variant}, {table.partition(':')[0]}".lower()
        own = [
            option
            for option in one["options"]
            if option.lower().startswith(f"{where}:") and one["text"] in option.split(": ")[1].split(", ")
        ]
        assert [one["chosen"]] == own if own else not one["owners"], one
    assert sum(bool(one["owners"]) for one in ops) > len(ops) / 2


def test_a_quoted_line_opens_the_counters_that_it_quotes(visits):
    quoted = [one for one in visits if one["remark"].endswith("of warp time")]
    if not quoted:
        pytest.skip("this report quotes its lines by other counts")
    for one in quoted:
        assert one["remark"].endswith(f"{one['heat'][0]} of warp time"), one


def test_the_counters_are_the_links_after_forward_and_in_a_new_tab(visit, recorded):  # noqa: F811
    page = visit(recorded)
    links = page.locator(".sortable").first.get_by_role("link")
    links.filter(has_text="qkv matmul").first.click()
    menu, address = page.locator(".file:has(:target) select"), page.url
    chosen = menu.locator("option:checked").inner_text()
    assert "qkv matmul" in chosen
    menu.select_option(index=0)
    page.go_back()
    page.go_forward()
    assert menu.locator("option:checked").inner_text() == chosen
    page.goto("about:blank")
    page.goto(address)
    assert menu.locator("option:checked").inner_text() == chosen
    assert 0 < page.locator(":target").bounding_box()["y"] < 800


def test_back_to_a_line_returns_to_where_the_reader_had_gone(visit, recorded):  # noqa: F811
    page = visit(recorded)
    links = page.locator(".sortable").first.get_by_role("link")
    links.first.click()
    (later := links.filter(has_text="softmax").first).scroll_into_view_if_needed()
    before = later.bounding_box()["y"]
    later.click()
    page.go_back()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    assert later.bounding_box()["y"] == pytest.approx(before, abs=2)


@pytest.mark.parametrize("scripts", [True, False])
def test_a_print_has_every_fix_and_every_column(visit, recorded, scripts):  # noqa: F811
    page = visit(recorded, width=700, scripts=scripts)
    closed = page.locator("details:not([open])").count()
    pages = PdfReader(io.BytesIO(page.pdf())).pages[:12]
    printed = "".join(filter(str.isdigit, "".join(one.extract_text() for one in pages)))
    fixes = page.locator(".advice > p:has(> strong:first-child)").all_text_contents()
    labels = "Fix.", "Suggestion.", "not advised."
    assert sum(one.extract_text().count(label) for one in pages for label in labels) == len(fixes)
    assert all("".join(filter(str.isdigit, fix)) in printed for fix in fixes)
    assert page.locator("details:not([open])").count() == closed
    page.emulate_media(media="print")
    page.evaluate("document.querySelectorAll('details').forEach((one) => { one.open = true; })")
    too_wide = "[...document.querySelectorAll('html, .scroll')].filter((e) => e.scrollWidth > e.clientWidth)"
    assert page.evaluate(f"{too_wide}.map((e) => e.textContent.slice(0, 60))") == []
