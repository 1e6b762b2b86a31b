"""One surprise, with its evidence and the time at stake."""

from dataclasses import dataclass

from gpt2_prof.analysis.profile import Profile


@dataclass(frozen=True)
class Finding:
    key: str
    title: str
    text: str
    stake_ms: float  # in the GPU time of...
    stake_of: Profile  # ...this pass
    surprising: bool = True  # the others are told only if there are too few of these

    @property
    def share(self) -> float:
        timeline = self.stake_of.timeline
        return self.stake_ms / (timeline.span_ms if timeline and self.key == "idle-gpu" else self.stake_of.ms)
