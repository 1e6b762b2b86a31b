"""The figures that commands give for a run folder, in the form in which a release's are kept."""

import csv
import hashlib
import json
import re
import sqlite3

# A share of active cycles over two kernels was weighted by their durations, and not by those cycles.
CORRECTED = {
    "baseline | 2x256 | layout | 1 | 4 | 0.0771512 | 0.2341264 | 0.0791752": (
        "baseline | 2x256 | layout | 1 | 4 | 0.0799566499 | 0.2341264 | 0.0791752"
    )
}


def stored_files(run):
    """Return each file's bytes, but for the database's, which any command may make again."""
    return {
        path: path.read_bytes() for path in run.rglob("*") if path.is_file() and path.name != "results.db"
    }


def table_digests(run, tables):
    """Return a digest of each table's released columns, which `tables` has with their types."""
    database, digests = sqlite3.connect(run / "results.db"), {}
    for table, columns in tables.items():
        released = ", ".join(column.split()[0] for column in columns)
        rows = database.execute(f"SELECT {released} FROM {table} ORDER BY {released}").fetchall()
        digests[table] = f"{len(rows)} rows, {hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]}"
    return digests


def exhibit(folder, name):
    """Return a table's rows with nine digits, since the order of a sum may change the last few."""
    with (folder / "figures" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return [
            " | ".join(f"{float(cell):.9g}" if cell.replace(".", "", 1).isdecimal() else cell for cell in row)
            for row in csv.reader(file)
        ]


def without_limiters(rows):
    """A limiter is a judgement, which a later release may improve on. The figures beside it must stay."""
    return [row.rpartition(" | ")[0] for row in rows] if "| Limiter" in rows[0] else rows


def assert_has_the_figures(folder, exhibits):
    """Two released tables are now spread over four, so their figures are sought by each row's name."""
    spread = {"variants", "accuracy"}
    for name in exhibits.keys() - spread:
        released = [CORRECTED.get(row, row) for row in exhibits[name]]
        assert without_limiters(exhibit(folder, name)) == without_limiters(released), name
    names = (
        name for name in (*spread, "pytorch", "sources") if (folder / "figures" / f"{name}.csv").exists()
    )
    rows = [row.split(" | ") for name in names for row in exhibit(folder, name)]
    for row in (row for name in spread & exhibits.keys() for row in exhibits[name][1:]):
        variant, *cells = re.sub(r"(\d+) of (\d+)", r"\1/\2", row).split(" | ")
        now = " | ".join(cell for own in rows if own[0] == variant for cell in own)
        figures = [cell for cell in cells if cell != "plain kernels"]
        assert now and [cell for cell in figures if cell not in now] == [], row


def printed_lines(done):
    assert done.returncode == 0, done.stderr
    return [" ".join(line.split()) for line in done.stdout.splitlines() if line.strip("─ ")]
