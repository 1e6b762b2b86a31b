"""Reading a run's database into Results."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from sqlite_utils import Database

from gpt2_prof.analysis.attribution import Profiled, Profiler, Traced
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import PeerKey, ResultKey, Results
from gpt2_prof.core import BASELINE, Peer, Shape, Timing
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.work import Ceilings, ceilings_of
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step
from gpt2_prof.runs.records import Check, RuleResult
from gpt2_prof.workloads.forward import FORWARD

Columns = dict[str, Any]
PLACE = "variant, shape, op, site, pass_index, call_index, start_ns, duration_ns"
KERNEL_COLUMNS = "ifnull(kernel, kind) AS name, kind, kernel_full, count, blocks, threads, registers"


def _grouped(rows: Iterable[Columns], *columns: str) -> dict[Any, list[Columns]]:
    """By the values of these columns, which are taken out of the rows."""
    return grouped(rows, lambda row: tuple(map(row.pop, columns)))


def _shape(text: str | None) -> Shape | None:
    return Shape.parse(text, with_new=True) if text else None


def _profiles(
    db: Database, manifest: Manifest, ceilings: Ceilings | None, phase: str
) -> dict[ResultKey, Profile]:
    def select(columns: str, table: str, rest: str) -> dict[Any, list[Columns]]:
        query = f"SELECT {columns} FROM {table} WHERE phase = ? {rest}"
        return _grouped(db.query(query, [phase]), "variant", "shape")

    launches = select(f"{PLACE}, {KERNEL_COLUMNS}", "launches", "AND duration_ns > 0 ORDER BY start_ns")
    api_calls = select(f"{PLACE}, name", "api_calls", "ORDER BY start_ns")
    metrics = select("*", "counters", "AND value IS NOT NULL ORDER BY launch_id")
    profiles = {}
    for key in dict.fromkeys([*launches, *metrics]):
        record, shape = manifest.record(key[0]), _shape(key[1])
        if not record.sound:
            continue
        by_launch = _grouped(metrics[key], "launch_id", "op", "site", "kernel", "kernel_full")
        profiled = [
            Profiled(op, site, full, Counters(kernel or "", {row["metric"]: row["value"] for row in rows}))
            for (_, op, site, kernel, full), rows in by_launch.items()
        ]
        tf32 = record.precision != "fp32" if record.precision else False if record.name == BASELINE else None
        model, measured = manifest.settings.model, manifest.origin == "measured"
        profiler = Profiler(record.name, shape, model, ceilings, tf32, measured, phase == FORWARD)
        traced, called = ([Traced(**row) for row in table[key]] for table in (launches, api_calls))
        profile = (
            profiler.from_trace(traced, called, profiled) if traced else profiler.from_counters(profiled)
        )
        if profile:
            profiles[record.name, shape] = profile
    return profiles


def _timing(rows: Iterable[Columns]) -> Timing:
    rounds = grouped(rows, lambda row: row.get("round")).values()
    return Timing.of([[row["ms"] for row in samples] for samples in rounds])


def read_results(manifest: Manifest, db: Database, phase: str = FORWARD) -> Results:
    def of_phase(table: str, *key: str) -> dict[Any, list[Columns]]:
        return _grouped(db[table].rows_where("phase = ?", [phase]), *key)

    def by_variant(table: str) -> dict[str, list[Columns]]:
        rows = _grouped(db[table].rows, "variant")
        return {variant.name: rows[(variant.name,)] for variant in manifest.variants}

    manifest = manifest.model_copy(deep=True)
    for variant, steps in by_variant("steps").items():  # the database knows if a step's file has been lost
        manifest.record(variant).steps |= {row["step"]: Step.model_validate(row) for row in steps}
    measured = {row["name"]: row["value"] for row in db["ceilings"].rows}
    ceilings = ceilings_of(measured, manifest.gpu.name if manifest.gpu else None)
    timings = of_phase("timings", "variant", "shape")
    peers = of_phase("peer_timings", "peer", "mode", "shape")
    sanitizers = by_variant("sanitizers")
    return Results(
        manifest,
        ceilings,
        {(v, _shape(s)): _timing(rows) for (v, s), rows in timings.items() if manifest.record(v).sound},
        {PeerKey(Peer(peer), mode, _shape(s)): _timing(rows) for (peer, mode, s), rows in peers.items()},
        peers_tuned=all(rows[0]["tuned"] for rows in peers.values()),
        profiles=_profiles(db, manifest, ceilings, phase),
        checks={v: list(map(Check.model_validate, rows)) for v, rows in by_variant("checks").items()},
        sanitizers={v: {row["tool"]: row["verdict"] for row in rows} for v, rows in sanitizers.items()},
        rules={v: list(map(RuleResult.model_validate, rows)) for v, rows in by_variant("rules").items()},
    )


def load_results(run: RunFolder, phase: str = FORWARD) -> Results:
    with closing(open_database(run)) as db:
        return read_results(run.load(), db, phase)
