"""Lines of a team's source, as a listing shows them."""

from collections.abc import Iterable

from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import percent
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.exports.text import printable
from gpt2_prof.report.blocks import ListedLine, SourceListing

MAX_CODE = 200


def listed_lines(spots: Iterable[Spot], source: TeamSource) -> list[ListedLine]:
    """Return each line once, in the order of its file, with all that was counted on it."""
    lines = []
    exact = (spot for spot in spots if not spot.whole_kernel and source.text(spot.place))
    for place, same in sorted(grouped(exact, lambda spot: spot.place).items()):
        counted = [first for first, *_ in grouped(same, lambda spot: spot.measure).values() if first.measure]
        counted = [spot for spot in counted if spot.part == counted[0].part]  # as the line links to one call
        remarks = [f"{percent(spot.share)} of {spot.measure}" for spot in counted]
        if not remarks and any(spot.suspect for spot in same):
            remarks = ["possible", "but not counted"]
        code = source.text(place)
        code += " …" if code.count("(") > code.count(")") else ""
        lines.append(
            ListedLine(source.own(place), printable(code, MAX_CODE), remarks, (counted or same)[0].part)
        )
    return lines


def listing(spots: Iterable[Spot], source: TeamSource) -> SourceListing | None:
    return SourceListing(lines) if (lines := listed_lines(spots, source)) else None
