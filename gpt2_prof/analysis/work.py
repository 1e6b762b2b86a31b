"""The parts of a forward pass, the least work each needs, and the ceilings that turn work into a floor."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpt2_prof.core.model import ModelConfig, Shape

FLOAT = 4

MATMULS = ("qkv", "attproj", "fc", "fcproj", "logits", "matmul")
PRODUCTS = (*MATMULS, "qk", "pv", "attention")
PARTS = (
    *MATMULS,
    "qk",
    "softmax",
    "pv",
    "layout",
    "attention",
    "layernorm",
    "gelu",
    "residual",
    "encoder",
    "other",
)

# Each part as a chart labels it, and as a sentence names it.
_NAMES = {
    "matmul": ("matmul", "the matmul"),
    "qk": ("attention QKᵀ", "attention's QKᵀ"),
    "pv": ("attention PV", "attention's PV"),
    "layout": ("head permutes", "the permuting of heads"),
    "gelu": ("GELU", "GELU"),
    "residual": ("residual", "the residual add"),
    "encoder": ("encoder", "the encoder"),
    "other": ("other work", "the work outside any known op"),
} | {site: (f"{site} matmul", f"the {site} matmul") for site in MATMULS[:-1]}

# Parts that are usually changed together. An attention that can't be split is its own group.
GROUPS = {
    "matmuls": MATMULS,
    "attention products": ("qk", "pv", "layout"),
    "attention": ("attention",),
    "softmax": ("softmax",),
    "layernorm": ("layernorm",),
    "elementwise ops": ("gelu", "residual", "encoder"),
    "other work": ("other",),
}


def label(part: str) -> str:
    return _NAMES.get(part, (part, part))[0]


def short_label(part: str) -> str:
    return label(part).removeprefix("attention ").removesuffix(" matmul")


def noun(part: str) -> str:
    return _NAMES.get(part, (part, part))[1]


def group_of(part: str) -> str:
    return next(group for group, parts in GROUPS.items() if part in parts)


def group_noun(group: str) -> str:
    return f"the {group}" if group.endswith("s") else group


@dataclass(frozen=True)
class Work:
    """One call's useful arithmetic, and its bytes if every input is read and every output written once."""

    flops: float
    bytes: float


def work_of(part: str, shape: Shape, model: ModelConfig) -> Work | None:
    """None for a part that the model's arithmetic doesn't call for, or whose size isn't known."""
    rows, c = shape.tokens, model.channels
    if part in model.matmuls:
        n, k = model.matmuls[part]
        return Work(2 * rows * n * k, FLOAT * (rows * k + n * k + rows * n))
    values = rows * c
    scores = shape.B * model.heads * shape.T * (shape.T + 1) / 2  # causal: on and below the diagonal
    product = Work(2 * scores * c / model.heads, FLOAT * (2 * values + scores))
    return {
        "qk": product,
        "pv": product,
        "softmax": Work(5 * scores, FLOAT * 2 * scores),
        "attention": Work(2 * product.flops, FLOAT * 4 * values),
        "layernorm": Work(8 * values, FLOAT * (2 * values + 2 * c)),
        "gelu": Work(9 * 4 * values, FLOAT * 2 * 4 * values),
        "residual": Work(values, FLOAT * 3 * values),
        "encoder": Work(values, FLOAT * (2 * values + shape.T * c)),
    }.get(part)


def calls_per_pass(part: str, model: ModelConfig) -> int:
    once = {"logits": 1, "encoder": 1, "other": 1}
    return (once | {"layernorm": 2 * model.layers + 1, "residual": 2 * model.layers}).get(part, model.layers)


@dataclass(frozen=True)
class Ceilings:
    dram: float  # bytes per second
    fp32: float  # FLOP per second
    tf32: float | None
    measured: bool

    def math(self, tensor: bool) -> float | None:
        return self.tf32 if tensor else self.fp32

    def floor_ms(self, work: Work, tensor: bool) -> float | None:
        rate = self.math(tensor)
        return 1000 * max(work.flops / rate, work.bytes / self.dram) if rate else None

    def memory_bound(self, work: Work, tensor: bool) -> bool:
        """Whether the floor is set by the bytes rather than by the arithmetic."""
        rate = self.math(tensor)
        return rate is not None and work.bytes / self.dram >= work.flops / rate


# Dense rates, by the name that the driver reports.
DATA_SHEETS = {
    "NVIDIA A40": Ceilings(696e9, 37.4e12, 74.8e12, measured=False),
    "NVIDIA H100 80GB HBM3": Ceilings(3350e9, 67e12, 494.7e12, measured=False),
    "NVIDIA H200": Ceilings(4800e9, 67e12, 494.7e12, measured=False),
}


def ceilings_of(measured: Mapping[str, float], gpu_name: str | None) -> Ceilings | None:
    dram, fp32 = measured.get("dram_bytes_per_s"), measured.get("fp32_flops_per_s")
    if dram and fp32:
        return Ceilings(dram, fp32, measured.get("tf32_flops_per_s") or None, measured=True)
    return DATA_SHEETS.get(gpu_name or "")
