"""How much time a job asks for."""

import math
from dataclasses import dataclass

from gpt2_prof.cluster import slurm
from gpt2_prof.cluster.site import Site
from gpt2_prof.core.words import counted

SLOWDOWN = 4  # a team's kernels may be this much slower than the estimate takes them to be
START_UP_S = 600  # importing torch from Delta's shared disks has taken over eight minutes
ROUNDED_TO_S = 300
INTERACTIVE_CAP_S = 3600  # Delta's, for when Slurm names none


@dataclass(frozen=True)
class TimeLimit:
    time: str  # as sbatch takes it
    summary: str  # the estimate and the limit, for a sentence about the job
    warning: str = ""  # if the work is not expected to fit


def _in_minutes(seconds: float) -> str:
    return counted(max(1, math.ceil(seconds / 60)), "minute")


def partition_cap_s(site: Site, ask_slurm: bool = True) -> float:
    """Return the longest limit that every one of the site's partitions allows."""
    caps = slurm.partition_caps_s() if ask_slurm and not site.time else {}

    def cap_s(name: str) -> float:
        usual = INTERACTIVE_CAP_S if name.endswith("-interactive") else math.inf
        return caps.get(name, usual)

    return min(map(cap_s, site.partition.split(",")))


def time_limit(site: Site, expected_s: float, cap_s: float, too_short_s: float = 0) -> TimeLimit:
    """Return the limit that the team has set, or else a generous one within the partition's cap.

    `too_short_s` is the limit of an earlier job that ran out of time on this work.
    """
    if site.time:
        limit_s = slurm.parse_time(site.time) or math.inf  # to Slurm, 0 is no limit
        time, source, remedy = site.time, ", as you set it", "a longer --time"
    else:
        wanted_s = max(START_UP_S + SLOWDOWN * expected_s, 2 * too_short_s)
        limit_s = min(math.ceil(wanted_s / ROUNDED_TO_S) * ROUNDED_TO_S, cap_s)
        time, remedy = slurm.format_time(limit_s), "another --partition"
        source = ", the most that the partition allows" if limit_s == cap_s else ""
    limit = f"a limit of {_in_minutes(limit_s)}" if math.isfinite(limit_s) else "no limit"
    warning = (
        "That is probably too short. The job does the most needed steps first; "
        f"submit the run again for the rest, or choose {remedy}"
    )
    return TimeLimit(
        time,
        f"about {_in_minutes(expected_s)} of work, with {limit}{source}",
        warning if expected_s > limit_s else "",
    )
