"""The team's source text, which a run keeps so that a report can show the lines that it names."""

from collections.abc import Mapping

from gpt2_prof.core.records import read_record
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, VariantRecord
from gpt2_prof.runs.records import SourceTexts
from gpt2_prof.workspace.sources import source_files

MAX_KEPT_BYTES = 4 << 20  # of one variant. A vendored library can be far larger, so kernels/ comes first.


def kept_texts(variant: VariantRecord, contents: Mapping[str, bytes]) -> dict[str, str]:
    """By hash, from the contents by staged name."""
    texts, size = {}, 0
    for name in sorted(contents, key=lambda name: (not name.startswith("kernels/"), name.count("/"))):
        if (size := size + len(contents[name])) <= MAX_KEPT_BYTES:
            texts[variant.files[name]] = contents[name].decode("utf-8-sig", "replace")
    return texts


def read_source_texts(run: RunFolder, manifest: Manifest) -> SourceTexts:
    """Format 1 has the text only in the staged copies, which a packed run lacks."""
    if run.source_texts.is_file():
        return read_record(run.source_texts, SourceTexts)
    texts: dict[str, str] = {}
    for variant in manifest.variants:
        staged = source_files(run.sources(variant.name))
        texts |= kept_texts(
            variant, {n: path.read_bytes() for n, path in staged.items() if n in variant.files}
        )
    return SourceTexts(by_hash=texts)
