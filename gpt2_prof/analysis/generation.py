"""What a run measured of generating text: its rates, its floors, and what sets the pace."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product, starmap
from statistics import geometric_mean

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import PeerKey, Results
from gpt2_prof.core import Peer, Shape, Timing
from gpt2_prof.ops import attention
from gpt2_prof.runs.checks import Check
from gpt2_prof.workloads.generate import (
    COMPETITION,
    DECODE,
    GENERATE,
    PREFILL,
    SEQUENCE,
    Method,
    decode_work,
    has_competition,
    plan,
)

Contender = str | Peer  # a variant, or PyTorch in a CUDA graph
ATTENTION_PARTS = [part.name for part in attention.OP.parts]
KERNEL_BOUND, HOST_BOUND = 0.2, 0.5  # below and from these shares of a step with the GPU idle
REALLOCATION_BOUND = 0.1  # of a sequence


@dataclass(frozen=True)
class Rate:
    tokens_per_s: float
    estimated: bool


@dataclass(frozen=True)
class Reallocation:
    variant: str
    shape: Shape
    ms: float
    share: float


@dataclass(frozen=True)
class GenerationResults:
    """A run's figures for generation. Only a case with the right logits has a time."""

    results: Results  # of the forward pass

    @property
    def asked(self) -> list[Shape]:
        return self.results.manifest.settings.workloads.get(GENERATE, [])

    def planned(self, phase: str, batch: int | None = None) -> list[Shape]:
        cases = plan(self.asked, self.results.manifest.settings.model)
        shapes = [shape for own, shape in cases if own == phase and batch in (None, shape.B)]
        return sorted(shapes, key=lambda shape: shape.length) if phase == DECODE else shapes

    @property
    def sequences(self) -> list[Shape]:
        """The sequences that were asked for, apart from the competition's cases."""
        return [s for s in self.asked if not (has_competition(self.asked) and s in COMPETITION)]

    @property
    def methods(self) -> dict[str, Method]:
        return {v.name: v.generation for v in self.results.manifest.variants if v.generation}

    @property
    def timed(self) -> list[str]:
        having = {variant for phase in self.results.generation.values() for variant, _ in phase.timings}
        return [variant for variant in self.methods if variant in having]

    @property
    def cached(self) -> list[str]:
        return [variant for variant in self.timed if self.methods[variant].has_cache]

    @property
    def peers(self) -> list[Peer]:
        return list(dict.fromkeys(key.peer for run in self.results.generation.values() for key in run.peers))

    def of_run(self, variant: str) -> "GenerationResults":
        """Return the results that a variant can be set against: in a merge, only those of its own run."""
        return GenerationResults(self.results.own_run(variant))

    def pads_to_final_length(self, variant: str) -> bool:
        """Return whether its `gpt2_forward` keeps the T of its first call, which slows a whole sequence."""
        recomputes = self.methods.get(variant) is Method.RECOMPUTE
        return recomputes and not self.results.manifest.record(variant).resizes

    def checks(self, variant: str) -> list[Check]:
        return [check for check in self.results.checks[variant] if check.op == GENERATE]

    def timing(self, who: Contender, phase: str, shape: Shape) -> Timing | None:
        measured = self.results.generation[phase]
        if isinstance(who, Peer):
            return measured.peers.get(PeerKey(who, "graph", shape))
        return measured.timings.get((who, shape))

    def first_token(self, who: Contender, shape: Shape) -> Timing | None:
        return self.timing(who, PREFILL, Shape(shape.B, shape.T, 1))

    def rate(self, who: Contender, shape: Shape) -> Rate | None:
        """Return the tokens per second, with the prompt's time included, as the course counts."""
        estimated = (who, shape) in self.results.generation[SEQUENCE].estimated
        timing = self.timing(who, SEQUENCE, shape)
        return Rate(1000 * shape.B * shape.new / timing.ms, estimated) if timing else None

    def any_estimated(self, shapes: Iterable[Shape], contenders: Iterable[Contender] | None = None) -> bool:
        """Return whether any of these rates rests on sampled steps. By default, every variant's counts."""
        rates = starmap(self.rate, product(self.methods if contenders is None else contenders, shapes))
        return any(rate and rate.estimated for rate in rates)

    def score(self, who: Contender) -> Rate | None:
        """Return the geometric mean of the competition's cases, if all of them have a time."""
        rates = [rate for shape in COMPETITION if (rate := self.rate(who, shape))]
        if len(rates) < len(COMPETITION):
            return None
        return Rate(geometric_mean(r.tokens_per_s for r in rates), any(r.estimated for r in rates))

    def headline_rate(self, who: Contender) -> Rate | None:
        return self.rate(who, self.sequences[0]) if self.sequences else self.score(who)

    @property
    def ranking(self) -> list[str]:
        """The sound variants, fastest first."""
        rates = {v: rate for v in self.timed if v in self.results.sound and (rate := self.headline_rate(v))}
        return sorted(rates, key=lambda variant: -rates[variant].tokens_per_s)

    def peer_for(self, variant: str) -> Peer | None:
        """Return the PyTorch run that has the precision of the variant's own products."""
        profiles = self.results.main_profiles(variant)
        key = self.results.fastest_peer(profiles[-1].shape, like=profiles[-1]) if profiles else None
        record = self.results.manifest.record(variant)
        by_build = Peer.of("torch", "fp16" if record.pass_in_halves else record.precision or "fp32")
        return next((peer for peer in (key and key.peer, by_build, *self.peers) if peer in self.peers), None)

    def floor_ms(self, shape: Shape) -> float | None:
        """Return a decode step's floor: FP32 weights and cache, read once at DRAM's ceiling."""
        ceilings, model = self.results.ceilings, self.results.manifest.settings.model
        return 1000 * decode_work(shape, model).bytes / ceilings.dram if ceilings else None

    def profiles(self, variant: str, phase: str) -> list[Profile]:
        """Return its right profiles in one phase, the shortest context first."""
        found = (p for p in self.results.generation[phase].profiles_of(variant) if p.right)
        return sorted(found, key=lambda profile: profile.shape.length if profile.shape else 0)

    def traced_step(self, variant: str) -> Profile | None:
        """Return its traced decode step at the shortest context, where the host matters most."""
        return next((p for p in self.profiles(variant, DECODE) if p.timeline and p.timed_ms), None)

    def reallocation(self, variant: str) -> Reallocation | None:
        """Return the time that it spends on resizing, in the sequence where that weighs most."""
        sequences = self.results.generation[SEQUENCE]
        found = (
            Reallocation(variant, shape, ms, ms / sequences.timings[name, shape].ms)
            for (name, shape), ms in sequences.reallocation_ms.items()
            if name == variant and shape and (name, shape) in sequences.timings
        )
        resizes = self.results.manifest.record(variant).resizes
        return max(found, key=lambda reallocation: reallocation.share, default=None) if resizes else None


def idle_share(step: Profile) -> float:
    """Return the share of a timed step with the GPU idle, also before and after its launches."""
    return max(0.0, 1 - step.busy_ms / step.pass_ms)


def where_it_waits(step: Profile) -> str:
    """Return the words that follow "the GPU waits" for a traced step."""
    assert step.timeline
    for work in step.host_work:
        if step.idle_ms_in(work) > 0.5 * idle_share(step) * step.pass_ms:
            return f"mostly around {work.count:,} `{work.call}` calls"
    return f"between {len(step.timeline.launches):,} launches"
