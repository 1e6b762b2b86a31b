"""An Nsight Systems SQLite export. Its tables and columns vary with the version and with what was traced."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gpt2_prof.core import InputError
from gpt2_prof.core.files import sqlite_uri
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.exports.compressed import uncompressed
from gpt2_prof.exports.text import NothingMeasured, printable

SQLITE_MAGIC = b"SQLite format 3\0"
MAX_ROWS = 20_000_000
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
MEMSETS = "CUPTI_ACTIVITY_KIND_MEMSET"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
RANGES = "NVTX_EVENTS"
STRINGS = "StringIds"
METADATA = ("META_DATA_EXPORT", "EXPORT_META_DATA")
EXPORT_AGAIN = "export it again with `nsys export --type sqlite`"


@dataclass
class NsysExport:
    path: Path
    called: Path  # the file to name in messages, of which `path` may be a temporary form
    connection: sqlite3.Connection

    @cached_property
    def tables(self) -> set[str]:
        names = self.connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name for (name,) in names}

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.connection.execute("SELECT name FROM pragma_table_info(?)", [table])]

    def count(self, table: str) -> int:
        """Return a table's number of rows. nsys leaves out a table that would be empty."""
        if table not in self.tables:
            return 0
        return int(self.connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def records(self, table: str) -> list[dict[str, Any]]:
        """Return the rows of a small table."""
        if table not in self.tables:
            return []
        columns, rows = self.columns(table), self.connection.execute(f"SELECT * FROM {table}")
        return [dict(zip(columns, row, strict=True)) for row in rows]

    @property
    def names_query(self) -> str:
        """The SQL that selects the ids of the strings that name kernels, API calls and ranges."""
        names = {
            KERNELS: {"demangledName", "shortName", "mangledName"},
            CALLS: {"nameId"},
            RANGES: {"textId"},
        }
        return " UNION ".join(
            f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL"
            for table, columns in names.items()
            for column in sorted(columns.intersection(self.columns(table)))
        )

    @property
    def version(self) -> str | None:
        rows = (row for table in METADATA for row in self.records(table))
        return next((str(r.get("value")) for r in rows if r.get("name") == "EXPORT_PRODUCT_VERSION"), None)

    def require_kernels(self) -> int:
        if launches := self.count(KERNELS):
            return launches
        if self.count(GRAPHS):
            cause = "only whole CUDA graphs were captured, not their kernels"
            remedy = "profile again with --cuda-graph-trace=node"
        else:
            moved_data = self.count(COPIES) or self.count(MEMSETS)
            cause = "no kernel was captured, only copies" if moved_data else "no GPU work was captured"
            cause += f" (nsys says: {said})" if (said := self._diagnosis()) else ""
            remedy = (
                "profile again on a GPU node with `-t cuda,nvtx`, and check that the program ran to its end"
            )
        raise NothingMeasured("nsys", f"{self.called}: {cause}; {remedy}")

    def _diagnosis(self) -> str:
        """Return nsys's own warnings and errors about CUDA."""
        said = [str(r.get("text")) for r in self.records("DIAGNOSTIC_EVENT") if r.get("severity") in (2, 3)]
        about_cuda = [text for text in said if "CUDA" in text or "CUPTI" in text]
        return printable(" ".join(dict.fromkeys(about_cuda)))

    @property
    def warnings(self) -> list[str]:
        """Reasons why the kernel rows may not be all of the GPU's work."""
        found = []
        if graphs := self.count(GRAPHS):
            found.append(
                f"{graphs} CUDA graph launches were traced as a whole, so their kernels are not counted; "
                "profile with --cuda-graph-trace=node to see them."
            )
        texts = (str(row.get("text")) for row in self.records("DIAGNOSTIC_EVENT"))
        if any("Not all CUDA events" in text for text in texts):
            found.append("nsys warns that it may not have collected all CUDA events.")
        return found

    def gpus(self) -> list[Gpu]:
        """Return the GPUs that ran a kernel. Every adapter is listed, by ids that need not be CUDA's."""
        listed = [r for r in self.records("TARGET_INFO_GPU") if r.get("smCount") != 0 and r.get("name")]
        ids = {
            (r.get("pid"), r.get("cudaId")): r.get("gpuId") for r in self.records("TARGET_INFO_CUDA_DEVICE")
        }
        if len({row["name"] for row in listed}) > 1:
            query = f"SELECT DISTINCT (globalPid >> 24) & 0xFFFFFF, deviceId FROM {KERNELS}"
            devices = self.connection.execute(query)
            used = [("id", ids[key]) if key in ids else ("cuDevice", key[1]) for key in devices]
            listed = [row for column, value in used for row in listed if row.get(column) == value]
        return list({row["name"]: _gpu(row) for row in listed}.values())


def _gpu(row: dict[str, Any]) -> Gpu:
    major = row.get("computeMajor")
    return Gpu(
        name=printable(str(row["name"])),
        compute_capability=f"{major}.{row.get('computeMinor')}" if major else None,
        sm_count=row.get("smCount"),
        memory_bytes=row.get("totalMemory") or None,
        l2_bytes=row.get("l2CacheSize") or None,
        shared_bytes_per_sm=row.get("maxShmemPerSm") or None,
        max_sm_clock_mhz=row["clockRate"] / 1e6 if row.get("clockRate") else None,
    )


def read_only_uri(path: Path) -> str:
    return f"{sqlite_uri(path.resolve())}?mode=ro&immutable=1"


def _connect(path: Path, called: Path) -> sqlite3.Connection:
    """Connect to a SQLite file, if it is as long as its header says."""
    with path.open("rb") as file:
        header = file.read(100)
    if not header.startswith(SQLITE_MAGIC):
        raise InputError(f"{called} is {'no SQLite file' if header else 'empty'}; {EXPORT_AGAIN}")
    if path.stat().st_size < max(100, int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])):
        raise InputError(f"{called} is cut off; copy it again, or {EXPORT_AGAIN}")
    return sqlite3.connect(read_only_uri(path), uri=True)


