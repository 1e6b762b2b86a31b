"""Further optimizations, each bounded by arithmetic on the best kernels' measured times."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, Self

from gpt2_prof.analysis.changes import Combination, best_combination
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import PeerKey, Results
from gpt2_prof.analysis.timeline import Timeline
from gpt2_prof.core.peers import PEER_MODES, Peer
from gpt2_prof.core.shapes import Shape
from gpt2_prof.core.work import FLOAT, Work
from gpt2_prof.ops import MATMULS, PRODUCTS
from gpt2_prof.workspace.assignment import CUBLAS, Assignment

WORTHWHILE = 0.02  # of a pass


@dataclass(frozen=True)
class Basis:
    """The pass that a proposal would improve."""

    results: Results
    assignment: Assignment
    best: Combination

    @property
    def shape(self) -> Shape | None:
        return self.best.host.shape

    @property
    def idle_ms(self) -> float:
        timeline = self.best.host.timeline
        return timeline.idle_ms if timeline else 0.0

    @property
    def ms(self) -> float:
        return self.best.profile.ms + self.idle_ms

    def part(self, name: str) -> PartProfile | None:
        return self.best.profile.parts.get(name)

    def weight_bytes(self, part: PartProfile) -> float:
        n, k = self.results.manifest.settings.model.matmuls.get(part.name, (0, 0))
        return FLOAT * n * k * (part.calls or 0)


@dataclass(frozen=True)
class Bound:
    """The most that one proposal could save at one shape. Each kind adds the figures behind that."""

    basis: Basis
    ms: float
    key: ClassVar[str]  # its name in the notes file and the assignment
    prototype: ClassVar[str | None] = None  # its op in `gpt2prof bench`
    lossy: ClassVar[bool] = False  # it changes the model, so it ranks after those that don't
    last_resort: ClassVar[bool] = False

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        raise NotImplementedError

    @property
    def share(self) -> float:
        return self.ms / self.basis.ms


@dataclass(frozen=True)
class LastTokenLogits(Bound):
    key, prototype = "last-token-logits", "matmul-gather"
    shape: Shape
    logits_ms: float
    weight_bytes: float
    reading_ms: float

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        logits, ceilings = basis.part("logits"), basis.results.ceilings
        if not (logits and ceilings and basis.shape and basis.shape.T > 1):
            return None
        weights = basis.weight_bytes(logits)
        reading = 1000 * weights / ceilings.dram
        return cls(basis, logits.ms - reading, basis.shape, logits.ms, weights, reading)


@dataclass(frozen=True)
class SixteenBits(Bound):
    key = "bf16"
    products_ms: float
    costliest: PartProfile

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        products = [part for part in basis.best.profile.among(PRODUCTS) if part.tensor]
        ms = sum(part.ms for part in products)
        return cls(basis, ms / 2, ms, max(products, key=lambda part: part.ms)) if products else None


@dataclass(frozen=True)
class CudaGraph(Bound):
    key = "cuda-graphs"
    timeline: Timeline
    pytorch_gain: float | None  # from a graph, if that is clear

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        eager, graph = (
            basis.results.peers.get(PeerKey(Peer.TORCH_TF32, mode, basis.shape)) for mode in PEER_MODES
        )
        gain = eager.ms / graph.ms if eager and graph and eager.ms > 1.2 * graph.ms else None
        return cls(basis, basis.idle_ms, timeline, gain) if (timeline := basis.best.host.timeline) else None


@dataclass(frozen=True)
class FusedGelu(Bound):
    key = "fuse-gelu"
    work: Work | None

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        return cls(basis, gelu.ms, gelu.work) if (gelu := basis.part("gelu")) else None


@dataclass(frozen=True)
class FusedResidual(Bound):
    key = "fuse-residual-layernorm"
    layernorm_ms: float

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        residual, layernorm = basis.part("residual"), basis.part("layernorm")
        return cls(basis, residual.ms, layernorm.ms) if residual and layernorm else None


@dataclass(frozen=True)
class Int4Weights(Bound):
    key, prototype, lossy = "int4-weights", "matmul-int4", True
    matmuls_ms: float
    weight_bytes: float
    reading_ms: float

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        """The logits' weights stay as they are, since they are also the embeddings."""
        matmuls = [part for part in basis.best.profile.among(MATMULS) if part.name != "logits"]
        ceilings, weights = basis.results.ceilings, sum(map(basis.weight_bytes, matmuls))
        if not (ceilings and weights):
            return None
        reading, ms = 1000 * weights / ceilings.dram, sum(part.ms for part in matmuls)
        return cls(basis, min(ms, reading) * 7 / 8, ms, weights, reading)


class SharedOutput(Bound):
    key, prototype = "shared-output", "matmul-shared-output"

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        return cls(basis, layout.ms) if (layout := basis.part("layout")) else None


@dataclass(frozen=True)
class Cutlass(Bound):
    key = "cutlass"
    matmuls_ms: float
    floor_ms: float
    flops_per_s: float
    ceiling: float

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        """Only where no library has shown what tuning can reach."""
        ceilings, matmuls = basis.results.ceilings, basis.best.profile.among(MATMULS)
        if basis.results.using(CUBLAS, basis.assignment):
            return None
        if not (ceilings and ceilings.tf32 and matmuls and all(p.work and p.calls for p in matmuls)):
            return None
        ms = sum(part.ms for part in matmuls)
        floor = sum((ceilings.floor_ms(p.work, True) or 0) * (p.calls or 0) for p in matmuls if p.work)
        rate = sum((part.flops_per_s or 0) * part.ms for part in matmuls) / ms
        return cls(basis, ms - floor, ms, floor, rate, ceilings.tf32)


@dataclass(frozen=True)
class SeveralGpus(Bound):
    key, last_resort = "several-gpus", True
    batch: int

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        batch = basis.shape.B if basis.shape else 1
        return cls(basis, basis.best.profile.ms * (batch // 2) / batch, batch)


CATALOGUE: tuple[type[Bound], ...] = (
    *(LastTokenLogits, SixteenBits, CudaGraph, FusedGelu, FusedResidual),
    *(Int4Weights, SharedOutput, Cutlass, SeveralGpus),
)


@dataclass(frozen=True)
class Proposal:
    bounds: Sequence[Bound]  # of one kind, at each shape

    @property
    def best(self) -> Bound:
        return max(self.bounds, key=lambda bound: bound.share)


def bases_of(results: Results, assignment: Assignment) -> list[Basis]:
    combinations = (best_combination(results, shape) for shape in results.main_shapes)
    return [Basis(results, assignment, best) for best in combinations if best and best.host.whole_pass]


def candidates(bases: Sequence[Basis], barred: Sequence[str]) -> list[Proposal]:
    """Every kind that could save time in this run, by its mean share of a pass."""
    bounds = (
        [b for basis in bases if (b := kind.of(basis)) and b.ms > 0]
        for kind in CATALOGUE
        if kind.key not in barred
    )
    return sorted(
        (Proposal(found) for found in bounds if found),
        key=lambda p: (p.best.last_resort, p.best.lossy, -fmean(bound.share for bound in p.bounds)),
    )


def choose(ranked: Sequence[Proposal], fewest: int, most: int) -> list[Proposal]:
    worthwhile = [p for p in ranked if p.best.share >= WORTHWHILE and not p.best.last_resort]
    return (worthwhile if len(worthwhile) >= fewest else list(ranked[: max(0, fewest)]))[: max(0, most)]
