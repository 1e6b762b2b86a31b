"""Slurm's commands, and how far to believe them."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.cluster.remedies import ENDINGS, refusal_remedy
from gpt2_prof.core import InputError
from gpt2_prof.core.processes import capture

COMMAND_LIMIT_S = 120
USUAL_CONFIGURATIONS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")
ENDED_STATES = {"COMPLETED", "FAILED", *ENDINGS}
LOST_CONTACT = re.compile(
    r"timed out|unable to contact|zero bytes|connection (?:refused|reset)|slurm_load_jobs", re.I
)
# These would override a script's directives, filter a listing, or leak in from a surrounding allocation.
OVERRIDING_VARIABLES = re.compile(r"(?:SBATCH|SQUEUE|SACCT|SCANCEL|SINFO|SRUN)_|SLURM_(?!CONF|JWT)")


class NoAnswer(InputError):
    """Slurm did not say. What was asked of it may have happened all the same."""


@dataclass(frozen=True)
class Listing:
    """One job, as squeue or sacct shows it."""

    id: str
    name: str
    state: str
    reason: str = ""


def can_be_asked() -> bool:
    return shutil.which("squeue") is not None


def is_configured() -> bool:
    """Whether Slurm's settings are in a usual place. Without any, its commands may search for a minute."""
    return any(map(os.path.isfile, (os.environ.get("SLURM_CONF", ""), *USUAL_CONFIGURATIONS)))


def _call(*command: str, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        env = {name: value for name, value in os.environ.items() if not OVERRIDING_VARIABLES.match(name)}
        return capture(command, COMMAND_LIMIT_S, cwd=cwd, env=env)
    except FileNotFoundError as error:
        raise NoAnswer(f"{command[0]} was not found") from error
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"{command[0]} did not answer in {COMMAND_LIMIT_S} s") from error


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    lines = [re.sub(r"^\w+: (?:error: )?", "", x) for x in map(str.strip, done.stderr.splitlines()) if x]
    return " | ".join(lines[-3:])[-400:] or f"exit status {done.returncode}"


def _answer(*command: str) -> str:
    done = _call(*command)
    if done.returncode or LOST_CONTACT.search(done.stderr):  # squeue can time out and still exit 0
        raise NoAnswer(f"{command[0]}: {_complaint(done)}")
    return done.stdout


def parse_job_id(printed: str) -> str | None:
    """Find the id in `123`, `123;cluster` or `Submitted batch job 123`, among a site's own lines."""
    ids = re.findall(r"^(?:Submitted batch job )?([0-9]+)(?:;\S+| on cluster \S+)?\s*$", printed, re.M)
    return ids[-1] if ids else None


def parse_listings(printed: str) -> list[Listing]:
    """Read the lines of the form id|name|state[|reason], and pass over job steps and banners."""
    rows = re.findall(r"^ *([0-9]+)\|([^|\n]*)\|([A-Z_]+)[^|\n]*(?:\|(.*))?$", printed, re.M)
    return [Listing(job_id, name, state, reason.strip()) for job_id, name, state, reason in rows]


def parse_time(text: str) -> int | None:
    """Return the seconds in M, M:S, H:M:S or D-H[:M[:S]], and None for a word such as UNLIMITED."""
    if not (found := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", text.strip())):
        return None
    days, parts = found[1], found[2].split(":")
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(int(part) * unit for part, unit in zip(parts, units, strict=False))


def format_time(seconds: float) -> str:
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours:02}:{minutes:02}:00"


def partition_caps_s() -> dict[str, int]:
    """Return the MaxTime of each partition that has one, and under "" the default's. Empty if no answer."""
    try:
        printed = _answer("sinfo", "--noheader", "--all", "--format=%P|%l")
    except NoAnswer:
        return {}
    caps: dict[str, int] = {}
    for name, is_default, time in re.findall(r"^ *([^\s|*]+)(\*?)\|(.*)$", printed, re.M):
        if seconds := parse_time(time):
            caps |= dict.fromkeys([name, ""] if is_default else [name], seconds)
    return caps


def time_left_s(job_id: str) -> int | None:
    """Return the seconds until a running job's limit, if it has one and Slurm answers."""
    try:
        printed = _answer("squeue", "--noheader", f"--jobs={job_id}", "--format=%i|%L")
    except NoAnswer:
        return None
    found = re.search(rf"^ *{job_id}\|(.*)$", printed, re.M)
    return parse_time(found[1]) if found else None


def sbatch(script: Path, after: str | None) -> str:
    """Queue a script from its own folder, and return the job's id."""
    dependency = [f"--dependency=afterok:{after}"] if after else []
    done = _call("sbatch", "--parsable", *dependency, script.name, cwd=script.parent)
    if job_id := parse_job_id(done.stdout):
        return job_id
    if done.returncode <= 0 or LOST_CONTACT.search(done.stderr):
        raise NoAnswer(f"sbatch gave no job id: {_complaint(done)}")
    raise InputError(
        f"Slurm refused the {script.stem} job ({_complaint(done)}); {refusal_remedy(done.stderr)}"
    )


def squeue(names: Sequence[str]) -> list[Listing]:
    """List jobs by name, since asking for a purged id is an error, and a job's id may not be known."""
    options = ("--noheader", "--all", "--states=all", "--format=%i|%j|%T|%r")
    return parse_listings(_answer("squeue", *options, f"--name={','.join(names)}"))


def sacct(ids: Sequence[str]) -> list[Listing]:
    """List ended jobs. Empty where the cluster keeps no accounts, or their database is down."""
    try:
        return parse_listings(
            _answer("sacct", "-n", "-P", "-X", "-j", ",".join(ids), "-o", "JobID,JobName,State")
        )
    except NoAnswer:
        return []


def scancel(ids: Sequence[str]) -> None:
    done = _call("scancel", *ids)
    # scancel too can fail and exit 0. A job that has just ended by itself is no failure.
    errors = [line for line in done.stderr.splitlines() if "error" in line.lower()]
    refused = [line for line in errors if not re.search("already complet|Invalid job id", line)]
    if refused or (done.returncode and not errors):
        raise InputError(f"scancel failed ({_complaint(done)}); try again, as the user who submitted the run")
