"""Each distinct finding of a compute-sanitizer log, with the team's line."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from gpt2_prof.core.containers import grouped
from gpt2_prof.exports.sanitizer import SanitizerLog, frame_of
from gpt2_prof.exports.text import printable

ACCESS = re.compile(r"(Read|Write) (?:access |Thread \S+ )at ")


@dataclass(frozen=True)
class Hazard:
    """One finding. In a race, each side's `what` is Read or Write. Only the team's files get a line."""

    tool: str
    kernel: str
    what: str
    file: str | None
    line: int | None
    other_what: str | None = None
    other_file: str | None = None
    other_line: int | None = None
    within_warp: bool = False  # racecheck only warns if all threads of a race are in one warp


def _team_line(frames: Iterable[str], own_name: Callable[[str], str | None]) -> tuple[str | None, int | None]:
    """Return the file and line of the innermost frame that is in the team's files."""
    places = ((own_name(path), line) for _, path, line in map(frame_of, frames) if path)
    return next(((file, line) for file, line in places if file), (None, None))


def _hazards(
    tool: str, head: str, record: list[str], own_name: Callable[[str], str | None]
) -> Iterator[Hazard]:
    if tool != "racecheck":
        frames = [line for line in record if line.startswith("at ")]
        frames += [
            f"at {line.partition(':')[2].strip()}" for line in record if line.startswith("Device Frame:")
        ]
        kernel = frame_of(frames[-1])[0] if frames else ""
        yield Hazard(
            tool,
            kernel,
            printable(re.sub(r" (?:of size|at 0x|on access).*|[.:]$", "", head)),
            *_team_line(frames, own_name),
        )
        return
    accesses = [(match[1], line) for line in (head, *record) if (match := ACCESS.search(line))]
    sides = [(what, *_team_line([line], own_name)) for what, line in accesses]
    for other in sides[1:]:
        first, second = sorted((sides[0], other), key=lambda side: (side[1] or "", side[2] or 0, side[0]))
        yield Hazard(tool, frame_of(accesses[0][1])[0], *first, *second, head.lower().startswith("warn"))


def distinct_hazards(log: SanitizerLog, own_name: Callable[[str], str | None]) -> list[Hazard]:
    """Return a log's faults, without repeats in other threads or launches."""
    found = (
        hazard for tool, (head, *record) in log.faults for hazard in _hazards(tool, head, record, own_name)
    )
    return [
        replace(hazard, within_warp=all(repeat.within_warp for repeat in repeats))
        for hazard, repeats in grouped(found, lambda hazard: replace(hazard, within_warp=False)).items()
    ]
