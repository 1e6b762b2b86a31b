"""Which pass and op each launch belongs to, by the NVTX ranges that docs/run-folder.md lists."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpt2_prof.core.model import OPS, ModelConfig
from gpt2_prof.exports.trace import ABSENT, Ints, Trace

OTHER = "other"
PASS_RANGE = re.compile(r"forward (\d+x\d+)")
MATMUL_RANGE = re.compile(r"matmul \d{1,9}x(\d{1,9})x(\d{1,9})")
CLOSING_CALL = "cudaDeviceSynchronize"


def site_of_range(name: str, model: ModelConfig) -> str | None:
    """None for a range that is not one of ours."""
    if match := MATMUL_RANGE.fullmatch(name):
        return model.matmul_site(int(match[1]), int(match[2]))
    return name if name in OPS and name != "matmul" else None


def op_of_site(site: str) -> str:
    return site if site in (*OPS, OTHER) else "matmul"


def shape_and_site(ranges: Sequence[str], model: ModelConfig) -> tuple[str | None, str]:
    """For a launch within these ranges, outermost first. It has no shape outside a measured pass."""
    shapes = (match[1] for name in ranges if (match := PASS_RANGE.fullmatch(name)))
    sites = (site for name in reversed(ranges) if (site := site_of_range(name, model)))
    return next(shapes, None), next(sites, OTHER)


def measured_passes(trace: Trace) -> pd.DataFrame:
    """The `forward BxT` ranges, with `shape` and `pass_index`."""
    shapes = {
        name: match[1]
        for name in trace.ranges["name"].cat.categories
        if (match := PASS_RANGE.fullmatch(name))
    }
    passes = _outermost(trace.ranges[trace.ranges["name"].isin(shapes)], "process")
    passes["shape"] = passes["name"].astype(object).map(shapes)
    passes["pass_index"] = passes.groupby("shape").cumcount()
    return passes


def key_by_ranges(
    trace: Trace, passes: pd.DataFrame, model: ModelConfig
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The GPU work and the API calls of the measured passes, with shape, pass_index, call_index and site.

    Work belongs where its API call lies on the CPU's clock. Work whose call was lost has no op, and belongs
    to the pass during which it ran, which is sound since each pass ends by waiting for the GPU.
    """
    ops = _op_calls(trace.ranges, model)
    ops["pass"] = enclosing(passes, ops, "process")
    ops = ops[ops["pass"] != ABSENT].reset_index(drop=True)
    ops["call_index"] = ops.groupby("pass").cumcount()

    call_pass, call_op = enclosing(passes, trace.calls, "process"), enclosing(ops, trace.calls, "thread")
    call = trace.work["call"].to_numpy()
    work_pass, work_op = np.append(call_pass, ABSENT)[call], np.append(call_op, ABSENT)[call]
    lost = trace.work[call == ABSENT]
    middle = (lost["start"] + lost["end"]) // 2
    work_pass[call == ABSENT] = enclosing(passes, lost.assign(start=middle, end=middle), "process")
    call_pass[_closing_calls(trace.calls, call_pass, call_op)] = ABSENT

    sites = pd.Categorical(ops["site"].cat.add_categories(OTHER))

    def keyed(events: pd.DataFrame, in_pass: Ints, in_op: Ints) -> pd.DataFrame:
        kept = in_pass != ABSENT
        within: pd.DataFrame = events[kept]
        return within.assign(
            shape=pd.Categorical(passes["shape"]).take(in_pass[kept]),
            pass_index=passes["pass_index"].to_numpy()[in_pass[kept]],
            call_index=np.append(ops["call_index"].to_numpy(), ABSENT)[in_op[kept]],
            site=sites.take(in_op[kept], allow_fill=True, fill_value=OTHER),
        )

    return keyed(trace.work, work_pass, work_op), keyed(trace.calls, call_pass, call_op)


def enclosing(ranges: pd.DataFrame, events: pd.DataFrame, owner: str) -> Ints:
    """The row of the range, on the same thread or process, that holds each event. Ranges must not nest."""
    found = np.full(len(events), ABSENT)
    start, end = events["start"].to_numpy(), events["end"].to_numpy()
    events_of = events.groupby(owner).indices
    for key, rows in ranges.groupby(owner).indices.items():
        if (own := events_of.get(key)) is not None:
            latest = np.searchsorted(ranges["start"].to_numpy()[rows], start[own], side="right") - 1
            row = np.asarray(rows)[latest]
            found[own] = np.where((latest >= 0) & (end[own] <= ranges["end"].to_numpy()[row]), row, ABSENT)
    return found


def _outermost(ranges: pd.DataFrame, owner: str) -> pd.DataFrame:
    reach = ranges.groupby(owner)["end"].cummax().groupby(ranges[owner]).shift()
    return ranges[~(ranges["end"] <= reach)].reset_index(drop=True)


def _op_calls(ranges: pd.DataFrame, model: ModelConfig) -> pd.DataFrame:
    """A team's own range may be called `attention` too. If it spans other ops, it is not a call of one."""
    sites = {name: site for name in ranges["name"].cat.categories if (site := site_of_range(name, model))}
    ops = ranges[ranges["name"].isin(sites)].reset_index(drop=True)
    ops["site"] = ops["name"].cat.remove_unused_categories().map(sites).astype("category")
    spans_others = np.zeros(len(ops), dtype=bool)
    for rows in ops.groupby("thread").indices.values():
        own = ops.iloc[rows]
        last_inside = np.searchsorted(own["start"], own["end"]) - 1
        changes = own["site"].ne(own["site"].shift()).cumsum().to_numpy()
        spans_others[rows] = changes[last_inside] != changes
    return _outermost(ops[~spans_others], "thread")


def _closing_calls(calls: pd.DataFrame, in_pass: Ints, in_op: Ints) -> Ints:
    """The wait with which the tool itself ends each pass."""
    waits = np.flatnonzero((calls["name"] == CLOSING_CALL) & (in_pass != ABSENT) & (in_op == ABSENT))
    return pd.Series(waits, dtype=np.int64).groupby(in_pass[waits]).max().to_numpy()
