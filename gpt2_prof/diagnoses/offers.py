"""The edits that a diagnosis offers for its own repair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.core.metrics import Metric
from gpt2_prof.source.edits import SourceEdit


@dataclass(frozen=True)
class Gauge:
    """The quantity that a repair should lower, if its diagnosis is right."""

    label: str  # such as "shared-memory wavefronts over the ideal"
    write: Callable[[float], str]
    read: Callable[[Profile], float | None]
    needs: str  # the step that measures it: "timing", "nsys" or "ncu"

    @classmethod
    def of_counter(cls, metric: Metric, part: PartProfile) -> "Gauge":
        """Return the gauge of the part's main kernel."""

        def read(profile: Profile) -> float | None:
            totals = (own.by_kernel.get(part.main.kernel) for own in profile.among([part.name]))
            return next((metric.of(own.counters) for own in totals if own and own.counters), None)

        return cls(metric.label, metric.write, read, "ncu")


@dataclass(frozen=True)
class Offer:
    kind: str  # a word for the patch's name. Where the repair is one of the course's techniques, that one's.
    edits: Sequence[SourceEdit]  # the likeliest first; none if the code's form is not understood
    gauge: Gauge | None = None
    share: float = 1  # of the problem's cost, which the edits can be expected to save
