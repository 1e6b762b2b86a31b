"""A sweep's configurations as tables: one to read, and one with every number."""

from gpt2_prof.analysis.sweeps import Outcome, first_ms, occupancy_of, ranked
from gpt2_prof.core.units import MISSING, duration, percent, times
from gpt2_prof.core.words import TextTable
from gpt2_prof.report.blocks import Cell
from gpt2_prof.report.resources import resource_row
from gpt2_prof.runs.sweeps import Configuration, Sweep


def _with_swept_names(sweep: Sweep, header: list[str]) -> list[str]:
    """Their columns come first. No two columns differ only in case, which spreadsheets and SQLite ignore."""
    names = [parameter.name for parameter in sweep.parameters]
    used, columns = {column.casefold() for column in header}, []
    reserved = {name.casefold() for name in names}
    for name in names:
        column = name
        while column.casefold() in used or (column != name and column.casefold() in reserved):
            column = f"swept_{column}"
        used.add(column.casefold())
        columns.append(column)
    return [*columns, *header]


def _standing(one: Configuration, outcome: Outcome | None) -> str:
    if outcome is None:
        return MISSING
    if one is outcome.winner:
        return "tied" if outcome.tied else "fastest"
    return "tied" if one in outcome.tied else f"{times(outcome.over(one).ratio)} slower"


def timed_table(sweep: Sweep, most: int) -> TextTable:
    """The fastest few, and the sources as they are written."""
    outcome, rows = Outcome.of(sweep), []
    for place, one in enumerate(ranked(sweep)):
        if one.timing and (place < most or one.as_written):
            _, registers, spills, _, shared, _, occupancy, _ = (
                resource_row(one.kernel, sweep.arch) if one.kernel else [MISSING] * 8
            )
            row = [one.values.get(parameter.name, MISSING) for parameter in sweep.parameters]
            row += [duration(one.timing.ms), f"±{percent(one.timing.spread)}", str(one.timing.rounds)]
            row.append(_standing(one, outcome) + ", as written" * one.as_written)
            rows.append([*row, registers, spills, shared, occupancy])
    header = ["Time", "Spread", "Rounds", "Result", "Registers", "Spills", "Shared", "Occupancy"]
    return _with_swept_names(sweep, header), rows


def csv_table(sweep: Sweep) -> tuple[list[str], list[list[Cell]]]:
    rows = []
    for one in ranked(sweep):
        kernel, occupancy, timing = one.kernel, occupancy_of(one, sweep), one.timing
        row: list[Cell] = [one.values.get(parameter.name) for parameter in sweep.parameters]
        row += [int(one.as_written), one.fate.value, one.precision]
        row += [timing.ms, timing.spread, timing.rounds, first_ms(one)] if timing else [None] * 4
        row += [kernel.kernel, kernel.registers, kernel.spilled_bytes] if kernel else [None] * 3
        row += [kernel.shared_bytes, kernel.dynamic_bytes, kernel.threads] if kernel else [None] * 3
        row += [occupancy.share, int(occupancy.exact)] if occupancy else [None] * 2
        rows.append([*row, sweep.shape, sweep.gpu, one.reason])
    header = [
        "as_written",
        "result",
        "precision",
        "ms",
        "spread",
        "rounds",
        "first_ms",
        "kernel",
        "registers",
    ]
    header += ["spilled_bytes", "static_shared_bytes", "dynamic_shared_bytes", "threads", "occupancy"]
    header += ["occupancy_is_exact", "shape", "gpu", "reason"]
    return _with_swept_names(sweep, header), rows
