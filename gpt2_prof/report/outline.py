"""Every section that a report can have, and each milestone's list of them."""

from dataclasses import replace

from gpt2_prof.report.blocks import Content, Heading, TeamText
from gpt2_prof.report.sections import (
    appendix,
    baseline,
    combinations,
    comparison,
    cover,
    final_kernels,
    generation,
    optimizations,
    outlook,
    sweeps,
    verification,
)
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.section import NoteTopic, Section
from gpt2_prof.workspace.config import FINAL


def _teams_sections(narrator: Narrator) -> Content:
    written = narrator.notes.own_sections
    return [block for own in written for block in (Heading(own.title, by_team=True), TeamText(own.nodes))]


HOW = NoteTopic(
    "how",
    prompt="How did you implement it, and why in that way?",
    asks_for="how it was implemented",
    pattern=r"how\b(?!.*\b(?:verif|test))|implementation\b",
)
DIFFICULTIES = NoteTopic(
    "difficulties",
    prompt="What went wrong or took long, and how did you solve it?",
    asks_for="what the difficulties were",
    pattern=r"difficult|challenges?\b",
)

SUMMARY = Section("summary", "", cover.cover, "What should a reader of page 1 know?")
BASELINE = Section(
    "baseline",
    "The baseline",
    baseline.baseline,
    "How do your plain kernels divide the work among threads?",
)
OPTIMIZATIONS = Section(
    "optimizations",
    optimizations.title,
    optimizations.optimizations,
    "What do your optimizations have in common?",
    variant_prompt="What did you change, and what did you expect?",
)
SWEEPS = Section("configuration sweeps", sweeps.title, sweeps.sweeps)
GENERATION = Section(
    "generation",
    "Generating text",
    generation.generation_blocks,
    "What did generating text teach you?",
)
COMBINATIONS = Section(
    "combinations",
    "How the optimizations combine",
    combinations.combinations,
    "Which optimizations did you combine, and what got in the way?",
)
SIDE_BY_SIDE = Section(
    "comparison", "The variants side by side", comparison.comparison, "Which variant would you ship, and why?"
)
FINAL_KERNELS = Section(
    "comparison",
    "The final kernels against the baseline",
    final_kernels.final_kernels,
    "Which kernels are your final ones, and why?",
)
FINDINGS = Section(
    "findings", "Findings", outlook.findings, "What surprised you? What did you try that failed?"
)
PROPOSALS = Section(
    "proposals", "Proposed optimizations", outlook.proposals, "Text here follows the proposals."
)
TEAMS_SECTIONS = Section("the team's own", "", _teams_sections)
VERIFICATION = Section("verification", "Verification", verification.verification)
REPRODUCING = Section(
    "reproducing",
    "Reproducing the results",
    appendix.reproduction,
    "What else does someone need who repeats your work?",
)
APPENDIX = Section(
    "appendix",
    "Appendix: method",
    appendix.appendix,
    "Who did what, and anything else for the record.",
    numbered=False,
)

OUTLINES = {
    2: [
        SUMMARY,
        BASELINE,
        OPTIMIZATIONS,
        SIDE_BY_SIDE,
        replace(GENERATION, prompt=""),  # few runs have it before the final report
        FINDINGS,
        PROPOSALS,
        TEAMS_SECTIONS,
        VERIFICATION,
        APPENDIX,
    ],
    FINAL: [
        SUMMARY,
        BASELINE,
        replace(OPTIMIZATIONS, variant_prompt="", topics=(HOW, DIFFICULTIES)),
        SWEEPS,
        GENERATION,
        COMBINATIONS,
        FINAL_KERNELS,
        FINDINGS,
        TEAMS_SECTIONS,
        VERIFICATION,
        REPRODUCING,
        APPENDIX,
    ],
}

# One notes file serves every milestone, so it may use the headings of any.
NOTES_KEYS = sorted({section.key for outline in OUTLINES.values() for section in outline if section.prompt})
TOPICS = [topic for outline in OUTLINES.values() for section in outline for topic in section.topics]
