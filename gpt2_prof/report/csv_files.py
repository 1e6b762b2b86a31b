"""Tables as CSV files that a spreadsheet opens as they are."""

import csv
import io
from collections.abc import Sequence

from gpt2_prof.core.units import MISSING, NBSP
from gpt2_prof.report.blocks import Cell


def csv_bytes(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> bytes:
    def plain(cell: Cell) -> Cell:
        if not isinstance(cell, str):
            return cell
        text = "" if cell == MISSING else cell.replace("`", "").replace(NBSP, " ")
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text  # never a spreadsheet's formula

    table = io.StringIO()
    csv.writer(table).writerows([plain(cell) for cell in row] for row in (header, *rows))
    return table.getvalue().encode("utf-8-sig")
