"""Reading an export that xz has compressed, as those of the recorded runs are."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from gpt2_prof.core import InputError
from gpt2_prof.core.writes import writing

XZ = ".xz"


@contextmanager
def uncompressed(path: Path) -> Iterator[Path]:
    """Yield the path itself or, for NAME.xz, a temporary file with its contents."""
    if path.suffix != XZ:
        yield path
        return
    import lzma  # some builds of Python lack it, and nothing else needs it

    with lzma.open(path) as source, TemporaryDirectory(prefix="gpt2prof-") as folder:
        plain = Path(folder, path.stem)
        try:
            with writing(plain), plain.open("wb") as target:
                shutil.copyfileobj(source, target)
        except (lzma.LZMAError, EOFError) as error:
            raise InputError(f"{path} is damaged ({error}); copy it again") from error
        yield plain
