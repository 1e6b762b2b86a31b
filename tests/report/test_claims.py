"""Runs are damaged at random, and whatever the report then states must agree with its tables and itself."""

import random
import re
from contextlib import closing

import pytest
from analysis.made_up_runs import ASSIGNMENT
from report_snapshot import lines_of
from sqlite_utils import Database

from gpt2_prof.analysis import claims
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.analysis.flaws import Flaw
from gpt2_prof.analysis.loading import read_results
from gpt2_prof.analysis.proposals import Bound
from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import FAULT_MARK, duration, number, times
from gpt2_prof.core.words import pretty_shape
from gpt2_prof.ops import GROUPS
from gpt2_prof.report.advice import advice_text, advise
from gpt2_prof.report.blocks import Chart, Heading, Paragraph, Table
from gpt2_prof.report.document import compose
from gpt2_prof.report.interactive.extras import extras_of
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


def check_claim(claim, results, cells):
    """`cells` has the time and the speedup in the table on page 1, by variant and shape."""
    match claim:
        case claims.PassTime():
            assert cells[claim.variant, claim.shape][0] == number(claim.ms)
        case claims.Fastest():
            shown = {
                v: cells[v, claim.shape][0].replace(",", "").split()[0] for v in results.ranking(claim.shape)
            }
            assert results.manifest.record(claim.variant).sound
            assert float(shown[claim.variant]) == min(map(float, shown.values()))
        case claims.SpeedChange():
            before, after = (results.timings[v, claim.shape].ms for v in (claim.over, claim.variant))
            assert claim.speedup.ratio == pytest.approx(before / after)
            if claim.over == "baseline" != claim.variant:
                assert cells[claim.variant, claim.shape][1].startswith(times(claim.speedup.ratio))
        case claims.MostAboveFloor():
            groups = {group: claim.profile.among(names) for group, names in GROUPS.items()}
            above = {g: sum(max(0, p.ms - (p.floor_ms or 0)) for p in parts) for g, parts in groups.items()}
            assert claim.ms <= above[claim.group] == max(above.values())
            assert claim.ms == above[claim.group] or claim.profile.ms > claim.profile.pass_ms
            assert claim.ms == claim.profile.within_pass(above[claim.group]) < claim.profile.pass_ms
        case claims.IdleTime():
            assert 0 < claim.ms <= claim.profile.pass_ms - claim.profile.busy_ms + 1e-9
        case Flaw() | Finding():
            assert 0 <= claim.ms < claim.profile.pass_ms
        case Bound():
            best = claim.basis.best
            assert all(results.manifest.record(p.variant).sound for p in (best.host, *best.borrowed.values()))
            assert 0 < claim.ms < claim.basis.ms
            if timing := results.timings.get((best.host.variant, best.host.shape)):
                assert claim.ms < timing.ms
                assert (
                    claim.parts
                    or claim.ms <= timing.ms - best.host.busy_ms + 1e-9
                    or claim.ms > best.host.idle_ms
                )


def check_extras(extras, results, cells):
    """The HTML report gives no time or speedup that page 1 withholds."""
    for shape, sheet in zip(results.shapes[::-1], extras.side_by_side.sheets, strict=True):
        variants = extras.side_by_side.variants
        for (old, new), verdict in sheet.verdicts.items():
            if variants[old] == "baseline" and "×" in verdict:
                ratio = results.speedup(variants[new], shape).ratio
                assert cells[variants[new], shape][1].startswith(times(ratio))
                assert times(max(ratio, 1 / ratio)) in verdict
    texts = [value.text for table in extras.kernel_tables for row in table.rows for value in row.values]
    assert not re.search(r"\bNone\b|\bnan\b|\binf\b|(?<!\w)-\d", " ".join(texts))
    readings = (reading for file in extras.sources.files for reading in file.readings)
    assert all(0 <= count.warp_time <= 1 for reading in readings for count in reading.counts.values())


def check_report(results):
    report = compose(results, ASSIGNMENT, Notes(), Prototypes())
    table = next(block for block in report.blocks if isinstance(block, Table))
    cells = {
        (row[0].removesuffix(FAULT_MARK), shape): row[1 + 2 * at : 3 + 2 * at]
        for row in table.rows
        for at, shape in enumerate(results.main_shapes)
    }
    for claim in report.claims:
        check_claim(claim, results, cells)

    limiters = (claim for claim in report.claims if isinstance(claim, claims.Limiter))
    for same in grouped(limiters, lambda one: (one.part.variant, one.part.shape, one.part.name)).values():
        assert len({type(one.cause) for one in same}) == 1
    topics = [claim.topic for claim in report.claims if isinstance(claim, Finding)]
    assert len(topics) == len(set(topics))

    advice = advise(results, ASSIGNMENT)
    check_extras(extras_of(results, advice), results, cells)
    text = "\n".join([*lines_of(b for b in report.blocks if not isinstance(b, Chart)), advice_text(advice)])
    assert not re.search(r"\bNone\b(?! found)|\bnan\b|\binf\b|\s[-−]\d[\d.,]*(\s[mµ]s|%|×)", text)
    for shape in results.main_shapes:  # a pass has one length, wherever it is quoted
        timed = (p.timed_ms or p.pass_ms for p in results.profiles.values() if p.shape == shape)
        quoted = re.findall(rf"of the (\S+\s\S+) pass at {pretty_shape(shape)}\b", text)
        assert {*map(str, quoted)} <= {
            form for ms in timed for form in (duration(ms), duration(ms).replace("\u00a0", " "))
        }

    variant = None
    for block in report.blocks:
        variant = block.variant if isinstance(block, Heading) else variant
        if isinstance(block, Paragraph) and block.lead == "Why the pass gains less.":
            speedup = results.speedup(variant, results.shapes[-1])
            assert speedup is None or speedup.verdict != "slower"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_runs_claims_agree_with_its_tables_and_each_other(seed):
    check_report(damaged(seed))
