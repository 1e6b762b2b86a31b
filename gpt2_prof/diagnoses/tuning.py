"""Edits that no fault calls for, but that cost little to try on a variant's own costly kernels."""

from collections.abc import Iterator

from gpt2_prof.analysis.changes import change_of
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.diagnoses.offers import Offer
from gpt2_prof.diagnoses.problem import VariantCase
from gpt2_prof.diagnoses.slowdown import SMALLEST
from gpt2_prof.source.rewriting.restrict import with_restrict
from gpt2_prof.source.rewriting.swapping import with_swapped_indices
from gpt2_prof.source.rewriting.tile_sizes import with_other_tile_sizes

COSTLY = 0.02  # of a pass, above the floor
# The shares of that time that each is taken to save. They only set the order of trials, and are never quoted.
RESTRICT_GAIN, TILE_GAIN, SWAP_GAIN = 0.01, 0.03, 0.5


def _own_parts(case: VariantCase, profile: Profile) -> list[PartProfile]:
    """Return the parts that an overlay changes, or those of the baseline that no overlay does."""
    is_baseline = case.variant == BASELINE
    variants = case.results.single_overlays if is_baseline else [case.variant]
    changes = (change_of(case.results, variant, profile.shape) for variant in variants)
    touched = {name for change in changes if change for name in change.touched}
    return [part for part in profile.by_cost if (part.name in touched) != is_baseline]


def tunings(case: VariantCase) -> Iterator[tuple[Offer, float]]:
    """Yield each with the milliseconds that it may save."""
    for profile in case.results.main_profiles(case.variant)[-1:]:
        own = _own_parts(case, profile)
        # ncu's counters are of a part's main kernel, so only its source shows that a helper is scattered.
        helpers = grouped((helper for part in own for helper in part.own_helpers), lambda h: h.config.kernel)
        for kernel, launches in helpers.items():
            if (ms := sum(helper.ms for helper in launches)) >= SMALLEST * profile.pass_ms:
                yield Offer("swap", with_swapped_indices(case.written, kernel)), SWAP_GAIN * ms
        by_kernel = grouped((part for part in own if not part.in_library), lambda part: part.main.kernel)
        spare = {kernel: sum(part.above_floor_ms for part in parts) for kernel, parts in by_kernel.items()}
        costly = {kernel: ms for kernel, ms in spare.items() if ms >= COSTLY * profile.pass_ms}
        for kernel, ms in costly.items():
            yield Offer("tile", with_other_tile_sizes(case.written, kernel)), TILE_GAIN * ms
        if costly:
            edits = with_restrict(case.written, costly, "gpt2_forward")
            yield Offer("restrict", edits), RESTRICT_GAIN * sum(costly.values())
