"""The keys of runs/keys.py for imported exports, which have none of our NVTX ranges."""

import numpy as np
import pandas as pd

from gpt2_prof.core import ModelConfig
from gpt2_prof.exports.ncu import NcuExport
from gpt2_prof.exports.nsys_stats import NsysStats
from gpt2_prof.exports.trace import ABSENT, Trace, launch_order
from gpt2_prof.ops import OTHER
from gpt2_prof.runs.inference import infer_places, site_by_name

KEYS = ["pass_index", "call_index", "site"]


def key_trace(trace: Trace, model: ModelConfig) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the GPU work and API calls with their keys: those within passes, or all if none is evident."""
    order = trace.kernels[["process", "device", "correlation", "name"]]
    kernels = _key_kernels(order.sort_values(["process", "correlation"], kind="stable"), model)
    work = _between(kernels, trace.work)
    for key in KEYS:
        work.loc[kernels.index, key] = kernels[key]
    calls = _between(kernels, trace.calls)
    if (kernels["pass_index"] != ABSENT).any():
        return work[work["pass_index"] != ABSENT], calls[calls["pass_index"] != ABSENT]
    return work, calls


def key_stats(stats: NsysStats, model: ModelConfig) -> pd.DataFrame:
    kernels = pd.DataFrame(
        {
            "name": kernel.name,
            "count": kernel.count,
            "duration": kernel.total_ns,
            "start": kernel.start_ns,
            "blocks": kernel.blocks or ABSENT,
            "threads": kernel.threads or ABSENT,
            "registers": kernel.registers or ABSENT,
        }
        for kernel in stats.kernels
    ).assign(kind="kernel", shared_bytes=ABSENT, local_bytes=ABSENT)
    if stats.is_summary:
        return kernels.assign(pass_index=ABSENT, call_index=ABSENT, site=kernels["name"].map(site_by_name))
    kernels = _key_kernels(kernels.assign(process=0, device=0), model)
    in_pass = kernels["pass_index"] != ABSENT
    return kernels[in_pass] if in_pass.any() else kernels


def profiled_sites(export: NcuExport, model: ModelConfig) -> list[str]:
    names = [launch.kernel for launch in export.launches]
    if export.is_summary:
        return [site_by_name(name) for name in names]
    processes = [launch.process for launch in export.launches]
    return list(_key_kernels(pd.DataFrame({"name": names, "process": processes, "device": 0}), model)["site"])


def _key_kernels(kernels: pd.DataFrame, model: ModelConfig) -> pd.DataFrame:
    """Infer the keys for each process and GPU apart, and number their passes one after the other."""
    passes, calls = np.full((2, len(kernels)), ABSENT)
    sites = np.full(len(kernels), OTHER, dtype=object)
    names = kernels["name"].to_numpy(dtype=object)
    for rows in kernels.groupby(["process", "device"]).indices.values():
        places = infer_places(names[rows].tolist(), model)
        first = int(passes.max()) + 1
        passes[rows] = [ABSENT if number is None else first + number for number in places.passes]
        calls[rows] = [ABSENT if number is None else number for number in places.calls]
        sites[rows] = places.sites
    site = pd.Categorical(sites, categories=sorted({*sites, OTHER}))
    return kernels.assign(pass_index=passes, call_index=calls, site=site)


def _between(kernels: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """Give each copy or API call the pass, and the op, that the launches on both sides of it share."""
    launched, asked = launch_order(kernels), launch_order(events)
    before, after = np.searchsorted(launched, asked, side="right") - 1, np.searchsorted(launched, asked)
    passes, calls = (np.append(kernels[key].to_numpy(), ABSENT) for key in ("pass_index", "call_index"))
    same_pass = passes[before] == passes[after]
    same_call = same_pass & (calls[before] == calls[after]) & (calls[before] != ABSENT)
    sites = pd.Categorical(kernels["site"])
    return events.assign(
        pass_index=np.where(same_pass, passes[before], ABSENT),
        call_index=np.where(same_call, calls[before], ABSENT),
        site=sites.take(
            np.where(same_call | (before == after), before, ABSENT), allow_fill=True, fill_value=OTHER
        ),
    )
