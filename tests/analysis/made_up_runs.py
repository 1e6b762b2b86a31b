"""Runs made up for the tests, as rows of the real schema, on a GPU that doesn't exist."""

from dataclasses import dataclass, field, replace

from sqlite_utils import Database

from gpt2_prof.analysis.loading import read_results
from gpt2_prof.core import Ceilings, ModelConfig, Shape
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.metrics import ACTIVE, ELAPSED, STALL_REASONS
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS, PARTS
from gpt2_prof.runs import tables
from gpt2_prof.runs.manifest import SANITIZERS, STEPS, Manifest, Settings, Step, VariantRecord
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workspace.assignment import BUNDLED, Assignment
from gpt2_prof.workspace.config import read_toml

ASSIGNMENT = Assignment.model_validate(read_toml(BUNDLED))
MODEL = ModelConfig(layers=3)
GPU = Gpu(name="Test GPU", sm_count=100, l2_bytes=40_000_000)
CEILINGS = Ceilings(dram=2e12, fp32=50e12, tf32=300e12, measured=True)
SMALL, LARGE = Shape(4, 64), Shape(4, 1024)
ATTENTION = ("layout", "qk", "softmax", "pv")
LAYER = (
    "layernorm",
    "qkv",
    "attention",
    "attproj",
    "residual",
    "layernorm",
    "fc",
    "gelu",
    "fcproj",
    "residual",
)
SITES = MATMULS[:-1]


@dataclass(frozen=True)
class Kernel:
    """By default a blameless kernel at half its floor's speed."""

    name: str = "kernel"
    over_floor: float = 2
    blocks: int = 4000
    tensor: float = 0
    l1: float = 55
    dram: float = 30
    occupancy: float = 50
    sectors: float = 4
    wavefronts: float = 1
    one_name: bool = False  # otherwise each part launches it under a name of its own
    more: dict = field(default_factory=dict)

    def ns(self, part, shape):
        work = PARTS["gelu" if part == "layout" else part].work(shape, MODEL)
        floor = CEILINGS.floor_ms(work, Arithmetic.TF32 if self.tensor else Arithmetic.FP32)
        return max(7000, round(1e6 * self.over_floor * floor))

    def counters(self, part, shape):
        ns = self.ns(part, shape)
        needed = PARTS["gelu" if part == "layout" else part].work(shape, MODEL).bytes
        stalls = {f"smsp__average_warps_issue_stalled_{r}_per_issue_active.ratio": 0.2 for r in STALL_REASONS}
        return stalls | {
            "smsp__average_warps_issue_stalled_long_scoreboard_per_issue_active.ratio": 5,
            "gpu__time_duration.sum": 3 * ns,  # unlike nsys's, so that a mix-up shows
            "l1tex__throughput" + ACTIVE: self.l1,
            "lts__throughput" + ELAPSED: 20,
            "gpu__dram_throughput" + ELAPSED: self.dram,
            "sm__pipe_tensor_cycles_active" + ACTIVE: self.tensor,
            "sm__pipe_fma_cycles_active" + ACTIVE: 20,
            "sm__throughput" + ELAPSED: max(20, self.tensor),
            "sm__warps_active" + ACTIVE: self.occupancy,
            "sm__cycles_active.avg": ns,
            "sm__cycles_elapsed.avg": ns,
            "dram__bytes_read.sum": needed,
            "dram__bytes_write.sum": 0,
            "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum": 1000 * self.over_floor,
            "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": 1000 * self.over_floor * self.sectors,
            "memory_l2_theoretical_sectors_global": 1000 * self.sectors,
            "memory_l2_theoretical_sectors_global_ideal": 4000,
            "memory_l1_wavefronts_shared": 9 * ns * self.wavefronts,
            "memory_l1_wavefronts_shared_ideal": 9 * ns,
            "launch__grid_size": self.blocks,
            **self.more,
        }


@dataclass(frozen=True)
class Variant:
    kernels: dict = field(default_factory=dict)  # by part, or by part and shape; the others are Kernel()
    gap_ns: int = 100
    host_call: str | None = None  # made in every matmul, while the GPU waits
    rounds: tuple = (1.0, 1.002, 0.998)
    states: dict = field(default_factory=dict)
    source: str = "a"
    precision: str | None = "fp32"
    layer: tuple = LAYER
    against: str = "baseline"

    def kernel(self, part, shape):
        return self.kernels.get((part, shape), self.kernels.get(part, Kernel()))

    def having(self, parts, kernel):
        return replace(self, kernels=self.kernels | dict.fromkeys(parts, kernel))


