"""The rows of `launches`, `api_calls` and `counters`, from one variant's exports."""

from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from gpt2_prof.core import InputError
from gpt2_prof.core.metrics import GRID_SIZE
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import INVOCATIONS, Launch, NcuExport
from gpt2_prof.exports.nsys import open_export
from gpt2_prof.exports.nsys_stats import parse_stats
from gpt2_prof.exports.text import read_lines
from gpt2_prof.exports.trace import ABSENT, Trace, read_trace
from gpt2_prof.runs import inferred_keys, keys, restructuring
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.profiles import COPY_AGAIN, require_launches
from gpt2_prof.workloads import WORKLOAD_OF_PHASE
from gpt2_prof.workloads.forward import FORWARD

Frames = dict[str, pd.DataFrame]  # by table
Places = list[dict[str, str | None] | None]  # by launch


def _stated_place(manifest: Manifest) -> dict[str, str | None]:
    """Return the place of an import without our ranges: a forward pass, at the shape that was given."""
    shapes = manifest.settings.shapes
    return {"phase": FORWARD, "shape": str(shapes[0]) if len(shapes) == 1 else None}


def _with_keys(events: pd.DataFrame) -> pd.DataFrame:
    op, workload = events["site"].map(keys.op_of_site), events["phase"].map(WORKLOAD_OF_PHASE)
    keyed = events.assign(op=op, workload=workload)
    return keyed.rename(columns={"start": "start_ns", "duration": "duration_ns"})


def _launches(work: pd.DataFrame) -> pd.DataFrame:
    kernels = set(work.loc[work["kind"] == "kernel", "name"].unique())
    short = work["name"].map(lambda name: short_name(name) if name in kernels else name)
    return _with_keys(work.assign(kernel=short, kernel_full=work["name"]))


def _waits(work: pd.DataFrame) -> "pd.Series[int]":
    """Return how long each dependent launch waited for the end of the kernel before it in its stream."""
    in_order = work.sort_values("start", kind="stable")
    before = in_order.groupby(["process", "device", "stream"])["end"].shift(fill_value=0).reindex(work.index)
    is_early = (work["stream"] != ABSENT) & (work["start"] < before) & (before < work["end"])
    return (before - work["start"]).where(is_early, 0)


def _ends_early(trace: Trace) -> bool:
    """Whether the ranges or API calls stop before the last kernel, which they never do in our traces."""
    last = trace.kernels.iloc[-1]
    return bool(
        trace.ranges["end"].max() < trace.calls["start"].get(last["call"], 0)
        or last["correlation"] > trace.calls["correlation"].to_numpy().max(initial=0)
    )


def nsys_rows(run: RunFolder, manifest: Manifest, variant: str) -> Frames:
    model, imported, stated = manifest.settings.model, manifest.origin == "imported", _stated_place(manifest)
    if imported and (path := run.nsys_stats(variant)).exists():
        stats = parse_stats(path, read_lines(path))
        if stats is None:
            raise InputError(f"{path} holds no kernel table; import it again")
        require_launches(path, sum(k.count for k in stats.kernels), manifest.record(variant), "nsys")
        return {"launches": _launches(inferred_keys.key_stats(stats, model).assign(waited_ns=0, **stated))}
    with open_export(run.nsys_export(variant)) as export:
        require_launches(export.called, export.require_kernels(), manifest.record(variant), "nsys")
        trace = read_trace(export)
    if not imported and _ends_early(trace):
        raise InputError(f"{export.called} lacks the ranges or calls of its last launches; {COPY_AGAIN}")
    passes = keys.measured_passes(trace)
    if imported and passes.empty:
        work, calls = (events.assign(**stated) for events in inferred_keys.key_trace(trace, model))
    else:
        work, calls = keys.key_by_ranges(trace, passes, model)
        if not imported:  # only then is the number of layers certain
            work, calls = restructuring.rekeyed(work, calls, model)
    if not (work["kind"] == "kernel").any():
        raise InputError(f"{export.called} has no kernel within a `forward` range; profile the variant again")
    return {
        "launches": _launches(
            work.assign(duration=work["end"] - work["start"], count=1, waited_ns=_waits(work))
        ),
        "api_calls": _with_keys(calls.assign(duration=calls["end"] - calls["start"])),
    }


def _placed_by_trace(launches: Sequence[Launch], places: Places, traced: pd.DataFrame) -> Places:
    """Place by the trace the launches that ncu's ranges can't: fused ones, and those of a graph."""
    placed, first_passes = list(places), traced[traced["pass_index"] == 0]
    for (phase, shape), own in first_passes.groupby(["phase", "shape"], observed=True):
        rows = [
            at
            for at, place in enumerate(places)
            if place and (place["phase"], place["shape"]) == (phase, shape)
        ]
        kernels = [(short_name(launches[at].kernel), launches[at].metrics.get(GRID_SIZE)) for at in rows]
        for at, site in zip(rows, restructuring.profiled_sites(kernels, own), strict=True):
            placed[at] = {"phase": str(phase), "shape": str(shape), "site": site} if site else None
    return placed


def ncu_rows(run: RunFolder, manifest: Manifest, variant: str, export: NcuExport) -> Frames:
    path, model = run.ncu_export(variant), manifest.settings.model
    places = [keys.place_of(launch.ranges, model) for launch in export.launches]
    if not any(places):
        if manifest.origin != "imported":
            raise InputError(f"{path} has no launch within a `forward` range; profile it again")
        sites = inferred_keys.profiled_sites(export, model)
        places = [_stated_place(manifest) | {"site": site} for site in sites]
    elif manifest.origin == "measured" and manifest.record(variant).ncu_skips_launches:
        with suppress(InputError, OSError):  # the nsys step says that its trace is lost
            traced = nsys_rows(run, manifest, variant)["launches"]
            if restructuring.needs_trace(traced):
                places = _placed_by_trace(export.launches, places, traced)
    rows = [
        {"launch_id": number, "kernel": short_name(launch.kernel), "kernel_full": launch.kernel, **place}
        | {"metric": name, "value": value, "unit": export.units.get(name, "")}
        for number, (launch, place) in enumerate(zip(export.launches, places, strict=True))
        if place
        for name, value in (
            launch.metrics | ({INVOCATIONS: launch.count} if export.is_summary else {})
        ).items()
    ]
    return {"counters": _with_keys(pd.DataFrame(rows))} if rows else {}
