"""What a run measured in one phase of a workload, as the typed values that the analysis works on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from gpt2_prof.analysis.comparison import Comparison, Side, mismatches
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import BASELINE, Caveat, Ceilings, Peer, PeerMode, Shape, Speedup, Timing, Topic, Variant
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.exports.hazards import Hazard
from gpt2_prof.exports.sanitizer import SanitizerVerdict
from gpt2_prof.ops import MATMULS, STANDALONE_OPS
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.records import Perplexity, Scored
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.runs.sweeps import Sweep
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workspace.assignment import Assignment

ResultKey = tuple[str, Shape | None]  # a variant, and a shape unless an import doesn't give it

SLIGHT_CHANGE = 0.05  # of a pass


class FilesAgainstBasis(NamedTuple):
    edited: list[str]  # those that the variant itself changed
    # Those that differ for another reason: it did not take them over, or it copied them from a third variant.
    set_aside: list[str]


class Fastest(NamedTuple):
    variant: str
    ties: list[str]  # too close to call against it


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
    wrong_timings: Mapping[ResultKey, Timing] = field(default_factory=dict)  # of passes with wrong logits
    estimated: Collection[ResultKey] = ()  # the timings that rest on sampled steps
    reallocation_ms: Mapping[ResultKey, float] = field(default_factory=dict)  # within a sequence's time
    generation: Mapping[str, "Results"] = field(default_factory=dict)  # by phase, if the run generates
    window: "Results | None" = None  # the profiles of windowed attention, each of one call
    op_timings: Mapping[tuple[str, str, Shape], Timing] = field(default_factory=dict)  # by variant and op
    perplexities: Mapping[tuple[str, Scored], Perplexity] = field(default_factory=dict)  # by variant
    sweeps: Sequence[Sweep] = ()
    damage: Sequence[Caveat] = ()  # those of the manifest's caveats that reading the records has added
    # In a merge, the run that each variant comes from, less its variants that are shown with other sources.
    own_runs: Mapping[str, "Results"] = field(default_factory=dict)
    peers_run: "Results | None" = None  # likewise, the run that `peers` come from

    @cached_property
    def diagnosed(self) -> dict[object, Any]:
        """Room for the diagnoses to keep what they have found in these results."""
        return {}

    @property
    def variants(self) -> list[str]:
        return [variant.name for variant in self.manifest.variants]

    @property
    def sound(self) -> list[str]:
        return [variant.name for variant in self.manifest.variants if variant.sound]

    @property
    def single_overlays(self) -> list[str]:
        """The variants that are one folder over the baseline."""
        return [record.name for record in self.manifest.variants if len(record.variant.overlays) == 1]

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
        """The shapes with any measurement, fewest tokens first."""
        found = {shape for _, shape in (*self.timings, *self.profiles)}
        return sorted(found, key=lambda shape: (shape.tokens if shape else 0, str(shape)))

    @property
    def main_shapes(self) -> list[Shape | None]:
        """The smallest and the largest shape, which the text discusses."""
        return list(dict.fromkeys(self.shapes[:1] + self.shapes[-1:]))

    @property
    def all_parts(self) -> list[PartProfile]:
        """The parts of every variant's profile at every shape."""
        return [part for profile in self.profiles.values() for part in profile.parts.values()]

    @property
    def all_checks(self) -> list[Check]:
        return [check for own in self.checks.values() for check in own]

    @property
    def sm_count(self) -> int | None:
        return self.manifest.gpu.sm_count if self.manifest.gpu else None

    @property
    def gpu_name(self) -> str | None:
        return self.manifest.gpu.name if self.manifest.gpu else None

    @property
    def mixed_gpus(self) -> bool:
        """Whether it was imported from files of different GPUs."""
        return any(caveat.topic is Topic.MIXED_GPUS for caveat in self.manifest.caveats)

    def logits_rmse(self, variant: str) -> float | None:
        errors = (c.rmse for c in self.checks[variant] if c.op == FORWARD and c.passed and not c.excused)
        return max((rmse for rmse in errors if rmse is not None), default=None)

    def output_cost(self, variant: str) -> Perplexity | None:
        """Return the worse perplexity of a variant that changes the model's output on purpose."""
        scores = (self.perplexities.get((variant, subject)) for subject in (Scored.PASS, Scored.DECODING))
        return max(filter(None, scores), key=lambda score: max(score.ratio, 1 / score.ratio), default=None)

    def same_pass(self, variant: str) -> bool:
        """Return whether it changes only ops that the model does not call, so its pass is the baseline's."""
        record = self.manifest.record(variant)
        headers = {op.header for op in STANDALONE_OPS.values()}
        others = set(record.changed) - headers
        # Any other changed file must be a new one, which only the baseline's list of files can show.
        added = not others or (
            BASELINE in self.variants and others.isdisjoint(self.manifest.record(BASELINE).files)
        )
        if headers.isdisjoint(record.changed) or not added:
            return False
        uncalled = all(STANDALONE_OPS.keys().isdisjoint(p.parts) for p in self.profiles_of(variant))
        return not record.changes_output or uncalled

    def adds_cache(self, variant: str) -> bool:
        """Return whether it brings the KV cache, which is switched off in the forward pass."""
        cached = {record.name for record in self.manifest.variants if record.has_cache}
        return variant in cached and BASELINE not in cached

    def leaves_pass_alone(self, variant: str) -> bool:
        """Return whether neither its optimization nor anything else in its folder shows in a forward pass."""
        if not self.adds_cache(variant):
            return self.same_pass(variant)
        compared = [self.compare(variant, shape) for shape in self.shapes]
        found = [(timed.ratio, timed.noise) for pair in compared if (timed := pair.difference)]
        found = found or [(both[0].ms / both[1].ms, 0) for pair in compared if (both := pair.profiles)]
        unchanged = all(abs(ratio - 1) < max(SLIGHT_CHANGE, noise) for ratio, noise in found)
        return bool(found) and unchanged and len(self.variant(variant).overlays) == 1

    def files_against_basis(self, variant: str) -> FilesAgainstBasis:
        """Return the files in which it differs from the variant that it builds on."""
        own = self.manifest.record(variant)
        if own.against == BASELINE or own.against not in self.variants:
            return FilesAgainstBasis(own.changed, [])
        basis = self.manifest.record(own.against)
        differing = [name for name, digest in own.files.items() if basis.files.get(name) != digest]
        copied = {
            name
            for earlier in self.manifest.variants[: self.variants.index(variant)]
            if len(earlier.variant.overlays) == 1 and earlier.against != variant
            for name in earlier.changed
            if earlier.files.get(name) == own.files.get(name)
        }
        edited = [name for name in differing if name in own.changed and name not in copied]
        # A baseline's header that only this variant includes comes with the file that includes it.
        others = [name for name in differing if name not in edited and name in (*basis.files, *own.changed)]
        return FilesAgainstBasis(edited, others)

    def competes(self, variant: str) -> bool:
        """Return whether the time of its pass may count as a result."""
        record = self.manifest.record(variant)
        return record.sound and not record.unjudged and not self.same_pass(variant)

    def variant(self, name: str) -> Variant:
        return self.manifest.record(name).variant

    def using(self, technique: str, assignment: Assignment) -> list[str]:
        """Return the measured variants that have an overlay with this technique."""
        return [name for name in self.measured if technique in assignment.techniques_of(self.variant(name))]

    def fastest_peer(self, shape: Shape | None, like: Profile | None = None) -> PeerKey | None:
        """Return PyTorch's fastest run at a shape; with `like`, in the precision nearest to that pass's."""
        keys = [key for key in self.peers if key.shape == shape]
        if like and like.arithmetic:
            matmul = like.costliest(MATMULS)  # which outweighs attention in PyTorch's time
            plain = like.arithmetic == [Arithmetic.FP32] or self.manifest.lacks_tf32
            plain = plain or bool(matmul and matmul.arithmetic is Arithmetic.FP32)
            peer = Peer.TORCH_FP32 if plain else Peer.TORCH_TF32
            in_halves = self.manifest.record(like.variant).pass_in_halves and not plain
            if in_halves and any(key.peer is Peer.TORCH_FP16 for key in keys):
                peer = Peer.TORCH_FP16
            keys = [key for key in keys if key.peer is peer]
        return min(keys, key=lambda key: self.peers[key].ms, default=None)

    def hidden_files(self, stack: str) -> list[tuple[str, str, str]]:
        """Return each file that an overlay changes and a later one replaces, with those two overlays."""
        merged, overlays = self.manifest.record(stack).files, self.variant(stack).overlays
        layers = {name: self.manifest.record(name) for name in overlays if name in self.variants}
        # The later file may be an unchanged copy of the baseline's.
        owners = {
            name: top
            for top, layer in layers.items()
            for name in merged
            if layer.files.get(name) == merged[name]
        }
        return [
            (name, lower.name, owners.get(name, overlays[-1]))
            for lower in layers.values()
            for name in lower.changed
            if name in merged and merged[name] != lower.files.get(name)
            if lower.origins.get(name) not in self.manifest.record(stack).stack.left_out
        ]

    def measuring_only(self, variants: Collection[str]) -> "Results":
        """Return these results without the other variants' timings and profiles, in every phase."""
        return replace(
            self,
            timings={key: timing for key, timing in self.timings.items() if key[0] in variants},
            profiles={key: profile for key, profile in self.profiles.items() if key[0] in variants},
            generation={phase: own.measuring_only(variants) for phase, own in self.generation.items()},
            window=self.window and self.window.measuring_only(variants),
        )

    def own_run(self, variant: str) -> "Results":
        return self.own_runs.get(variant, self)

    def run_with(self, variant: str, other: str) -> "Results":
        """Return the run that measured both, or else the first one's. A speedup comes from one run."""
        runs = self.own_run(variant), self.own_run(other)
        both = (run for run in runs if run is self or {variant, other} <= set(run.measured))
        return next(both, runs[0])

    def compare(self, variant: str, shape: Shape | None, over: str = BASELINE) -> Comparison:
        return Comparison(Side(self, over, shape), Side(self, variant, shape))

    def speedup(self, variant: str, shape: Shape | None, over: str = BASELINE) -> Speedup | None:
        """Return the speedup that may be quoted. If there is none, `compare` has the reason."""
        return self.compare(variant, shape, over).speedup

    def peer_speedup(self, key: PeerKey) -> Speedup | None:
        """Return PyTorch's speedup over the baseline."""
        run, base = self.peers_run or self, (BASELINE, key.shape)
        timed = base in self.timings and base in run.timings and key in run.peers
        return Speedup.of(run.timings[base], run.peers[key]) if timed else None

    def lead(self, variant: str, shape: Shape | None, over: str) -> Speedup | None:
        """Return its lead in a ranking. In a merge that may span two runs, whose drift is in the noise."""
        pair = self.compare(variant, shape, over)
        before, after = pair.timings or (pair.before.timing, pair.after.timing)
        return Speedup.of(before, after) if before and after else None

    def all_profiles_at(self, shape: Shape | None) -> list[Profile]:
        """Return each variant's profile, whatever its clock, and even if it is not right."""
        return [self.profiles[v, shape] for v in self.variants if (v, shape) in self.profiles]

    def profiles_at(self, shape: Shape | None) -> list[Profile]:
        """Return the right profiles that can be set against each other. Traces come before ncu's times."""
        found = [profile for profile in self.all_profiles_at(shape) if profile.right]
        first = min(found, key=lambda p: (not p.whole_pass, p.clock != "nsys"), default=None)
        return [profile for profile in found if first and self.comparable(first, profile)]

    def profiles_beside(self, variant: str, shape: Shape | None) -> list[Profile]:
        """Return the comparable profiles as the variant's own run measured them."""
        own = self.own_run(variant).profiles_at(shape)
        return [profile for profile in own if (profile.variant, shape) in self.profiles]

    def profiles_of(self, variant: str) -> list[Profile]:
        return [profile for (name, _), profile in self.profiles.items() if name == variant]

    def main_profiles(self, variant: str) -> list[Profile]:
        return [self.profiles[variant, s] for s in self.main_shapes if (variant, s) in self.profiles]

    def comparable(self, a: Profile, b: Profile) -> bool:
        return a is b or not mismatches(a, b, self.mixed_gpus)

    def ranking(self, shape: Shape | None) -> list[str]:
        """Return the variants that compete, fastest first: by the timer, or without timings by GPU time."""
        timed = {v: self.timings[v, shape].ms for v in self.variants if (v, shape) in self.timings}
        ms = timed or {profile.variant: profile.ms for profile in self.profiles_at(shape)}
        return sorted(filter(self.competes, ms), key=ms.__getitem__)

    def fastest(self, shape: Shape | None) -> Fastest | None:
        if not (ranking := self.ranking(shape)):
            return None
        best, *others = ranking
        leads = {other: self.lead(best, shape, other) for other in others}
        return Fastest(best, [other for other, lead in leads.items() if lead and lead.verdict != "faster"])

    def fastest_profile(self, shape: Shape | None) -> Profile | None:
        profiles = {profile.variant: profile for profile in self.profiles_at(shape)}
        return next((profiles[variant] for variant in self.ranking(shape) if variant in profiles), None)