NAIVE = Kernel("naive", over_floor=60, l1=98, dram=1, occupancy=95, sectors=16)
PLAIN = (
    Variant()
    .having([*SITES, "qk", "pv"], NAIVE)
    .having(["softmax", "layernorm"], replace(NAIVE, over_floor=20))
)
TILED = PLAIN.having([*SITES, "qk", "pv"], Kernel("tiled", over_floor=1.3, occupancy=25))
TENSOR = PLAIN.having([*SITES, "qk", "pv"], Kernel("mma", over_floor=1.3, tensor=70))
LIBRARY = PLAIN.having([*SITES, "qk", "pv"], Kernel("gemm", over_floor=1.6, tensor=60))
REDUCED = PLAIN.having(["softmax", "layernorm"], Kernel("reduce", over_floor=1.2))
FIVE = {"baseline": PLAIN, "req_0": TILED, "req_1": TENSOR, "req_2": LIBRARY, "req_3": REDUCED}


def _pass_rows(name, variant, shape):
    rows, now, seen = {"launches": [], "api_calls": [], "counters": []}, 0, set()
    for index, site in enumerate(["encoder", *variant.layer * MODEL.layers, "layernorm", "logits"]):
        op = "matmul" if site in SITES else site
        key = {"variant": name, "shape": str(shape), "op": op, "site": site}
        place = key | {"pass_index": 0, "call_index": index}
        if variant.host_call and op == "matmul":
            rows["api_calls"].append(
                place | {"name": variant.host_call, "start_ns": now, "duration_ns": 300_000}
            )
            now += 300_000
        for part in ATTENTION if site == "attention" else [site]:
            if (kernel := variant.kernel(part, shape)) is None:
                continue
            suffix = "permute" if part == "layout" else part
            short = kernel.name if kernel.one_name else f"{kernel.name}_{suffix}"
            names, ns = {"kernel": short, "kernel_full": f"{short}(float *)"}, kernel.ns(part, shape)
            rows["api_calls"].append(place | {"name": "cudaLaunchKernel", "start_ns": now, "duration_ns": 50})
            now += variant.gap_ns
            launch = {
                "kind": "kernel",
                "start_ns": now,
                "duration_ns": ns,
                "count": 1,
                "blocks": kernel.blocks,
            }
            rows["launches"].append(place | names | launch | {"threads": 256})
            now += ns
            if part not in seen:
                seen.add(part)
                counters = kernel.counters(part, shape).items()
                rows["counters"] += [
                    key | names | {"launch_id": len(seen), "metric": m, "value": v} for m, v in counters
                ]
    rows["timings"] = [
        {"variant": name, "shape": str(shape), "round": number, "ms": now / 1e6 * drift * jitter}
        for number, drift in enumerate(variant.rounds)
        for jitter in (0.999, 1, 1.001)
    ]
    return rows


def made_up(variants, shapes=(SMALL, LARGE), without=(), gpu=GPU, **manifest):
    """`without` names tables to leave empty."""
    db, records = Database(memory=True), []
    tables.create_tables(db)

    def insert(table, rows):
        if table not in without:
            tables.insert(db, table, [{"phase": FORWARD} | row for row in rows])

    rates = {
        "dram_bytes_per_s": CEILINGS.dram,
        "fp32_flops_per_s": CEILINGS.fp32,
        "tf32_flops_per_s": CEILINGS.tf32,
    }
    insert("ceilings", [{"name": name, "value": value} for name, value in rates.items()])
    for name, variant in variants.items():
        steps = {step: variant.states.get(step, Step(state="passed")) for step in STEPS}
        records.append(
            VariantRecord(
                name=name,
                steps=steps,
                source_hash=variant.source,
                precision=variant.precision,
                against=variant.against,
            )
        )
        verdicts = {"passed": "clean", "failed": "failed", "unavailable": "incomplete"}
        insert(
            "sanitizers",
            [{"variant": name, "tool": t, "verdict": verdicts[steps[t].state]} for t in SANITIZERS],
        )
        for shape in shapes:
            for table, rows in _pass_rows(name, variant, shape).items():
                insert(table, rows)
    settings = Settings(shapes=list(shapes), model=MODEL)
    fields = {"tool_version": "0", "created": "2000-01-01T00:00:00", "settings": settings, "gpu": gpu}
    return read_results(Manifest(variants=records, **fields, **manifest), db)
