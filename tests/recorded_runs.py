"""Copies of the recorded runs for a test to change, and the sources that they measured.

A test of a recording takes its sources from here, since the repository's may have been edited since.
"""

import json
import lzma
import shutil
from hashlib import sha256

from gpt2_prof.runs.folder import RunFolder


def decompress(folder):
    for path in list(folder.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()


def editable_copy(run, target):
    """Copy a run, with its profilers' exports as plain files."""
    decompress(shutil.copytree(run.path, target))
    return RunFolder(target)


def measured_sources(run):
    """Return the text of each file that the run measured, by its path in the workspace."""
    texts = json.loads(run.source_texts.read_bytes())["by_hash"]
    return {
        path: texts[variant.files[name]]
        for variant in run.load().variants
        for name, path in variant.origins.items()
    }


def copy_with_workspace(run, target, workspace):
    """Copy a run, and write the workspace that it measured.

    Packing took the comments out of the sources, so the copy gets the hashes of what is left.
    """
    copy = RunFolder(shutil.copytree(run.path, target))
    for path, text in measured_sources(run).items():
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_bytes(text.encode())
    texts = json.loads(run.source_texts.read_bytes())["by_hash"]
    for record in (copy.manifest_file, copy.source_texts):
        data = record.read_bytes()
        for digest, text in texts.items():
            data = data.replace(digest.encode(), sha256(text.encode()).hexdigest().encode())
        record.write_bytes(data)
    return copy
