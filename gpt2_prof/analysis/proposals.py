"""Further optimizations, each bounded by arithmetic on the best kernels' measured times."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from statistics import fmean

from gpt2_prof.analysis.changes import Combination, best_combination
from gpt2_prof.analysis.diagnosis import launch_gaps
from gpt2_prof.analysis.flaws import after_repairs_ms
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import FLOAT, Shape
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS, PARTS, PRODUCTS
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
    def ms(self) -> float:
        return self.best.profile.pass_ms

    def parts(self, *names: str) -> list[PartProfile]:
        return self.best.profile.among(names)

    def after_repairs_ms(self, parts: Sequence[PartProfile]) -> float:
        return sum(after_repairs_ms(part, self.results) for part in parts)

    def weight_bytes(self, parts: Sequence[PartProfile]) -> float:
        matmuls = self.results.manifest.settings.model.matmuls
        return sum(FLOAT * math.prod(matmuls.get(part.name, [0])) * (part.calls or 0) for part in parts)

    def reading_ms(self, parts: Sequence[PartProfile]) -> float | None:
        """For their weights to come from DRAM."""
        ceilings = self.results.ceilings
        return 1000 * self.weight_bytes(parts) / ceilings.dram if ceilings else None


@dataclass(frozen=True)
class Bound:
    """The most that one proposal could save at one shape, beyond what plain repairs would."""

    basis: Basis
    profiled_ms: float
    parts: Sequence[PartProfile] = ()  # those that it would change

    @property
    def ms(self) -> float:
        return self.basis.best.profile.within_pass(self.profiled_ms)

    @property
    def left_ms(self) -> float:
        return self.basis.after_repairs_ms(self.parts)

    @property
    def share(self) -> float:
        return self.ms / self.basis.ms

    @property
    def cost_ms(self) -> float:
        return sum(part.ms for part in self.parts)


def _removing(name: str, basis: Basis) -> Bound:
    return Bound(basis, basis.after_repairs_ms(basis.parts(name)), basis.parts(name))


def _last_token_logits(basis: Basis) -> Bound | None:
    logits = basis.parts("logits")
    if not (logits and basis.shape and basis.shape.T > 1) or (reading := basis.reading_ms(logits)) is None:
        return None
    return Bound(basis, basis.after_repairs_ms(logits) - reading, logits)


def _sixteen_bits(basis: Basis) -> Bound | None:
    """For the products in TF32, and for cuBLAS's, which one call turns to TF32."""
    if basis.results.manifest.lacks_tf32:
        return None
    wide = (Arithmetic.TF32, Arithmetic.TENSOR)
    products = [p for p in basis.parts(*PRODUCTS) if p.arithmetic in wide or (p.in_library and not p.tensor)]
    return Bound(basis, basis.after_repairs_ms(products) / 2, products)


def _int4_weights(basis: Basis) -> Bound:
    """The logits' weights stay as they are, since they are also the embeddings."""
    matmuls = [part for part in basis.parts(*MATMULS) if part.name != "logits"]
    return Bound(basis, min(basis.after_repairs_ms(matmuls), basis.reading_ms(matmuls) or 0) * 7 / 8, matmuls)


def _cutlass(basis: Basis) -> Bound | None:
    """Only where no library has shown what tuning can reach."""
    ceilings, matmuls = basis.results.ceilings, basis.parts(*MATMULS)
    if basis.results.using(CUBLAS, basis.assignment) or any(part.in_library for part in matmuls):
        return None
    if not (ceilings and ceilings.tf32 and all(part.work and part.calls for part in matmuls)):
        return None
    floor = sum((ceilings.floor_ms(p.work, Arithmetic.TF32) or 0) * (p.calls or 0) for p in matmuls if p.work)
    return Bound(basis, basis.after_repairs_ms(matmuls) - floor, matmuls)


def _cuda_graph(basis: Basis) -> Bound | None:
    if (timeline := basis.best.host.timeline) and timeline.graph_launches:
        return None
    return Bound(basis, gaps.idle_ms) if (gaps := launch_gaps(basis.best.host)) else None


def _several_gpus(basis: Basis) -> Bound:
    batch = basis.shape.B if basis.shape else 1
    return Bound(basis, basis.after_repairs_ms(basis.parts(*PARTS)) * (batch // 2) / batch)


class Idea(StrEnum):
    """By its name in the notes file and the assignment."""

    LAST_TOKEN_LOGITS = "last-token-logits"
    BF16 = "bf16"
    CUDA_GRAPHS = "cuda-graphs"
    FUSE_GELU = "fuse-gelu"
    FUSE_RESIDUAL = "fuse-residual-layernorm"
    INT4_WEIGHTS = "int4-weights"  # it changes the model, so it ranks after those that don't
    SHARED_OUTPUT = "shared-output"
    CUTLASS = "cutlass"
    SEVERAL_GPUS = "several-gpus"  # the last resort


CATALOGUE: dict[Idea, Callable[[Basis], Bound | None]] = {
    Idea.LAST_TOKEN_LOGITS: _last_token_logits,
    Idea.BF16: _sixteen_bits,
    Idea.CUDA_GRAPHS: _cuda_graph,
    Idea.FUSE_GELU: partial(_removing, "gelu"),
    Idea.FUSE_RESIDUAL: lambda basis: _removing("residual", basis) if basis.parts("layernorm") else None,
    Idea.INT4_WEIGHTS: _int4_weights,
    Idea.SHARED_OUTPUT: partial(_removing, "layout"),
    Idea.CUTLASS: _cutlass,
    Idea.SEVERAL_GPUS: _several_gpus,
}


@dataclass(frozen=True)
class Proposal:
    idea: Idea
    bounds: Sequence[Bound]  # at each shape

    @property
    def best(self) -> Bound:
        return max(self.bounds, key=lambda bound: bound.share)

    @property
    def last_resort(self) -> bool:
        return self.idea is Idea.SEVERAL_GPUS


def bases_of(results: Results, assignment: Assignment) -> list[Basis]:
    combinations = (best_combination(results, shape) for shape in results.main_shapes)
    return [Basis(results, assignment, best) for best in combinations if best and best.host.whole_pass]


def candidates(bases: Sequence[Basis], barred: Sequence[str]) -> list[Proposal]:
    """Every kind that could save time in this run, by its mean share of a pass."""
    allowed = {idea: bound for idea, bound in CATALOGUE.items() if idea not in barred}
    found = (Proposal(idea, [b for b in map(of, bases) if b and b.ms > 0]) for idea, of in allowed.items())
    return sorted(
        (proposal for proposal in found if proposal.bounds),
        key=lambda p: (p.last_resort, p.idea is Idea.INT4_WEIGHTS, -fmean(b.share for b in p.bounds)),
    )


def choose(ranked: Sequence[Proposal], fewest: int, most: int) -> list[Proposal]:
    worthwhile = [p for p in ranked if p.best.share >= WORTHWHILE and not p.last_resort]
    return (worthwhile if len(worthwhile) >= fewest else list(ranked[: max(0, fewest)]))[: max(0, most)]
