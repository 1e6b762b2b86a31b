"""Further optimizations, each bounded by arithmetic on the best kernels' measured times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from gpt2_prof.analysis.changes import Combination, best_combination
from gpt2_prof.analysis.diagnosis import NEAR_FLOOR
from gpt2_prof.analysis.profile import Part
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.words import (
    at,
    counted,
    duration,
    flop_rate,
    listed,
    named,
    percent,
    scientific,
    sentences,
    size,
    times,
)
from gpt2_prof.analysis.work import FLOAT, MATMULS, PRODUCTS
from gpt2_prof.core.model import Shape
from gpt2_prof.core.precision import LOGITS_RMSE
from gpt2_prof.workspace.assignment import Assignment

WORTHWHILE = 0.02  # of a pass


@dataclass(frozen=True)
class Basis:
    """The pass that a proposal would improve."""

    results: Results
    assignment: Assignment
    best: Combination

    @property
    def shape(self) -> str | None:
        return self.best.host.shape

    @property
    def idle_ms(self) -> float:
        timeline = self.best.host.timeline
        return timeline.idle_ms if timeline else 0.0

    @property
    def ms(self) -> float:
        return self.best.profile.ms + self.idle_ms

    def part(self, name: str) -> Part | None:
        return self.best.profile.parts.get(name)

    def weight_bytes(self, part: Part) -> float:
        n, k = self.results.manifest.settings.model.matmuls.get(part.name, (0, 0))
        return FLOAT * n * k * (part.calls or 0)

    def cost(self, ms: float) -> str:
        return f"{duration(ms)}{at(self.shape)}, {percent(ms / self.ms)} of the pass"


@dataclass(frozen=True)
class Case:
    """For a proposal at one shape."""

    saves_ms: float
    evidence: str
    bound: str  # how saves_ms was reached
    risk: str | None = None  # what this run adds to the entry's


@dataclass(frozen=True)
class Entry:
    key: str
    label: str  # for a chart
    title: str
    case: Callable[[Basis], Case | None]
    plan: str
    risk: str
    check: str
    prototype: str | None = None  # its op in `gpt2prof bench`
    lossy: bool = False  # it changes the model, so it ranks after those that don't
    last_resort: bool = False


@dataclass(frozen=True)
class Gain:
    shape: str | None
    ms: float
    share: float
    case: Case


@dataclass(frozen=True)
class Proposal:
    entry: Entry
    gains: Sequence[Gain]

    @property
    def mean_share(self) -> float:
        return fmean(gain.share for gain in self.gains)

    @property
    def best(self) -> Gain:
        return max(self.gains, key=lambda gain: gain.share)


def last_token_case(basis: Basis) -> Case | None:
    logits, ceilings = basis.part("logits"), basis.results.ceilings
    if not (logits and ceilings and basis.shape) or (shape := Shape.parse(basis.shape)).T == 1:
        return None
    weights = basis.weight_bytes(logits)
    reading = 1000 * weights / ceilings.dram
    evidence = (
        f"The logits matmul takes {basis.cost(logits.ms)}. It scores the vocabulary at all {shape.tokens:,} "
        f"positions, and generating text reads only the last of each sequence: {counted(shape.B, 'row')}."
    )
    bound = (
        f"The {size(weights)} of weights must still be read, which takes {duration(reading)} at DRAM's "
        "ceiling."
    )
    return Case(logits.ms - reading, evidence, bound)


def bf16_case(basis: Basis) -> Case | None:
    products = [part for part in basis.best.profile.among(PRODUCTS) if part.tensor]
    if not products:
        return None
    ms, top = sum(part.ms for part in products), max(products, key=lambda part: part.ms)
    near = None
    if top.of_floor and NEAR_FLOOR <= top.of_floor <= 1:
        near = (
            f"The costliest already runs at {percent(top.of_floor)} of its floor's speed, so tuning has "
            "little left to give."
        )
    evidence = sentences(f"The products on tensor cores take {basis.cost(ms)}.", near)
    bound = (
        "Sixteen bits double the tensor rate and halve the bytes, so at today's efficiency that time halves."
    )
    risk = None
    if rmse := basis.results.logits_rmse(top.variant):
        side = "over" if 8 * rmse > LOGITS_RMSE else "within"
        risk = (
            f"Eight times {named(top.variant)}'s RMSE on this run's logits is {scientific(8 * rmse)}, "
            f"{side} the course's limit of "
            f"{LOGITS_RMSE}{', so try FP16 first' if side == 'over' else ''}."
        )
    return Case(ms / 2, evidence, bound, risk)


def graphs_case(basis: Basis) -> Case | None:
    timeline = basis.best.host.timeline
    if not (timeline and basis.idle_ms):
        return None
    evidence = (
        f"Between {named(basis.best.host.variant)}'s {len(timeline.launches):,} launches the GPU is idle for "
        f"{basis.cost(basis.idle_ms)}."
    )
    eager, graph = (
        basis.results.peers.get((f"PyTorch TF32, {mode}", basis.shape)) for mode in ("eager", "CUDA graph")
    )
    if eager and graph and eager.ms > 1.2 * graph.ms:
        evidence += (
            f" PyTorch, which launches from Python, gains {times(eager.ms / graph.ms)} from a graph at this "
            "shape."
        )
    bound = "At best every gap in the trace closes; without a tracer the gaps are likely to be smaller."
    if basis.best.borrowed:
        bound += " They also come from a slower pass, which gave the host more time to queue launches."
    risk = None
    if timeline.host_work:
        calls = listed(f"`{name}`" for name in list(timeline.host_work.calls)[:3])
        risk = f"This pass calls {calls} inside its ops; take that out first, which may itself close gaps."
    return Case(basis.idle_ms, evidence, bound, risk)


def gelu_case(basis: Basis) -> Case | None:
    if not (gelu := basis.part("gelu")):
        return None
    traffic = (
        f" It rereads and rewrites the {size(gelu.work.bytes / 2)} that the fc matmul has just stored."
        if gelu.work
        else ""
    )
    bound = "At best the whole kernel disappears, and its arithmetic hides behind the matmul's."
    return Case(gelu.ms, f"GELU takes {basis.cost(gelu.ms)}.{traffic}", bound)


def residual_case(basis: Basis) -> Case | None:
    residual, layernorm = basis.part("residual"), basis.part("layernorm")
    if not (residual and layernorm):
        return None
    evidence = (
        f"The residual adds take {basis.cost(residual.ms)}, and the layernorms {duration(layernorm.ms)}. "
        "Each add is followed by a layernorm that reads back what it wrote."
    )
    bound = "At best the add's own time disappears; the pair's traffic falls only from five tensors to four."
    return Case(residual.ms, evidence, bound)


def int4_case(basis: Basis) -> Case | None:
    matmuls = [
        part for part in basis.best.profile.among(MATMULS) if part.name != "logits"
    ]  # also the embedding
    ceilings = basis.results.ceilings
    weights = sum(map(basis.weight_bytes, matmuls))
    if not (ceilings and weights):
        return None
    reading, ms = 1000 * weights / ceilings.dram, sum(part.ms for part in matmuls)
    evidence = (
        f"The layers read {size(weights)} of weights, however few the tokens. At DRAM's ceiling that takes "
        f"{duration(reading)} of their matmuls' {duration(ms)}{at(basis.shape)}."
    )
    bound = (
        "Four bits in place of 32 remove seven eighths of that traffic; faster 16-bit arithmetic is not "
        "counted."
    )
    return Case(min(ms, reading) * 7 / 8, evidence, bound)


def shared_output_case(basis: Basis) -> Case | None:
    if not (layout := basis.part("layout")):
        return None
    evidence = f"Permuting the heads apart and back computes nothing, and takes {basis.cost(layout.ms)}."
    return Case(layout.ms, evidence, "At best all of those copies disappear.")


def cutlass_case(basis: Basis) -> Case | None:
    """Only where no library has shown what tuning can reach."""
    results, matmuls = basis.results, basis.best.profile.among(MATMULS)
    if any("cublas" in basis.assignment.techniques_of(variant) for variant in results.sound):
        return None
    if not (
        results.ceilings and results.ceilings.tf32 and matmuls and all(p.work and p.calls for p in matmuls)
    ):
        return None
    ms = sum(part.ms for part in matmuls)
    floor = sum((results.ceilings.floor_ms(p.work, True) or 0) * (p.calls or 0) for p in matmuls if p.work)
    rate = sum((part.flops_per_s or 0) * part.ms for part in matmuls) / ms
    evidence = (
        f"The matmuls take {basis.cost(ms)}, at {flop_rate(rate)} of a possible "
        f"{flop_rate(results.ceilings.tf32)} in TF32."
    )
    return Case(ms - floor, evidence, f"No kernel can go below their TF32 floor of {duration(floor)}.")


def several_gpus_case(basis: Basis) -> Case | None:
    if not basis.shape or (batch := Shape.parse(basis.shape).B) < 2:
        return None
    evidence = f"The {batch} sequences{at(basis.shape)} never exchange data."
    bound = f"With two GPUs the busier one keeps {(batch + 1) // 2} of them."
    return Case(basis.best.profile.ms * (batch // 2) / batch, evidence, bound)


CATALOGUE = (
    Entry(
        "last-token-logits",
        "last-token logits",
        "Compute logits for the last token only",
        last_token_case,
        plan="Give the final matmul a list of row indices, b·T + T − 1 for each sequence b, and gather "
        "those rows as it loads its tiles, so that no copy is needed.",
        risk="Scoring a text needs every position's logits, and so do tests that compare them all; keep "
        "the full path behind a flag.",
        check="The gathered rows must match the same rows of the full output.",
        prototype="matmul-gather",
    ),
    Entry(
        "bf16",
        "16-bit operands",
        "Run the products in 16 bits: BF16 or FP16",
        bf16_case,
        plan="Convert the weights once, at load. Have layernorm, GELU and softmax write 16-bit values, "
        "multiply those on tensor cores into FP32 sums, and keep the residual stream in FP32.",
        risk="FP16 has TF32's 10 fraction bits, but overflows past 65,504. BF16 can't overflow there, but "
        "has 7 bits, so its rounding errors are about eight times larger.",
        check="Convert one matmul at a time and watch the logits' RMSE; in ncu, its DRAM reads should halve.",
    ),
    Entry(
        "cuda-graphs",
        "CUDA graph",
        "Replay the pass as a CUDA graph",
        graphs_case,
        plan="Move all launches to one stream, record a pass with `cudaStreamBeginCapture`, and replay it "
        "with one `cudaGraphLaunch`. Keep a graph for each shape, and copy the tokens in before the "
        "replay.",
        risk="A graph freezes pointers and sizes, and capture fails on `cudaMalloc` or a synchronize. "
        "Generation changes T at every step, so T must be padded to a few sizes.",
        check="The logits must not change by a single bit. Trace with `--cuda-graph-trace=node` and measure "
        "the gaps again.",
    ),
    Entry(
        "fuse-gelu",
        "GELU in the matmul",
        "Fuse bias and GELU into the fc matmul",
        gelu_case,
        plan="Apply the bias and GELU to each sum while it is still in a register, just before the store. "
        "With cuBLASLt, ask for `CUBLASLT_EPILOGUE_GELU_BIAS`.",
        risk="The tanh lengthens the end of each tile, when no product is under way, and it needs "
        "registers; a kernel with one block on an SM may give back part of the gain.",
        check="Compare with the unfused pair, and see in nsys that the fc matmul grew by less than GELU "
        "took.",
    ),
    Entry(
        "fuse-residual-layernorm",
        "residual in layernorm",
        "Fuse each residual add into the next layernorm",
        residual_case,
        plan="Let the threads that own a row add the two inputs into registers, store that sum for the next "
        "residual, reduce it to its mean and variance, and store the normalised row.",
        risk="The two ops are separate calls today, so `gpt2.cuh` must change along with the kernels.",
        check="Both outputs must match the unfused pair's, with two launches fewer in each layer.",
    ),
    Entry(
        "int4-weights",
        "int4 weights",
        "Store the weights in four bits",
        int4_case,
        plan="Quantize each row offline, with one scale for each group of inputs. Unpack to FP16 in "
        "registers, multiply with FP16 activations on tensor cores, and accumulate in FP32.",
        risk="This changes the model, so it can't meet the course's limits on the logits; and it pays only "
        "while there are few tokens.",
        check="Test the kernel against the dequantized weights, and the model by its next-token agreement "
        "with FP32.",
        prototype="matmul-int4",
        lossy=True,
    ),
    Entry(
        "shared-output",
        "no head permutes",
        "Project straight from the heads",
        shared_output_case,
        plan="Read Q, K and V in place through strides. Then write the projection as a sum of one product "
        "for each head, all adding into the same output tile in a fixed order.",
        risk="Batched cuBLAS leaves overlapping outputs undefined, so this needs a kernel of its own.",
        check="The result must match the permuted path, and repeat bit for bit.",
        prototype="matmul-shared-output",
    ),
    Entry(
        "cutlass",
        "CUTLASS matmuls",
        "Build the matmuls from CUTLASS",
        cutlass_case,
        plan="Instantiate CUTLASS's TF32 GEMM with a multi-stage pipeline and the bias in the epilogue, "
        "once for few rows and once for many.",
        risk="Its fast kernels need 16-byte alignment, which the course's activations don't always have.",
        check="Verify at a ragged shape such as 1×35, then compare each matmul's TFLOP/s with cuBLAS's.",
    ),
    Entry(
        "several-gpus",
        "two GPUs",
        "Split the batch over two GPUs",
        several_gpus_case,
        plan="Copy the weights to each GPU once, and let one host thread for each run half of the sequences.",
        risk="It doubles the hardware, and half a batch fills each GPU less well.",
        check="The joined logits must match one GPU's, and nsys must show the two passes overlap.",
        last_resort=True,
    ),
)


def bases_of(results: Results, assignment: Assignment) -> list[Basis]:
    combinations = (best_combination(results, shape) for shape in results.main_shapes)
    return [Basis(results, assignment, best) for best in combinations if best and best.host.whole_pass]


def candidates(bases: Sequence[Basis], barred: Sequence[str]) -> list[Proposal]:
    """Every entry that this run gives a case for, by the mean share of a pass that it could save."""
    found = []
    for entry in (entry for entry in CATALOGUE if entry.key not in barred):
        cases = [(basis, case) for basis in bases if (case := entry.case(basis)) and case.saves_ms > 0]
        if cases:
            found.append(Proposal(entry, [Gain(b.shape, c.saves_ms, c.saves_ms / b.ms, c) for b, c in cases]))
    return sorted(
        found, key=lambda proposal: (proposal.entry.last_resort, proposal.entry.lossy, -proposal.mean_share)
    )


def choose(ranked: Sequence[Proposal], fewest: int, most: int) -> list[Proposal]:
    worthwhile = [p for p in ranked if p.best.share >= WORTHWHILE and not p.entry.last_resort]
    return (worthwhile if len(worthwhile) >= fewest else list(ranked[: max(0, fewest)]))[: max(0, most)]
