"""Which pass and op each launch belongs to, by the NVTX ranges that docs/reference/run-folder.md lists."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpt2_prof.core import ModelConfig
from gpt2_prof.exports.trace import ABSENT, Ints, Trace
from gpt2_prof.ops import FUSED, MODEL_OPS, OTHER, local_attention
from gpt2_prof.workloads import PHASES

WINDOW = local_attention.NAME  # the phase of a call of windowed attention by itself
PASS_RANGE = re.compile(rf"({'|'.join([*PHASES, WINDOW])}) (\d+x\d+(?:\+\d+)?)")
OP_RANGE = re.compile(r"(\S+)(?: \d{1,9}x(\d{1,9})x(\d{1,9}))?")
LAUNCHER_RANGE = re.compile(r"call (\w+)")  # around a function of the team's own, or an op that they changed
OP_OF_FUNCTION = {op.function: name for name, op in MODEL_OPS.items()}
CLOSING_CALL = "cudaDeviceSynchronize"


def site_of_range(name: str, model: ModelConfig) -> str | None:
    """Return the site that an NVTX range marks, or None if the range is not one of ours."""
    if launcher := LAUNCHER_RANGE.fullmatch(name):
        return OP_OF_FUNCTION.get(launcher[1], OTHER)
    match = OP_RANGE.fullmatch(name)
    if not (match and (op := MODEL_OPS.get(match[1])) and bool(op.range_dims) == bool(match[2])):
        return None
    return model.matmul_site(int(match[2]), int(match[3])) if op.name == "matmul" else op.name


def op_of_site(site: str) -> str:
    return site if site in (*MODEL_OPS, *FUSED, OTHER) else "matmul"


def is_window_call(ranges: Sequence[str]) -> bool:
    return any(match[1] == WINDOW for match in map(PASS_RANGE.fullmatch, ranges) if match)


def place_of(ranges: Sequence[str], model: ModelConfig) -> dict[str, str | None] | None:
    """Return a launch's phase, shape and site from its ranges, outermost first. None outside a pass."""
    match = next(filter(None, map(PASS_RANGE.fullmatch, ranges)), None)
    # ncu skips no call of a launcher, so those launches can't stand for an op's first call.
    of_ops = (name for name in reversed(ranges) if not LAUNCHER_RANGE.fullmatch(name))
    sites = (site for name in of_ops if (site := site_of_range(name, model)))
    return match and {"phase": match[1], "shape": match[2], "site": next(sites, OTHER)}


def measured_passes(trace: Trace) -> pd.DataFrame:
    """Return the `PHASE SHAPE` ranges, with the columns `phase`, `shape` and `pass_index`."""
    names = trace.ranges["name"].cat.categories
    ours = {name: match for name in names if (match := PASS_RANGE.fullmatch(name))}
    passes = _outermost(trace.ranges[trace.ranges["name"].isin(ours)], "process")
    passes["phase"], passes["shape"] = ([ours[name][group] for name in passes["name"]] for group in (1, 2))
    passes["pass_index"] = passes.groupby(["phase", "shape"]).cumcount()
    return passes


