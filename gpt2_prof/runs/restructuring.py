"""The keys of a pass that does not call the ops one by one, and of the launches that ncu saw of it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpt2_prof.core import ModelConfig
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.trace import ABSENT
from gpt2_prof.ops import OTHER, replaced_by
from gpt2_prof.runs.alignment import OpCall, aligned, is_complete

PASS = ["phase", "shape", "pass_index"]
LAUNCH_ORDER = ["correlation", "issued"]
OWN_KERNELS = "gpt2prof_"  # the tool's, such as its sampler

KernelKey = tuple[str, float | None]  # the short name, and the number of blocks


def _new_keys(work: pd.DataFrame, model: ModelConfig) -> dict[int, tuple[int, str]]:
    """For one pass, by row: the call and the site. Empty if its ranges already account for every step."""
    ranged = work[work["call_index"] != ABSENT]
    if is_complete(ranged.drop_duplicates("call_index")["site"].tolist(), model.layers):
        return {}
    members: dict[tuple[int, int], list[int]] = {}
    names: dict[tuple[int, int], set[str]] = {}
    sites = {}
    columns = work.sort_values(LAUNCH_ORDER, kind="stable")[
        ["call_index", "site", "kind", "name", "function"]
    ]
    for row, call, site, kind, kernel, function in columns.itertuples(name=None):
        if call == ABSENT and (kind != "kernel" or kernel.startswith(OWN_KERNELS)):
            continue
        key = (call, row if call == ABSENT else 0)
        members.setdefault(key, []).append(row)
        names.setdefault(key, set()).update([function, short_name(kernel)])
        if (
            "cutlass" in kernel.partition("(")[0]
        ):  # its kernels are all called Kernel, but for their arguments
            names[key].add("cutlass gelu" if "gelu" in kernel.lower() else "cutlass")
        sites[key] = site
    found = aligned(tuple(OpCall(sites[key], frozenset(names[key])) for key in members), model.layers)
    if [site for _, site in found] == list(sites.values()) and len({call for call, _ in found}) == len(found):
        return {}
    return {row: new for rows, new in zip(members.values(), found, strict=True) for row in rows}


def rekeyed(work: pd.DataFrame, calls: pd.DataFrame, model: ModelConfig) -> tuple[pd.DataFrame, pd.DataFrame]:
    """With the sites and calls that GPT-2's order implies. `rekeyed` marks the work of such passes."""
    work, calls = (events.assign(site=events["site"].astype(object)) for events in (work, calls))
    work["rekeyed"] = False
    calls_by_pass = calls.groupby(PASS, observed=True).groups
    for place, own in work.groupby(PASS, observed=True):
        if not (found := _new_keys(own, model)):
            continue
        new = pd.DataFrame(found.values(), index=list(found), columns=["call_index", "site"])
        new.loc[new["site"] == OTHER, "call_index"] = ABSENT
        old_calls = own.loc[new.index, "call_index"]
        work.loc[own.index, "rekeyed"] = True
        on_host = calls.loc[calls_by_pass.get(place, []), "call_index"]
        for column, outside in (("site", OTHER), ("call_index", ABSENT)):
            by_old = dict(zip(old_calls, new[column], strict=True)) | {ABSENT: outside}
            calls.loc[on_host.index, column] = [by_old.get(old, outside) for old in on_host]
            work.loc[new.index, column] = new[column]
    return work, calls


def needs_trace(launches: pd.DataFrame) -> bool:
    """Whether ncu's own ranges can't tell where these launches belong."""
    return bool((launches["rekeyed"] | (launches["node"] > 0) | (launches["function"] != "")).any())


def layers_to_profile(launches: pd.DataFrame) -> int:
    """Enough for each site to occur: a fusion across the end of a layer needs a second one."""
    return 2 if any("residual+layernorm" in site for site in launches["site"].unique()) else 1


def _subsequence(wanted: Sequence[KernelKey], among: Sequence[KernelKey]) -> list[int | None]:
    """Where each is first found after the one before it."""
    found: list[int | None] = []
    start = 0
    for key in wanted:
        found.append(among.index(key, start) if key in among[start:] else None)
        start = start if found[-1] is None else found[-1] + 1
    return found


def profiled_sites(profiled: Sequence[KernelKey], traced: pd.DataFrame) -> list[str | None]:
    """The sites of ncu's launches in a pass of few layers, from a traced pass of all of them.

    None for a launch that is in no site's first call, or that the trace does not have.
    """
    kernels = traced[traced["kind"] == "kernel"].sort_values(LAUNCH_ORDER, kind="stable")
    keys: list[KernelKey] = list(zip(kernels["kernel"], kernels["blocks"], strict=True))
    sites, calls = kernels["site"].tolist(), kernels["call_index"].tolist()
    # The two passes begin alike and end alike. The logits' kernel may be every other matmul's too.
    is_last = ["logits" in (replaced_by(site) or [site]) for site in sites]
    split = int(np.argmax(is_last)) if any(is_last) else len(keys)
    ending = _subsequence(profiled[::-1][: len(keys) - split], keys[split:][::-1])
    while ending and ending[-1] is None:
        ending.pop()
    rows = _subsequence(profiled[: len(profiled) - len(ending)], keys[:split])
    rows += [None if at is None else len(keys) - 1 - at for at in ending[::-1]]
    first_calls: dict[str, int] = {}
    return [
        sites[row]
        if row is not None and first_calls.setdefault(sites[row], calls[row]) == calls[row]
        else None
        for row in rows
    ]
