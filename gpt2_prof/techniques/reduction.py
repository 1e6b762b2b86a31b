"""Parallel reductions in layernorm and softmax."""

import math

from gpt2_prof.analysis.counters import WASTEFUL
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import GLOBAL_SECTORS, OCCUPANCY
from gpt2_prof.core.units import percent, size, times
from gpt2_prof.core.words import at, capital, counted, named, sentences
from gpt2_prof.techniques.effects import fell
from gpt2_prof.techniques.technique import Answer, Evidence, Technique, clauses, moved
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

IDEA = "A reduction shares a row among many threads, which then combine their partial results in a few steps."


def rule(kernel: Kernel) -> tuple[Answer, str]:
    found = traits(kernel)
    if found.reduction:
        return "yes", f"reduces through {found.reduction}"
    if found.exchanges:
        return "unsure", "shares values between threads, but no reduction tree was recognised"
    return "no", "shares nothing between threads"


def _threads_per_row(evidence: Evidence, part: PartProfile) -> float | None:
    if not (part.shape and part.blocks and part.main.threads):
        return None
    heads = evidence.results.manifest.settings.model.heads if part.name == "softmax" else 1
    return round(part.blocks * part.main.threads / (part.shape.tokens * heads), 1)


def paragraph(evidence: Evidence) -> str | None:
    told: list[str | None] = []
    for name in ("softmax", "layernorm"):
        if not (pair := evidence.main_pair([name])):
            continue
        old, before, new, after = pair
        was, now = _threads_per_row(evidence, old), _threads_per_row(evidence, new)
        if was and now and old.blocks and new.blocks:
            told.append(
                f"{capital(name)}{at(new.shape)} launches {now:.4g} "
                f"{'thread' if now == 1 else 'threads'} for each row where {named(old.variant)} launches "
                f"{was:.4g}, and {counted(new.blocks, 'block')} against {old.blocks:,.0f}."
            )
        else:
            told.append(f"{capital(name)} now runs in {kernel_of(new)}.")
        occupancy = moved("occupancy", before.occupancy, after.occupancy, percent)
        repaired = (after.sector_excess or math.inf) < WASTEFUL and (before.sector_excess or 0) > 2 * WASTEFUL
        if repaired and evidence.first_time("row-coalescing"):
            told.append(
                "Threads that share a row read neighbouring addresses, so the reduction also repairs the "
                "access pattern: "
                f"{moved('the count of sectors', before.sector_excess, after.sector_excess, times)} the "
                "ideal."
            )
            occupancy = None
        traffic = moved("a call's DRAM traffic", before.dram_bytes, after.dram_bytes, size)
        is_less = after.dram_bytes and fell(before.dram_bytes, after.dram_bytes, 1.3)
        told.append(clauses(occupancy, traffic if is_less else None))
    return sentences(IDEA, *told) if told else None


TECHNIQUE = Technique("reduction", (OCCUPANCY, GLOBAL_SECTORS), paragraph, rule)