@contextmanager
def open_export(path: Path, called: Path | None = None) -> Iterator[NsysExport]:
    """Open an export read-only and without locks. Damage that shows only later is an InputError too."""
    called = called or path
    try:
        with uncompressed(path) as plain, closing(_connect(plain, called)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            export = NsysExport(plain, called, connection)
            if not export.tables & {STRINGS, KERNELS, *METADATA}:
                raise InputError(
                    f"{called} is a SQLite file, but no export of Nsight Systems; name one that is"
                )
            if max(map(export.count, (KERNELS, COPIES, MEMSETS, CALLS, RANGES))) > MAX_ROWS:
                raise InputError(
                    f"{called} is over the limit of {MAX_ROWS:,} events of a kind; trace fewer passes"
                )
            yield export
    except (sqlite3.DatabaseError, ValueError, TypeError) as error:
        raise InputError(f"{called} is damaged ({printable(str(error), 100)}); {EXPORT_AGAIN}") from error


def kernel_launch_count(path: Path) -> int:
    """Return an export's number of kernel launches, or raise an InputError that says why it has none."""
    with open_export(path) as export:
        return export.require_kernels()


def remove_environment(path: Path) -> None:
    """Take the recorded environment variables out of an export of our own, in place."""
    with open_export(path) as export:
        # The environment of each process is a string of its own, which nothing but its `=` marks.
        changes = {
            STRINGS: f"UPDATE {STRINGS} SET value = '' "
            f"WHERE instr(CAST(value AS BLOB), x'3d') AND id NOT IN ({export.names_query})",
            "TARGET_INFO_SYSTEM_ENV": "DELETE FROM TARGET_INFO_SYSTEM_ENV WHERE name LIKE '%environment%'",
            "META_DATA_CAPTURE": "DELETE FROM META_DATA_CAPTURE WHERE name LIKE '%environment%'",
        }
        needed = [statement for table, statement in changes.items() if table in export.tables]
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            for statement in ("PRAGMA journal_mode = MEMORY", "PRAGMA secure_delete = ON", *needed, "VACUUM"):
                connection.execute(statement)
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"the environment can't be removed from {path} ({error}); check your quota"
        ) from error
