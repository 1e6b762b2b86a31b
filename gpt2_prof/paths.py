"""Where the tool keeps things, and how it writes them."""

import os
from pathlib import Path


def bundled() -> Path:
    """The folder with our own kernels, slurm/ and reports/: inside the wheel, or else the checkout."""
    package = Path(__file__).resolve().parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent


def cache_dir() -> Path:
    """Builds and converted weights. Everything in it can be made again."""
    if chosen := os.environ.get("GPT2PROF_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpt2prof"


def write_atomically(path: Path, text: str) -> None:
    """Write, then rename, so that neither a reader nor a killed job ever leaves half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
