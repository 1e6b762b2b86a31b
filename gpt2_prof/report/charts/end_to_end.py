"""The passes of a few variants as bars, divided by where the time goes, with PyTorch's for scale."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from gpt2_prof.analysis.generation import ATTENTION_PARTS
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Peer, Shape
from gpt2_prof.core.units import number
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.ops import MATMULS
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, ROW, SHADES, Palette

SEGMENTS = {"matmuls": SHADES[0], "attention": SHADES[5], "other kernels": SHADES[2], "GPU idle": SHADES[3]}
PEERS = (Peer.TORCH_FP32, Peer.TORCH_TF32, Peer.TORCH_FP16)
OFF_SCALE = 4  # a pass so many times longer than every other is cut off


def _pass_ms(results: Results, profile: Profile) -> float:
    timing = results.wrong_timings.get((profile.variant, profile.shape))
    return timing.ms if timing else profile.pass_ms


def _segments(profile: Profile, pass_ms: float) -> list[float]:
    matmuls, attention = profile.ms_of(MATMULS), profile.ms_of(ATTENTION_PARTS)
    return [matmuls, attention, profile.ms - matmuls - attention, max(0.0, pass_ms - profile.ms)]


def _peers(results: Results, shape: Shape | None) -> dict[str, float]:
    timed = {peer: [t.ms for key, t in results.peers.items() if key[::2] == (peer, shape)] for peer in PEERS}
    return {f"PyTorch {peer.precision.upper()}": min(ms) for peer, ms in timed.items() if ms}


def _axis_end(passes: Iterable[float]) -> float:
    """Leave out the few passes that would dwarf the others."""
    ordered = sorted(passes, reverse=True)
    gaps = list(pairwise(ordered))[: (len(ordered) - 1) // 2]
    return min((1.2 * lower for upper, lower in gaps if upper > OFF_SCALE * lower), default=ordered[0])


def _draw_pass(ax: Axes, row: int, segments: Sequence[float], pass_ms: float) -> None:
    start, limit = 0.0, ax.get_xlim()[1]
    scale = pass_ms / sum(segments)  # below 1 if kernels overlap, or the profiler slowed them
    for ms, shade in zip(segments, SEGMENTS.values(), strict=True):
        width, ink = max(0.0, min(ms * scale, limit - start)), "white" if shade == SHADES[0] else INK
        ax.barh(row, width, 0.74, start, color=shade, edgecolor="white", linewidth=0.3)
        fits = width / limit * ax.bbox.width > style.text_width(number(ms)) + 3
        if fits and pass_ms <= limit:
            ax.text(start + width / 2, row, number(ms), ha="center", va="center_baseline", color=ink)
        start += width
    if pass_ms > limit:
        for x in (0.9, 0.93):  # the break mark
            ax.plot([(x - 0.008) * limit, (x + 0.008) * limit], [row + 0.45, row - 0.45], color="white", lw=2)


def end_to_end_chart(results: Results, profiles: Sequence[Profile], palette: Palette) -> Chart:
    """Draw these profiles of one shape, and beside them the same variants at the other main shape."""
    names, by_shape = [profile.variant for profile in profiles], {profiles[0].shape: list(profiles)}
    for shape in results.main_shapes:
        same = (p for p in results.all_profiles_at(shape) if p.variant in names and p.whole_pass)
        if len(found := [p for p in same if p.clock == profiles[0].clock]) > 1:
            by_shape.setdefault(shape, found)
    peers = {shape: _peers(results, shape) for shape in by_shape}
    peer_names = list(dict.fromkeys(name for own in peers.values() for name in own))
    labels = [*map(palette.name, names), *peer_names]
    room = 0.55 if all(p.right for found in by_shape.values() for p in found) else 0.75  # for the totals
    figure, axes = style.row_panels(
        len(by_shape), ROW * len(labels), labels, legend_rows=1, gap=room, right=room, titled=False
    )
    rows: list[list[Cell]] = []
    scaled = False
    for ax, (shape, found) in zip(axes, by_shape.items(), strict=True):
        passes = {profile.variant: _pass_ms(results, profile) for profile in found}
        limit = max([_axis_end(passes.values()), *peers[shape].values()])
        ax.set(xlim=(0, limit), xlabel=f"ms{at(shape)}")
        ax.locator_params(axis="x", nbins=4)
        for profile in found:
            row, ms = names.index(profile.variant), passes[profile.variant]
            segments = _segments(profile, ms)
            _draw_pass(ax, row, segments, ms)
            total = number(ms) + ("" if profile.right else ", wrong")
            style.beside(ax, min(ms, limit), row, total, annotation_clip=False)
            scaled |= ms <= limit and profile.ms > 1.01 * ms
            rows.append([profile.variant, ms, *segments, shape])
        for name, ms in peers[shape].items():
            row = len(names) + peer_names.index(name)
            ax.barh(row, ms, 0.68, color="white", edgecolor=MUTED, linewidth=0.6)
            style.beside(ax, ms, row, number(ms), annotation_clip=False)
            rows.append([name, ms, *[None] * len(SEGMENTS), shape])
    style.add_legend(figure, [Patch(color=shade, label=name) for name, shade in SEGMENTS.items()])
    what = "A whole pass" if all(profile.whole_pass for profile in profiles) else "The profiled launches"
    caption = sentences(
        f"{what}, split by kind of kernel ({listed(dict.fromkeys(p.clock for p in profiles))}).",
        scaled and "Bars are scaled to the timed pass.",
    )
    header = ["variant", "pass_ms", "matmuls_ms", "attention_ms", "other_ms", "idle_ms", "shape"]
    return Chart("end-to-end", caption, header, rows, figure)
