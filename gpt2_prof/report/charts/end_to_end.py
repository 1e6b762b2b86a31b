"""The passes of a few variants as bars, divided by where the time goes, with PyTorch's for scale."""

from collections.abc import Sequence

from matplotlib.patches import Patch

from gpt2_prof.analysis.generation import ATTENTION_PARTS
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Peer
from gpt2_prof.core.units import duration, number
from gpt2_prof.core.words import at, sentences
from gpt2_prof.ops import MATMULS
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, ROW, SHADES, Palette

SEGMENTS = {"matmuls": SHADES[0], "attention": SHADES[5], "other kernels": SHADES[2], "GPU idle": SHADES[3]}
PEERS = (Peer.TORCH_FP32, Peer.TORCH_TF32, Peer.TORCH_FP16)
OFF_SCALE = 4  # a pass so many times longer than every other is cut off


def _segments(profile: Profile) -> list[float]:
    matmuls, attention = profile.ms_of(MATMULS), profile.ms_of(ATTENTION_PARTS)
    return [matmuls, attention, profile.ms - matmuls - attention, max(0.0, profile.pass_ms - profile.ms)]


def end_to_end_chart(results: Results, profiles: Sequence[Profile], palette: Palette) -> Chart:
    shape = profiles[0].shape
    timed = {peer: [t.ms for key, t in results.peers.items() if key[::2] == (peer, shape)] for peer in PEERS}
    peers = {f"PyTorch {peer.precision.upper()}": min(ms) for peer, ms in timed.items() if ms}
    labels = [*(palette.name(profile.variant) for profile in profiles), *peers]
    figure, (ax,) = style.row_panels(1, ROW * len(labels), labels, legend_rows=1, right=0.95, titled=False)
    longest, second, *_ = sorted((*(p.pass_ms for p in profiles), *peers.values()), reverse=True)
    limit = 1.15 * second if longest > OFF_SCALE * second and len(profiles) > 2 else longest
    ax.set(xlim=(0, limit), xlabel="ms")
    rows: list[list[Cell]] = []
    for row, profile in enumerate(profiles):
        start, segments = 0.0, _segments(profile)
        scale = profile.pass_ms / sum(segments)  # below 1 if kernels overlap, or the profiler slowed them
        for ms, shade in zip(segments, SEGMENTS.values(), strict=True):
            width, ink = max(0.0, min(ms * scale, limit - start)), "white" if shade == SHADES[0] else INK
            ax.barh(row, width, 0.74, start, color=shade, edgecolor="white", linewidth=0.3)
            if ms * scale <= limit and width / limit * ax.bbox.width > style.text_width(number(ms)) + 3:
                ax.text(start + width / 2, row, number(ms), ha="center", va="center_baseline", color=ink)
            start += width
        cut = ", cut off" if profile.pass_ms > limit else ""
        style.beside(ax, min(start, limit), row, duration(profile.pass_ms) + cut, annotation_clip=False)
        rows.append([profile.variant, profile.pass_ms, *segments])
    for row, (name, ms) in enumerate(peers.items(), len(profiles)):
        ax.barh(row, ms, 0.68, color="white", edgecolor=MUTED, linewidth=0.6)
        style.beside(ax, ms, row, duration(ms), annotation_clip=False)
        rows.append([name, ms, *[None] * len(SEGMENTS)])
    style.add_legend(figure, [Patch(color=shade, label=name) for name, shade in SEGMENTS.items()])
    scaled = any(p.ms > 1.01 * p.pass_ms for p in profiles if p.pass_ms <= limit)
    caption = sentences(
        f"A whole pass{at(shape)}, divided by its kernels' times ({profiles[0].clock}).",
        scaled and "Where those add up to more than the timed pass, their bars are scaled to it.",
    )
    header = ["variant", "pass_ms", "matmuls_ms", "attention_ms", "other_ms", "idle_ms"]
    return Chart("end-to-end", caption, header, rows, figure)
