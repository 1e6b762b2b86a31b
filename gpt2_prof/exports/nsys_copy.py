"""A copy of an nsys export that holds the CUDA and NVTX events, and nothing about the host.

It is built up from what is needed, not cut down, so whatever a later nsys adds stays behind too.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from gpt2_prof.core.files import sqlite_uri
from gpt2_prof.core.writes import writing
from gpt2_prof.exports import nsys
from gpt2_prof.exports.trace import GRAPH_NODES

# What `nsys stats` looks up for its reports on copies.
ENUMS = ("ENUM_CUDA_MEMCPY_OPER", "ENUM_CUDA_MEM_KIND")
EVENTS = (nsys.KERNELS, nsys.COPIES, nsys.MEMSETS, nsys.CALLS, nsys.GRAPHS, GRAPH_NODES, nsys.RANGES)
TABLES = (*EVENTS, "TARGET_INFO_GPU", "TARGET_INFO_CUDA_DEVICE", *ENUMS)
PRIVATE_COLUMNS = {"uuid", "luid", "busLocation", "ctxswDevPath", "ctrlDevPath", "jsonText", "binaryData"}


def copy_events(export: nsys.NsysExport, target: Path) -> None:
    conditions = {
        **dict.fromkeys(TABLES, "1"),
        **dict.fromkeys(nsys.METADATA, "name GLOB 'EXPORT_PRODUCT_*' OR name GLOB 'EXPORT_SCHEMA_*'"),
        nsys.STRINGS: f"id IN ({export.names_query})",  # last: it reads the tables copied before it
    }
    with writing(target), closing(sqlite3.connect(sqlite_uri(target.resolve()), uri=True)) as copy:
        copy.execute("PRAGMA journal_mode = OFF")
        copy.execute("PRAGMA main.secure_delete = ON")
        copy.execute("ATTACH ? AS source", [nsys.read_only_uri(export.path)])
        for table in (name for name in conditions if name in export.tables):
            layout = "SELECT name, type, pk FROM pragma_table_info(?, 'source')"
            columns = copy.execute(layout, [table]).fetchall()
            declared = (
                f"{_quoted(name)} {kind if kind.isalpha() else ''}"
                + (" PRIMARY KEY" if key and table == nsys.STRINGS else "")
                for name, kind, key in columns
            )
            values = ", ".join("NULL" if name in PRIVATE_COLUMNS else _quoted(name) for name, _, _ in columns)
            copy.execute(f"CREATE TABLE main.{table} ({', '.join(declared)})")
            copy.execute(
                f"INSERT INTO main.{table} SELECT {values} FROM source.{table} WHERE {conditions[table]}"
            )
        copy.commit()


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
