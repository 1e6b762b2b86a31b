"""Which folder holds the plain kernels, going by names and text alone. `check` judges the build."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core.c_text import COMMENT
from gpt2_prof.workspace.detection import HEADERS
from gpt2_prof.workspace.sources import is_file, source_text

NAMED_AS_PLAIN = re.compile(
    r"(?<![a-z])(?:base(?:line)?|naive|plain|orig(?:inal)?|m1|milestone.?1)(?![a-z\d])"
)
OVERLAY = re.compile(r"kernels_(?:req|op)_\d+")
NOT_PLAIN = re.compile(r"\bcublas\w*(?:[Gg]emm|Matmul)|\bmma_sync\b|\bmma\.sync\b|\bwgmma\b")


@dataclass(frozen=True)
class BaselineGuess:
    folder: str  # from the workspace's root
    reason: str  # a sentence that names no folder of the team's own, so that it is safe in a comment


def _headers(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in HEADERS if is_file(folder / name)}


def _is_plain(folder: Path) -> bool:
    texts = (COMMENT.sub("", source_text(data)) for data in _headers(folder).values())
    return not any(map(NOT_PLAIN.search, texts))


def _candidates(root: Path) -> list[str]:
    """The other folders with every op's header, none of which uses cuBLAS or tensor cores."""
    folders = sorted([*root.glob("*"), *root.glob("*/kernels")])
    whole = (one for one in folders if all(is_file(one / name) for name in HEADERS) and _is_plain(one))
    names = (folder.relative_to(root).as_posix() for folder in whole)
    # TOML has no way to write a name that is not Unicode.
    writable = (name for name in names if os.fsencode(name).decode(errors="replace") == name)
    return [name for name in writable if name != "kernels" and not OVERLAY.match(name)]


def guess_baseline(root: Path) -> BaselineGuess:
    others = _candidates(root)
    if named := [name for name in others if NAMED_AS_PLAIN.search(name.lower())]:
        return BaselineGuess(named[0], "It has every op's header, and is named like a baseline.")
    if _is_plain(root / "kernels"):
        return BaselineGuess("kernels", "Its headers show no cuBLAS and no tensor cores.")
    found = "kernels/ uses cuBLAS or tensor cores"
    if others:
        return BaselineGuess(others[0], f"It has every op's header, and {found}.")
    return BaselineGuess(
        "kernels", f"No other folder fits, but {found}; restore the plain ones, and name them."
    )
