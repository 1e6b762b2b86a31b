"""Links within the page: to a figure or a table, and to a line of the team's source."""

import re
from collections.abc import Collection, Iterator, Sequence

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import NBSP
from gpt2_prof.report.interactive.source_files import SourceFile

EXHIBIT = re.compile(rf"((?:Figure|Table){NBSP}\d+)")


def with_exhibit_links(text: str, labels: Collection[str]) -> Iterator[tuple[str, str]]:
    """Its pieces, each with the id of the exhibit that it cites, or with nothing."""
    for piece in EXHIBIT.split(text):
        yield piece, piece.replace(NBSP, "-").lower() if piece in labels else ""


class SourceAnchors:
    def __init__(self, files: Sequence[SourceFile]) -> None:
        by_path = grouped(enumerate(files, 1), lambda pair: pair[1].path)
        # A path that stands for several versions of a file gets no link, since that could show the wrong one.
        self._files = {path: same[0] for path, same in by_path.items() if len(same) == 1}

    def of(self, place: str) -> str | None:
        """The id of a line such as `kernels/gelu.cuh:9`, if the page has it."""
        match = re.fullmatch(r"(.+):([1-9]\d{0,8})", place)
        if not (match and match[1] in self._files):
            return None
        number, file = self._files[match[1]]
        return f"f{number}-{match[2]}" if int(match[2]) <= len(file.lines) else None
