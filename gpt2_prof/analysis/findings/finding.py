"""One surprise, with its evidence and the time at stake."""

from dataclasses import dataclass

from gpt2_prof.analysis.profile import Profile


@dataclass(frozen=True)
class Finding:
    key: str
    title: str
    text: str
    stake_ms: float  # of...
    stake_of: Profile  # ...this pass
    surprising: bool = True  # the others are told only if there are too few of these

    @property
    def share(self) -> float:
        return self.stake_ms / self.stake_of.pass_ms
