"""How long a run's steps will take, for a job's time limit and for the time that is left.

The figures are rough, and describe steps that run side by side. Only an H100's have been measured.
"""

import math
from collections.abc import Collection

from gpt2_prof.core.processes import usable_cores
from gpt2_prof.ops import matmul
from gpt2_prof.runs.manifest import (
    CORRECTNESS_STEPS,
    PROFILE_STEPS,
    REPAIRS,
    SANITIZERS,
    Manifest,
    VariantRecord,
)
from gpt2_prof.workloads.generate import DECODE, SEQUENCE
from gpt2_prof.workspace.config import FINAL

# A token's seconds in a pass of plain kernels. The other GPUs go by what one team logged on an A40.
HOPPER_TOKEN_S, OTHER_TOKEN_S = 0.28e-3, 2.06e-3
TILED_SPEEDUP = 5  # of any matmul that uses shared memory or a library
SCANNED_TOKENS = 14_000  # the matmul's share of a verification, as the tokens of a pass that takes as long
FIXED_S = {"perplexity": 6.0, "window": 8.0, "peers": 6.0, **dict.fromkeys(SANITIZERS, 0.5)}
BUILDING_STACKS_S, FINAL_STACKS = 15, 3
BUILD_S = 10  # of as many variants as there are pairs of cores
REPAIRS_SHARE = 0.2  # of a run's time: the most that it adds to try repairs


def _token_s(manifest: Manifest, variant: VariantRecord) -> float:
    plain = HOPPER_TOKEN_S if manifest.settings.arch.startswith("sm_90") else OTHER_TOKEN_S
    tiles = set(variant.paths.kernels.get(matmul.OP.name, ())) & set(variant.paths.with_shared_memory)
    return plain / TILED_SPEEDUP if tiles or variant.precision == "tf32" else plain


def _passes_s(manifest: Manifest, variant: VariantRecord) -> list[float]:
    """Return the time of one repetition of each of the variant's scenarios."""
    tokens = []
    for scenario in manifest.scenarios_of(variant):
        shape = scenario.shape
        recomputed = shape.new if scenario.phase == SEQUENCE and not variant.has_cache else 1
        tokens.append(
            shape.tokens * recomputed / (4 if scenario.phase == DECODE and variant.has_cache else 1)
        )
    return [count * _token_s(manifest, variant) for count in tokens]


def step_s(manifest: Manifest, variant: VariantRecord, step: str) -> float:
    """Return what one step adds to the run's time."""
    passes, budget_s = _passes_s(manifest, variant), manifest.settings.budget_s
    has_own_matmul = not variant.changed or matmul.OP.header in variant.changed
    if step == "verify":
        return 3 + 2 * sum(passes) + has_own_matmul * SCANNED_TOKENS * _token_s(manifest, variant)
    if step == "timing":
        return sum(2 + max(2 * each, min(budget_s, 6 * each)) for each in passes)
    if step == "nsys":
        return 1 + 2 * sum(passes)
    if step == "ncu":
        return (6 if variant.changed else 10) * len(passes) + has_own_matmul * 4 * sum(passes)
    return FIXED_S.get(step, 0)


def stacking_s(manifest: Manifest, steps: Collection[str]) -> float:
    """Return the time for stacks that are not chosen yet. Each is taken to be like the quickest variant."""
    every = {*CORRECTNESS_STEPS, *steps}
    each = min(sum(step_s(manifest, variant, step) for step in every) for variant in manifest.variants)
    builds = manifest.settings.milestone == FINAL and not manifest.stacks
    return BUILDING_STACKS_S + FINAL_STACKS * each if builds else each


def builds_at_once() -> int:
    return max(1, usable_cores() // 2)


def building_s(count: int) -> float:
    return BUILD_S * math.ceil(count / builds_at_once())


def checking_s(manifest: Manifest, variant: VariantRecord) -> float:
    """Return what a variant's checks added to its run's time, in which steps may have overlapped."""
    busy_s = sum(step.seconds or 0 for step in manifest.every_step)
    own_s = sum(step.seconds or 0 for name, step in variant.steps.items() if name in CORRECTNESS_STEPS)
    return own_s * manifest.seconds / busy_s if 0 < manifest.seconds < busy_s else own_s


def repairs_s(manifest: Manifest) -> float:
    """Return the most that the run will spend on its most promising repairs."""
    if not (manifest.repairs and manifest.repairs.due):
        return 0
    return REPAIRS_SHARE * (manifest.seconds + expected_s(manifest, (*CORRECTNESS_STEPS, *PROFILE_STEPS)))


def expected_s(manifest: Manifest, steps: Collection[str]) -> float:
    """Return the time of those of `steps` that are due, in a whole run or one with --op."""
    total = sum(
        step_s(manifest, variant, name)
        for variant in manifest.variants
        for name, step in variant.steps.items()
        if name in steps and step.due
    )
    if "timing" in steps:
        total += FIXED_S["peers"] if manifest.peers and manifest.peers.due else 0
        total += stacking_s(manifest, steps) if manifest.stacking and manifest.stacking.due else 0
    return total + (repairs_s(manifest) if REPAIRS in steps else 0)
