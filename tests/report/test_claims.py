"""Runs are damaged at random, and whatever the report then states must agree with its tables and itself."""

import random
import re
from contextlib import closing

import pytest
from analysis.made_up_runs import ASSIGNMENT
from report_snapshot import lines_of
from sqlite_utils import Database

from gpt2_prof.analysis.loading import read_results
from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.core.units import FAULT_MARK, duration, number, times
from gpt2_prof.core.words import pretty_shape
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.diagnoses.finding import all_findings
from gpt2_prof.diagnoses.time_lost import faults_in
from gpt2_prof.ops import GROUPS
from gpt2_prof.proposals.bounds import bases_of
from gpt2_prof.proposals.idea import candidates
from gpt2_prof.report.advice import advice_text
from gpt2_prof.report.blocks import Chart, Heading, Paragraph, Table
from gpt2_prof.report.document import compose
from gpt2_prof.report.interactive.cases import cases_of
from gpt2_prof.report.interactive.kernel_tables import kernel_tables
from gpt2_prof.report.interactive.side_by_side import side_by_side
from gpt2_prof.report.interactive.source_files import source_files
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.runs.sources import read_source_texts

pytestmark = pytest.mark.slow
SEEDS = (*range(16), 66)  # 66 makes one group's kernels longer than the timed pass


def damage(db, variant, draw):
    """One change to a variant's rows, of a kind that real runs have shown."""
    own, some = f"variant = '{variant}'", f"rowid % {draw.randint(2, 9)} = 0"
    factor, site = draw.choice([0.3, 0.8, 1.3, 4, 40]), draw.choice(["logits", "fc", "attention", "gelu"])
    shape = f"shape = '{draw.choice(['4x64', '4x1024'])}'"
    stretched = f"start_ns = start_ns * {factor}, duration_ns = duration_ns * {factor}"
    slower_pass = f"update timings set ms = ms * {factor} where {own}"
    traces = ("launches", "api_calls")
    changes = [
        [slower_pass],
        [f"{slower_pass} and {shape}"],
        [slower_pass, *(f"update {table} set {stretched} where {own}" for table in traces)],
        [f"update {table} set start_ns = start_ns * 1.5 where {own}" for table in traces],  # a slow tracer
        [f"update launches set duration_ns = duration_ns * {factor} where {own} and site = '{site}'"],
        [f"update counters set value = value * {factor} where {own} and {some}"],
        [f"update counters set value = {draw.choice(['NULL', '0', '9e999', '-1'])} where {own} and {some}"],
        [f"update timings set ms = {draw.choice(['NULL', '0', '9e999'])} where {own} and {shape}"],
        [f"delete from {draw.choice(['counters', 'timings', 'launches', 'lines', 'api_calls'])} where {own}"],
        [f"delete from {table} where {own} and {shape}" for table in (*traces, "counters", "timings")],
        [f"delete from {draw.choice(['ceilings', 'peer_timings', 'timings', 'counters', 'launches'])}"],
        [f"update steps set state = 'failed' where {own} and step = 'racecheck'"],
        ["update steps set state = 'passed' where step = 'racecheck'", "delete from hazards"],
        [
            f"update steps set state = 'failed' where {own} and step = 'verify'",
            f"update checks set passed = 0 where {own} and {shape} and site in ('{site}', 'forward')",
        ],
    ]
    for statement in draw.choice(changes):
        db.execute(statement)


def damaged(seed):
    draw, db = random.Random(seed), Database(memory=True)
    run = RunFolder.example(FIRST_ATTEMPT if seed % 2 else None)
    with closing(open_database(run)) as recorded:
        recorded.conn.backup(db.conn)
    manifest = run.load()
    for _ in range(draw.randint(2, 7)):
        damage(db, draw.choice(manifest.variants).name, draw)
    return read_results(manifest, db, texts=read_source_texts(run, manifest).by_hash)


def check_times(results, cells, opening):
    """`cells` has page 1's time and speedup by variant and shape, and `opening` its first paragraph."""
    for (variant, shape), (ms, speedup) in cells.items():
        if timing := results.timings.get((variant, shape)):
            assert ms == number(timing.ms)
        if variant != "baseline" and (given := results.speedup(variant, shape)):
            assert given.ratio == pytest.approx(results.timings["baseline", shape].ms / timing.ms)
            assert speedup.startswith(times(given.ratio))
    if named := re.search(r"The fastest variant.*? is (\S+?)‡?[ :].*?([\d.,]+\s[mµ]?s) a pass", opening):
        shape = results.shapes[-1]
        shown = {v: float(cells[v, shape][0].replace(",", "").split()[0]) for v in results.ranking(shape)}
        assert results.manifest.record(named[1]).sound
        assert shown[named[1]] == min(shown.values())
        assert named[2] == duration(results.timings[named[1], shape].ms)


