"""Charts of where the time goes and how it changes."""

import re
from collections.abc import Sequence

from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Shape, Speedup
from gpt2_prof.core.units import duration, number, percent, times
from gpt2_prof.core.words import pretty_shape, sentences
from gpt2_prof.ops import GROUPS, label
from gpt2_prof.proposals.idea import Proposal
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, ROW, SHADES, Palette

BEST_PEER = "PyTorch"
FLOOR = {"color": INK, "marker": "|", "markersize": 8, "markeredgewidth": 1.1, "linestyle": "", "zorder": 4}


def exhibit_name(kind: str, variant: str) -> str:
    """Return the name of one variant's exhibit, which is also that of its files."""
    return f"{kind}-" + re.sub(r"[^\w+.-]", "_", variant)


def _speedups_at(results: Results, shape: Shape | None) -> dict[str, Speedup]:
    shown = (v for v in results.variants if v != BASELINE)
    found = {variant: speedup for variant in shown if (speedup := results.speedup(variant, shape))}
    if found and (peer := results.fastest_peer(shape)) and (speedup := results.peer_speedup(peer)):
        found[BEST_PEER] = speedup
    return found


def _with_spread(results: Results, name: str, shape: Shape | None, speedup: Speedup) -> str:
    """A pass that was timed once has no spread to give."""
    sides = filter(None, (results.timings.get((variant, shape)) for variant in (BASELINE, name)))
    is_known = all(timing.samples > 1 for timing in sides)
    return times(speedup.ratio) + (f" ±{number(100 * speedup.spread, 1)}%" if is_known else "")


def speedup_chart(results: Results, palette: Palette) -> Chart | None:
    by_shape = {shape: found for shape in results.main_shapes if (found := _speedups_at(results, shape))}
    names = list(dict.fromkeys(name for found in by_shape.values() for name in found))
    if not names:
        return None
    labels = [palette.name(name) + (", cache off" if results.adds_cache(name) else "") for name in names]
    figure, axes = style.row_panels(len(by_shape), ROW * 1.05 * max(2, len(names)), labels)
    rows: list[list[Cell]] = []
    for ax, (shape, speedups) in zip(axes, by_shape.items(), strict=True):
        texts = {name: _with_spread(results, name, shape, found) for name, found in speedups.items()}
        room = max(map(style.text_width, texts.values())) + 2
        style.log_x(ax, [1, *(speedup.ratio for speedup in speedups.values())], room, "×")
        ax.axvline(1, color=palette.colours[BASELINE], linewidth=0.9)
        for name, speedup in speedups.items():
            row, ratio = names.index(name), speedup.ratio
            fill, edge = (palette.colours[name], "none") if name != BEST_PEER else ("white", MUTED)
            ax.barh(row, ratio - 1, 0.64, 1, color=fill, edgecolor=edge, linewidth=0.6, zorder=2)
            ends = [ratio / (1 + speedup.spread), ratio * (1 + speedup.spread)]
            ax.plot(ends, [row, row], color=INK, lw=0.6, marker="|", markersize=3.5, markeredgewidth=0.6)
            style.beside(ax, max(1, ends[1]), row, texts[name])
            rows.append([name, shape, ratio, speedup.spread, speedup.verdict])
        baseline = duration(results.timings[BASELINE, shape].ms)
        takes = "" if results.manifest.merge else f": the {palette.name(BASELINE)} takes {baseline}"
        ax.set(title=pretty_shape(shape) + takes, xlabel="speedup over the baseline (log scale)")
    caption = sentences(
        "Speedup of the pass, without a profiler; ± is both sides' spread.",
        BEST_PEER in names and "For PyTorch, its fastest row in Table 1.",
    )
    header = ["variant", "shape", "speedup", "spread", "verdict"]
    return Chart("speedups", caption, header, rows, figure, floats=False)


