"""Repeat a real trace until it is long enough to time the readers on.

Usage: python tests/exports/long_trace.py SOURCE.sqlite TARGET.sqlite LAUNCHES
"""

import shutil
import sqlite3
import sys
from contextlib import closing

from gpt2_prof.exports.nsys import CALLS, COPIES, KERNELS, MEMSETS, RANGES


def lengthen(source, target, launches):
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target)) as db, db:
        columns = {
            table: names
            for table in (KERNELS, COPIES, MEMSETS, CALLS, RANGES)
            if (names := [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])])
        }
        sizes = {table: db.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] for table in columns}
        period = max(db.execute(f"SELECT max(end) FROM {table}").fetchone()[0] for table in columns)
        ids = db.execute(f"SELECT max(correlationId) FROM {CALLS}").fetchone()[0]
        shifts = {"start": period, "end": period, "correlationId": ids}
        for copy in range(1, -(-launches // sizes[KERNELS])):
            for table, names in columns.items():
                values = ", ".join(
                    f"{name} + {copy * shifts[name]}" if name in shifts else name for name in names
                )
                db.execute(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid <= {sizes[table]}")


if __name__ == "__main__":
    lengthen(sys.argv[1], sys.argv[2], int(sys.argv[3]))
