"""An nsys export's events as columns, with each piece of GPU work tied to the API call that asked for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpt2_prof.exports.nsys import CALLS, COPIES, KERNELS, MEMSETS, RANGES, STRINGS, NsysExport

Ints = NDArray[np.int64]
ABSENT = -1
CHUNK = 100_000
THREAD_BITS = 24  # a globalTid is the globalPid with the thread's id in its low bits
RANGE_EVENTS = "59, 60, 70, 71"  # push/pop and start/end, live and imported
GRAPH_NODES = "CUDA_GRAPH_NODE_EVENTS"
COPY_NAMES = {1: "memcpy HtoD", 2: "memcpy DtoH", 8: "memcpy DtoD", 10: "memcpy PtoP"}

WORK_COLUMNS = {
    "start": "start",
    "end": "end",
    "process": f"globalPid >> {THREAD_BITS}",
    "device": "deviceId",
    "stream": "streamId",
    "correlation": "correlationId",
    "node": "graphNodeId",
}
KERNEL_COLUMNS = {
    "name": "demangledName",
    "blocks": "gridX * gridY * gridZ",
    "threads": "blockX * blockY * blockZ",
    "registers": "registersPerThread",
    "shared_bytes": "staticSharedMemory + dynamicSharedMemory",
    "local_bytes": "localMemoryPerThread",
}
RANGE_COLUMNS = {"start": "start", "end": "end", "thread": "globalTid", "name": "textId"}
CALL_COLUMNS = RANGE_COLUMNS | {"name": "nameId", "correlation": "correlationId"}
NODE_COLUMNS = {
    "start": "start",
    "thread": "globalTid",
    "node": "graphNodeId",
    "original": "originalGraphNodeId",
}


@dataclass(frozen=True)
class Trace:
    """Frames in order of `start`, with a categorical `name`. An integer that nsys lacks is ABSENT."""

    # WORK_COLUMNS, KERNEL_COLUMNS, kind, and call: a row of `calls`. For a node of a graph, that call is the
    # graph's launch, and `captured` and `captured_by` are the time and the thread of the node's making.
    work: pd.DataFrame
    calls: pd.DataFrame  # CALL_COLUMNS and process
    ranges: pd.DataFrame  # start, end, thread, process, name

    @property
    def kernels(self) -> pd.DataFrame:
        return self.work[self.work["kind"] == "kernel"]


def read_trace(export: NsysExport, launches_only: bool = False) -> Trace:
    """Read a trace that has kernels. `launches_only` saves most of the time by skipping other API calls."""
    launching = f"nameId IN (SELECT id FROM {STRINGS} WHERE value LIKE 'cu%launch%')"
    calls = _select(export, CALLS, CALL_COLUMNS, launching if launches_only else "1")
    unversioned = {key: re.sub(r"_v\d+$", "", name) for key, name in _strings(export, calls).items()}
    calls["name"] = _names(calls["name"], unversioned)
    calls["process"] = calls["thread"].to_numpy() >> THREAD_BITS
    calls = _in_order(calls)
    work = _work(export)
    work["call"] = _calls_of(work, calls)
    work["captured"], work["captured_by"] = _captures(export, work)
    return Trace(work, calls, _ranges(export))


def launch_order(events: pd.DataFrame) -> Ints:
    """Return an integer for each event's process and correlation id. It grows with a process's calls."""
    process: Ints = events["process"].to_numpy() & 0x7FFFFFFF
    correlation: Ints = events["correlation"].to_numpy() & 0xFFFFFFFF
    return process << 32 | correlation


def _select(export: NsysExport, table: str, columns: dict[str, str], condition: str = "1") -> pd.DataFrame:
    present = set(export.columns(table))
    if present and not {"start", "end"} <= present:
        raise ValueError(f"{table} has no times")
    known = {name: sql for name, sql in columns.items() if set(re.findall(r"[a-zA-Z]+", sql)) <= present}
    sql = [f"group_concat(CAST(ifnull({known.get(name, 'NULL')}, {ABSENT}) AS INTEGER))" for name in columns]
    values = np.empty((len(columns), export.count(table)), dtype=np.int64)
    filled = 0
    for texts in _joined(export, table, sql, condition):
        chunk = np.stack([np.fromstring(text, dtype=np.int64, sep=",") for text in texts])
        values[:, filled : filled + chunk.shape[1]] = chunk
        filled += chunk.shape[1]
    return pd.DataFrame(dict(zip(columns, values[:, :filled], strict=True)), copy=False)


def _joined(export: NsysExport, table: str, sql: list[str], condition: str) -> Iterator[tuple[str, ...]]:
    """Yield chunks of rows with each column joined into one text, which is several times faster to parse."""
    if table not in export.tables:
        return
    following = f"SELECT min(rowid) FROM {table} WHERE rowid >= ?"
    query = f"SELECT {', '.join(sql)} FROM {table} WHERE rowid >= ? AND rowid < ? AND {condition}"
    end = -(1 << 62)
    while (first := export.connection.execute(following, [end]).fetchone()[0]) is not None:
        end = first + CHUNK
        texts = export.connection.execute(query, [first, end]).fetchone()
        if texts[0] is not None:
            yield texts


def _in_order(events: pd.DataFrame) -> pd.DataFrame:
    if events["start"].is_monotonic_increasing:
        return events
    return events.sort_values("start", kind="stable", ignore_index=True)


def _strings(export: NsysExport, events: pd.DataFrame) -> dict[int, str]:
    """Return the strings that these events name, and no others, since those hold the environment."""
    found = {}
    for key in events["name"].unique().tolist():
        row = export.connection.execute(f"SELECT value FROM {STRINGS} WHERE id = ?", [key]).fetchone()
        found[key] = str(row[0]) if row and row[0] else "unnamed"
    return found


def _names(ids: "pd.Series[int]", strings: dict[int, str]) -> "pd.Categorical[str]":
    codes, keys = pd.factorize(ids)
    return pd.Categorical([strings[key] for key in keys]).take(codes)


def _work(export: NsysExport) -> pd.DataFrame:
    kernels = _select(export, KERNELS, WORK_COLUMNS | KERNEL_COLUMNS)
    if (kernels["end"] < kernels["start"]).any():
        raise ValueError("a kernel ends before it starts")
    strings = _strings(export, kernels)
    # Copies and memsets have no names in the export, so they get ids below those of its strings.
    copies = _select(export, COPIES, WORK_COLUMNS | {"name": "copyKind"})
    strings |= {-10 - kind: COPY_NAMES.get(kind, "memcpy") for kind in copies["name"].unique().tolist()}
    copies["name"] = -10 - copies["name"]
    memsets = _select(export, MEMSETS, WORK_COLUMNS).assign(name=-2)
    strings[-2] = "memset"

    parts = [part.reindex(columns=kernels.columns, fill_value=ABSENT) for part in (kernels, copies, memsets)]
    work = pd.concat(parts, ignore_index=True)
    kinds = np.repeat(np.arange(3), [len(part) for part in parts])
    work["kind"] = pd.Categorical(["kernel", "memcpy", "memset"]).take(kinds)
    work["name"] = _names(work["name"], strings)
    return _in_order(work)


def _calls_of(work: pd.DataFrame, calls: pd.DataFrame) -> Ints:
    """Return the row of the API call that asked for each piece of work.

    Correlation ids repeat between processes. Of nested calls with one id, the outer one counts.
    """
    keys, first = np.unique(launch_order(calls), return_index=True)
    wanted = launch_order(work)
    at = np.searchsorted(keys, wanted)
    found = np.where(np.append(keys, ABSENT)[at] == wanted, np.append(first, ABSENT)[at], ABSENT)
    return np.where(work["correlation"] > 0, found, ABSENT)


def _captures(export: NsysExport, work: pd.DataFrame) -> tuple[Ints, Ints]:
    """Return when, and by which thread, each node of a graph was captured.

    A node that runs is a copy, made by instantiating or cloning, of the one that was captured.
    """
    made: dict[tuple[int, int], tuple[int, int]] = {}
    nodes = _in_order(_select(export, GRAPH_NODES, NODE_COLUMNS))
    for start, thread, node, original in nodes.itertuples(index=False, name=None):
        process = thread >> THREAD_BITS
        made[process, node] = made.get((process, original)) or made.get((process, node), (start, thread))
    found = np.full((2, len(work)), ABSENT)
    if len(rows := np.flatnonzero(work["node"] > 0)):
        keys = zip(
            work["process"].to_numpy()[rows].tolist(), work["node"].to_numpy()[rows].tolist(), strict=True
        )
        found[:, rows] = np.array([made.get(key, (ABSENT, ABSENT)) for key in keys]).T
    return found[0], found[1]


def _ranges(export: NsysExport) -> pd.DataFrame:
    """Return the NVTX ranges. A name is the range's own text or, if registered, one of the strings."""
    closed = f"eventType IN ({RANGE_EVENTS}) AND end > start"
    ranges = _select(export, RANGES, RANGE_COLUMNS, closed)
    strings = _strings(export, ranges)

    # The texts get ids of their own, below those of the export's strings.
    ids: dict[str, int] = {}
    sql = "group_concat(replace(ifnull(text, ''), char(31), ' '), char(31))"
    chunks = [np.empty(0, dtype=np.int64)]
    for (joined,) in _joined(export, RANGES, [sql], closed):
        codes, texts = pd.factorize(np.array(joined.split("\x1f"), dtype=object))
        chunks.append(np.array([ids.setdefault(text, -2 - len(ids)) for text in texts])[codes])
    own = np.concatenate(chunks)
    strings |= {key: text for text, key in ids.items()}
    ranges["name"] = _names(ranges["name"].where(own == ids.get(""), own), strings)
    ranges["process"] = ranges["thread"].to_numpy() >> THREAD_BITS
    return _in_order(ranges)
