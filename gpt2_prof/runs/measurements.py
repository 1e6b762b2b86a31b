"""The rows of `launches`, `api_calls` and `counters`, from one variant's exports."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from gpt2_prof.core.errors import InputError
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.nsys import open_export
from gpt2_prof.exports.nsys_stats import parse_stats
from gpt2_prof.exports.text import read_lines
from gpt2_prof.exports.trace import ABSENT, read_trace
from gpt2_prof.runs import inferred_keys, keys
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest

Row = tuple[object, ...]
Tables = dict[str, Iterator[Row] | list[Row]]  # each row in its table's order, without the variant
KEY_COLUMNS = ["shape", "pass_index", "call_index", "op", "site"]
SIZE_COLUMNS = ["blocks", "threads", "registers", "shared_bytes", "local_bytes"]
LAUNCH_COLUMNS = [*KEY_COLUMNS, "kind", "kernel", "name", "start", "duration", "count", *SIZE_COLUMNS]
CHUNK = 50_000


def stats_file(run: RunFolder, variant: str) -> Path:
    """Stands in for nsys.sqlite in an import of `nsys stats` output."""
    return run.nsys_export(variant).with_name("nsys-stats.csv")


def _stated_shape(manifest: Manifest) -> str | None:
    return manifest.settings.shapes[0] if len(manifest.settings.shapes) == 1 else None


def nsys_rows(run: RunFolder, manifest: Manifest, variant: str) -> Tables:
    model, imported = manifest.settings.model, manifest.origin == "imported"
    if imported and (path := stats_file(run, variant)).exists():
        stats = parse_stats(path, read_lines(path))
        if stats is None:
            raise InputError(f"{path} holds no kernel table; import it again")
        work = inferred_keys.key_stats(stats, model).assign(shape=_stated_shape(manifest))
        return {"launches": _launch_rows(work)}

    with open_export(run.nsys_export(variant)) as export:
        trace = read_trace(export)
    passes = keys.measured_passes(trace)
    if imported and passes.empty:
        keyed = inferred_keys.key_trace(trace, model)
        work, calls = (events.assign(shape=_stated_shape(manifest)) for events in keyed)
    else:
        work, calls = keys.key_by_ranges(trace, passes, model)
    if not (work["kind"] == "kernel").any():
        raise InputError(f"{export.path} has no kernel within a `forward` range; profile the variant again")
    calls = calls.assign(duration=calls["end"] - calls["start"])
    return {
        "launches": _launch_rows(work.assign(duration=work["end"] - work["start"], count=1)),
        "api_calls": _rows(calls, [*KEY_COLUMNS, "name", "start", "duration"]),
    }


def _launch_rows(work: pd.DataFrame) -> Iterator[Row]:
    kernels = set(work.loc[work["kind"] == "kernel", "name"].unique())
    short = work["name"].map(lambda name: short_name(name) if name in kernels else name)
    return _rows(work.assign(kernel=short), LAUNCH_COLUMNS)


def _rows(events: pd.DataFrame, columns: list[str]) -> Iterator[Row]:
    """A chunk at a time, so that a long trace is never all in Python objects at once."""
    events = events.assign(op=events["site"].map(keys.op_of_site))
    for first in range(0, len(events), CHUNK):
        chunk = events.iloc[first : first + CHUNK]
        yield from zip(*(_cells(chunk[column]) for column in columns), strict=True)


def _cells(column: "pd.Series[int]") -> list[object]:
    if column.dtype == np.int64:
        values = column.to_numpy()
        absent = (values == ABSENT) & (column.name != "start")
        return list((np.where(absent, np.array(None), values) if absent.any() else values).tolist())
    codes, distinct = pd.factorize(column)  # a missing value's code is -1
    return list(np.array([*distinct.tolist(), None], dtype=object)[codes].tolist())


def ncu_rows(run: RunFolder, manifest: Manifest, variant: str) -> Tables:
    export, model = read_ncu(run.ncu_export(variant)), manifest.settings.model
    places = [keys.shape_and_site(launch.ranges, model) for launch in export.launches]
    kept = [number for number, (shape, _) in enumerate(places) if shape]
    if not kept:
        if manifest.origin != "imported":
            raise InputError(
                f"{run.ncu_export(variant)} has no launch within a `forward` range; profile it again"
            )
        places = [(_stated_shape(manifest), site) for site in inferred_keys.profiled_sites(export, model)]
        kept = list(range(len(places)))

    def rows() -> Iterator[Row]:
        for number in kept:
            launch, (shape, site) = export.launches[number], places[number]
            key = (shape, keys.op_of_site(site), site, number, short_name(launch.kernel), launch.kernel)
            yield from ((*key, name, value, export.units[name]) for name, value in launch.metrics.items())

    return {"counters": rows()}
