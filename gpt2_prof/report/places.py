"""Lines of a team's source, as a sentence names them and as a listing shows them."""

from collections.abc import Iterable

from gpt2_prof.analysis.locating import Measure, Spot
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.units import percent
from gpt2_prof.core.words import listed
from gpt2_prof.exports.text import printable
from gpt2_prof.report.blocks import ListedLine, SourceListing

MAX_CODE = 200
MEASURES = {
    Measure.STALLS: "of warp time",
    Measure.INSTRUCTIONS: "of instructions",
    Measure.SECTORS: "of sectors",
    Measure.WASTED_LOADS: "of load waste",
    Measure.WASTED_STORES: "of store waste",
    Measure.WASTED_WAVEFRONTS: "of conflicts",
    Measure.FP64: "of FP64 work",
    Measure.LOCAL: "of local accesses",
}


def cited(places: Iterable[Place], source: TeamSource) -> str:
    """`kernels/gelu.cuh:9` and `:10`, or nothing."""
    by_file = grouped(sorted(set(map(source.own, places))), lambda place: place.file.replace("`", "'"))
    return listed(
        f"`{'' if i else file}:{place.line}`" for file, own in by_file.items() for i, place in enumerate(own)
    )


def in_brackets(spots: Iterable[Spot], source: TeamSource) -> str:
    return f" ({text})" if (text := cited((spot.place for spot in spots), source)) else ""


def listed_lines(spots: Iterable[Spot], source: TeamSource) -> list[ListedLine]:
    """Each line once, in the order of its file, with all that was counted on it."""
    lines = []
    exact = (spot for spot in spots if not spot.whole_kernel)
    for place, same in sorted(grouped(exact, lambda spot: spot.place).items()):
        shares = {
            one.measure: f"{percent(one.share)} {MEASURES[one.measure]}" for one in same[::-1] if one.measure
        }
        if code := source.text(place):
            code += " …" * (code.count("(") > code.count(")"))
            own, remark = source.own(place), ", ".join(reversed(shares.values()))
            remark = remark or "possible, but not counted" * any(spot.suspect for spot in same)
            part = next((spot for spot in same if spot.measure), same[0]).part
            lines.append(ListedLine(f"{own.file}:{own.line}", printable(code, MAX_CODE), remark, part))
    return lines


def listing(spots: Iterable[Spot], source: TeamSource) -> SourceListing | None:
    return SourceListing(lines) if (lines := listed_lines(spots, source)) else None
