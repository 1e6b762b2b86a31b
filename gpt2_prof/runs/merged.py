"""A run folder made of other runs' variants, which is read like any other. Those runs are never changed."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from gpt2_prof.core.records import write_record
from gpt2_prof.core.writes import writing
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.records import SourceTexts

UNREAD = (".out", ".nsys-rep", ".ncu-rep", ".ncu-repz")  # by a report; the last three are large


def _copy(source: Path, target: Path) -> None:
    """Copy a file unless it is lost, which the report then says."""
    if source.is_file():
        with writing(target, reads_too=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


def write_merged(
    merged: RunFolder,
    manifest: Manifest,
    variants: Mapping[str, RunFolder],
    peers: RunFolder | None,
    bench: RunFolder | None,
    texts: dict[str, str],
) -> None:
    """Write the folder. `variants` has the run that each comes from, and `texts` their sources by hash."""
    for name, run in variants.items():
        for path in run.results(name).glob("*"):
            if path.suffix not in UNREAD:
                _copy(path, merged.results(name) / path.name)
    if peers:
        _copy(peers.peers, merged.peers)
    if bench:
        _copy(bench.bench, merged.bench)
    write_record(merged.source_texts, SourceTexts(by_hash=texts))
    merged.save(manifest)
