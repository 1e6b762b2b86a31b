"""One surprise and the time at stake. Each kind adds its evidence."""

from dataclasses import dataclass
from typing import ClassVar

from gpt2_prof.analysis.profile import Profile


@dataclass(frozen=True)
class Finding:
    stake_ms: float
    profile: Profile  # the pass in which that time is spent
    surprising: ClassVar[bool] = True  # the others are shown only if there are too few of these

    @property
    def ms(self) -> float:
        return self.profile.within_pass(self.stake_ms)

    @property
    def share(self) -> float:
        return self.ms / self.profile.pass_ms

    @property
    def topic(self) -> tuple[object, ...]:
        """Equal for findings and flaws that come down to the same thing."""
        return (type(self),)