def check_profile(profile, results):
    if most := profile.most_above_floor:
        groups = {group: profile.among(names) for group, names in GROUPS.items()}
        above = {g: sum(max(0, p.ms - (p.floor_ms or 0)) for p in parts) for g, parts in groups.items()}
        assert most.ms <= above[most.group] == max(above.values())
        assert most.ms == above[most.group] or profile.ms > profile.pass_ms
        assert most.ms == profile.within_pass(above[most.group]) < profile.pass_ms
    assert not profile.idle_ms or 0 < profile.idle_ms <= profile.pass_ms - profile.busy_ms + 1e-9
    assert all(0 <= fault.ms < profile.pass_ms for fault in faults_in(profile, results))


def check_bound(bound, results):
    best = bound.basis.best
    assert all(results.manifest.record(p.variant).sound for p in (best.host, *best.borrowed.values()))
    assert 0 < bound.ms < bound.basis.ms
    if timing := results.timings.get((best.host.variant, best.host.shape)):
        assert bound.ms < timing.ms
        assert bound.parts or bound.ms <= timing.ms - best.host.busy_ms + 1e-9 or bound.ms > best.host.idle_ms


def check_extras(results, cells):
    """The HTML report gives no time or speedup that page 1 withholds."""
    cases, sides = cases_of(results), side_by_side(results)
    for shape, sheet in zip(results.shapes[::-1], sides.sheets, strict=True):
        variants = sides.variants
        for (old, new), verdict in sheet.verdicts.items():
            if variants[old] == "baseline" and "×" in verdict:
                ratio = results.speedup(variants[new], shape).ratio
                assert cells[variants[new], shape][1].startswith(times(ratio))
                assert times(max(ratio, 1 / ratio)) in verdict
    texts = [value.text for table in kernel_tables(cases) for row in table.rows for value in row.values]
    assert not re.search(r"\bNone\b|\bnan\b|\binf\b|(?<!\w)-\d", " ".join(texts))
    readings = (reading for file in source_files(results, cases, ()).files for reading in file.readings)
    assert all(0 <= count.warp_time <= 1 for reading in readings for count in reading.counts.values())


def check_report(results):
    report = compose(results, ASSIGNMENT, Notes(), Prototypes())
    table = next(block for block in report if isinstance(block, Table))
    first = table.header.index("ms") if "ms" in table.header else 1
    cells = {
        (row[0].removesuffix(FAULT_MARK), shape): row[first + 2 * at : first + 2 * at + 2]
        for row in table.rows
        for at, shape in enumerate(results.main_shapes)
    }
    opening = next(block.text for block in report if isinstance(block, Paragraph))
    check_times(results, {key: row for key, row in cells.items() if key[0] in results.variants}, opening)
    for profile in results.profiles.values():
        check_profile(profile, results)
    for proposal in candidates(bases_of(results, ASSIGNMENT), ()):
        for bound in proposal.bounds:
            check_bound(bound, results)
    findings = all_findings(results, ASSIGNMENT)
    assert all(0 <= finding.ms < finding.profile.pass_ms for finding in findings)
    assert len(findings) == len({finding.topic for finding in findings})

    advice = advise(results, ASSIGNMENT)
    check_extras(results, cells)
    text = "\n".join([*lines_of(b for b in report if not isinstance(b, Chart)), advice_text(advice)])
    assert not re.search(r"\bNone\b(?! found| counts)|\bnan\b|\binf\b|\s[-−]\d[\d.,]*(\s[mµ]s|%|×)", text)
    for shape in results.main_shapes:  # a pass has one length, wherever it is quoted
        timed = (p.timed_ms or p.pass_ms for p in results.profiles.values() if p.shape == shape)
        quoted = re.findall(rf"of the (\S+\s\S+) pass at {pretty_shape(shape)}\b", text)
        assert {*map(str, quoted)} <= {
            form for ms in timed for form in (duration(ms), duration(ms).replace("\u00a0", " "))
        }

    variant = None
    for block in report:
        variant = block.variant if isinstance(block, Heading) else variant
        if isinstance(block, Paragraph) and re.search(r"other kernels now take|were only \S+ of", block.text):
            speedup = results.speedup(variant, results.shapes[-1])
            assert speedup is None or speedup.verdict != "slower"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_runs_claims_agree_with_its_tables_and_each_other(seed):
    check_report(damaged(seed))
