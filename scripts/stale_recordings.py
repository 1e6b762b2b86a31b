"""Say which recordings in reports/ were made from other sources than today's, and which files differ.

python scripts/stale_recordings.py

Exits 1 if any is stale. docs/development.md says how to record again.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from gpt2_prof.core.files import bundled
from gpt2_prof.core.records import read_record
from gpt2_prof.measure.bench.runner import sources_of
from gpt2_prof.runs.bench_records import BenchResults
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.runs.sweeps import read_sweep
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.variants import Workspace


def stale_recordings(root: Path) -> dict[str, list[str]]:
    """Return each stale recording's differences from the checkout, both by their paths in it."""
    stale = {}
    for recording in sorted((root / "reports").rglob("*.json")):
        home = (
            root / "examples" / FIRST_ATTEMPT if FIRST_ATTEMPT in recording.relative_to(root).parts else root
        )
        if found := set(differences(recording, Workspace.open(Project.here(home), home), root)):
            stale[recording.relative_to(root).as_posix().removesuffix("/manifest.json")] = sorted(found)
    return stale


def differences(recording: Path, workspace: Workspace, root: Path) -> Iterator[str]:
    """Yield the files that differ from the recorded ones. Other files than recordings have none."""
    run = RunFolder(recording.parent)
    records = (
        {record.name: record for record in run.load().variants} if recording == run.manifest_file else {}
    )
    digests = {name: record.source_hash for name, record in records.items()}
    if recording == run.sweep:
        sweep = read_sweep(run)
        digests = {sweep.variant: sweep.source_hash}
    elif recording == run.bench:
        digests = read_record(recording, BenchResults).sources
    for variant, digest in digests.items():
        today = sources_of(workspace, variant)
        if today.digest == digest:
            continue
        if record := records.get(variant):
            origins = {name: workspace.root / path for name, path in record.origins.items()} | today.origins
            paths = [
                path for name, path in origins.items() if today.hashes.get(name) != record.files.get(name)
            ]
            files = [path.relative_to(root).as_posix() for path in paths]
        else:
            files = changed_since(recording, today, root)
        yield from files or [f"some source of {variant}"]


def changed_since(recording: Path, sources: Sources, root: Path) -> list[str]:
    """Ask git which of the sources changed after a sweep or benchmark, which keeps one hash for them all."""

    def git(*arguments: str | Path) -> list[str]:
        return subprocess.run(
            ["git", *arguments], cwd=root, capture_output=True, text=True
        ).stdout.splitlines()

    commit = git("log", "-1", "--format=%H", "--", recording)
    return git("diff", "--name-only", *commit, "--", *sources.origins.values()) if commit else []


if __name__ == "__main__":
    found = stale_recordings(bundled())
    for name, files in found.items():
        print(name, *files, sep="\n  ")
    if not found:
        print("Every recording is of today's sources.")
    sys.exit(1 if found else 0)
