"""Slurm's words for a wait, a refusal or an ending, put plainly and with what to do about each."""

import re

PENDING_REASONS = {
    r"^Priority": "other jobs are ahead of it",
    r"^Resources": "it is next, and waits for a node to come free",
    r"^DependencyNeverSatisfied": "the correctness job failed, so it will never start",
    r"^Dependency": "it starts once the correctness job has succeeded",
    r"Billing|Grp\w*Minutes": "the account's balance is too low; shorten --time, or use another --account",
    r"Max(?:GRES|TRES|Gres)|Grp(?:GRES|TRES)": "all the GPUs allowed to you or the account are in use",
    r"Jobs(?:Per\w+)?Limit": "you or the account run all the jobs allowed; it starts when one ends",
    r"PartitionTimeLimit|MaxWall": "it asks for too much time; cancel, and submit with a shorter --time",
    r"^ReqNodeNotAvail|^Nodes required|Reserv": "its nodes are down or reserved; a shorter --time may fit",
    r"^Partition|^BadConstraints": "the partition can't run it; cancel, and choose another --partition",
    r"(?i)held": "it is held; `scontrol release` with its id frees it, unless an administrator holds it",
    r"^BeginTime": "its start time has not come",
    r"^None$|^$": "the scheduler has not looked at it yet",
}
REFUSALS = {
    r"Invalid account": "check --account and --partition (on Delta, `accounts` lists yours)",
    r"[Ii]nvalid partition": "check --site and --partition (`sinfo -s` lists the partitions)",
    r"Invalid feature": "check --site, or the constraints under [slurm] (`sinfo -o %f` lists the features)",
    r"time limit is invalid|MaxWall": "shorten --time (interactive partitions on Delta allow one hour)",
    r"node configuration|Memory spec|gres": "check --memory, and cpus and gpu_options under [slurm]",
    r"accounting/QOS policy": "wait for your other jobs to end, or check --time and the account's balance",
    r"dependency problem": "submit again",
}
ENDINGS = {
    "TIMEOUT": "it ran out of time; a longer --time gives it more",
    "DEADLINE": "it could not finish before its deadline",
    "PREEMPTED": "it was preempted",
    "CANCELLED": "it was cancelled",
    "OUT_OF_MEMORY": "it ran out of host memory; raise --memory",
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node failed to start",
}
# What Slurm writes into a job's output, which outlives its own memory of the job.
LAST_WORDS = {
    r"CANCELLED AT \S+ DUE TO TIME LIMIT": "TIMEOUT",
    r"CANCELLED AT \S+ DUE TO PREEMPTION": "PREEMPTED",
    r"CANCELLED AT \S+ DUE TO NODE FAILURE": "NODE_FAIL",
    r"oom[-_]kill event": "OUT_OF_MEMORY",
    r"\*\*\* JOB \d+ ON \S+ CANCELLED AT": "CANCELLED",
}


def _first_match(table: dict[str, str], text: str) -> str | None:
    return next((meaning for pattern, meaning in table.items() if re.search(pattern, text)), None)


def explain_pending(reason: str) -> str:
    meaning = _first_match(PENDING_REASONS, reason) or "`man squeue` explains this reason"
    return meaning if reason in ("", "None") else f"{reason}: {meaning}"


def refusal_remedy(complaint: str) -> str:
    return _first_match(REFUSALS, complaint) or "check the [slurm] settings; --dry-run shows the scripts"


def state_from_output(output: str) -> str | None:
    return _first_match(LAST_WORDS, output)
