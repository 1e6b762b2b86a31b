"""Two profiles whose totals can't be set against each other, kernel by kernel."""

from gpt2_prof.analysis.comparison import Comparison
from gpt2_prof.analysis.profile import KernelTotal, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.compare.pairs import Pair
from gpt2_prof.ops import PARTS

SHOWN_KERNELS = 8  # of each profile


def _kernel_totals(profile: Profile) -> dict[str, KernelTotal]:
    """Return each kernel's total over all the parts that launch it, costliest first."""
    totals: dict[str, KernelTotal] = {}
    for part in profile.parts.values():
        for kernel, own in part.by_kernel.items():
            so_far = totals.get(kernel, KernelTotal(0, 0))
            totals[kernel] = KernelTotal(so_far.launches + own.launches, so_far.ms + own.ms)
    return dict(sorted(totals.items(), key=lambda item: -item[1].ms))


def costliest_kernels(comparison: Comparison) -> tuple[dict[str, list[KernelTotal | None]], int]:
    """Return each side's costliest kernels, those of one op together, and how many others there are.

    Each kernel has a total for each side, or None where that side does not launch it.
    """
    profiles = [side.profile for side in comparison.sides if side.profile]
    totals = list(map(_kernel_totals, profiles))
    parts = [part for profile in profiles for part in profile.parts.values()]

    def place(kernel: str) -> int:
        costliest = max(parts, key=lambda part: part.by_kernel.get(kernel, KernelTotal(0, 0)).ms)
        return list(PARTS).index(costliest.name)

    shown = dict.fromkeys(kernel for own in totals for kernel in list(own)[:SHOWN_KERNELS])
    rows = {kernel: [own.get(kernel) for own in totals] for kernel in sorted(shown, key=place)}
    return rows, len(set().union(*totals)) - len(rows)


def unpaired_import(results: Results, variant: str) -> Comparison | None:
    """Set an import against the first variant with a profile, if the two pair at no shape.

    Files from different GPUs are not set side by side.
    """
    first = next(iter(results.measured), variant)
    if results.manifest.origin != "imported" or first == variant or results.mixed_gpus:
        return None
    pair = Pair(results, first, results, variant)
    return None if pair.changes else next(reversed(pair.unpaired), None)
