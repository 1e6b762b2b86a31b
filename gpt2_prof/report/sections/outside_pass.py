"""The subsection of a technique that the forward pass does not run, so that the pass's time is no verdict."""

from gpt2_prof.analysis.changes import changes_of
from gpt2_prof.core.words import sentences
from gpt2_prof.report.blocks import Block, Chart, Exhibit, Paragraph, html_only, present
from gpt2_prof.report.designs.describe import changed_lines, design_text, drawings
from gpt2_prof.report.sections.generation import cache_blocks, cache_result
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.verdicts import technique_of, title_remark
from gpt2_prof.report.sections.window import window_blocks, window_result
from gpt2_prof.techniques import kv_cache, windowed_attention
from gpt2_prof.techniques.technique import Evidence


def _with_drawings(body: list[Block], charts: list[Chart]) -> list[Block]:
    """Put the first drawing beside an exhibit that would stand alone. The others are left to the HTML."""
    narrow = [n for n, block in enumerate(body) if isinstance(block, Exhibit) and block.narrow]
    if len(narrow) % 2 == 0:
        return body + html_only(*charts)
    return [*body[: narrow[-1]], *charts[:1], *body[narrow[-1] :], *html_only(*charts[1:])]


def outside_the_pass(narrator: Narrator, variant: str) -> tuple[str, list[Block]]:
    """Return the result for the subsection's heading, which may be empty, and the subsection's body."""
    results, technique = narrator.results, technique_of(narrator, variant)
    assert technique
    changes = changes_of(results, variant)
    evidence = Evidence(
        results, narrator.assignment, changes, narrator.own_kernels, narrator.first_time, variant
    )
    gain = technique.paragraph(evidence) or ""
    result, body = "", present(Paragraph(gain))
    if technique is kv_cache.TECHNIQUE:
        result, body = cache_result(results, variant), cache_blocks(narrator, variant, gain)
    elif technique is windowed_attention.TECHNIQUE:
        result, body = window_result(results, variant), window_blocks(narrator, variant, gain)
    lines = present(changed_lines(results, variant, changes))
    charts = drawings(results, variant, changes, narrator.palette)
    text = design_text(results, variant, changes)
    cited = f"{text[:-1]} @{{{charts[0].name}}}." if text and charts else text
    design = Paragraph(sentences(title_remark(narrator, variant), cited))
    if technique is kv_cache.TECHNIQUE:  # it is worth the most points, and gets the most room
        return result, present(design, *lines, *charts[:1], *body, *html_only(*charts[1:]))
    return result, present(design, *html_only(*lines), *_with_drawings(body, charts))
