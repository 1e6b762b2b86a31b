"""A merged run's folder, which knows the runs that its variants were measured in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpt2_prof.analysis.results import Results
from gpt2_prof.runs.folder import RunFolder


@dataclass(frozen=True)
class MergedFolder(RunFolder):
    """Its files are each variant's own records. What those were measured against is only in memory."""

    own_runs: Mapping[str, Results] = field(compare=False)  # by variant
    peers_run: Results | None = field(compare=False)


def with_own_runs(merged: Results, folder: MergedFolder) -> Results:
    """Return the folder's results, with the runs that their speedups are to come from."""
    generating = {name: run.generation for name, run in folder.own_runs.items() if run.generation}
    generation = {
        phase: replace(results, own_runs={name: phases[phase] for name, phases in generating.items()})
        for phase, results in merged.generation.items()
    }
    return replace(merged, own_runs=folder.own_runs, peers_run=folder.peers_run, generation=generation)
