"""The tables of results.db (see docs/reference/run-folder.md), and how rows get in and out of them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel, TypeAdapter
from sqlite_utils import Database

from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.exports.trace import ABSENT

# A new column goes at the end of its table, since users' queries may rely on the order.
PLACE = {"variant": str, "shape": str, "pass_index": int, "call_index": int, "op": str, "site": str}
PHASE = {"workload": str, "phase": str}
# In a table with this column, the fields of a record that have no column of their own are kept, as JSON.
OTHER_FIELDS = "other_fields"
SCHEMA: dict[str, dict[str, type]] = {
    "variants": {"variant": str, "position": int, "sound": int, "precision": str, "source_hash": str}
    | {"changes_output": int},
    "steps": {"variant": str, "step": str, "state": str, "detail": str, "seconds": float}
    | {OTHER_FIELDS: str},
    "rules": {"variant": str, "rule": str, "level": str, "message": str, OTHER_FIELDS: str},
    "checks": {"variant": str, "op": str, "site": str, "shape": str, "alignment": int, "passed": int}
    | dict.fromkeys(("max_error", "rmse", "relative_error", "relative_limit"), float)
    | dict.fromkeys(("problem", "cause", "warning"), str)
    | dict.fromkeys(("strict_misses", "rounding_misses", "excused"), int)
    | {"centred_error": float, OTHER_FIELDS: str},
    "sanitizers": {"variant": str, "tool": str, "verdict": str, "errors": int, "summary": str},
    "timings": {"variant": str, "shape": str, "round": int, "ms": float}
    | PHASE
    | {"printed_lines": int, "estimated": int, "reallocation_ms": float},
    "peer_timings": {"peer": str, "mode": str, "shape": str, "ms": float} | PHASE | {"tuned": int},
    "op_timings": {"variant": str, "op": str, "shape": str, "ms": float, "clock": str},
    "perplexities": {"variant": str, "subject": str, "shape": str, "perplexity": float, "reference": float}
    | {OTHER_FIELDS: str},
    "ceilings": {"name": str, "value": float},
    "launches": PLACE
    | dict.fromkeys(("kind", "kernel", "kernel_full"), str)
    | dict.fromkeys(("start_ns", "duration_ns", "count"), int)
    | dict.fromkeys(("blocks", "threads", "registers", "shared_bytes", "local_bytes"), int)
    | PHASE
    | {"waited_ns": int},
    "api_calls": PLACE | {"name": str, "start_ns": int, "duration_ns": int} | PHASE,
    "counters": {"variant": str, "shape": str, "op": str, "site": str, "launch_id": int}
    | {"kernel": str, "kernel_full": str, "metric": str, "value": float, "unit": str}
    | PHASE,
    "lines": {"variant": str, "launch_id": int, "file": str}
    | {name: int for name in LineCounters.model_fields if name != "file"},
    "hazards": {"variant": str, "tool": str, "kernel": str, "what": str, "file": str, "line": int}
    | {"other_what": str, "other_file": str, "other_line": int, "within_warp": int, OTHER_FIELDS: str},
}
MAX_SQL_VARIABLES, FRAME_CHUNK = 999, 50_000

Rows = Iterable[Mapping[str, object] | BaseModel] | pd.DataFrame
Record = TypeVar("Record")


def create_tables(database: Database) -> None:
    for table, columns in SCHEMA.items():
        database.create_table(table, columns)


def insert(database: Database, table: str, rows: Rows, variant: str | None = None) -> None:
    """Add rows to a table, many to a statement, since `insert_all` is too slow for a long trace."""
    columns = list(SCHEMA[table])
    if isinstance(rows, pd.DataFrame):
        values = _frame_values(rows.assign(variant=variant), columns)
    else:
        values = (_row_values(row, variant, columns) for row in rows)
    marks = f"({', '.join('?' * len(columns))})"
    while cells := list(chain.from_iterable(islice(values, MAX_SQL_VARIABLES // len(columns)))):
        count = len(cells) // len(columns)
        database.conn.execute(f"INSERT INTO {table} VALUES {', '.join([marks] * count)}", cells)


def records_of(rows: Iterable[Mapping[str, Any]], kind: type[Record]) -> list[Record]:
    """Return the records that these rows were made from, with all their fields."""
    fields = [json.loads(row[OTHER_FIELDS]) | dict(row) for row in rows]
    return list(map(TypeAdapter(kind).validate_python, fields))


def _row_values(
    given: Mapping[str, object] | BaseModel, variant: str | None, columns: list[str]
) -> tuple[object, ...]:
    row = {"variant": variant, **(given.model_dump(mode="json") if isinstance(given, BaseModel) else given)}
    if OTHER_FIELDS in columns:
        row[OTHER_FIELDS] = json.dumps({name: value for name, value in row.items() if name not in columns})
    return tuple(map(row.get, columns))


def _frame_values(frame: pd.DataFrame, columns: list[str]) -> Iterator[tuple[object, ...]]:
    """Yield a frame's rows a chunk at a time, so that a long trace is never all in Python objects."""
    for first in range(0, len(frame), FRAME_CHUNK):
        chunk = frame.iloc[first : first + FRAME_CHUNK]
        yield from zip(*(_cells(chunk[column]) for column in columns), strict=True)


def _cells(column: "pd.Series[int]") -> list[object]:
    if column.dtype == np.int64:
        values = column.to_numpy()
        absent = (values == ABSENT) & (column.name != "start_ns")
        return list((np.where(absent, np.array(None), values) if absent.any() else values).tolist())
    codes, distinct = pd.factorize(column)  # a missing value's code is -1
    return list(np.array([*distinct.tolist(), None], dtype=object)[codes].tolist())
