"""The final report's account of the team's configuration sweeps."""

from gpt2_prof.core.words import named, sentences
from gpt2_prof.report import sweep_text
from gpt2_prof.report.blocks import Block, Bullets, Content, Paragraph, Table, present
from gpt2_prof.report.charts.sweep import ABOUT, heat_map
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sweep_tables import timed_table
from gpt2_prof.runs.sweeps import Sweep

MOST_ROWS = 5


def _beside_the_run(narrator: Narrator, sweep: Sweep) -> str:
    results = narrator.results
    swept = [record for record in results.manifest.variants if record.name == sweep.variant]
    edited = any(record.source_hash != sweep.source_hash for record in swept)
    return sentences(
        "The sweep was measured apart from the rest of this report, so its times can't be set against those.",
        sweep.gpu != results.gpu_name and "It also ran on another model of GPU.",
        edited and f"The sources of {named(sweep.variant)} in this report are not those that were swept.",
    )


def _of_sweep(narrator: Narrator, sweep: Sweep, name: str) -> list[Block]:
    names, (header, rows) = len(sweep.parameters), timed_table(sweep, MOST_ROWS)
    header, *rows = ([", ".join(row[:names]), *row[names:]] for row in (header, *rows))
    caption = f"The fastest configurations of {named(sweep.variant)}, on {sweep.gpu}."
    failures = sweep_text.dropped(sweep)
    return present(
        Paragraph(sweep_text.what_was_swept(sweep), "What was swept."),
        Paragraph(sentences(sweep_text.verdict(sweep), sweep_text.explanation(sweep)), "What it found."),
        Table(f"{name}-fastest", caption, header, rows, "lrrrlrrrr", floats=False) if rows else None,
        heat_map(sweep, name, f"The sweep of {named(sweep.variant)}. {ABOUT}"),
        Bullets("Dropped before timing.", failures) if failures else None,
        Paragraph(sentences(sweep_text.method(sweep), _beside_the_run(narrator, sweep))),
    )


def title(narrator: Narrator) -> str:
    return "Configuration sweeps" if len(narrator.results.sweeps) > 1 else "The configuration sweep"


def sweeps(narrator: Narrator) -> Content | None:
    numbered = enumerate(narrator.results.sweeps, 1)
    return [block for n, sweep in numbered for block in _of_sweep(narrator, sweep, f"sweep-{n}")] or None
