"""Reading the run folders of earlier releases. All knowledge of their formats is in this package.

A migration happens in memory, and changes no file. Only the manifest states its format, and a merged run
holds records of several, so each upgrade knows an old record by its fields.
"""

from pathlib import Path

from gpt2_prof.core.records import Record, read_record
from gpt2_prof.runs.migration import checks, rule_results, timings

UPGRADES = checks.UPGRADES | rule_results.UPGRADES | timings.UPGRADES


def read_stored(path: Path, kind: type[Record]) -> Record:
    """Read one of a run's records, whichever release wrote it."""
    return read_record(path, kind, upgrade=UPGRADES.get(kind))
