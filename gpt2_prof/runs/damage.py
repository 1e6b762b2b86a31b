"""The stored numbers that no measurement can have given, and what a reader is told of leaving them out."""

from collections.abc import Iterator
from textwrap import shorten

from sqlite_utils import Database

from gpt2_prof.core import Caveat
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.metrics import DURATION
from gpt2_prof.core.timing import LEAST_MS, MOST_MS
from gpt2_prof.runs.manifest import SANITIZERS, Manifest

HUGE = 1e30
# SQLite stores NaN as NULL, which meets none of these conditions.
TIME = f"ms BETWEEN {LEAST_MS} AND {MOST_MS}"
EXTRAS = f"abs(ifnull(reallocation_ms, 0)) <= {MOST_MS} AND ifnull(printed_lines, 0) >= 0"
RATE = "value BETWEEN 1e6 AND 1e20"
LAUNCH = f"duration_ns BETWEEN 1 AND {MOST_MS * 1e6}"
CALL = f"duration_ns BETWEEN 0 AND {MOST_MS * 1e6}"
COUNTER = f"value BETWEEN 0 AND {HUGE} AND (metric != '{DURATION}' OR value BETWEEN 1 AND {MOST_MS * 1e6})"
IMPOSSIBLE = "impossible (not a number, zero, negative or far out of range)"
LOST = {
    "verify": "verification",
    "timing": "timing",
    "window": "window's timing",
    "perplexity": "perplexity",
    "nsys": "trace",
    "ncu": "ncu export",
    **{tool: f"{tool} log" for tool in SANITIZERS},
}

# By table: what it holds, whose each row is, and which rows are possible.
MEASUREMENTS = {
    "timings": ("times", "variant || ' at ' || shape", f"{TIME} AND {EXTRAS}"),
    "op_timings": ("ops' times", "variant || ' at ' || shape", TIME),
    "peer_timings": ("times", "'PyTorch at ' || shape", TIME),
    "ceilings": ("measurements", "'the ceiling ' || name", RATE),
    "launches": ("traced times", "variant", f"{LAUNCH} OR (duration_ns = 0 AND kind != 'kernel')"),
    "api_calls": ("traced host calls", "variant", CALL),
}
# An import may have been profiled without times. Our own runs always ask for them.
UNTIMED = f"""SELECT DISTINCT variant AS whose FROM counters GROUP BY variant, launch_id
    HAVING total(metric = '{DURATION}' AND {COUNTER}) < max(?, total(metric = '{DURATION}'))"""


def whole(table: str, *columns: str) -> str:
    """Return the SQL condition that no row with the same key is impossible. The rest would mislead."""
    key = ", ".join(columns)
    return f"({key}) NOT IN (SELECT {key} FROM {table} WHERE ({MEASUREMENTS[table][2]}) IS NOT TRUE)"


def _whose(rows: list[dict[str, str]]) -> str:
    return shorten(", ".join(row["whose"] for row in rows), 100, placeholder=" …")


def _texts(manifest: Manifest, db: Database) -> Iterator[str]:
    for table, (what, whose, sound) in MEASUREMENTS.items():
        query = f"SELECT DISTINCT {whose} AS whose FROM {table} WHERE ({sound}) IS NOT TRUE"
        if rows := list(db.query(query)):
            yield f"Some {what} of {_whose(rows)} are {IMPOSSIBLE}, and are left out."
    if rows := list(db.query(UNTIMED, [manifest.origin == "measured"])):
        yield f"Some of ncu's times of {_whose(rows)} are missing or {IMPOSSIBLE}, and are left out."
    unavailable = db.query("SELECT variant AS whose, step, detail FROM steps WHERE state = 'unavailable'")
    for step, rows in grouped(unavailable, lambda row: row["step"]).items():
        lost = [row for row in rows if step in LOST and manifest.record(row["whose"]).state(step) == "passed"]
        if step == "peers":
            yield f"The measured ceilings and PyTorch's times are left out: {rows[0]['detail']}."
        elif step == "lines":
            yield f"Counters by source line of {_whose(rows)} are left out: {rows[0]['detail']}."
        elif lost:
            yield f"The {LOST[step]} of {_whose(lost)} is left out: {lost[0]['detail']}."


def damage_caveats(manifest: Manifest, db: Database) -> list[Caveat]:
    return list(map(Caveat, _texts(manifest, db)))
