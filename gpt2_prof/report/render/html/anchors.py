"""Links within the page to a line of the team's source."""

from collections import defaultdict
from collections.abc import Sequence

from gpt2_prof.analysis.profile import PartKey
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.report.blocks import ListedLine
from gpt2_prof.report.interactive.source_files import SourceFile

NO_READING = "none"


def _reading(file: SourceFile, line: int, part: PartKey | None) -> str:
    """Return the index of the op's counters. With no op named, they are shown only if one op can be meant."""
    readings = list(enumerate(file.readings))
    if part:
        return next((str(index) for index, reading in readings if part in reading.parts), NO_READING)
    readings = [(index, reading) for index, reading in readings if line in reading.counts] or readings
    ops = {reading.owners[line].name for _, reading in readings if line in reading.counts}
    ops = ops or {own.name for _, reading in readings for own in reading.parts}
    return str(readings[0][0]) if len(ops) == 1 else NO_READING


class SourceAnchors:
    """A link's target names the counters too, so they are right after Back, a reload or in a new tab."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        by_path = grouped(enumerate(files, 1), lambda pair: pair[1].path)
        # A path that stands for several versions of a file gets no link, since that could show the wrong one.
        self._files = {path: same[0] for path, same in by_path.items() if len(same) == 1}
        self._linked: dict[str, set[str]] = defaultdict(set)

    def of(
        self, place: Place | None, part: PartKey | None = None, listing: Sequence[ListedLine] = ()
    ) -> str | None:
        """Return the id of that line, if the page has it. The op is `part`, or else the listing's."""
        if not (place and place.line and place.file in self._files):
            return None
        (number, file), line = self._files[place.file], place.line
        if line > len(file.lines):
            return None
        if not file.readings:
            return f"f{number}-{line}"
        part = part or next((listed.part for listed in listing if listed.place == place), None)
        reading = _reading(file, line, part)
        self._linked[f"f{number}-{line}"].add(reading)
        return f"f{number}-{line}-{reading}"

    def readings_at(self, line_id: str) -> list[str]:
        """Return the counters that the links so far open at this line. The source comes last on the page."""
        return sorted(self._linked.get(line_id, ()))
