"""Compress the profilers' exports of the recorded runs. In a checkout, after packing a run into reports/:

python scripts/compress_recordings.py
"""

import lzma
from pathlib import Path

from gpt2_prof.core.files import bundled, replacing
from gpt2_prof.exports.compressed import XZ
from gpt2_prof.runs.folder import RunFolder

SMALLEST = [{"id": lzma.FILTER_LZMA2, "preset": 9 | lzma.PRESET_EXTREME, "dict_size": 8 << 20, "pb": 0}]


def plain_exports(folder: Path) -> list[Path]:
    """Return the uncompressed exports of every run in or below the folder."""
    runs = (RunFolder(manifest.parent) for manifest in sorted(folder.rglob("manifest.json")))
    return [
        path
        for run in runs
        for variant in run.load().variants
        for path in (run.nsys_export(variant.name), run.ncu_export(variant.name))
        if path.is_file() and path.suffix != XZ
    ]


def compress(path: Path) -> None:
    """Replace the file with NAME.xz, once that is seen to give the same bytes back."""
    original, target = path.read_bytes(), path.with_name(path.name + XZ)
    with replacing(target) as partial:
        partial.write_bytes(lzma.compress(original, filters=SMALLEST))
    if lzma.decompress(target.read_bytes()) != original:
        raise SystemExit(f"{target} does not decompress to {path}; delete it, and try again")
    path.unlink()


if __name__ == "__main__":
    for export in plain_exports(bundled() / "reports"):
        compress(export)
        print(export)
