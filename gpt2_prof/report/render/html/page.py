"""Fills the templates. They escape all text, and the page's policy allows only its own style and script."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from itertools import groupby, takewhile
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import counted, first_few
from gpt2_prof.diagnoses.problem import Problem
from gpt2_prof.report.advice import HEADINGS, PatchFiles, cost_of, fix_label, fix_of, lines_of
from gpt2_prof.report.blocks import Block, Heading, ListedLine, Node, Notice, SourceListing, marked
from gpt2_prof.report.demo.folders import Demo
from gpt2_prof.report.interactive.cases import COUNTERS, cases_of, measured_on
from gpt2_prof.report.interactive.kernel_tables import kernel_tables
from gpt2_prof.report.interactive.side_by_side import side_by_side
from gpt2_prof.report.interactive.source_files import source_files
from gpt2_prof.report.render.html.anchors import SourceAnchors
from gpt2_prof.report.render.nodes import Label, Title, node_of, spans_of
from gpt2_prof.report.wrapping import BREAK, LONGEST_IN_CELL, with_breaks

FOLDER = Path(__file__).parent
MEDIA_TYPES = {"png": "image/png", "jpeg": "image/jpeg", "svg": "image/svg+xml"}
# Few laptops have the charts' font. Verdana is about as wide.
CHART_FONT, CHART_FONTS = b"'DejaVu Sans'", b"'DejaVu Sans', Verdana, sans-serif"


def _data_url(data: bytes, kind: str) -> str:
    return f"data:{MEDIA_TYPES[kind]};base64,{b64encode(data).decode()}"


def _policy(style: str, script: str) -> str:
    style, script = (b64encode(sha256(text.encode()).digest()).decode() for text in (style, script))
    return (
        f"default-src 'none'; img-src data:; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
        "base-uri 'none'; form-action 'none'"
    )


def _style(colours: Mapping[str, str]) -> str:
    """Return the CSS. The policy allows no style attributes, so each colour and bar length is a class."""
    swatches = (f".c{colour[1:]}{{--swatch:{colour}}}" for colour in sorted({*colours.values()}))
    bars = (f".w{share}{{--share:{share}%}}" for share in range(101))
    return "".join([(FOLDER / "style.css").read_text(encoding="utf-8"), *swatches, *bars])


def _numbered(nodes: Sequence[Node]) -> list[Node]:
    """Give the headings the numbers that typst gives them, and return them."""
    headings, counts = [node for node in nodes if node["kind"] == "heading"], [0, 0]
    for order, node in enumerate(headings, 1):
        node |= {"id": f"section-{order}", "number": ""}
        if node["numbered"] and node["in_pdf"]:
            counts = [counts[0] + 1, 0] if node["level"] == 1 else [counts[0], counts[1] + 1]
            node["number"] = ".".join(map(str, counts[: node["level"]]))
    return headings


def _add_listings(blocks: Sequence[Block], nodes: Sequence[Node]) -> None:
    """Give each node the next listing of its section, which says whose counters its links open."""
    lines: Sequence[ListedLine] = ()
    for block, node in zip(reversed(blocks), reversed(nodes), strict=True):
        if isinstance(block, SourceListing | Heading):
            lines = block.lines if isinstance(block, SourceListing) else ()
        node["listing"] = lines


def _runs(nodes: Iterable[Node], kind: str, belongs: Callable[[Node], bool]) -> Iterator[Node]:
    """Put each run of nodes that belong together into one node of this kind."""
    for together, run in groupby(nodes, belongs):
        own = list(run)
        yield from [{"kind": kind, "nodes": own}] if together else own


def _laid_out(nodes: Sequence[Node]) -> list[Node]:
    """Set apart what the PDF leaves out, and put narrow exhibits in rows."""

    def in_rows(own: Iterable[Node]) -> list[Node]:
        return list(_runs(own, "narrow", lambda node: node.get("narrow", False)))

    parted = _runs(nodes, "detail", lambda node: not node["in_pdf"])
    return in_rows(n | {"nodes": in_rows(n["nodes"])} if n["kind"] == "detail" else n for n in parted)


def web_page(
    title: Title,
    blocks: Sequence[Block],
    labels: Mapping[str, Label],
    colours: Mapping[str, str],
    charts: Mapping[str, bytes],
    results: Results,
    advice: Sequence[Problem],
    patches: PatchFiles,
) -> bytes:
    """Return the page. `labels` are the PDF's, so an exhibit that it leaves out gets no number."""
    cases, demo = cases_of(results), Demo(results.sources, results, advice)
    sources = source_files(results, cases, cited={problem.place.file for problem in advice if problem.place})
    nodes = [node_of(block, labels, colours) | {"in_pdf": block.in_pdf} for block in blocks]
    _add_listings(blocks, nodes)
    notices = len(list(takewhile(lambda block: isinstance(block, Notice), blocks)))
    style, script = _style(colours), (FOLDER / "script.js").read_text(encoding="utf-8")
    mark = partial(marked, flagged=results.flagged)
    environment = Environment(
        loader=FileSystemLoader(FOLDER, encoding="utf-8"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "marked": mark,
        "spans": lambda text: spans_of(mark(text), {}),
        "in_cell": lambda spans: with_breaks(spans, LONGEST_IN_CELL),
        "data_url": _data_url,
        "chart_url": lambda file: _data_url(charts[file].replace(CHART_FONT, CHART_FONTS), "svg"),
        **{
            write.__name__: write
            for write in (cost_of, counted, duration, first_few, fix_label, fix_of, lines_of, percent, times)
        },
    }
    environment.globals |= {
        "labels": labels,
        "BREAK": BREAK,
        "colours": colours,
        "anchors": SourceAnchors(sources.files),
    }
    page = environment.get_template("page.html.j2").render(
        title=title,
        policy=_policy(style, script),
        style=style,
        script=script,
        headings=_numbered(nodes),
        notices=nodes[:notices],
        nodes=_laid_out(nodes[notices:]),
        advice=[
            (HEADINGS[urgency], group[0].is_defect, group)
            for urgency, group in grouped(advice, lambda problem: problem.urgency).items()
        ],
        patches=patches,
        gpu=measured_on(results),
        flagged=results.flagged,
        kernel_tables=kernel_tables(cases),
        side_by_side=side_by_side(results),
        demo=[asked for asked in map(demo.questions, demo.folders) if asked.topics],
        sources=sources,
        counter_titles=[column.title for column in COUNTERS],
    )
    return page.encode(errors="replace")
