"""results.db: a run folder's records and exports as the tables of docs/reference/run-folder.md."""

import marshal
import os
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain, count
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

# The steps whose record is kept even if they failed: its table, and how to read its rows.
RECORDS: dict[str, tuple[str, Callable[[Path], Rows]]] = {
    "rules": ("rules", lambda path: read_stored(path, Rules).results),
    "verify": ("checks", lambda path: read_stored(path, Verification).checks),
    "perplexity": ("perplexities", lambda path: read_stored(path, Perplexities).scores),
    "window": ("op_timings", lambda path: _samples(_read_timings(path, "op").timings)),
}


def open_database(run: RunFolder, manifest: Manifest | None = None) -> Database:
    """Open the run's database for reading. It is made again if damaged, or if its inputs have changed."""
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
    """Build the database in memory, and leave no results.db in the run's folder."""
    database = Database(memory=True)
    _fill(database, run, manifest)
    return database


def _stamp(run: RunFolder, manifest: Manifest) -> int:
    inputs = [run.manifest_file, run.peers, *sorted(run.path.glob("variants/*/*"))]
    states = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in inputs if path.is_file()]
    fields = [list(kind.model_fields) for kind in (Check, RuleResult, Perplexity)]
    return int(digest_of(__version__, SCHEMA, fields, states, manifest)[:8], 16)


def _checksum(connection: sqlite3.Connection, stamp: int) -> int:
    """Return a checksum of the stamp and every row. SQLite notices only damage to its structure."""
    checksum = stamp
    for table in SCHEMA:
        rows = connection.execute(f"SELECT * FROM {table}")
        chunk = [column[0] for column in rows.description]
        while chunk:
            checksum = zlib.crc32(marshal.dumps(chunk, 2), checksum)  # later versions vary between calls
            chunk = rows.fetchmany(1000)
    return checksum >> 1  # SQLite keeps 31 bits


def _connect(path: Path) -> sqlite3.Connection:
    """Connect without a lock, which is safe since the file is only ever replaced as a whole."""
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
        row = {"position": position, "sound": variant.sound, "source_hash": variant.source_hash or None}
        insert(database, "variants", [dict(variant) | row], variant.name)
        for name, step in variant.steps.items():
            try:
                for table, rows in _step_rows(run, manifest, variant.name, name, step).items():
                    insert(database, table, rows, variant.name)
            except (InputError, OSError) as error:
                step = _unreadable(run, step, error)
            insert(database, "steps", [{"step": name, **step.model_dump(mode="json")}], variant.name)
    if manifest.peers and manifest.peers.state == "passed":
        try:
            peers = _read_timings(run.peers, "peer", "mode")
            insert(database, "ceilings", ({"name": n, "value": rate} for n, rate in peers.ceilings.items()))
            insert(database, "peer_timings", _samples(peers.timings))
        except (InputError, OSError) as error:
            lost = _unreadable(run, manifest.peers, error)
            insert(database, "steps", [{"step": "peers", **lost.model_dump(mode="json")}])
    if manifest.merge and manifest.origin == "measured":
        _keep_shared_shapes(database, manifest)
    database.conn.commit()


def _keep_shared_shapes(database: Database, manifest: Manifest) -> None:
    """Delete the rows of shapes that only some of the merged runs have."""
    kept = [f"{scenario.phase} {scenario.shape}" for scenario in manifest.settings.scenarios]
    marks = ", ".join("?" * len(kept))
    for table in (name for name, columns in SCHEMA.items() if "phase" in columns):
        database.conn.execute(f"DELETE FROM {table} WHERE phase || ' ' || shape NOT IN ({marks})", kept)


def _read_timings(path: Path, *required: str) -> Timings:
    """Read a file whose every measurement must have these fields, which other files may leave out."""
    record = read_stored(path, Timings)
    if lacking := [name for name in required if not all(getattr(timed, name) for timed in record.timings)]:
        raise InputError(f"{path} is damaged (a time has no {lacking[0]}); copy the run again")
    return record


def _samples(measurements: Sequence[Measurement], **more: int) -> list[dict[str, object]]:
    """Return a row for each sample. Its variant is left to the caller, since older records name none."""
    dumped = (timed.model_dump(mode="json", exclude={"variant"}) for timed in measurements)
    return [
        fields | more | {"ms": ms}
        for fields, timed in zip(dumped, measurements, strict=True)
        for ms in timed.ms
    ]


def _unreadable(run: RunFolder, step: Step, error: InputError | OSError) -> Step:
    """Return a step whose file is lost: unavailable if it had passed, or else with its verdict."""
    if failure := failed_write(error):  # SQLite sorts a long trace in temporary files
        raise failure
    cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
    cause = cause.replace(f"{run.path}{os.sep}", "")
    if step.state == "passed":
        return Step(state="unavailable", detail=cause, seconds=step.seconds)
    return step.model_copy(update={"detail": f"{step.detail} ({cause})".strip()})


def _step_rows(run: RunFolder, manifest: Manifest, variant: str, name: str, step: Step) -> Mapping[str, Rows]:
    """Return a step's rows by table. A pass's times and profiles count only if the step passed."""
    passed = step.state == "passed"
    if step.unfinished or step.state == "skipped":
        return {}
    if name in SANITIZERS and (passed or run.sanitizer_log(variant, name).exists()):
        log = read_sanitizer(run.sanitizer_log(variant, name), manifest.nvcc_of(variant))
        if passed and log.verdict == "incomplete":
            raise InputError(f"{run.sanitizer_log(variant, name)}: {log.summary}")
        hazards = distinct_hazards(log, manifest.record(variant).staged_name)
        return {"sanitizers": [vars(log) | {"tool": name}], "hazards": list(map(vars, hazards))}
    record = run.record(variant, name)
    if name in RECORDS and (passed or record.exists()):
        table, read = RECORDS[name]
        return {table: read(record)}
    if name == "timing" and passed:
        numbers: dict[tuple[str, Size], Iterator[int]] = defaultdict(count)
        rounds = read_stored(record, Rounds).rounds
        samples = (_samples([timed], round=next(numbers[timed.phase, timed.shape])) for timed in rounds)
        return {"timings": list(chain.from_iterable(samples))}
    if name == "nsys" and passed:
        return nsys_rows(run, manifest, variant)
    if name == "ncu" and passed:
        return _counter_rows(run, manifest, variant)
    return {}


def _counter_rows(run: RunFolder, manifest: Manifest, variant: str) -> dict[str, Rows]:
    """Return ncu's rows. Lost lines show as the step `lines`, and whole launches' counters stay."""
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
