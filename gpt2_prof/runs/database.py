"""results.db: a run folder's records and exports as the tables of docs/reference/run-folder.md."""

import marshal
import os
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path

from sqlite_utils import Database

from gpt2_prof import __version__
from gpt2_prof.core import InputError, Size
from gpt2_prof.core.containers import digest_of
from gpt2_prof.core.files import replacing
from gpt2_prof.core.writes import failed_write
from gpt2_prof.exports.hazards import distinct_hazards
from gpt2_prof.exports.nsys import read_only_uri
from gpt2_prof.exports.sanitizer import read_sanitizer
from gpt2_prof.exports.text import read_lines
from gpt2_prof.runs.checks import Check, Verification
from gpt2_prof.runs.export_rows import ncu_rows, nsys_rows
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import SANITIZERS, Manifest, Step
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.profiles import launches_without_lines, read_counters, read_line_counters
from gpt2_prof.runs.records import Perplexities, Perplexity
from gpt2_prof.runs.rule_results import RuleResult, Rules
from gpt2_prof.runs.tables import SCHEMA, Rows, create_tables, insert
from gpt2_prof.runs.timings import Measurement, Rounds, Timings


def open_database(run: RunFolder, manifest: Manifest | None = None) -> Database:
    """The run's database, to be read. It is made again if it is damaged, or its inputs have changed."""
    manifest = manifest or run.load()
    stamp = _stamp(run, manifest)  # before reading the records, since a job may still be writing
    if not run.is_shipped:
        if stored := _open_if_intact(run.database, stamp):
            return stored
        with suppress(OSError, sqlite3.OperationalError):  # read-only, full, or a file system without locks
            _rebuild(run, manifest, stamp)
            return Database(_connect(run.database))
    return database_in_memory(run, manifest)


def database_in_memory(run: RunFolder, manifest: Manifest) -> Database:
    """It leaves no results.db in the run's folder."""
    database = Database(memory=True)
    _fill(database, run, manifest)
    return database


def _stamp(run: RunFolder, manifest: Manifest) -> int:
    inputs = [run.manifest_file, run.peers, *sorted(run.path.glob("variants/*/*"))]
    states = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in inputs if path.is_file()]
    fields = [list(kind.model_fields) for kind in (Check, RuleResult, Perplexity)]
    return int(digest_of(__version__, SCHEMA, fields, states, manifest)[:8], 16)


def _checksum(connection: sqlite3.Connection, stamp: int) -> int:
    """Of the stamp and of every row, since SQLite itself notices only damage to the file's structure."""
    checksum = stamp
    for table in SCHEMA:
        rows = connection.execute(f"SELECT * FROM {table}")
        chunk = [column[0] for column in rows.description]
        while chunk:
            checksum = zlib.crc32(marshal.dumps(chunk, 2), checksum)  # later versions vary between calls
            chunk = rows.fetchmany(1000)
    return checksum >> 1  # SQLite keeps 31 bits


def _connect(path: Path) -> sqlite3.Connection:
    """We only ever replace the file as a whole, so a reader needs no lock."""
    return sqlite3.connect(read_only_uri(path), uri=True)


def _open_if_intact(path: Path, stamp: int) -> Database | None:
    with suppress(OSError, sqlite3.Error, UnicodeError, MemoryError), ExitStack() as stack:
        if path.is_file():
            connection = stack.enter_context(closing(_connect(path)))
            is_sound = connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
            (stored,) = connection.execute("PRAGMA user_version").fetchone()
            if is_sound and stored == _checksum(connection, stamp):
                stack.pop_all()
                return Database(connection)
    return None


def _rebuild(run: RunFolder, manifest: Manifest, stamp: int) -> None:
    with replacing(run.database) as partial, closing(Database(partial)) as database:
        database.execute("PRAGMA journal_mode = OFF")
        _fill(database, run, manifest)
        database.execute(f"PRAGMA user_version = {_checksum(database.conn, stamp)}")
        for suffix in ("-journal", "-wal", "-shm"):  # SQLite would apply the old file's to the new one
            Path(f"{run.database}{suffix}").unlink(missing_ok=True)


def _fill(database: Database, run: RunFolder, manifest: Manifest) -> None:
    create_tables(database)
    database.conn.execute("BEGIN")
    for position, variant in enumerate(manifest.variants):
        facts = {"position": position, "sound": variant.sound, "precision": variant.precision}
        more = {"source_hash": variant.source_hash or None, "changes_output": variant.changes_output}
        insert(database, "variants", [{**facts, **more}], variant.name)
        for name, step in variant.steps.items():
            try:
                for table, rows in _step_rows(run, manifest, variant.name, name, step).items():
                    insert(database, table, rows, variant.name)
            except (InputError, OSError) as error:
                step = _unreadable(run, step, error)
            insert(database, "steps", [{"step": name, **step.model_dump(mode="json")}], variant.name)
    if manifest.peers and manifest.peers.state == "passed":
        try:
            peers = read_stored(run.peers, Timings)
            insert(database, "ceilings", ({"name": n, "value": rate} for n, rate in peers.ceilings.items()))
            insert(database, "peer_timings", (row for timing in peers.timings for row in _samples(timing)))
        except (InputError, OSError) as error:
            lost = _unreadable(run, manifest.peers, error)
            insert(database, "steps", [{"step": "peers", **lost.model_dump(mode="json")}])
    if manifest.merge and manifest.origin == "measured":
        _keep_shared_shapes(database, manifest)
    database.conn.commit()


