"""The table on page 1: each variant's times, speedups and checks, with PyTorch for scale."""

from gpt2_prof.analysis.changes import change_of
from gpt2_prof.analysis.results import PeerKey, Results
from gpt2_prof.analysis.stacking import stacks_of
from gpt2_prof.core import BASELINE, PEER_MODES, Peer, PeerMode, Shape
from gpt2_prof.core.units import FAULT_MARK, number, times
from gpt2_prof.core.words import pretty_shape, sentences
from gpt2_prof.report.blocks import Table
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.summary import (
    SpeedupCell,
    checks_cell,
    peer_cells,
    speedup_of,
    time_cell,
)


def settings_of(peer: Peer, mode: PeerMode) -> str:
    return f"{peer.precision.upper()}, {PEER_MODES[mode]}"


def basis_of(narrator: Narrator, variant: str) -> str:
    """Return what a variant's speedup on page 1 is over: the baseline, or in the final report its basis."""
    results, against = narrator.results, narrator.results.variant(variant).against
    has_own_basis = narrator.is_final and variant in results.single_overlays and against in results.variants
    return against if has_own_basis else BASELINE


def kernels_speedup(narrator: Narrator, variant: str, shape: Shape | None) -> float | None:
    """Return the speedup of the kernels that a variant edits, if other files hide it in the pass."""
    results, basis = narrator.results, basis_of(narrator, variant)
    by_kernels = basis != BASELINE and results.compare(variant, shape, basis).with_other_files
    change = (
        change_of(results, variant, shape) if by_kernels and not results.leaves_pass_alone(variant) else None
    )
    pairs = change.edited_pairs if change else []
    return sum(old.ms for old, _ in pairs) / sum(new.ms for _, new in pairs) if pairs else None


def _description(narrator: Narrator, variant: str) -> str:
    results, basis = narrator.results, basis_of(narrator, variant)
    overlays, against = results.variant(variant).overlays, results.variant(variant).against
    title = {0: "", 1: narrator.title(variant)}.get(len(overlays), "stack")
    built_on = f"built on {against}" if len(overlays) == 1 and against != BASELINE else ""
    remarks = ["" if title == variant else title, built_on if basis == BASELINE else f"over {basis}"]
    unused = (
        "(not in the pass)"
        if results.same_pass(variant)
        else results.adds_cache(variant) and "(cache off here)"
    )
    return sentences(", ".join(filter(None, remarks)), unused)


def _peers(results: Results) -> list[tuple[Peer, PeerMode]]:
    """Return PyTorch's rows: each precision's fastest mode at the largest shape."""
    peers, shapes = results.peers, results.main_shapes
    slowest_first = sorted((key for key in peers if key.shape == shapes[-1]), key=lambda key: -peers[key].ms)
    return list({key.peer: key.mode for key in slowest_first}.items())


def _caption(results: Results, other_bases: bool) -> str:
    if not results.main_shapes:
        return "Each variant's verdicts."
    if results.timings:
        once = any(timing.samples == 1 for timing in results.timings.values())
        what = f"Median time of a pass{'; the slowest were timed only once' if once else ''}."
    elif any(profile.right for profile in results.profiles.values()):
        what = "GPU time by the profiler, since this run has no timings. Its noise is unknown."
    else:
        return "Each variant's verdicts. None gives the right logits, so no time of a pass is shown."
    return sentences(
        what,
        other_bases and "A speedup is over the baseline, unless its row names another variant.",
        bool(results.manifest.merge) and "Both times of a speedup are from the variant's own run.",
    )


def peers_table(results: Results) -> Table | None:
    """Return PyTorch's time in each precision and mode."""
    shapes = results.main_shapes
    rows = [
        [
            f"PyTorch {settings_of(*kind)}",
            *(c for s in shapes for c in peer_cells(results, PeerKey(*kind, s))),
        ]
        for kind in dict.fromkeys((key.peer, key.mode) for key in results.peers if key.shape in shapes)
    ]
    header, spanners = (
        ["", *["ms", "Speedup"] * len(shapes)],
        [("", 1), *((pretty_shape(s), 2) for s in shapes)],
    )
    caption = "PyTorch's pass, with its speedup over the baseline."
    return Table("pytorch", caption, header, rows, "l" + "rr" * len(shapes), spanners) if rows else None


def variants_table(narrator: Narrator) -> Table:
    """Return the table, which has the stacks last."""
    results, shapes = narrator.results, narrator.results.main_shapes
    stacks = stacks_of(results)
    names = [*(name for name in results.variants if name not in stacks), *stacks]
    speedups: dict[tuple[str, Shape | None], SpeedupCell] = {
        (name, shape): speedup_of(results.compare(name, shape, basis_of(narrator, name)))
        for name in names
        for shape in shapes
    }
    by_kernels = {key: ratio for key in speedups if (ratio := kernels_speedup(narrator, *key))}

    def time_cells(name: str, shape: Shape | None) -> list[str]:
        cell, ratio = speedups[name, shape], by_kernels.get((name, shape))
        # The description holds the remarks, except a stack's reason for having no speedup.
        text = cell.bare if cell.ratio or name not in stacks else cell.text(starred=True)
        wrong = results.wrong_timings.get((name, shape))
        time = f"({number(wrong.ms)})" if wrong else time_cell(results, name, shape)
        return [time, f"{times(ratio)}†" if ratio else text]

    def row(name: str) -> list[str]:
        figures = [cell for shape in shapes for cell in time_cells(name, shape)]
        return [name, _description(narrator, name), *figures, checks_cell(results, name)]

    def peer_row(peer: Peer, mode: PeerMode) -> list[str]:
        figures = [cell for shape in shapes for cell in peer_cells(results, PeerKey(peer, mode, shape))]
        return ["PyTorch", settings_of(peer, mode), *figures, ""]

    rows = [*map(row, names), *(peer_row(*peer) for peer in _peers(results))]
    caption = sentences(
        _caption(results, any(basis_of(narrator, name) != BASELINE for name in names)),
        any(cell.within_noise for cell in speedups.values()) and "* Too close to call.",
        bool(by_kernels) and "† Of the kernels that it changes, by their GPU time.",
        bool(results.flagged) and f"{FAULT_MARK} Faulty, so not ranked.",
        any(shape in shapes for _, shape in results.wrong_timings) and "A pass in brackets did not verify.",
    )
    return Table(
        "variants",
        caption,
        ["Variant", "What it is", *["ms", "Speedup"] * len(shapes), "Checks"],
        rows,
        f"ll{'rr' * len(shapes)}l",
        spanners=[("", 2), *((pretty_shape(shape), 2) for shape in shapes), ("", 1)] if shapes else [],
        rule_above=[len(names) - len(stacks), len(names)],
        floats=False,
        dense=len(rows) > 12,
    )
