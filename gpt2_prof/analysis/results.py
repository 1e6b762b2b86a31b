"""What a run measured in one phase of a workload, as the typed values that the analysis works on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import BASELINE, Caveat, Ceilings, Peer, PeerMode, Shape, Speedup, Timing, Topic, Variant
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.exports.hazards import Hazard
from gpt2_prof.exports.sanitizer import SanitizerVerdict
from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.records import Perplexity, Scored
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.runs.sweeps import Sweep
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workspace.assignment import Assignment

ResultKey = tuple[str, Shape | None]  # a variant, and a shape unless an import doesn't give it


class PeerKey(NamedTuple):
    peer: Peer
    mode: PeerMode
    shape: Shape | None


@dataclass(frozen=True)
class Results:
    """A faulty variant is measured like any other, but never ranked, and timed only where it is right."""

    manifest: Manifest
    ceilings: Ceilings | None
    timings: Mapping[ResultKey, Timing]
    peers: Mapping[PeerKey, Timing]
    peers_tuned: bool
    profiles: Mapping[ResultKey, Profile]
    checks: Mapping[str, Sequence[Check]]  # these and the rest are by variant, and have every variant
    sanitizers: Mapping[str, Mapping[str, SanitizerVerdict]]  # and then by tool
    rules: Mapping[str, Sequence[RuleResult]]
    hazards: Mapping[str, Sequence[Hazard]]
    sources: Mapping[str, TeamSource]
    estimated: Collection[ResultKey] = ()  # the timings that rest on sampled steps
    reallocation_ms: Mapping[ResultKey, float] = field(default_factory=dict)  # within a sequence's time
    generation: Mapping[str, "Results"] = field(default_factory=dict)  # by phase, if the run generates
    op_timings: Mapping[tuple[str, str, Shape], Timing] = field(default_factory=dict)  # by variant and op
    perplexities: Mapping[tuple[str, Scored], Perplexity] = field(default_factory=dict)  # by variant
    sweeps: Sequence[Sweep] = ()
    damage: Sequence[Caveat] = ()  # those of the manifest's caveats that reading the records has added
    # In a merge, the run that each variant comes from, less its variants that are shown with other sources.
    own_runs: Mapping[str, "Results"] = field(default_factory=dict)
    peers_run: "Results | None" = None  # likewise, the run that `peers` come from

    @property
    def variants(self) -> list[str]:
        return [variant.name for variant in self.manifest.variants]

    @property
    def sound(self) -> list[str]:
        return [variant.name for variant in self.manifest.variants if variant.sound]

    @property
    def measured(self) -> list[str]:
        having = {variant for variant, _ in (*self.timings, *self.profiles)}
        return [variant for variant in self.variants if variant in having]

    @property
    def flagged(self) -> list[str]:
        """The faulty variants that have figures. Those carry a mark wherever they appear."""
        return [variant for variant in self.measured if variant not in self.sound]

    @property
    def shapes(self) -> list[Shape | None]:
        """Those with any measurement, fewest tokens first."""
        found = {shape for _, shape in (*self.timings, *self.profiles)}
        return sorted(found, key=lambda shape: (shape.tokens if shape else 0, str(shape)))

    @property
    def main_shapes(self) -> list[Shape | None]:
        """The smallest and the largest, which the text discusses."""
        return list(dict.fromkeys(self.shapes[:1] + self.shapes[-1:]))

    @property
    def sm_count(self) -> int | None:
        return self.manifest.gpu.sm_count if self.manifest.gpu else None

    @property
    def gpu_name(self) -> str | None:
        return self.manifest.gpu.name if self.manifest.gpu else None

    def logits_rmse(self, variant: str) -> float | None:
        errors = (c.rmse for c in self.checks[variant] if c.op == FORWARD and c.passed and not c.excused)
        return max((rmse for rmse in errors if rmse is not None), default=None)

    def output_cost(self, variant: str) -> Perplexity | None:
        """The worse score of a variant that changes the model's output on purpose."""
        scores = (self.perplexities.get((variant, subject)) for subject in (Scored.PASS, Scored.DECODING))
        return max(filter(None, scores), key=lambda score: max(score.ratio, 1 / score.ratio), default=None)

    def same_pass(self, variant: str) -> bool:
        """All that it changes is an op that the model does not call, so its pass is the baseline's."""
        record = self.manifest.record(variant)
        headers = {op.header for op in STANDALONE_OPS.values()}
        others = set(record.changed) - headers
        if headers.isdisjoint(record.changed) or (others and BASELINE not in self.variants):
            return False
        if others and not others.isdisjoint(self.manifest.record(BASELINE).files):
            return False
        profiles = (profile for (name, _), profile in self.profiles.items() if name == variant)
        return not record.changes_output or all(STANDALONE_OPS.keys().isdisjoint(p.parts) for p in profiles)

    def competes(self, variant: str) -> bool:
        """Whether the time of its pass may count as a result."""
        record = self.manifest.record(variant)
        return record.sound and not record.unjudged and not self.same_pass(variant)

    def variant(self, name: str) -> Variant:
        return self.manifest.record(name).variant

    def using(self, technique: str, assignment: Assignment) -> list[str]:
        """The measured variants that have an overlay with this technique."""
        return [name for name in self.measured if technique in assignment.techniques_of(self.variant(name))]

    def fastest_peer(self, shape: Shape | None, like: Profile | None = None) -> PeerKey | None:
        """With `like`, in the precision that is nearest to that pass's."""
        keys = [key for key in self.peers if key.shape == shape]
        if like and like.arithmetic:
            plain = like.arithmetic == [Arithmetic.FP32] or self.manifest.lacks_tf32
            peer = Peer.TORCH_FP32 if plain else Peer.TORCH_TF32
            in_halves = self.manifest.record(like.variant).pass_in_halves
            if in_halves and any(key.peer is Peer.TORCH_FP16 for key in keys):
                peer = Peer.TORCH_FP16
            keys = [key for key in keys if key.peer is peer]
        return min(keys, key=lambda key: self.peers[key].ms, default=None)

    def hidden_files(self, stack: str) -> list[tuple[str, str, str]]:
        """Each file that one of its overlays changes and a later one replaces: the file, then the two."""
        merged, overlays, hidden = self.manifest.record(stack).files, self.variant(stack).overlays, []
        layers = {one: self.manifest.record(one) for one in overlays if one in self.variants}
        for lower in layers.values():
            for name in lower.changed:
                # The later file may be an unchanged copy of the baseline's.
                if name in merged and merged[name] != lower.files.get(name):
                    owners = (one for one in reversed(layers) if layers[one].files.get(name) == merged[name])
                    hidden.append((name, lower.name, next(owners, overlays[-1])))
        return hidden

    def own_run(self, variant: str) -> "Results":
        return self.own_runs.get(variant, self)

    def run_with(self, variant: str, other: str) -> "Results":
        """The run that measured both, since a speedup comes from one run. Failing that, the first one's."""
        runs = self.own_run(variant), self.own_run(other)
        both = (run for run in runs if run is self or {variant, other} <= set(run.measured))
        return next(both, runs[0])

    def timing_pair(self, variant: str, shape: Shape | None, over: str) -> tuple[Timing, Timing] | None:
        """The time of `over`, and then the variant's."""
        run, before, after = self.run_with(variant, over), (over, shape), (variant, shape)
        timed = all(key in timings for key in (before, after) for timings in (self.timings, run.timings))
        return (run.timings[before], run.timings[after]) if timed else None

    def profile_pair(self, variant: str, shape: Shape | None, over: str) -> tuple[Profile, Profile] | None:
        """The profile of `over`, and then the variant's."""
        run, before, after = self.run_with(variant, over), (over, shape), (variant, shape)
        found = all(key in profiles for key in (before, after) for profiles in (self.profiles, run.profiles))
        pair = (run.profiles[before], run.profiles[after]) if found else None
        return pair if pair and self.comparable(*pair) else None

    def speedup(self, variant: str, shape: Shape | None, over: str = BASELINE) -> Speedup | None:
        return Speedup.of(*pair) if (pair := self.timing_pair(variant, shape, over)) else None

    def peer_speedup(self, key: PeerKey) -> Speedup | None:
        """Over the baseline."""
        run, base = self.peers_run or self, (BASELINE, key.shape)
        timed = base in self.timings and base in run.timings and key in run.peers
        return Speedup.of(run.timings[base], run.peers[key]) if timed else None

    def lead(self, variant: str, shape: Shape | None, over: str) -> Speedup | None:
        """For a ranking. In a merge it may span two runs, and then their drift is in the noise."""
        before, after = self.timings.get((over, shape)), self.timings.get((variant, shape))
        return self.speedup(variant, shape, over) or (Speedup.of(before, after) if before and after else None)

    def profiles_at(self, shape: Shape | None) -> list[Profile]:
        """Those that can be set against each other, in the run's order. Traces come before ncu's times."""
        found = [self.profiles[v, shape] for v in self.variants if (v, shape) in self.profiles]
        found = [profile for profile in found if profile.right]
        first = min(found, key=lambda p: (not p.whole_pass, p.clock != "nsys"), default=None)
        return [profile for profile in found if first and self.comparable(first, profile)]

    def profiles_beside(self, variant: str, shape: Shape | None) -> list[Profile]:
        """Those of `profiles_at` that the variant's own run measured, as it measured them."""
        own = self.own_run(variant).profiles_at(shape)
        return [profile for profile in own if (profile.variant, shape) in self.profiles]

    def main_profiles(self, variant: str) -> list[Profile]:
        return [self.profiles[variant, s] for s in self.main_shapes if (variant, s) in self.profiles]

    def comparable(self, a: Profile, b: Profile) -> bool:
        mixed = any(caveat.topic is Topic.MIXED_GPUS for caveat in self.manifest.caveats)
        return a is b or (a.comparable(b) and not mixed)

    def ranking(self, shape: Shape | None) -> list[str]:
        """The variants that compete, fastest first: by the timer, or without timings by GPU time."""
        timed = {v: self.timings[v, shape].ms for v in self.variants if (v, shape) in self.timings}
        ms = timed or {profile.variant: profile.ms for profile in self.profiles_at(shape)}
        return sorted(filter(self.competes, ms), key=ms.__getitem__)

    def fastest_profile(self, shape: Shape | None) -> Profile | None:
        profiles = {profile.variant: profile for profile in self.profiles_at(shape)}
        return next((profiles[variant] for variant in self.ranking(shape) if variant in profiles), None)