def change_chart(changes: Sequence[Change], palette: Palette, caption: str) -> Chart | None:
    """Draw a variant's changed parts, each as a line from its earlier time to its own, with its floor."""
    changes = [change for change in changes if change.pairs]
    names = list(dict.fromkeys(before.name for change in changes for before, _ in change.pairs))
    if not names:
        return None
    base, variant = changes[0].before.variant, changes[0].after.variant
    figure, axes = style.row_panels(
        len(changes), ROW * 0.92 * max(3, len(names)), list(map(label, names)), legend_rows=1
    )
    rows: list[list[Cell]] = []
    for ax, change in zip(axes, changes, strict=True):
        values = [ms for old, new in change.pairs for ms in (old.ms, new.ms, new.floor_ms) if ms]
        gains = (old.ms / new.ms for old, new in change.pairs)
        texts = [times(max(1, gain)) if gain > 0.995 else f"{times(1 / gain)} slower" for gain in gains]
        style.log_x(ax, values, room=max(map(style.text_width, texts)) + 6)
        for (old, new), text in zip(change.pairs, texts, strict=True):
            row = names.index(old.name)
            ax.plot([old.ms, new.ms], [row, row], color=palette.colours[variant], linewidth=1.6, alpha=0.35)
            ax.plot(old.ms, row, **palette.point(base))
            ax.plot(new.ms, row, **palette.point(variant))
            if new.floor_ms:
                ax.plot(new.floor_ms, row, **FLOOR)  # type: ignore[arg-type]
            style.beside(ax, max(old.ms, new.ms, new.floor_ms or 0), row, text)
            rows.append([change.shape, old.name, old.ms, new.ms, new.floor_ms])
        ax.set(
            title=pretty_shape(change.shape) if change.shape else "",
            xlabel="GPU time per pass (ms, log scale)",
        )
    floor = [Line2D([], [], label="floor", **FLOOR)] if any(row[-1] for row in rows) else []  # type: ignore[arg-type]
    style.add_legend(figure, [*palette.handles([base, variant]), *floor])
    header = ["shape", "part", "baseline_ms", "ms", "floor_ms"]
    return Chart(exhibit_name("change", variant), caption, header, rows, figure)


def shares_chart(
    results: Results, palette: Palette, caption: str, only: Sequence[str] | None = None
) -> Chart | None:
    shown = only or [variant for variant in results.variants if not results.leaves_pass_alone(variant)]
    traced = {s: [p for p in results.profiles_at(s) if p.variant in shown] for s in results.main_shapes}
    by_shape = {shape: profiles for shape, profiles in traced.items() if profiles}
    profiles = [profile for found in by_shape.values() for profile in found]
    if not profiles:
        return None
    variants = list(dict.fromkeys(profile.variant for profile in profiles))
    groups = [group for group in GROUPS if any(p.groups.get(group, 0) > 0.001 * p.ms for p in profiles)]
    labels = list(map(palette.name, variants))
    figure, axes = style.row_panels(
        len(by_shape), ROW * 1.2 * len(variants), labels, style.legend_rows(groups), gap=0.65, right=0.6
    )
    for ax, (shape, found) in zip(axes, by_shape.items(), strict=True):
        style.share_axis(ax)
        for profile in found:
            row = variants.index(profile.variant)
            style.stacked_bar(ax, row, [profile.share_of(group) for group in groups])
            style.beside(ax, 1, row, duration(profile.ms))
        ax.set(title=pretty_shape(shape) if shape else "", xlabel=f"share of GPU time ({found[0].clock})")
    style.add_legend(figure, [Patch(color=shade, label=g) for g, shade in zip(groups, SHADES, strict=False)])
    rows = [(p.variant, p.shape, part.name, part.ms) for p in profiles for part in p.parts.values()]
    return Chart("time-by-op", caption, ["variant", "shape", "part", "ms"], rows, figure)


def proposals_chart(candidates: Sequence[Proposal], chosen: Sequence[Proposal], caption: str) -> Chart:
    shapes = list(dict.fromkeys(bound.basis.shape for proposal in candidates for bound in proposal.bounds))
    labels = [proposal.idea.label for proposal in candidates]
    figure, axes = style.row_panels(len(shapes), ROW * len(labels), labels, legend_rows=1)
    longest = max(bound.share for proposal in candidates for bound in proposal.bounds)
    rows: list[list[Cell]] = []
    for row, proposal in enumerate(candidates):
        for bound in proposal.bounds:
            ax = axes[shapes.index(bound.basis.shape)]
            ax.barh(row, bound.share, 0.66, color=SHADES[0 if proposal in chosen else 2])
            style.beside(ax, bound.share, row, f"{percent(bound.share)}, {duration(bound.ms)}")
            rows.append(
                [proposal.idea.key, bound.basis.shape, bound.ms, bound.share, int(proposal in chosen)]
            )
    for ax, shape in zip(axes, shapes, strict=True):
        ax.set_xlim(0, longest / (1 - 68 / ax.bbox.width))
        ax.locator_params(axis="x", nbins=5)
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.set(title=pretty_shape(shape) if shape else "", xlabel="bound, as a share of the pass")
    kinds = [Patch(color=SHADES[0], label="proposed"), Patch(color=SHADES[2], label="considered")]
    style.add_legend(figure, kinds)
    header = ["proposal", "shape", "bound_ms", "bound_share", "proposed"]
    return Chart("proposals", caption, header, rows, figure)
