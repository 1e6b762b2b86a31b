"""Repeat the last pass of one of gpt2prof's traces, until it is long enough to time the readers on.

Usage: python tests/exports/long_trace.py SOURCE.sqlite TARGET.sqlite LAUNCHES
"""

import shutil
import sqlite3
import sys
from contextlib import closing
from math import ceil
from pathlib import Path

from gpt2_prof.exports.compressed import uncompressed
from gpt2_prof.exports.nsys import CALLS, COPIES, KERNELS, MEMSETS, RANGES

LAST_PASS = f"""
    SELECT max(start), end FROM {RANGES} LEFT JOIN StringIds ON id = textId
    WHERE ifnull(text, value) LIKE 'forward %'"""


def lengthen(source, target, launches):
    with uncompressed(Path(source)) as plain:
        shutil.copyfile(plain, target)
    with closing(sqlite3.connect(target)) as db, db:

        def one(query):
            return db.execute(query).fetchone()[0]

        start, end = db.execute(LAST_PASS).fetchone()
        columns = {
            table: names
            for table in (KERNELS, COPIES, MEMSETS, CALLS, RANGES)
            if (names := [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])])
        }
        for table in columns:
            db.execute(f"DELETE FROM {table} WHERE start > {end}")
            db.execute(f"CREATE TEMP TABLE one_{table} AS SELECT * FROM {table} WHERE start >= {start}")
        ids = one(f"SELECT max(correlationId) FROM {CALLS}")
        shifts = {"start": end - start + 1, "end": end - start + 1, "correlationId": ids}
        missing = launches - one(f"SELECT count(*) FROM {KERNELS}")
        for copy in range(1, 1 + ceil(missing / one(f"SELECT count(*) FROM one_{KERNELS}"))):
            for table, names in columns.items():
                values = (f"{name} + {copy * shifts[name]}" if name in shifts else name for name in names)
                db.execute(f"INSERT INTO {table} SELECT {', '.join(values)} FROM one_{table}")


if __name__ == "__main__":
    lengthen(sys.argv[1], sys.argv[2], int(sys.argv[3]))
