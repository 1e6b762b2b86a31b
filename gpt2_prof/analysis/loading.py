"""Reading a run's database into Results."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from sqlite_utils import Database

from gpt2_prof.analysis.attribution import Profiled, Profiler, Traced, part_of
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.kernels import KnownKernels
from gpt2_prof.analysis.merging import MergedFolder, with_own_runs
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import PeerKey, ResultKey, Results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import InputError, Peer, Shape, Timing
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.files import bundled
from gpt2_prof.core.metrics import with_our_names
from gpt2_prof.core.work import Ceilings, ceilings_of
from gpt2_prof.exports.hazards import Hazard
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.ops import OP_OF_PART, OTHER
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.damage import CALL, COUNTER, LAUNCH, RATE, damage_caveats, whole
from gpt2_prof.runs.database import open_database
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.keys import WINDOW
from gpt2_prof.runs.manifest import Manifest, Step, VariantRecord, is_right_at
from gpt2_prof.runs.records import Perplexity
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.runs.sources import read_source_texts
from gpt2_prof.runs.sweeps import sweeps_of
from gpt2_prof.runs.tables import Record, records_of
from gpt2_prof.runs.verdicts import JudgedRun
from gpt2_prof.workloads import PHASES, WORKLOADS
from gpt2_prof.workloads.forward import FORWARD, PASS
from gpt2_prof.workloads.generate import DECODE, GENERATE, Method

Columns = dict[str, Any]
PLACE = "variant, shape, op, site, pass_index, call_index"
WAITED = "ifnull(waited_ns, 0)"
WORKING_TIMES = f"start_ns + {WAITED} AS start_ns, duration_ns - {WAITED} AS duration_ns"
KERNEL_COLUMNS = "ifnull(kernel, kind) AS name, kind, kernel_full, count, blocks, threads, registers"


def _grouped(rows: Iterable[Columns], *columns: str) -> dict[Any, list[Columns]]:
    """Group rows by the values of these columns, which are taken out of the rows."""
    return grouped(rows, lambda row: tuple(map(row.pop, columns)))


def _judged(profile: Profile, record: VariantRecord, checks: Sequence[Check]) -> Profile:
    """Return the profile with each part marked whose op is not shown to be right at this shape."""
    if is_right_at(record, checks, profile.shape):
        return profile

    def is_wrong(part: str) -> bool:
        op = OP_OF_PART[part].name if part in OP_OF_PART else None
        own = [c for c in checks if (c.op, c.shape) == (op, profile.shape) and c.site in (op, part)]
        return not own or not all(check.passed for check in own)

    parts = {
        name: replace(part, wrong=name != OTHER and is_wrong(name)) for name, part in profile.parts.items()
    }
    return replace(profile, parts=parts, right=False)


def _shape(text: str | None) -> Shape | None:
    return Shape.parse(text, with_new=True) if text else None


def _counters(kernel: str, metrics: Sequence[Columns], lines: Sequence[Columns]) -> Counters:
    values = with_our_names({row["metric"]: row["value"] for row in metrics})
    return Counters(kernel, values, [LineCounters(**row) for row in lines])


def _profiles(
    db: Database,
    manifest: Manifest,
    ceilings: Ceilings | None,
    rules: Mapping[str, Sequence[RuleResult]],
    phase: str,
) -> dict[ResultKey, Profile]:
    def select(columns: str, table: str, rest: str) -> dict[Any, list[Columns]]:
        rows = db.query(f"SELECT {columns} FROM {table} WHERE phase = ? {rest}", [phase])
        return _grouped(rows, "variant", "shape")

    model, measured = manifest.settings.model, manifest.origin == "measured"
    if phase == WINDOW:  # one call, and no trace
        model = replace(model, layers=1)
    # An imported summary may round a short kernel's time to zero. A trace of our own never does.
    usable = f"{LAUNCH} AND {whole('launches', 'variant')}" if measured else LAUNCH
    launches = select(
        f"{PLACE}, {WORKING_TIMES}, {KERNEL_COLUMNS}", "launches", f"AND {usable} ORDER BY start_ns"
    )
    api_calls = select(f"{PLACE}, start_ns, duration_ns, name", "api_calls", f"AND {CALL} ORDER BY start_ns")
    metrics = select("*", "counters", f"AND {COUNTER} ORDER BY launch_id")
    lines = _grouped(db["lines"].rows, "variant", "launch_id")
    profiles = {}
    for key in dict.fromkeys([*launches, *metrics]):
        record, shape = manifest.record(key[0]), _shape(key[1])
        if record.ncu_skips_launches and not launches[key] and phase != WINDOW:
            continue
        by_launch = _grouped(metrics[key], "launch_id", "op", "site", "kernel", "kernel_full")
        profiled = [
            Profiled(op, part_of(op, site), full, _counters(kernel or "", rows, lines[record.name, number]))
            for (number, op, site, kernel, full), rows in by_launch.items()
        ]
        if measured and not launches[key] and not all(launch.counters.ms for launch in profiled):
            continue  # the others' times would be taken for the whole pass
        kernels = KnownKernels.of(record, rules[record.name])
        recomputes = phase == DECODE and record.generation is Method.RECOMPUTE
        work = (lambda *_: None) if recomputes else PHASES.get(phase, PASS).part_work
        profiler = Profiler(record.name, shape, model, ceilings, kernels, measured, work)
        traced, called = (
            [Traced(part=part_of(row["op"], row.pop("site")), **row) for row in table[key]]
            for table in (launches, api_calls)
        )
        profile = (
            profiler.from_trace(traced, called, profiled) if traced else profiler.from_counters(profiled)
        )
        if profile:
            profiles[record.name, shape] = replace(profile, phase=phase)
    return profiles


def _timing(rows: Sequence[Columns]) -> Timing:
    rounds = grouped(rows, lambda row: row.get("round")).values()
    return Timing.of([[row["ms"] for row in samples] for samples in rounds], rows[0].get("clock"))


def _prefer_measured(rows: list[Columns]) -> list[Columns]:
    """Return the measured rounds, or else the estimated ones. Near the budget a run can have both."""
    return [row for row in rows if not row["estimated"]] or rows


def _reallocation_times(rows: Iterable[Columns]) -> list[float]:
    return [ms for row in rows if (ms := row["reallocation_ms"]) is not None and 0 <= ms < row["ms"]]


def read_results(
    manifest: Manifest, db: Database, phase: str = FORWARD, texts: Mapping[str, str] | None = None
) -> Results:
    def of_phase(table: str, *key: str) -> dict[Any, list[Columns]]:
        return _grouped(db[table].rows_where(f"phase = ? AND {whole(table, *key, 'phase')}", [phase]), *key)

    def by_variant(table: str, where: str | None = None) -> dict[str, list[Columns]]:
        rows = _grouped(db[table].rows_where(where), "variant")
        return {variant.name: rows[(variant.name,)] for variant in manifest.variants}

    def records(table: str, kind: type[Record], where: str | None = None) -> dict[str, list[Record]]:
        return {variant: records_of(rows, kind) for variant, rows in by_variant(table, where).items()}

    manifest = manifest.model_copy(deep=True)
    damage = damage_caveats(manifest, db) if phase == FORWARD else []
    manifest.caveats += damage
    for step in records_of(db["steps"].rows_where("step = 'peers'"), Step):
        manifest.peers = step
    for variant, rows in by_variant("steps").items():  # the database knows if a step's file has been lost
        own = manifest.record(variant).steps
        stored_steps = zip(rows, records_of(rows, Step), strict=True)
        own |= {row["step"]: step for row, step in stored_steps if row["step"] in own}
    measured = {row["name"]: row["value"] for row in db["ceilings"].rows_where(RATE)}
    ceilings = ceilings_of(measured, manifest.gpu.name if manifest.gpu else None)
    stored = of_phase("timings", "variant", "shape")
    rounds = {(v, _shape(s)): _prefer_measured(rows) for (v, s), rows in stored.items()}
    timings = {key: _timing(rows) for key, rows in rounds.items()}
    if merge := manifest.merge:  # the runs' machines differ, as a run's processes do
        timings = {
            key: replace(timing, spread=timing.spread + merge.drift / 2) for key, timing in timings.items()
        }
    peers = of_phase("peer_timings", "peer", "mode", "shape")
    if manifest.lacks_tf32:  # what was timed under that name is FP32
        peers = {key: rows for key, rows in peers.items() if key[0] != Peer.TORCH_TF32}
    call = "variant", "op", "shape"
    calls = _grouped(db["op_timings"].rows_where(whole("op_timings", *call)), *call)
    scores = records("perplexities", Perplexity, "perplexity + reference IS NOT NULL")
    checks, rules = records("checks", Check), records("rules", RuleResult)
    profiles = _profiles(db, manifest, ceilings, rules, phase)
    for key, profile in profiles.items():
        if key in timings:
            counted = (row["printed_lines"] for row in rounds[key] if row["printed_lines"] is not None)
            profile = replace(profile, timed_ms=timings[key].ms, printed_lines=next(counted, None))
        if phase != WINDOW:  # which is profiled only where it is right
            profiles[key] = _judged(profile, manifest.record(key[0]), checks[key[0]])
    windowed = phase == FORWARD and db["counters"].count_where("phase = ?", [WINDOW])
    generates = phase == FORWARD and GENERATE in manifest.settings.workloads
    later_phases = WORKLOADS[GENERATE].phases if generates else ()
    sanitizers, texts = by_variant("sanitizers"), texts or {}
    right = {
        (v, s): timing for (v, s), timing in timings.items() if is_right_at(manifest.record(v), checks[v], s)
    }
    return Results(
        manifest,
        ceilings,
        right,
        {PeerKey(Peer(peer), mode, _shape(s)): _timing(rows) for (peer, mode, s), rows in peers.items()},
        peers_tuned=all(rows[0]["tuned"] for rows in peers.values()),
        profiles=profiles,
        checks=checks,
        sanitizers={v: {row["tool"]: row["verdict"] for row in rows} for v, rows in sanitizers.items()},
        rules=rules,
        hazards=records("hazards", Hazard),
        sources={v.name: TeamSource(v, texts) for v in manifest.variants},
        wrong_timings={key: timing for key, timing in timings.items() if key not in right},
        estimated={key for key, rows in rounds.items() if any(row["estimated"] for row in rows)},
        reallocation_ms={
            key: median(ms) for key, rows in rounds.items() if (ms := _reallocation_times(rows))
        },
        generation={later.name: read_results(manifest, db, later.name, texts) for later in later_phases},
        window=read_results(manifest, db, WINDOW, texts) if windowed else None,
        op_timings={(v, op, Shape.parse(s)): _timing(rows) for (v, op, s), rows in calls.items()},
        perplexities={(v, score.subject): score for v in scores for score in scores[v] if score.is_usable},
        damage=damage,
    )


def load_results(run: RunFolder, phase: str = FORWARD, workspace: Path | None = None) -> Results:
    """Load a whole run. `workspace` is where to look for sources that the run has not kept."""
    manifest = JudgedRun(run.path).load()
    if manifest.kind != "whole":
        what = "a sweep" if manifest.kind == "sweep" else "a run with --op"
        raise InputError(
            f"{run.path.name} is {what}, which `gpt2prof status {run.path.name}` shows; name a whole run here"
        )
    sweeps, lost = sweeps_of(run)
    manifest.caveats += lost
    with closing(open_database(run, manifest)) as db:
        own = bundled() if manifest.bundled_kernels or run == RunFolder.example() else workspace
        results = read_results(manifest, db, phase, read_source_texts(run, manifest, own).by_hash)
    results = replace(results, sweeps=sweeps)
    return with_own_runs(results, run) if isinstance(run, MergedFolder) else results
