"""The rows of `launches`, `api_calls` and `counters`, from one variant's exports."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from gpt2_prof.errors import InputError
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.nsys import open_export
from gpt2_prof.exports.trace import ABSENT, read_trace
from gpt2_prof.runs import keys
from gpt2_prof.runs.manifest import Manifest

Row = tuple[object, ...]
Tables = dict[str, Iterator[Row] | list[Row]]  # each row in its table's order, without the variant
KEY_COLUMNS = ["shape", "pass_index", "call_index", "op", "site"]
SIZE_COLUMNS = ["blocks", "threads", "registers", "shared_bytes", "local_bytes"]
CHUNK = 50_000


def trace_rows(path: Path, manifest: Manifest) -> Tables:
    with open_export(path) as export:
        trace = read_trace(export)
    passes = keys.measured_passes(trace)
    work, calls = keys.key_by_ranges(trace, passes, manifest.settings.model)
    if not (work["kind"] == "kernel").any():
        raise InputError(f"{path} has no kernel within a `forward` range; profile the variant again")
    for events in (work, calls):
        events["op"] = events["site"].map(keys.op_of_site)
        events["duration"] = events["end"] - events["start"]
    is_kernel = {name: True for name in work.loc[work["kind"] == "kernel", "name"].unique()}
    work["kernel"] = work["name"].map(lambda name: short_name(name) if name in is_kernel else name)
    work["count"] = 1
    return {
        "launches": _rows(
            work, [*KEY_COLUMNS, "kind", "kernel", "name", "start", "duration", "count", *SIZE_COLUMNS]
        ),
        "api_calls": _rows(calls, [*KEY_COLUMNS, "name", "start", "duration"]),
    }


def _rows(frame: pd.DataFrame, columns: list[str]) -> Iterator[Row]:
    """A chunk at a time, so that a long trace is never all in Python objects at once."""
    for first in range(0, len(frame), CHUNK):
        chunk = frame.iloc[first : first + CHUNK]
        yield from zip(*(_cells(chunk[column]) for column in columns), strict=True)


def _cells(column: "pd.Series[int]") -> list[object]:
    values = column.to_numpy(dtype=object)
    absent = column.isna() if column.dtype != np.int64 else (column == ABSENT) & (column.name != "start")
    return list(np.where(absent, np.array(None), values).tolist())


def counter_rows(path: Path, manifest: Manifest) -> Tables:
    export = read_ncu(path)
    places = [keys.shape_and_site(launch.ranges, manifest.settings.model) for launch in export.launches]
    if not any(shape for shape, _ in places):
        raise InputError(f"{path} has no launch within a `forward` range; profile the variant again")
    rows: Iterator[Row] = (
        (
            shape,
            keys.op_of_site(site),
            site,
            number,
            short_name(launch.kernel),
            launch.kernel,
            name,
            value,
            export.units[name],
        )
        for number, (launch, (shape, site)) in enumerate(zip(export.launches, places, strict=True))
        if shape
        for name, value in launch.metrics.items()
    )
    return {"counters": rows}
