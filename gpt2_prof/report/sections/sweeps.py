"""The final report's account of the team's configuration sweeps."""

from collections import Counter

from gpt2_prof.analysis.sweeps import Outcome
from gpt2_prof.core.units import times
from gpt2_prof.core.words import at, counted, listed, named, sentences
from gpt2_prof.report import sweep_text
from gpt2_prof.report.blocks import Block, Bullets, Content, Paragraph, Table, html_only, present
from gpt2_prof.report.charts.sweep import heat_map
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sweep_tables import timed_table
from gpt2_prof.runs.sweeps import Sweep

MOST_ROWS = 5


def _what(sweep: Sweep, name: str) -> str:
    settings = listed(f"`{parameter.name}`" for parameter in sweep.parameters)
    subject = f"the {listed(sweep.ops)} calls" if sweep.ops else "a pass"
    fates = Counter(config.fate for config in sweep.configurations)
    dropped = listed(
        f"{fates[fate]} {verbs[fates[fate] > 1]}" for fate, verbs in sweep_text.DROPPED.items() if fates[fate]
    )
    return sentences(
        f"A sweep of {named(sweep.variant)} varied {settings}, and timed {subject}{at(sweep.shape)} "
        f"@{{{name}}}.",
        dropped and f"Of {counted(len(sweep.configurations), 'configuration')}, {dropped}.",
    )


def _largest_effect(outcome: Outcome) -> str | None:
    if not (effects := outcome.effects) or effects[0].speedup.verdict != "faster":
        return None
    name, value, speedup = effects[0]
    return f"The worst choice is `{name}={value}`: even its best is {times(speedup.ratio)} slower."


def _caveats(narrator: Narrator, sweep: Sweep) -> str:
    results, outcome = narrator.results, Outcome.of(sweep)
    swept = [record for record in results.manifest.variants if record.name == sweep.variant]
    edited = any(record.source_hash != sweep.source_hash for record in swept)
    gpu = f", on {sweep.gpu}" if sweep.gpu != results.gpu_name else ""
    sources = ", with other sources" if edited else ""
    checks = outcome.winner.checks.values() if outcome else ()
    unchecked = outcome and not (checks and all(step.state == "passed" for step in checks))
    return sentences(
        f"The sweep ran apart from the rest of this report{gpu}{sources}, so its times "
        "compare only with each other.",
        "The winner has not been through all the sanitizers." if unchecked else None,
    )


def _of_sweep(narrator: Narrator, sweep: Sweep, name: str) -> list[Block]:
    names, (header, rows) = len(sweep.parameters), timed_table(sweep, MOST_ROWS)
    header, *rows = ([", ".join(row[:names]), *row[names:]] for row in (header, *rows))
    caption = f"The fastest configurations of {named(sweep.variant)}, on {sweep.gpu}."
    failures, outcome = sweep_text.dropped(sweep), Outcome.of(sweep)
    why = sentences(_largest_effect(outcome), sweep_text.occupancy(outcome)) if outcome else None
    return present(
        Paragraph(sentences(_what(sweep, name), sweep_text.verdict(sweep), why, _caveats(narrator, sweep))),
        heat_map(sweep, name, "Times in ms; the fastest is outlined, with any that tie.", is_brief=True),
        *html_only(
            Paragraph(sentences(sweep_text.what_was_swept(sweep), sweep_text.method(sweep)), "The method."),
            Table(f"{name}-fastest", caption, header, rows, "lrrrlrrrr", floats=False) if rows else None,
            Bullets("Dropped before timing.", failures) if failures else None,
        ),
    )


def title(narrator: Narrator) -> str:
    return "Configuration sweeps" if len(narrator.results.sweeps) > 1 else "The configuration sweep"


def sweeps(narrator: Narrator) -> Content | None:
    numbered = enumerate(narrator.results.sweeps, 1)
    return [block for n, sweep in numbered for block in _of_sweep(narrator, sweep, f"sweep-{n}")] or None
