"""The sections of each milestone's report, and what it can do without when it is too long."""

from collections.abc import Sequence

from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.report.blocks import Block, Bullets, Chart, Heading, Paragraph, SourceListing, Table, TeamText
from gpt2_prof.report.sections import (
    appendix,
    baseline,
    comparison,
    cover,
    generation,
    optimizations,
    outlook,
)
from gpt2_prof.report.sections.combinations import combinations
from gpt2_prof.report.sections.final_cover import final_cover
from gpt2_prof.report.sections.final_kernels import final_kernels
from gpt2_prof.report.sections.implementations import implementations
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.sweeps import sweeps
from gpt2_prof.report.sections.window import output_blocks
from gpt2_prof.workspace.config import FINAL

MOST_PAGES = {2: 12, FINAL: 20}
# Left out of the PDF, in this order, while the generated report is too long. Their files are still written.
DISPENSABLE = ("layer", "rates", "other-shapes", "roofline", "counters", "stalls", "proposals", "memory")
LATER_DISPENSABLE = ("phases", "time-by-op", "baseline")


def _optimizations(narrator: Narrator) -> list[Block]:
    """With what a variant's window or changed output adds, ahead of the team's text on it."""
    blocks: list[Block] = []
    variant = None
    for block in (*optimizations.optimizations(narrator), None):
        if variant and (block is None or isinstance(block, TeamText | Heading)):
            blocks, variant = [*blocks, *output_blocks(narrator, variant)], None
        variant = block.variant if isinstance(block, Heading) else variant
        blocks += [block] if block else []
    return blocks


def _own_sections(narrator: Narrator) -> list[Block]:
    owns = narrator.notes.own_sections
    return [block for own in owns for block in (Heading(own.title, by_team=True), TeamText(own.nodes))]


def sections(narrator: Narrator, prototypes: Prototypes) -> list[Block]:
    if narrator.milestone != FINAL:
        return [
            *cover.cover(narrator),
            *baseline.baseline(narrator),
            *_optimizations(narrator),
            *comparison.comparison(narrator),
            *generation.generation_blocks(narrator),
            *outlook.findings(narrator),
            *outlook.proposals(narrator, prototypes),
            *_own_sections(narrator),
            *appendix.appendix(narrator),
        ]
    return [
        *final_cover(narrator),
        *baseline.baseline_in_brief(narrator),
        *implementations(narrator),
        *sweeps(narrator),
        *generation.generation_blocks(narrator),
        *combinations(narrator),
        *final_kernels(narrator),
        *outlook.findings(narrator),
        *_own_sections(narrator),
        *appendix.reproduction(narrator),
        *appendix.appendix(narrator),
    ]


def _asides(blocks: Sequence[Block]) -> list[int]:
    """Under each optimization, what is not its effect or the reason: what it still loses, and those lines."""
    found, within, is_fault = [], False, False
    for number, block in enumerate(blocks):
        if isinstance(block, Heading):
            within = bool(block.variant)
        elif within and isinstance(block, Bullets | SourceListing) and not is_fault:
            found.append(number)
        is_fault = isinstance(block, Paragraph) and block.lead.startswith(("Faulty", "Breaks"))
    return found


def spare_blocks(blocks: Sequence[Block], milestone: int) -> list[int]:
    """The indexes of the blocks that may be left out, the least missed first."""
    exhibits = {block.name: n for n, block in enumerate(blocks) if isinstance(block, Chart | Table)}
    changes = [number for name, number in reversed(exhibits.items()) if name.startswith("change-")]
    first, later = (
        [exhibits[n] for n in names if n in exhibits] for names in (DISPENSABLE, LATER_DISPENSABLE)
    )
    if milestone != FINAL:
        return [*first, *(number for name, number in exhibits.items() if name == "phases"), *changes]
    asides = _asides(blocks)[::-1]
    listings, lists = (
        [n for n in asides if isinstance(blocks[n], kind)] for kind in (SourceListing, Bullets)
    )
    return [*listings, *lists, *first, *changes, *later]
