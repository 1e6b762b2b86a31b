"""Page 1 of the final report: the result, and one row for each optimization and stack."""

import re

from gpt2_prof.analysis.changes import change_of, files_against_basis
from gpt2_prof.analysis.claims import IdleTime, most_above_floor, speed_change
from gpt2_prof.analysis.results import PeerKey, Results
from gpt2_prof.analysis.stacking import TRACE_NOISE, adds_cache, final_variant, leaves_pass_alone, main_path
from gpt2_prof.core import BASELINE, Shape, Speedup
from gpt2_prof.core.units import FAULT_MARK, MISSING, duration, times
from gpt2_prof.core.words import at, listed, pretty_shape, sentences
from gpt2_prof.ops import group_noun
from gpt2_prof.report.blocks import Block, Paragraph, Table, present
from gpt2_prof.report.sections import cover, generation
from gpt2_prof.report.sections.narrator import Narrator, sanitizer_notes
from gpt2_prof.report.summary import correctness, peer_cells, sanitizer_verdict, time_cells


def _gain(speedup: Speedup) -> str:
    return times(speedup.ratio) + " (within the noise)" * (speedup.verdict == "too close to call")


def _steps(narrator: Narrator, final: str) -> str | None:
    results, shape = narrator.results, narrator.results.shapes[-1]
    steps = [step for step in main_path(results) if step.before != final]
    claims = [narrator.state(speed_change(results, one.after, shape, one.before)) for one in steps]
    gains = [
        f"{_gain(claim.speedup)} from {listed(narrator.credit(name) or name for name in step.added)}"
        + " (mostly through less idle time, and not faster kernels)" * step.gains_by_idling_less(shape)
        for step, claim in zip(steps, claims, strict=True)
        if claim
    ]
    return f"Step by step, that is {', then '.join(gains)}." if len(gains) > 1 else None


def _what_remains(narrator: Narrator, final: str) -> str | None:
    profile = narrator.results.profiles.get((final, narrator.results.shapes[-1]))
    if final == BASELINE or not (profile and (claim := narrator.state(most_above_floor(profile)))):
        return None
    text = f"The most kernel time above a floor is left in {group_noun(claim.group)} ({duration(claim.ms)})"
    if profile.idle_ms > claim.ms:
        text += f", but the GPU is idle for {duration(narrator.state(IdleTime(profile, profile.idle_ms)).ms)}"
    return f"{text}."


def _basis(results: Results, variant: str) -> str:
    """A stack's speedup is over the baseline, whatever it was built on."""
    own = results.variant(variant)
    return own.against if len(own.overlays) == 1 and own.against in results.variants else BASELINE


def _description(narrator: Narrator, variant: str) -> str:
    results = narrator.results
    overlays, basis = results.variant(variant).overlays, _basis(results, variant)
    title = {0: "plain kernels", 1: narrator.title(variant)}.get(len(overlays), "stack")
    remarks = [
        "" if title == variant else title,
        f"over {basis}" * (basis != BASELINE),
    ]
    unused = "not in the pass" * results.same_pass(variant) or "cache off here" * adds_cache(results, variant)
    return sentences(", ".join(filter(None, remarks)), unused and f"({unused})")


def _own_kernels_only(results: Results, variant: str) -> bool:
    """It also differs from its basis in other files, so their passes would not show its own effect."""
    return _basis(results, variant) != BASELINE and bool(files_against_basis(results, variant)[1])


def _kernels_speedup(results: Results, variant: str, shape: Shape | None) -> float | None:
    pairs = change.edited_pairs if (change := change_of(results, variant, shape)) else []
    return sum(old.ms for old, _ in pairs) / sum(new.ms for _, new in pairs) if pairs else None


def _time_cells(results: Results, variant: str, shape: Shape | None) -> list[str]:
    ms, speedup = time_cells(results, variant, shape, _basis(results, variant))
    if leaves_pass_alone(results, variant) and len(results.variant(variant).overlays) == 1:
        return [ms, MISSING]
    if _own_kernels_only(results, variant):
        ratio = _kernels_speedup(results, variant, shape)
        return [ms, f"{times(ratio)}†" if ratio else MISSING]
    return [ms, speedup.replace(" (too close to call)", "*").partition(" (")[0]]


