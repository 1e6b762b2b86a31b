"""One surprise and the time at stake. Each kind adds its evidence."""

from dataclasses import dataclass
from typing import ClassVar

from gpt2_prof.analysis.causes import Diagnosis
from gpt2_prof.analysis.flaws import topic_of
from gpt2_prof.analysis.profile import PartProfile, Profile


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
    def cause(self) -> tuple[Diagnosis, PartProfile] | None:
        """If it comes down to one flaw of one kernel."""
        return None

    @property
    def topic(self) -> tuple[object, ...]:
        """Equal for findings and flaws that come down to the same thing."""
        return topic_of(*self.cause) if self.cause else (type(self),)
