"""The keys of a pass that does not call the ops one by one, and of the launches that ncu saw of it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpt2_prof.core import ModelConfig
from gpt2_prof.core.containers import grouped
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.trace import ABSENT
from gpt2_prof.ops import OTHER, replaced_by
from gpt2_prof.ops.fused import RESTRUCTURED
from gpt2_prof.runs.alignment import OpCall, aligned, is_complete

PASS = ["phase", "shape", "pass_index"]
LAUNCH_ORDER = ["correlation", "issued"]
OWN_KERNELS = "gpt2prof_"  # the tool's, such as its sampler

KernelKey = tuple[str, float | None]  # the short name, and the number of blocks


def _name_for_hints(kernel: str) -> str:
    """Return a name that hints at a kernel's op. CUTLASS tells that only in the template's arguments."""
    if "cutlass" in kernel.partition("(")[0]:
        return "cutlass gelu" if "gelu" in kernel.lower() else "cutlass"
    return short_name(kernel)


def _aligned_rows(work: pd.DataFrame, model: ModelConfig) -> pd.DataFrame:
    """Return the new `call_index` and `site` of each kernel, and of whatever else lies in a range."""
    columns = ["call_index", "site", "kind", "name", "function"]
    events: Iterable[Any] = work.sort_values(LAUNCH_ORDER, kind="stable")[columns].itertuples()
    of_ops = (
        event
        for event in events
        if event.call_index != ABSENT or (event.kind == "kernel" and not event.name.startswith(OWN_KERNELS))
    )
    # A launch outside any range is a call of its own.
    members = grouped(
        of_ops, lambda event: (event.call_index, event.Index if event.call_index == ABSENT else 0)
    ).values()
    calls = tuple(
        OpCall(own[-1].site, frozenset([own[0].function, *(_name_for_hints(event.name) for event in own)]))
        for own in members
    )
    keys = {
        event.Index: (ABSENT if site == OTHER else call, site)
        for own, (call, site) in zip(members, aligned(calls, model.layers), strict=True)
        for event in own
    }
    return pd.DataFrame(list(keys.values()), index=list(keys), columns=["call_index", "site"])


def _with_failed_launches(work: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """Add a row for each launch that never ran, so that its op's step goes to no neighbour."""
    asked = calls[calls["name"].str.contains("LaunchKernel") & (calls["call_index"] != ABSENT)]
    failed = asked[~asked["call_index"].isin(work["call_index"])]
    if failed.empty or (work["node"] > 0).any():  # the launches of a capture don't run either
        return work
    stand_ins = failed.assign(kind="kernel", function="", issued=ABSENT).set_axis(-1 - failed.index)
    return pd.concat([work, stand_ins])


def _new_keys(work: pd.DataFrame, model: ModelConfig) -> pd.DataFrame | None:
    """Return the keys that GPT-2's order implies for one pass, or None if they add nothing to its ranges."""
    ranged = work[work["call_index"] != ABSENT]
    if is_complete(ranged.drop_duplicates("call_index")["site"].tolist(), model.layers):
        return None
    new = _aligned_rows(work, model)
    # One function of the team's may run whole layers. Its kernels' names can still tell them apart.
    wide = new.index[(new["site"] == RESTRUCTURED) & (work.loc[new.index, "site"] == OTHER)]
    if len(wide):
        one_by_one = work.assign(call_index=work["call_index"].mask(work.index.isin(wide), ABSENT))
        finer = _aligned_rows(
            one_by_one.assign(function=work["function"].mask(work.index.isin(wide), "")), model
        )
        if (finer["site"] == RESTRUCTURED).sum() < len(wide) / 2:
            new = (
                finer.reindex(new.index)
                .fillna({"call_index": ABSENT, "site": OTHER})
                .astype({"call_index": int})
            )
    return None if new["site"].tolist() == work.loc[new.index, "site"].tolist() else new


def rekeyed(work: pd.DataFrame, calls: pd.DataFrame, model: ModelConfig) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the work and calls the keys that GPT-2's order implies. The column `rekeyed` marks such work."""
    work, calls = (events.assign(site=events["site"].astype(object)) for events in (work, calls))
    work["rekeyed"] = False
    calls_by_pass = calls.groupby(PASS, observed=True).groups
    for place, own in work.groupby(PASS, observed=True):
        on_host = calls.loc[calls_by_pass.get(place, [])]
        if (new := _new_keys(_with_failed_launches(own, on_host), model)) is None:
            continue
        new = new[new.index >= 0]
        work.loc[own.index, "rekeyed"] = True
        # The host's calls follow their range, unless its launches went to several calls.
        moves = new.assign(old=own["call_index"]).drop_duplicates().drop_duplicates("old", keep=False)
        for column, outside in (("site", OTHER), ("call_index", ABSENT)):
            by_old = dict(zip(moves["old"], moves[column], strict=True)) | {ABSENT: outside}
            calls.loc[on_host.index, column] = [by_old.get(old, outside) for old in on_host["call_index"]]
            work.loc[new.index, column] = new[column]
    return work, calls


def needs_trace(launches: pd.DataFrame) -> bool:
    """Whether ncu's own ranges can't tell where these launches belong."""
    return bool((launches["rekeyed"] | (launches["node"] > 0) | (launches["function"] != "")).any())


def layers_to_profile(launches: pd.DataFrame) -> int:
    """Return how many layers ncu needs to see every site: two, if a fusion spans a layer's end."""
    return 2 if any("residual+layernorm" in site for site in launches["site"].unique()) else 1


def _subsequence(wanted: Sequence[KernelKey], among: Sequence[KernelKey]) -> list[int | None]:
    """Return the index of each wanted kernel's first match after the previous match, or None."""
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