def _keep_shared_shapes(database: Database, manifest: Manifest) -> None:
    """The files of merged runs may hold shapes at which the other runs' variants would be missing."""
    kept = [f"{one.phase} {one.shape}" for one in manifest.settings.scenarios]
    marks = ", ".join("?" * len(kept))
    for table in (name for name, columns in SCHEMA.items() if "phase" in columns):
        database.conn.execute(f"DELETE FROM {table} WHERE phase || ' ' || shape NOT IN ({marks})", kept)


def _samples(timed: Measurement, **more: int) -> list[dict[str, object]]:
    fields = timed.model_dump(mode="json", exclude={"variant"}) | more  # older records name none
    return [fields | {"ms": ms} for ms in timed.ms]


def _unreadable(run: RunFolder, step: Step, error: InputError | OSError) -> Step:
    """A step that passed becomes unavailable once its file is lost. Any other keeps its verdict."""
    if failure := failed_write(error):  # SQLite sorts a long trace in temporary files
        raise failure
    cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
    cause = cause.replace(f"{run.path}{os.sep}", "")
    if step.state == "passed":
        return Step(state="unavailable", detail=cause, seconds=step.seconds)
    return step.model_copy(update={"detail": f"{step.detail} ({cause})".strip()})


def _step_rows(run: RunFolder, manifest: Manifest, variant: str, name: str, step: Step) -> Mapping[str, Rows]:
    """Verdicts are kept whatever they are, and measurements only from a step that passed."""
    passed = step.state == "passed"
    if step.unfinished or step.state == "skipped":
        return {}
    if name in SANITIZERS and (passed or run.sanitizer_log(variant, name).exists()):
        nvcc = manifest.nvcc_of(variant)
        log = read_sanitizer(run.sanitizer_log(variant, name), nvcc)
        if passed and log.verdict == "incomplete":
            raise InputError(f"{run.sanitizer_log(variant, name)}: {log.summary}")
        lines = read_lines(run.sanitizer_log(variant, name)) if log.verdict == "failed" else []
        hazards = distinct_hazards(lines, manifest.record(variant).staged_name, nvcc)
        return {"sanitizers": [vars(log) | {"tool": name}], "hazards": [vars(one) for one in hazards]}
    record = run.record(variant, name)
    if name == "rules" and (passed or record.exists()):
        return {"rules": [result.model_dump(mode="json") for result in read_stored(record, Rules).results]}
    if name == "verify" and (passed or record.exists()):
        return {
            "checks": [check.model_dump(mode="json") for check in read_stored(record, Verification).checks]
        }
    if name == "timing" and passed:
        numbers: dict[tuple[str, Size], Iterator[int]] = defaultdict(count)
        numbered = ((one, next(numbers[one.phase, one.shape])) for one in read_stored(record, Rounds).rounds)
        return {"timings": [row for one, n in numbered for row in _samples(one, round=n)]}
    if name == "window" and (passed or record.exists()):  # it keeps the times of the calls that were right
        return {"op_timings": [row for one in read_stored(record, Timings).timings for row in _samples(one)]}
    if name == "perplexity" and (passed or record.exists()):
        return {
            "perplexities": [one.model_dump(mode="json") for one in read_stored(record, Perplexities).scores]
        }
    if name == "nsys" and passed:
        return nsys_rows(run, manifest, variant)
    if name == "ncu" and passed:
        return _counter_rows(run, manifest, variant)
    return {}


def _counter_rows(run: RunFolder, manifest: Manifest, variant: str) -> dict[str, Rows]:
    """Lines that are lost show as the step `lines`, and the counters of whole launches still stand."""
    record = manifest.record(variant)
    export = read_counters(run, record)
    lines = read_line_counters(run, record, export)
    frames, steps = ncu_rows(run, manifest, variant, export), []
    if frames and (lost := launches_without_lines(record, export, lines)):
        detail = f"variants/{variant}/lines.json lacks all or some lines of {len(lost)} of the launches"
        steps.append({"step": "lines", "state": "unavailable", "detail": detail})
        # The lines of an op's launches are added up, so it has them all or none.
        for _, numbers in frames["counters"].groupby(["phase", "shape", "site"])["launch_id"]:
            if lost & (of_op := set(numbers)):
                lines = {number: own for number, own in lines.items() if number not in of_op}
    rows = [{"launch_id": number, **dict(line)} for number, own in lines.items() for line in own]
    return {**frames, "lines": rows, "steps": steps}