def _checks(results: Results, variant: str) -> str:
    right, clean = (
        re.sub(r"(?<=\d)x(?=\d)", "×", correctness(results, variant)),
        sanitizer_verdict(results, variant),
    )
    if clean == "clean" or (clean == "not run" and "FAILED" in right):
        return right
    if clean.startswith("FAILED"):
        return clean if right == "passed" else f"{right}; {clean}"
    return f"{right}; sanitizers {clean.removesuffix(', clean')}"


def _table(narrator: Narrator) -> Table:
    results, shapes = narrator.results, narrator.results.main_shapes
    names = sorted(results.variants, key=lambda name: len(results.variant(name).overlays) > 1)
    rows = [
        [
            name,
            _description(narrator, name),
            *(cell for shape in shapes for cell in _time_cells(results, name, shape)),
            _checks(results, name),
        ]
        for name in names
    ]
    rules = [sum(len(results.variant(name).overlays) < 2 for name in names), len(rows)]
    # Of each precision's modes, the faster at the largest shape.
    keys = sorted(
        (key for key in results.peers if key.shape == shapes[-1]), key=lambda k: -results.peers[k].ms
    )
    for peer, mode in sorted({key.peer: key.mode for key in keys}.items()):
        cells = (cell for shape in shapes for cell in peer_cells(results, PeerKey(peer, mode, shape)))
        rows.append(["PyTorch", cover.settings_of(peer, mode), *cells, ""])
    clock = "Median time" if results.timings else "The profiler's GPU time"
    caption = sentences(
        f"{clock} of a forward pass, by batch × tokens. A speedup is over the baseline, unless its row "
        "names another variant."
        if shapes
        else "Each variant's verdicts.",
        bool(results.manifest.merge and shapes) and "Both of its times are from the variant's own run.",
        "The checks are verification and the sanitizers"
        + " (see the appendix)" * bool(sanitizer_notes(results))
        + ".",
        any(cell.endswith("*") for row in rows for cell in row) and "* Within the noise.",
        any(cell.endswith("†") for row in rows for cell in row)
        and "† Of the kernels that it changes, by their GPU time.",
        bool(results.flagged) and f"{FAULT_MARK} Faulty, so not ranked.",
    )
    header = ["Variant", "What it is", *["ms", "Speedup"] * len(shapes), "Checks"]
    spanners = [("", 2), *((pretty_shape(shape), 2) for shape in shapes), ("", 1)] if shapes else []
    align = "ll" + "rr" * len(shapes) + "l"
    return Table(
        "variants", caption, header, rows, align, spanners, rules, floats=False, dense=len(rows) > 12
    )


def _is_slower(results: Results, variant: str, shape: Shape | None) -> bool:
    if _own_kernels_only(results, variant):
        return (_kernels_speedup(results, variant, shape) or 1) < 1 / TRACE_NOISE
    speedup = results.speedup(variant, shape, _basis(results, variant))
    return bool(speedup and speedup.verdict == "slower")


def _failures(results: Results) -> str:
    """Variants that a reader should not take for successes."""
    slower = []
    for name in (name for name in results.measured if not leaves_pass_alone(results, name)):
        if where := [shape for shape in results.main_shapes if _is_slower(results, name, shape)]:
            slower.append(name + (at(where[0]) if len(where) < len(results.main_shapes) else ""))
    told = bool(slower) and f"Slower than what they replace: {listed(slower)}."
    return sentences(cover.faults(results), told, cover.without_speedup(results))


def final_cover(narrator: Narrator) -> list[Block]:
    results, final = narrator.results, final_variant(narrator.results)
    result = "This run holds no measured time, so nothing can be ranked."
    if results.shapes:
        after = (_steps(narrator, final), _what_remains(narrator, final)) if final else ()
        result = sentences(cover.winner(narrator, final), *after)
    return present(
        cover.provenance(narrator),
        Paragraph(sentences(result, generation.headline(narrator), _failures(results)), lead="Result."),
        cover.not_plain(results),
        narrator.notes.text("summary"),
        _table(narrator),
        cover.highlights(narrator),
        cover.authorship(narrator),
    )
