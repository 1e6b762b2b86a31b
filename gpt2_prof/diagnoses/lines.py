"""The lines of a team's source that a problem points at, and how a sentence names them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpt2_prof.analysis.profile import PartKey
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.exports.hazards import Hazard

MOST_LINES = 3  # that one problem names
LEAST_SHARE = 0.1  # of a kernel's total, for a line to be named


@dataclass(frozen=True)
class Spot:
    """A line, with what ncu counted on it."""

    place: Place
    measure: str | None = None  # what `share` is a share of, such as "warp time"
    share: float = 0  # of the kernel's total
    whole_kernel: bool = False  # the place is only where the kernel begins
    suspect: bool = False  # the counters have no line for the problem, and this one could be it
    part: PartKey | None = field(default=None, compare=False)  # whose counters these are


def spots_at(places: Iterable[Place]) -> list[Spot]:
    """Return the first few distinct places as spots."""
    return [Spot(place) for place in dict.fromkeys(places)][:MOST_LINES]


def cited(spots: Iterable[Spot], source: TeamSource) -> str:
    """Return text such as "`kernels/gelu.cuh:9` and `:10`", or nothing."""
    places = sorted({source.own(spot.place) for spot in spots})
    by_file = grouped(places, lambda place: place.file.replace("`", "'"))
    return listed(
        f"`{'' if i else file}:{place.line}`" for file, own in by_file.items() for i, place in enumerate(own)
    )


def in_brackets(spots: Iterable[Spot], source: TeamSource) -> str:
    return f" ({text})" if (text := cited(spots, source)) else ""


def first_line(spots: Iterable[Spot], source: TeamSource) -> str:
    """Return the likeliest line in brackets, leaving out those that are only suspected."""
    return in_brackets([spot for spot in spots if not spot.suspect][:1], source)


def lines_of_hazard(hazard: Hazard) -> list[Spot]:
    """Return the lines of a sanitizer's finding. A race can have two."""
    sides = (hazard.file, hazard.line), (hazard.other_file, hazard.other_line)
    return spots_at(Place(file, line) for file, line in sides if file and line)
