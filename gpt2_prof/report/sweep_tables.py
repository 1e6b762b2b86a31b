"""A sweep's configurations as tables: one to read, and one with every number."""

from gpt2_prof.analysis.sweeps import Outcome, first_ms, occupancy_of, ranked
from gpt2_prof.core.occupancy import KernelResources
from gpt2_prof.core.units import MISSING, duration, percent, times
from gpt2_prof.core.words import TextTable
from gpt2_prof.report.blocks import Cell
from gpt2_prof.report.resources import bytes_cell, occupancy_cell, shared_cell
from gpt2_prof.runs.sweeps import Configuration, Sweep

CSV_COLUMNS = [
    *("as_written", "result", "precision", "ms", "spread", "rounds", "first_ms"),
    *("kernel", "registers", "spilled_bytes", "static_shared_bytes", "dynamic_shared_bytes", "threads"),
    *("occupancy", "occupancy_is_exact", "shape", "gpu", "reason"),
]


def _with_swept_names(sweep: Sweep, header: list[str]) -> list[str]:
    """Put a column for each swept name first. No two differ only in case, which spreadsheets ignore."""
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


def _standing(config: Configuration, outcome: Outcome | None) -> str:
    if outcome is None:
        return MISSING
    if config is outcome.winner:
        return "tied" if outcome.tied else "fastest"
    return "tied" if config in outcome.tied else f"{times(outcome.over(config).ratio)} slower"


def _resources(kernel: KernelResources | None, arch: str) -> list[str]:
    if not kernel:
        return [MISSING] * 4
    return [
        str(kernel.registers),
        bytes_cell(kernel.spilled_bytes),
        shared_cell(kernel),
        occupancy_cell(kernel, arch),
    ]


def timed_table(sweep: Sweep, most: int) -> TextTable:
    """Return a table of the `most` fastest configurations, and of the sources as they are written."""
    outcome = Outcome.of(sweep)
    rows = [
        [
            *(config.values.get(parameter.name, MISSING) for parameter in sweep.parameters),
            duration(config.timing.ms),
            f"±{percent(config.timing.spread)}",
            str(config.timing.rounds),
            _standing(config, outcome) + (", as written" if config.as_written else ""),
            *_resources(config.kernel, sweep.arch),
        ]
        for place, config in enumerate(ranked(sweep))
        if config.timing and (place < most or config.as_written)
    ]
    header = ["Time", "Spread", "Rounds", "Result", "Registers", "Spills", "Shared", "Occupancy"]
    return _with_swept_names(sweep, header), rows


def csv_table(sweep: Sweep) -> tuple[list[str], list[list[Cell]]]:
    rows = []
    for config in ranked(sweep):
        kernel, occupancy, timing = config.kernel, occupancy_of(config, sweep), config.timing
        row: list[Cell] = [config.values.get(parameter.name) for parameter in sweep.parameters]
        row += [int(config.as_written), config.fate.value, config.precision]
        row += [timing.ms, timing.spread, timing.rounds, first_ms(config)] if timing else [None] * 4
        row += [kernel.kernel, kernel.registers, kernel.spilled_bytes] if kernel else [None] * 3
        row += [kernel.shared_bytes, kernel.dynamic_bytes, kernel.threads] if kernel else [None] * 3
        row += [occupancy.share, int(occupancy.exact)] if occupancy else [None] * 2
        rows.append([*row, sweep.shape, sweep.gpu, config.reason])
    return _with_swept_names(sweep, CSV_COLUMNS), rows
