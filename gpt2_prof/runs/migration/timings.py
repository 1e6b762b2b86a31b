"""The times of formats 1 and 2, which named no clock and kept a peer's samples inside the op's record."""

from functools import partial
from pathlib import Path
from typing import Any

from gpt2_prof.core.records import read_record
from gpt2_prof.core.timing import ClockName
from gpt2_prof.runs.timings import Timings


def upgrade_timings(fields: dict[str, Any], op_clock: ClockName = "gpu") -> dict[str, Any]:
    """Give each op its clock, and each of its peers a measurement. Passes have the default clock."""
    timings = []
    for old in fields["timings"]:
        if "clock" in old or "op" not in old:
            timings.append(old)
        else:
            timings.append(old | {"clock": op_clock, "peer": None})
            if old.get("peer_ms"):
                timings.append(old | {"clock": op_clock, "ms": old["peer_ms"]})
    return fields | {"timings": timings}


def read_op_timings(path: Path, own_streams: bool) -> Timings:
    """Read an ops.json. In format 2, the wall clock timed the variants with streams of their own."""
    upgrade = partial(upgrade_timings, op_clock="wall" if own_streams else "gpu")
    return read_record(path, Timings, upgrade=upgrade)


def upgrade_sweep(fields: dict[str, Any]) -> dict[str, Any]:
    """Give each of a sweep's times its clock."""
    for config in fields["configurations"]:
        for timing in filter(None, (config.get("first"), config.get("again"))):
            timing.setdefault("clock", "wall" if fields.get("by_host") else "gpu")
    return fields