def key_by_ranges(
    trace: Trace, passes: pd.DataFrame, model: ModelConfig
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The GPU work and the API calls of the measured passes, with their keys.

    Work belongs where its API call lies on the CPU's clock. Work whose call was lost has no op, and belongs
    to the pass during which it ran, which is sound since each pass ends by waiting for the GPU. A node of a
    graph belongs to the pass that launches the graph, and to the op during which it was captured.

    The work is in order of launch when sorted by `correlation` and `issued`. Its `function` is the one that a
    launcher's range names.
    """
    ops = _op_calls(trace.ranges, model)
    call_pass, call_op = enclosing(passes, trace.calls, "process"), enclosing(ops, trace.calls, "thread")
    call = trace.work["call"].to_numpy()
    work_pass, work_op = np.append(call_pass, ABSENT)[call], np.append(call_op, ABSENT)[call]
    lost = trace.work[call == ABSENT]
    middle = (lost["start"] + lost["end"]) // 2
    work_pass[call == ABSENT] = enclosing(passes, lost.assign(start=middle, end=middle), "process")
    call_pass[_closing_calls(trace.calls, call_pass, call_op)] = ABSENT

    captured = trace.work["captured"].to_numpy()
    nodes = np.flatnonzero(captured != ABSENT)
    capturing = {
        "start": captured[nodes],
        "end": captured[nodes],
        "thread": trace.work["captured_by"].iloc[nodes],
    }
    node_op = enclosing(ops, pd.DataFrame(capturing), "thread")
    work_op[nodes] = np.where(node_op == ABSENT, work_op[nodes], node_op)

    op_pass = enclosing(passes, ops, "process")
    numbers = _call_numbers(
        np.concatenate([op_pass, work_pass]),
        np.concatenate([np.arange(len(ops)), work_op]),
        np.concatenate([np.full(len(ops), ABSENT), np.where(trace.work["node"] > 0, call, ABSENT)]),
        np.concatenate([ops["start"], _asked_at(trace, ops, work_op)]),
    )
    sites = pd.Categorical(ops["site"], categories=sorted({*ops["site"].cat.categories, OTHER}))

    def keyed(events: pd.DataFrame, in_pass: Ints, in_op: Ints, call_index: Ints) -> pd.DataFrame:
        kept = in_pass != ABSENT
        within: pd.DataFrame = events[kept]
        return within.assign(
            phase=pd.Categorical(passes["phase"]).take(in_pass[kept]),
            shape=pd.Categorical(passes["shape"]).take(in_pass[kept]),
            pass_index=passes["pass_index"].to_numpy()[in_pass[kept]],
            call_index=call_index[kept],
            site=sites.take(in_op[kept], allow_fill=True, fill_value=OTHER),
        )

    launchers = {name: match[1] for name in set(ops["name"]) if (match := LAUNCHER_RANGE.fullmatch(name))}
    functions = np.array([*(launchers.get(name, "") for name in ops["name"]), ""], dtype=object)
    issued = np.where(captured != ABSENT, captured, trace.work["node"])
    work = trace.work.assign(function=functions[work_op], issued=issued)
    on_host = keyed(trace.calls, call_pass, call_op, np.append(numbers[: len(ops)], ABSENT)[call_op])
    return keyed(work, work_pass, work_op, numbers[len(ops) :]), on_host


def _asked_at(trace: Trace, ops: pd.DataFrame, work_op: Ints) -> Ints:
    """Return when each piece of work's op began or, for a node, when its graph was launched."""
    launched = np.append(trace.calls["start"], ABSENT)[trace.work["call"].to_numpy()]
    return np.where(trace.work["node"] > 0, launched, np.append(ops["start"], ABSENT)[work_op])


def _call_numbers(in_pass: Ints, in_op: Ints, replay: Ints, time: Ints) -> Ints:
    """Number the calls of each pass from 0. Each replay of a graph makes its captured calls again."""
    events = pd.DataFrame({"pass": in_pass, "time": time, "op": in_op, "replay": replay})
    calls = events[(in_pass != ABSENT) & (in_op != ABSENT)].drop_duplicates().sort_values(["time", "op"])
    calls["number"] = calls.groupby("pass").cumcount()
    numbers: Ints = events.merge(calls, how="left")["number"].fillna(ABSENT).to_numpy(np.int64)
    return numbers


def enclosing(ranges: pd.DataFrame, events: pd.DataFrame, owner: str) -> Ints:
    """Return the row of the range around each event, on its thread or process. Ranges must not nest."""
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
    """Return the ranges that are calls of ops. A team's `attention` range that spans other ops is none."""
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
    """Return the rows of the waits with which the tool itself ends each pass."""
    waits = np.flatnonzero((calls["name"] == CLOSING_CALL) & (in_pass != ABSENT) & (in_op == ABSENT))
    return pd.Series(waits, dtype=np.int64).groupby(in_pass[waits]).max().to_numpy()
