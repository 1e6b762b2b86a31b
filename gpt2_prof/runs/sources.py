"""The team's source text, which a run keeps so that a report can show the lines that it names."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from gpt2_prof.core.records import read_record
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, VariantRecord
from gpt2_prof.runs.records import SourceTexts
from gpt2_prof.workspace.sources import source_files

MAX_KEPT_BYTES = 4 << 20  # of one variant. A vendored library can be far larger, so kernels/ comes first.


def kept_texts(variant: VariantRecord, contents: Mapping[str, bytes]) -> dict[str, str]:
    """Return the texts that a run keeps, by hash. `contents` goes by staged name."""
    texts, size = {}, 0
    for name in sorted(contents, key=lambda name: (not name.startswith("kernels/"), name.count("/"))):
        if (size := size + len(contents[name])) <= MAX_KEPT_BYTES:
            texts[variant.files[name]] = contents[name].decode("utf-8-sig", "replace")
    return texts


def _unchanged(paths: Mapping[str, Path], variant: VariantRecord) -> dict[str, bytes]:
    """Read those of the files, by staged name, that still have the hash that the run recorded."""
    small = {
        name: path for name, path in paths.items() if path.is_file() and path.stat().st_size <= MAX_KEPT_BYTES
    }
    contents = {name: path.read_bytes() for name, path in small.items()}
    return {name: data for name, data in contents.items() if sha256(data).hexdigest() == variant.files[name]}


def read_source_texts(run: RunFolder, manifest: Manifest, workspace: Path | None = None) -> SourceTexts:
    """Return the sources that a run measured.

    Format 1 has the text only in the staged copies. A packed run lacks those, so `workspace` stands in.
    """
    if run.source_texts.is_file():
        return read_record(run.source_texts, SourceTexts)
    texts: dict[str, str] = {}
    for variant in manifest.variants:
        paths = {name: workspace / own for name, own in variant.origins.items() if workspace}
        paths |= source_files(run.sources(variant.name))
        texts |= kept_texts(variant, _unchanged({n: paths[n] for n in variant.files if n in paths}, variant))
    return SourceTexts(by_hash=texts)
