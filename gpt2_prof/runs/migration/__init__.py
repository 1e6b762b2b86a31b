"""Reading the run folders of earlier releases. All knowledge of their formats is in this package.

A migration happens in memory, and changes no file. Only the manifest states its format, and a merged run
holds records of several, so each upgrade knows an old record by its fields.
"""

from pathlib import Path

from gpt2_prof.core.records import Record, Upgrade, read_record
from gpt2_prof.runs.checks import Verification
from gpt2_prof.runs.migration import checks, rule_results, timings
from gpt2_prof.runs.rule_results import Rules
from gpt2_prof.runs.timings import Timings

UPGRADES: dict[type, Upgrade] = {
    Verification: checks.upgrade_verification,
    Rules: rule_results.upgrade_rules,
    Timings: timings.upgrade_timings,
}


def read_stored(path: Path, kind: type[Record]) -> Record:
    """Read one of a run's records, whichever release wrote it."""
    return read_record(path, kind, upgrade=UPGRADES.get(kind))
