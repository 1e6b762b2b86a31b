"""Rows of a table that are no launches: the totals that a spreadsheet's user adds, and damaged ones."""

import re
from collections.abc import Sequence
from math import isclose
from statistics import median_high
from typing import NamedTuple

from gpt2_prof.exports.text import printable

TOTAL = re.compile(r"(?i)(?:(?:grand|sub)[ -]?)?(?:totals?|sum|all|overall|average|avg|mean)(?: [\w ()]*)?:?")
REPEATED = "The same launches are printed more than once, and count once."


class Row(NamedTuple):
    labels: Sequence[str]  # the cells that could call it a total
    ns: float
    filled: int  # cells


def labelled_totals(rows: Sequence[Row]) -> set[int]:
    """Return the indexes of the rows that are labelled as totals.

    A kernel may be called `sum`, so the row must also add up the others, or lack cells that they have.
    """
    labelled = {at for at, row in enumerate(rows) if any(map(TOTAL.fullmatch, row.labels))}
    others = [row for at, row in enumerate(rows) if at not in labelled]
    if not (labelled and others):
        return set()
    ns, usual = sum(row.ns for row in others), median_high(row.filled for row in others)
    return {at for at in labelled if rows[at].filled < usual or isclose(rows[at].ns, ns, rel_tol=0.005)}


def left_out(lines: Sequence[str]) -> list[str]:
    """Return a warning about these rows, or none if there are no rows."""
    if not lines:
        return []
    rows = "1 row" if len(lines) == 1 else f"{len(lines)} rows, the first being"
    return [f"Left out as unreadable or a total: {rows}: {printable(lines[0], 120)}"]
