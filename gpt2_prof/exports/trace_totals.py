"""A trace's kernels added up, by name and by NVTX range."""

import numpy as np
import pandas as pd

from gpt2_prof.exports.trace import ABSENT, Trace

Totals = list[tuple[str, int, int]]  # name, launches, ns


def totals(trace: Trace) -> tuple[Totals, Totals]:
    """Return the totals by kernel, and by the name of each range around the launch."""
    kernels = trace.kernels[["name", "call"]].assign(launches=1, ns=trace.work["end"] - trace.work["start"])
    return _by_name(kernels), _by_name(_within_ranges(trace, kernels))


def _by_name(frame: pd.DataFrame) -> Totals:
    sums = frame.groupby("name", observed=True)[["launches", "ns"]].sum()
    return list(sums[sums["launches"] > 0].itertuples(name=None))


def _within_ranges(trace: Trace, kernels: pd.DataFrame) -> pd.DataFrame:
    """Each range with the launches that its thread made during it, however the ranges nest.

    Running totals along each thread make that two searches for a range, whatever it holds.
    """
    kernels = kernels[kernels["call"] != ABSENT].sort_values("call", kind="stable")
    calls = trace.calls[["start", "end", "thread"]].iloc[kernels["call"].to_numpy()]
    launches, ns = np.zeros((2, len(trace.ranges)), dtype=np.int64)
    calls_of = calls.groupby("thread").indices
    for thread, rows in trace.ranges.groupby("thread").indices.items():
        if (own := calls_of.get(thread)) is None:
            continue
        first = np.searchsorted(calls["start"].to_numpy()[own], trace.ranges["start"].to_numpy()[rows])
        ends = np.maximum.accumulate(calls["end"].to_numpy()[own])
        last = np.maximum(first, np.searchsorted(ends, trace.ranges["end"].to_numpy()[rows], side="right"))
        running = np.append(0, kernels["ns"].to_numpy()[own].cumsum())
        launches[rows], ns[rows] = last - first, running[last] - running[first]
    return trace.ranges[["name"]].assign(launches=launches, ns=ns)
