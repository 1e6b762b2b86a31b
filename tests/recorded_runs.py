"""Copies of the recorded runs for a test to change."""

import lzma
import shutil

from gpt2_prof.runs.folder import RunFolder


def decompress(folder):
    for path in list(folder.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()


def editable_copy(run, target):
    """Copy a run, with its profilers' exports as plain files."""
    decompress(shutil.copytree(run.path, target))
    return RunFolder(target)
