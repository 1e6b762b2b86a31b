"""results.db: a run folder's records and exports as the tables of docs/database.md."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path

from sqlite_utils import Database

from gpt2_prof import __version__
from gpt2_prof.core.errors import InputError
from gpt2_prof.core.files import bundled, replacing
from gpt2_prof.core.records import read_record
from gpt2_prof.exports.sanitizer import read_sanitizer
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import SANITIZERS, Manifest, Step
from gpt2_prof.runs.measurements import Row, Tables, ncu_rows, nsys_rows
from gpt2_prof.runs.records import Peers, Rules, Timing, Verification

PLACE = {"variant": str, "shape": str, "pass_index": int, "call_index": int, "op": str, "site": str}
SCHEMA: dict[str, dict[str, type]] = {
    "variants": {"variant": str, "position": int, "sound": int, "precision": str, "source_hash": str},
    "steps": {"variant": str, "step": str, "state": str, "detail": str, "seconds": float},
    "rules": {"variant": str, "rule": str, "level": str, "message": str},
    "checks": {"variant": str, "op": str, "site": str, "shape": str, "alignment": int, "passed": int}
    | dict.fromkeys(("max_error", "rmse", "relative_error", "relative_limit"), float)
    | dict.fromkeys(("problem", "cause", "warning"), str),
    "sanitizers": {"variant": str, "tool": str, "verdict": str, "errors": int, "summary": str},
    "timings": {"variant": str, "shape": str, "round": int, "ms": float},
    "peer_timings": {"peer": str, "mode": str, "shape": str, "ms": float},
    "ceilings": {"name": str, "value": float},
    "launches": PLACE
    | dict.fromkeys(("kind", "kernel", "kernel_full"), str)
    | dict.fromkeys(("start_ns", "duration_ns", "count"), int)
    | dict.fromkeys(("blocks", "threads", "registers", "shared_bytes", "local_bytes"), int),
    "api_calls": PLACE | {"name": str, "start_ns": int, "duration_ns": int},
    "counters": {"variant": str, "shape": str, "op": str, "site": str, "launch_id": int}
    | {"kernel": str, "kernel_full": str, "metric": str, "value": float, "unit": str},
}
MAX_SQL_VARIABLES = 999


def open_database(run: RunFolder) -> Database:
    """The run's database, made again if anything it comes from has changed."""
    stamp = _stamp(run)  # before reading, since a job may still be writing
    manifest = run.load()
    if not run.path.resolve().is_relative_to(bundled() / "reports"):
        with suppress(OSError, sqlite3.OperationalError):  # read-only, full, or a file system without locks
            if _stored_stamp(run.database) != stamp:
                _rebuild(run, manifest, stamp)
            return Database(run.database)
    database = Database(memory=True)
    _fill(database, run, manifest)
    return database


def _stamp(run: RunFolder) -> int:
    inputs = [run.manifest_file, run.peers, *sorted(run.path.glob("variants/*/*"))]
    states = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in inputs if path.is_file()]
    digest = hashlib.sha256(repr((__version__, SCHEMA, states, run.load())).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


def _stored_stamp(path: Path) -> int | None:
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db,
    ):
        if SCHEMA.keys() <= {name for (name,) in db.execute("SELECT name FROM sqlite_master")}:
            return int(db.execute("PRAGMA user_version").fetchone()[0])
    return None


def _rebuild(run: RunFolder, manifest: Manifest, stamp: int) -> None:
    with replacing(run.database) as partial, closing(Database(partial)) as database:
        database.execute("PRAGMA journal_mode = OFF")
        _fill(database, run, manifest)
        database.execute(f"PRAGMA user_version = {stamp}")


def _fill(database: Database, run: RunFolder, manifest: Manifest) -> None:
    for table, columns in SCHEMA.items():
        database.create_table(table, columns)

    def insert(tables: Tables, *first: str | None) -> None:
        for table, rows in tables.items():
            _insert(database, table, map(first.__add__, rows))

    database.conn.execute("BEGIN")
    for position, variant in enumerate(manifest.variants):
        insert(
            {"variants": [(position, variant.sound, variant.precision, variant.source_hash or None)]},
            variant.name,
        )
        for name, step in variant.steps.items():
            try:
                insert(_step_rows(run, manifest, variant.name, name, step), variant.name)
            except (InputError, OSError) as error:
                step = _unreadable(run, step, error)
            insert({"steps": [(name, step.state, step.detail, step.seconds)]}, variant.name)
    if manifest.peers and manifest.peers.state == "passed":
        try:
            insert(_peer_rows(read_record(run.peers, Peers)))
        except (InputError, OSError) as error:
            step = _unreadable(run, manifest.peers, error)
            insert({"steps": [("peers", step.state, step.detail, step.seconds)]}, None)
    database.conn.commit()


def _insert(database: Database, table: str, rows: Iterator[Row]) -> None:
    """Many rows to a statement, and no dict for each as with `insert_all`: a trace may have millions."""
    width = len(SCHEMA[table])
    marks = f"({', '.join('?' * width)})"
    while cells := list(chain.from_iterable(islice(rows, MAX_SQL_VARIABLES // width))):
        database.conn.execute(
            f"INSERT INTO {table} VALUES {', '.join([marks] * (len(cells) // width))}", cells
        )


def _unreadable(run: RunFolder, step: Step, error: InputError | OSError) -> Step:
    """A step that passed has no evidence left. Any other keeps its verdict."""
    cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
    cause = cause.replace(f"{run.path}{os.sep}", "")
    if step.state == "passed":
        return Step(state="unavailable", detail=cause, seconds=step.seconds)
    return Step(state=step.state, detail=f"{step.detail} ({cause})".strip(), seconds=step.seconds)


def _step_rows(run: RunFolder, manifest: Manifest, variant: str, name: str, step: Step) -> Tables:
    """Verdicts are kept whatever they are, and measurements only from a step that passed."""
    passed = step.state == "passed"
    if step.unfinished or step.state == "skipped":
        return {}
    if name in SANITIZERS and (passed or run.sanitizer_log(variant, name).exists()):
        log = read_sanitizer(run.sanitizer_log(variant, name))
        if passed and log.verdict == "incomplete":
            raise InputError(f"{run.sanitizer_log(variant, name)}: {log.summary}")
        return {"sanitizers": [(name, log.verdict, log.errors, log.summary)]}

    record = run.record(variant, name)
    if name == "rules" and (passed or record.exists()):
        return {"rules": [(r.rule, r.level, r.message) for r in read_record(record, Rules).results]}
    if name == "verify" and (passed or record.exists()):
        columns = list(SCHEMA["checks"])[1:]
        return {
            "checks": [
                tuple(getattr(c, column) for column in columns)
                for c in read_record(record, Verification).checks
            ]
        }
    if name == "timing" and passed:
        return _timing_rows(read_record(record, Timing))
    if name == "nsys" and passed:
        return nsys_rows(run, manifest, variant)
    if name == "ncu" and passed:
        return ncu_rows(run, manifest, variant)
    return {}


def _timing_rows(timing: Timing) -> Tables:
    rows: list[Row] = []
    rounds: dict[str, int] = {}
    for timed in timing.rounds:
        rounds[timed.shape] = rounds.get(timed.shape, -1) + 1
        rows += [(timed.shape, rounds[timed.shape], ms) for ms in timed.ms]
    return {"timings": rows}


def _peer_rows(peers: Peers) -> Tables:
    return {
        "ceilings": [(name, value) for name, value in peers.ceilings.items()],
        "peer_timings": [(t.peer, t.mode, t.shape, ms) for t in peers.timings for ms in t.ms],
    }
