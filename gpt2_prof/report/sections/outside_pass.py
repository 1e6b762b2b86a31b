"""The subsection of a technique that the forward pass does not run, so that the pass's time is no verdict."""

from gpt2_prof.analysis.changes import changes_of
from gpt2_prof.report.blocks import Block, Paragraph, present
from gpt2_prof.report.sections.generation import cache_blocks, cache_result
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.verdicts import technique_of, title_remark
from gpt2_prof.report.sections.window import window_blocks, window_result
from gpt2_prof.techniques import kv_cache, windowed_attention
from gpt2_prof.techniques.technique import Evidence


def outside_the_pass(narrator: Narrator, variant: str) -> tuple[str, list[Block]]:
    """Return the result for the subsection's heading, which may be empty, and the subsection's body."""
    results, technique = narrator.results, technique_of(narrator, variant)
    assert technique
    changes = changes_of(results, variant)
    evidence = Evidence(
        results, narrator.assignment, changes, narrator.own_kernels, narrator.first_time, variant
    )
    gain = technique.paragraph(evidence) or ""
    design = present(Paragraph(title_remark(narrator, variant) or ""))
    if technique is kv_cache.TECHNIQUE:
        return cache_result(results, variant), design + cache_blocks(narrator, variant, gain)
    if technique is windowed_attention.TECHNIQUE:
        return window_result(results, variant), design + window_blocks(narrator, variant, gain)
    return "", design + present(Paragraph(gain))
